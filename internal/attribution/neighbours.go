package attribution

import (
	"math"
	"slices"
	"sort"

	"github.com/wattwarp/wattwarp/internal/timeline"
)

// A neighbour is another process on the same GPU. It may run work, or may only hold a context, as a notebook or a
// desktop does. This file estimates how much of the time a neighbour worked. Intervals are widened by that much and no
// more.

const (
	// maxSharedError is the relative standard error of every estimate while a neighbour works all the time.
	maxSharedError = 0.3
	// A share of the time under minShare is ignored, because it can come from misaligned clocks.
	minShare = 0.005
	// A neighbour that is seen to work at some time is assumed to work for nearNs before and after that time.
	nearNs = second

	// An idle span is evidence only if it lasts minIdleGapNs, which is longer than the error in aligning the clocks.
	minIdleGapNs = 100e3
	// If SM activity exceeds foreignActivity in idle spans that total more than maxForeignNs, there is a process that
	// NVML does not list.
	foreignActivity, maxForeignNs = 0.05, 5e6
	// A burst shows a neighbour if the measured utilization of a unit differs from what the traced work explains both
	// by this fraction of the unit's peak and by this fraction of the utilization itself.
	unexplainedOfPeak, unexplainedOfUtilization = 0.1, 0.3
	// An idle power reading shows a neighbour if it is idleSigmas standard errors above the expected base power, or if
	// it exceeds the lowest idle reading by idleRise times the rated power.
	idleSigmas, idleRise = 4, 0.25
	// A steady reading during traced work shows a neighbour if it differs from the median for the same work by this
	// fraction of the rated power.
	busyDeviation = 0.15
)

// neighbours is the evidence of other processes on one GPU.
type neighbours struct {
	// present is the time in which NVML listed another process, or a process of this recording was not traced.
	present timeline.Spans
	// excludeFromFit means that the fits leave out the spans in present, because a neighbour worked in them and they
	// are under half of the run.
	excludeFromFit bool
	// unlisted means that the SMs were active outside those spans while the trace shows no work.
	unlisted bool

	// These are the four kinds of evidence that docs/method.md lists under "Other processes on the GPU".
	inGaps, inBursts, inIdlePower, inBusyPower observations
}

// observations are checks for foreign work, which is the work of a neighbour, in order of time.
type observations []observation

// observation holds running sums: the time that was checked, and the part of it that showed foreign work.
type observation struct {
	Time          int64
	Ns, ForeignNs float64
}

func (o *observations) add(time int64, ns, foreignShare float64) {
	last := o.before(len(*o))
	*o = append(*o, observation{max(time, last.Time), last.Ns + ns, last.ForeignNs + ns*foreignShare})
}

func (o observations) before(i int) observation {
	if i == 0 {
		return observation{Time: math.MinInt64}
	}
	return o[i-1]
}

// shareIn returns the share of the observed time in a window that showed foreign work, or 0 if none was observed.
func (o observations) shareIn(w timeline.Window) float64 {
	upTo := func(t int64) observation {
		return o.before(sort.Search(len(o), func(i int) bool { return o[i].Time >= t }))
	}
	first, last := upTo(w.From), upTo(w.Until)
	// If nothing was observed, the share is NaN and the comparison is false.
	if share := (last.ForeignNs - first.ForeignNs) / (last.Ns - first.Ns); share >= minShare {
		return share
	}
	return 0
}

// hasCounts reports whether there is evidence from counters. Without it, only the power can show a neighbour's work.
func (n *neighbours) hasCounts() bool { return len(n.inGaps)+len(n.inBursts) > 0 }

// shareIn returns the share of a window in which a neighbour is seen to have worked.
func (n *neighbours) shareIn(w timeline.Window) float64 {
	if n.hasCounts() {
		return max(n.inGaps.shareIn(w), n.inBursts.shareIn(w))
	}
	return max(n.inIdlePower.shareIn(w), n.inBusyPower.shareIn(w))
}

// excluded reports whether the fits leave a span out.
func (n *neighbours) excluded(w timeline.Window) bool { return n.excludeFromFit && n.present.Touch(w) }

// worked reports whether a neighbour worked at any time.
func (n *neighbours) worked() bool { return n.shareIn(timeline.Everything) > 0 }

// sharedError returns the relative standard error that neighbours add to the estimates of a block. Only part of the
// time is observed, so a block's error is never less than the mean for all the time in which a neighbour was present.
func (n *neighbours) sharedError(block timeline.Window) float64 {
	if n.excludeFromFit && !n.present.Touch(block) {
		return 0
	}
	near := timeline.Window{From: block.From - nearNs, Until: block.Until + nearNs}
	return min(max(n.shareIn(near), n.shareIn(timeline.Everything)), maxSharedError)
}

