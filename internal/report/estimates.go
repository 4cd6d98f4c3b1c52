package report

import (
	"cmp"
	"context"
	"math"

	"github.com/wattwarp/wattwarp/internal/aggregate"
	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// DRAMBandwidth is among the counters, and follows from the bytes and the time.
const DRAMBandwidth = "dram_bytes_per_second"

// measure fits the model and reads the meters. It returns the request for the sums, and the window's segments
// with the energy that was measured in their blocks.
func (b *builder) measure(ctx context.Context) (_ *aggregate.Request, _ []aggregate.Segment, err error) {
	source := b.reader.Source()
	if b.model, err = source.Model(ctx); err != nil {
		return nil, nil, err
	}
	b.readPauses(b.reader.Index().Pauses)
	request := &aggregate.Request{
		Selection: b.selection, Kernel: b.opts.Kernel, Range: b.opts.Range, NoRangeCounters: b.opts.NoRangeCounters, Progress: b.opts.Progress,
	}
	if b.Duty != nil {
		request.Duty = &aggregate.Duty{Windows: b.Duty.windows, Eligible: b.eligible}
	}
	segments := source.Segments(b.model, request)
	// blockEnds has, by device, the number of blocks up to the end of each segment.
	blockEnds := make([][]int, len(b.f.Devices))
	err = b.readMeters(func(id recording.DeviceID, span timeline.Window) (blocks []timeline.Window) {
		for _, segment := range segments {
			blocks = append(blocks, b.model.Blocks(id, segment.Clip(span.From, span.Until))...)
			blockEnds[id] = append(blockEnds[id], len(blocks))
		}
		return blocks
	})
	for i := range b.meters {
		if id := recording.DeviceID(i); b.selection.Has(id) {
			b.divideEnergy(id, segments, blockEnds[id])
		}
	}
	return request, segments, err
}

// divideEnergy gives each segment its blocks of a device, with their energy.
func (b *builder) divideEnergy(id recording.DeviceID, segments []aggregate.Segment, blockEnds []int) {
	m := &b.meters[id]
	joules, ns := m.byBlock()
	// The power of a MIG instance's GPU is also that of instances which are not in the trace.
	metered := b.f.Devices[id].Card == "" && (m.lastPower.Time != 0 || len(m.steps) > 0)
	from := 0
	for i, until := range blockEnds {
		part := attribution.Measured{Blocks: m.blocks[from:until:until]}
		if metered {
			part.Joules, part.Ns = joules[from:until:until], ns[from:until:until]
		}
		segments[i].Measured[id] = part
		from = until
	}
}

// significant rounds away meaningless digits, and keeps enough for the rows to add up to their totals.
func significant(e Estimate) Estimate {
	round := func(v float64) float64 {
		if v < 1e-100 {
			return 0
		}
		if digits := 7 - int(math.Ceil(math.Log10(v))); digits > 0 {
			return math.Round(v*math.Pow10(digits)) / math.Pow10(digits)
		}
		return math.Round(v)
	}
	return Estimate{Value: round(e.Value), Low: round(e.Low), High: round(e.High)}
}

// noCounters is shared by all the rows that have no counters. Nothing may be added to it.
var noCounters = map[string]Estimate{}

// workEstimates reads the account of a kernel, a copy or a graph.
func (b *builder) workEstimates(a *attribution.Account) Cost {
	if !a.HasCounts() {
		return newEstimates(a, noCounters, 0)
	}
	return newEstimates(a, b.counters.Of(a), int64(a.Ns))
}

// rangeEstimates reads the account of a range whose work kept the GPUs busy for gpuNs.
func (b *builder) rangeEstimates(a *attribution.Account, gpuNs int64) Cost {
	if !a.HasCounts() {
		return newEstimates(a, noCounters, 0)
	}
	return newEstimates(a, b.counters.OfRange(a), gpuNs)
}

func newEstimates(a *attribution.Account, counters map[string]Estimate, ns int64) Cost {
	c := Cost{Counters: counters, times: a.Launches, crowded: a.Crowded(), sharedMargin: a.SharedMargin()}
	if all, above, ok := a.Energy(); ok {
		c.EnergyJ, c.AboveIdleJ = new(significant(all)), new(significant(above))
	}
	if bytes, ok := c.dramBytes(); ok && ns > 0 {
		c.Counters[DRAMBandwidth] = bytes.Times(1e9 / float64(ns))
	}
	for name, e := range c.Counters {
		c.Counters[name] = significant(e)
	}
	return c
}

// each divides a total among the launches, or the occurrences of a range, if there are any.
func (c Cost) each(total Estimate) Estimate { return total.Times(1 / cmp.Or(c.times, 1)) }

func (c Cost) dramBytes() (Estimate, bool) {
	read, hasRead := c.Counters["dram__bytes_read.sum"]
	written, hasWritten := c.Counters["dram__bytes_write.sum"]
	if !hasRead || !hasWritten {
		both, ok := c.Counters["dram__bytes.sum"]
		return both, ok
	}
	return Estimate{Value: read.Value + written.Value, Low: read.Low + written.Low, High: read.High + written.High}, true
}

// describeSplit says how a device's energy divides.
func (b *builder) describeSplit(d *Device) {
	totals, facts := &b.sums.Energy[d.id], b.model.Facts(d.id)
	if facts.PeakDRAMBytesPerSecond > 0 {
		d.PeakDRAMBytesPerSecond = new(math.Round(facts.PeakDRAMBytesPerSecond))
	}
	d.Calibrated, d.fastestMHz = b.f.Devices[d.id].Calibration != nil, facts.FastestMHz
	if d.EnergyJ == nil {
		return
	}
	if totals.SamplingKnown {
		d.SamplingEnergyJ = milli(totals.SamplingJoules)
	}
	if d.BusyNs != nil && !d.WholeCard {
		rest := max(*d.EnergyJ-totals.WorkJoules, 0)
		untraced := totals.UntracedJoules + facts.IdleWatts*float64(d.UnfinishedNs+d.UntracedNs-d.UnrecordedNs)/1e9
		if untraced > 0 { // Untraced and idle time share the energy that the work did not use.
			untraced *= min(max(rest-totals.SamplingJoules, 0)/(untraced+facts.IdleWatts*float64(*d.IdleNs)/1e9), 1)
		}
		d.IdleEnergyJ, d.UntracedEnergyJ, d.ExtrapolatedEnergyJ = milli(rest-untraced), milli(untraced), milli(totals.ExtrapolatedJoules)
		if d.IdlePowerW = milli(facts.IdleWatts); facts.IdleMargin > 0 {
			d.IdlePowerMarginW = milli(facts.IdleMargin)
		}
	}
}

// estimateNotes say why energy or counters are missing for all the work on a device.
func (b *builder) estimateNotes() (notes []string) {
	for who, note := range sayOnce(b.Devices, b.estimateNote) {
		notes = append(notes, who+": "+note)
	}
	return notes
}

func (b *builder) estimateNote(d Device) string {
	switch {
	case orZero(d.BusyNs) == 0:
	case d.WholeCard:
		return "the energy of a MIG instance's whole GPU cannot be split."
	case d.CounterSource == timeline.CounterSourceName(recording.CountersGPM):
		return "GPM metrics cannot be split, so energy is split by the trace alone."
	case b.f.Run.DroppedNs > 0 && d.CounterSource != "none" && d.CounterNs == 0:
		return "no burst of counters fell in the part that was kept; keep more, or give --counter-interval."
	case !b.model.Facts(d.id).Sampled && d.EnergyJ != nil:
		return "with no counters, energy is split by the trace alone."
	}
	return ""
}
