package report

import (
	"math"
	"slices"

	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

const (
	// Readings further apart than this leave a hole, for the counter to fill.
	maxReadingGap = 450e6
	// counterPeriod is how stale a reading of the energy counter can be.
	counterPeriod = 100e6
	// The shortest spans that each sort of sensor can put a figure on: five of the
	// driver's samples, and ten updates of the others.
	resolutionSamples = 100e6
	resolutionPolled  = 10 * counterPeriod
	// maxDisagreement between the samples and the counter passes without a warning.
	maxDisagreement = 0.05
)

var sourceNames = map[recording.PowerSource]string{
	recording.PowerSamples: "power samples", recording.PowerInstant: "polled instant power", recording.PowerAverage: "polled average power",
}

// integral is energy over the part of a span that a sensor covered.
type integral struct {
	joules float64
	ns     int64
}

func (i *integral) add(watts float64, ns int64) {
	i.joules += watts * float64(ns) / 1e9
	i.ns += ns
}

func (i integral) watts() float64 { return i.joules * 1e9 / float64(i.ns) }

// meter works out one device's energy over a span. It takes all the power
// readings, and then all the counter's.
type meter struct {
	span timeline.Window

	sampled         integral
	covered         []timeline.Window // by the power readings
	worst           recording.PowerSource
	lowest, highest float64
	lastPower       recording.Power

	counted, filled integral // by the counter: all of it, and outside covered
	lastEnergy      recording.Energy
}

// addPower takes a reading as the mean since the one before: every sensor
// reports on time that has passed.
func (m *meter) addPower(p *recording.Power) {
	since := m.lastPower.Time
	m.lastPower = *p
	part := m.span.Clip(since, p.Time)
	if since == 0 || p.Time-since > maxReadingGap || part.Len() == 0 {
		return
	}
	watts := float64(p.Milliwatts) / 1000
	if m.sampled.ns == 0 || watts < m.lowest {
		m.lowest = watts
	}
	m.sampled.add(watts, part.Len())
	m.highest, m.worst = max(m.highest, watts), max(m.worst, p.Source)
	if n := len(m.covered); n > 0 && m.covered[n-1].Until == part.From {
		m.covered[n-1].Until = part.Until
	} else {
		m.covered = append(m.covered, part)
	}
}

func (m *meter) addEnergy(e *recording.Energy) {
	last := m.lastEnergy
	m.lastEnergy = *e
	part := m.span.Clip(last.Time, e.Time)
	if last.Time == 0 || e.Millijoules < last.Millijoules || part.Len() == 0 {
		return
	}
	watts := float64(e.Millijoules-last.Millijoules) * 1e6 / float64(e.Time-last.Time)
	m.counted.add(watts, part.Len())
	uncovered := part.Len()
	m.covered = m.covered[max(slices.IndexFunc(m.covered, func(w timeline.Window) bool { return w.Until > part.From }), 0):]
	for _, w := range m.covered {
		if w.From >= part.Until {
			break
		}
		uncovered -= part.Clip(w.From, w.Until).Len()
	}
	m.filled.add(watts, uncovered)
}

// disagreement returns by what share the power readings differ from the counter
// where both were read, if that is more than the counter's lag explains.
func (m *meter) disagreement() (share float64, significant bool) {
	both := integral{m.counted.joules - m.filled.joules, m.counted.ns - m.filled.ns}
	if both.ns < resolutionPolled || both.joules <= 0 {
		return 0, false
	}
	// The counter's stale ends can be worth a whole period at full power. Readings
	// that it does not reach can be anywhere within the range of the power.
	slack := (m.highest*counterPeriod + (m.highest-m.lowest)*math.Abs(float64(m.sampled.ns-both.ns))) / float64(both.ns)
	difference := m.sampled.watts() - both.watts()
	return difference / both.watts(), math.Abs(difference) > maxDisagreement*both.watts()+slack
}

// best returns the most trustworthy figure and its source, or why there is none.
//
// The driver's samples come first, because they follow a short span. Polled
// power sees only moments, so it yields to the counter, and so do samples that
// the counter contradicts.
func (m *meter) best(contradicted bool) (energy integral, source string, ok bool) {
	hasCounter := m.counted.ns >= resolutionPolled && m.counted.joules > 0
	switch {
	case m.worst == recording.PowerSamples && m.sampled.ns >= resolutionSamples && (!contradicted || !hasCounter):
		if m.filled.ns < counterPeriod || m.filled.joules <= 0 {
			return m.sampled, sourceNames[m.worst], true
		}
		return integral{m.sampled.joules + m.filled.joules, m.sampled.ns + m.filled.ns}, sourceNames[m.worst] + " and energy counter", true
	case hasCounter:
		return m.counted, "energy counter", true
	case m.sampled.ns >= resolutionPolled:
		return m.sampled, sourceNames[m.worst], true
	case m.sampled.ns == 0 && m.counted.ns == 0:
		return integral{}, "no readings", false
	}
	return integral{}, "below resolution", false
}
