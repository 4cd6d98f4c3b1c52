package report

import (
	"cmp"
	"math"
	"slices"

	"github.com/wattwarp/wattwarp/internal/hardware/throttle"
	"github.com/wattwarp/wattwarp/internal/text/units"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// condition sums up a device's status readings.
type condition struct {
	span                                 timeline.Window
	knownNs, throttledNs                 int64
	reasonNs                             [len(throttle.Reasons)]int64
	smClock, memoryClock, throttledClock mean
	celsius, memoryBytes                 *int64
	shared                               bool
	throttled                            timeline.Spans
}

// readConditions needs the meters.
func (b *builder) readConditions() error {
	b.conditions = make([]condition, len(b.f.Devices))
	for i := range b.conditions {
		b.conditions[i].span = b.meters[i].span
	}
	coverage := timeline.NewCoverage(b.allPauses)
	return each(b, func(s *recording.Status) {
		c := &b.conditions[s.Device]
		if c.span.Has(s.Time - 1) { // A reading that covers no time still shows a peak.
			c.addPeaks(s)
		}
		for _, covered := range coverage.Next(s.Device, s.Time) {
			c.add(s, covered)
		}
	})
}

type mean struct{ sum, weight float64 }

func (m *mean) add(v int32, ns int64) {
	if v >= 0 {
		m.sum += float64(v) * float64(ns)
		m.weight += float64(ns)
	}
}

func (m mean) value() *int64 {
	if m.weight == 0 {
		return nil
	}
	return new(int64(math.Round(m.sum / m.weight)))
}

func raise(peak **int64, v int64) {
	if v >= 0 && (*peak == nil || v > **peak) {
		*peak = &v
	}
}

func (c *condition) addPeaks(s *recording.Status) {
	raise(&c.celsius, int64(s.Celsius))
	raise(&c.memoryBytes, s.MemoryUsedBytes)
	c.shared = c.shared || s.OtherProcesses > 0
}

func (c *condition) add(s *recording.Status, covered timeline.Window) {
	covered = c.span.Clip(covered.From, covered.Until)
	ns := covered.Len()
	if ns == 0 {
		return
	}
	c.smClock.add(s.SMClockMHz, ns)
	c.memoryClock.add(s.MemoryClockMHz, ns)
	c.addPeaks(s)
	if s.ClockReasons < 0 {
		return
	}
	c.knownNs += ns
	throttled := false
	for i, reason := range throttle.Reasons {
		if reason.In(s.ClockReasons) {
			c.reasonNs[i] += ns
			throttled = true
		}
	}
	if throttled {
		c.throttledNs += ns
		c.throttled.Extend(covered)
		c.throttledClock.add(s.SMClockMHz, ns)
	}
}

func (b *builder) describeDevices() {
	b.Devices = []Device{}
	impossible := timeline.ImpossibleReadings(b.f)
	for i, info := range b.f.Devices {
		if !b.selection.Chosen[i] {
			continue
		}
		d := Device{
			UUID: info.UUID, Name: info.Name, Index: info.Index, WholeCard: info.Card != "",
			Host: cmp.Or(info.Host, b.f.Run.Host), Label: b.selection.DeviceLabel(recording.DeviceID(i)), UnrecordedNs: b.WallNs - b.recorded[i].Within(b.selection.Span),
			id: recording.DeviceID(i), physicalGPU: info.Card,
		}
		if b.selection.Traced(recording.DeviceID(i)) {
			idle := &b.sums.Idle.Devices[i]
			d.Launches, d.IdleNs = new(b.sums.Devices[i].Kernels), new(idle.IdleNs)
			d.UnfinishedNs, d.UntracedNs = idle.UnfinishedNs, idle.UntracedNs
			d.BusyNs = new(b.WallNs - *d.IdleNs - d.UnfinishedNs - d.UntracedNs)
			d.UnrecordedNs = min(d.UnrecordedNs, d.UntracedNs) // Work can run over the edge of a file.
		} else {
			d.UntracedNs = d.UnrecordedNs
		}
		if info.PowerLimitMilliwatts > 0 {
			d.PowerLimitW = new(float64(info.PowerLimitMilliwatts) / 1000)
		}
		if n := impossible[i] + b.sums.Devices[i].ImpossibleCounts; n > 0 {
			b.warn("the driver gave %s for %s, which the results leave out", units.Plural(n, "impossible sensor reading", "impossible sensor readings"), d.Label)
		}
		b.describeEnergy(&d, &b.meters[i])
		b.describeSplit(&d)
		b.describeCondition(&d, &b.conditions[i])
		b.Devices = append(b.Devices, d)
	}
	hosts := map[string]int{} // in the order of their ranks
	for i, d := range slices.Backward(b.Devices) {
		hosts[d.Host] = i
	}
	joined := len(b.f.Run.Parts) > 0
	slices.SortStableFunc(b.Devices, func(a, b Device) int {
		if a.Host == "" && b.Host == "" && joined { // It is unknown which devices share a host.
			return 0
		}
		return cmp.Or(hosts[a.Host]-hosts[b.Host], cmp.Compare(a.Index, b.Index))
	})
	b.totalEnergy()
}

// milli rounds away the digits that no sensor has.
func milli(v float64) *float64 { return new(math.Round(v*1000) / 1000) }

func (b *builder) describeEnergy(d *Device, m *meter) {
	energy, source, ok := m.best()
	d.EnergySource = source
	if !ok {
		if !timeline.PartCapabilities(b.f, b.f.Devices[d.id].Part).Sensors {
			d.EnergySource = notInTrace
		}
		return
	}
	d.EnergyJ, d.EnergyNs, d.MeanPowerW = milli(energy.joules), energy.ns, milli(energy.watts())
	if m.sampled.ns > 0 {
		d.SampledEnergyJ, d.PeakPowerW = milli(m.sampled.joules), milli(max(m.highest, energy.watts()))
	}
	if m.counted.counterResolves() {
		d.CounterEnergyJ = milli(m.counted.joules)
	}
	if m.contradicted {
		b.warn("on %s the %s differ from the energy counter by %+.0f%%; the energy is from the %s", d.Label, timeline.PowerSourceName(m.lastPower.Source), 100*m.difference, source)
	}
	if wall := b.WallNs - d.UnrecordedNs; wall-energy.ns > max(wall/20, 2*counterPeriodNs) {
		b.warn("the energy of %s covers only %s of the %s: its sensors were not read for the rest", d.Label, units.Duration(energy.ns), units.Duration(wall))
	}
	if d.WholeCard {
		b.warn("%s is a MIG instance: its power and energy are those of the whole GPU, %s", d.Label, d.physicalGPU)
	}
}

func (b *builder) describeCondition(d *Device, c *condition) {
	d.MeanSMClockMHz, d.MeanMemClockMHz = c.smClock.value(), c.memoryClock.value()
	d.PeakCelsius, d.PeakMemoryBytes, d.Shared = c.celsius, c.memoryBytes, c.shared
	d.throttledMHz = float64(orZero(c.throttledClock.value()))
	if c.knownNs > 0 {
		d.ThrottledNs = new(c.throttledNs)
	}
	d.Throttling = []Throttle{}
	for i, ns := range c.reasonNs {
		if ns > 0 {
			d.Throttling = append(d.Throttling, Throttle{throttle.Reasons[i].Name, ns})
		}
	}
	longestFirst(d.Throttling, func(t Throttle) (int64, string) { return t.Ns, t.Reason })
	if d.Shared {
		b.warn("%s was shared with a process outside this recording%s", d.Label, b.effectOfNeighbour(d))
	}
}

// effectOfNeighbour returns the end of the warning for a shared GPU.
func (b *builder) effectOfNeighbour(d *Device) string {
	switch {
	case !b.selection.Traced(d.id) || b.model.Facts(d.id).NeighbourWorked:
		return ": its counters and energy include that process's work, and kernels may have been slowed"
	case b.model.Facts(d.id).NeighbourIdled:
		return ", but its counters show no work by that process"
	}
	return ": no counters were sampled beside that process, so light or steady work by it cannot be seen. " +
		"The energy includes any such work, and kernels may have been slowed"
}

// describeForeignWork must follow describeLosses, because lost records would also explain unknown work.
func (b *builder) describeForeignWork() {
	for i := range b.Devices {
		d := &b.Devices[i]
		if !d.Shared && b.selection.Traced(d.id) && b.model.Facts(d.id).Foreign && b.Complete && b.Lost == (Lost{CounterNs: b.Lost.CounterNs}) {
			d.Shared = true
			b.warn("%s was shared with work that is not in this recording: its SMs were active between the traced launches. Its counters and energy include that work", d.Label)
		}
	}
}

// totalEnergy counts each physical GPU once, and gives no total if the energy of any GPU is unknown.
func (b *builder) totalEnergy() {
	total, counted := 0.0, map[string]bool{}
	for _, d := range b.Devices {
		if d.EnergyJ == nil {
			return
		}
		if d.physicalGPU == "" || !counted[d.physicalGPU] {
			total += *d.EnergyJ
		}
		counted[d.physicalGPU] = true
	}
	if len(b.Devices) > 0 {
		b.EnergyJ = milli(total)
	}
}