// findForeignCounts looks for a neighbour's work in the counter samples, given the fitted rates.
func (d *device) findForeignCounts(c *catalog) {
	active, ok := c.metric(SMActive, d)
	if ok && active.denominator != none {
		activityOf := func(r row, parts []groupTime, counts []float64) (activity float64, idle bool) {
			idle = len(parts) == 1 && parts[0].group == 0 && !r.untraced &&
				r.ns >= minIdleGapNs && counts[active.denominator] > 0
			return counts[active.numerator] / counts[active.denominator], idle
		}
		unlistedNs := 0.0
		d.data.each(func(r row, parts []groupTime, counts []float64) {
			activity, idle := activityOf(r, parts, counts)
			if idle && activity > foreignActivity && !d.presentAt(r.batchFrom) {
				unlistedNs += r.ns
			}
		})
		d.unlisted = unlistedNs > maxForeignNs
		d.data.each(func(r row, parts []groupTime, counts []float64) {
			activity, idle := activityOf(r, parts, counts)
			if idle && (d.unlisted || d.presentAt(r.batchFrom)) {
				// The activity is doubled because kernels seldom keep every SM active.
				d.inGaps.add(r.batchFrom, r.ns, min(2*activity, 1))
			}
		})
	}
	if len(d.present) > 0 {
		d.findUnexplainedBursts(c)
	}
}

// presentAt reports whether a neighbour was present during the batch that starts at t.
func (n *neighbours) presentAt(t int64) bool {
	return n.present.Touch(timeline.Window{From: t, Until: t + batchNs})
}

// findUnexplainedBursts finds a neighbour that works at the same time as the traced kernels.
func (d *device) findUnexplainedBursts(c *catalog) {
	// unitCounts has a unit's measured, expected and peak counts in one burst.
	type unitCounts struct {
		metric
		counted, expected, peak float64
	}
	var units []unitCounts
	for _, name := range []string{IssueActive, DRAMActive} {
		if m, ok := c.metric(name, d); ok && m.denominator != none {
			units = append(units, unitCounts{metric: m})
		}
	}
	from, ns := int64(0), 0.0
	finish := func() {
		unexplained := 0.0
		for i := range units {
			u := &units[i]
			tolerance := max(unexplainedOfPeak*u.peak, unexplainedOfUtilization*max(u.counted, u.expected))
			if math.Abs(u.counted-u.expected) > tolerance {
				unexplained = 1
			}
			*u = unitCounts{metric: u.metric}
		}
		if ns > 0 && len(units) > 0 {
			d.inBursts.add(from, ns, unexplained)
		}
		ns = 0
	}
	d.data.each(func(r row, parts []groupTime, counts []float64) {
		if r.batchFrom != from {
			finish()
			from = r.batchFrom
		}
		lacksRates := func(p groupTime) bool { return d.groups[p.group].rate == nil }
		if r.untraced || !d.presentAt(from) || slices.ContainsFunc(parts, lacksRates) {
			return
		}
		ns += r.ns
		for i := range units {
			u := &units[i]
			u.counted += counts[u.numerator]
			u.peak += counts[u.denominator] * 100 / u.scale
			for _, p := range parts {
				u.expected += d.groups[p.group].rate[u.numerator] * float64(p.ns)
			}
		}
	})
	finish()
}

// checkedReading is a power reading that may show a neighbour.
type checkedReading struct {
	reading
	// mix is the work that ran during the reading. residual is the reading less the prior's prediction, and slope is
	// the change in power per reading.
	mix             *mix
	residual, slope float64
}

// findForeignPower looks for a neighbour's work in the power readings from the time in which a neighbour was present.
// The result is used only for a GPU without counters.
func (d *device) findForeignPower(readings []checkedReading) {
	p := &d.power
	lowestIdle, residuals := math.Inf(1), map[*mix][]float64{}
	for _, r := range readings {
		residuals[r.mix] = append(residuals[r.mix], r.residual)
		if r.mix.idle {
			lowestIdle = min(lowestIdle, r.watts)
		}
	}
	for _, list := range residuals {
		slices.Sort(list)
	}
	idleCeiling := min(p.watts[base]+idleSigmas*p.unmeasuredBaseErr, lowestIdle+idleRise*p.ratedWatts)
	share := map[bool]float64{true: 1}
	for _, r := range readings {
		switch sorted := residuals[r.mix]; {
		case !d.presentAt(r.time):
		case r.mix.idle:
			d.inIdlePower.add(r.time, 1, share[r.watts > idleCeiling])
		case math.Abs(r.slope) < busyDeviation*p.ratedWatts/4:
			d.inBusyPower.add(r.time, 1, share[math.Abs(r.residual-sorted[len(sorted)/2]) > busyDeviation*p.ratedWatts])
		}
	}
}
