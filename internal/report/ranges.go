package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/wattwarp/wattwarp/internal/aggregate"
	"github.com/wattwarp/wattwarp/internal/text/names"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// caveat is something that a reader must know about a range's row. Tables put the sign before the name.
type caveat struct{ sign, text string }

var (
	inheritedWork = caveat{"*", "Some or all of its work came from another thread that had no range of its own, such as PyTorch's autograd thread."}
	replayedWork  = caveat{"+", "It was captured into a CUDA graph. " +
		"Its kernels, GPU time and energy include every replay, but its count and host time do not."}
	partlyTraced = caveat{"†", "Tracing was off for part of its time, so its totals are those of the traced part only."}
	unknownWork  = map[timeline.WorkUnknown]caveat{
		timeline.WorkCaptured: {"?", "Its launches were captured into a CUDA graph, whose replays cannot be linked to it, so its GPU time is unknown."},
		timeline.WorkTooDeep:  {"‡", fmt.Sprintf("Over %d ranges were open on its thread, so its GPU time is unknown.", timeline.MaxOpenRanges)},
	}
)

// rangeKey puts labels in the order of mostWorkFirst, before their rows are made.
type rangeKey struct {
	gpuNs, hostNs int64
	id            timeline.LabelID
}

func (x rangeKey) compare(y rangeKey) int {
	return cmp.Or(cmp.Compare(y.gpuNs, x.gpuNs), cmp.Compare(y.hostNs, x.hostNs), cmp.Compare(x.id, y.id))
}

func (b *builder) describeRanges() {
	operators := firstN[rangeKey]{limit: b.rowLimit(ByRange), compare: rangeKey.compare}
	others := operators
	var steps []rangeKey // The tables add up torch.profiler's steps, so all of them are kept.
	for i := range b.sums.Labels {
		label, sum := &b.sums.Labels[i], b.sums.Ranges.At(i)
		missedByDuty := sum.Rare != nil && sum.Rare.OnDuty > 0
		if occurred := sum.Count > 0 || sum.HasWork || missedByDuty; !occurred || !label.Matches(b.opts.Range) {
			continue
		}
		key := rangeKey{sum.GPUNs, sum.HostNs, timeline.LabelID(i)}
		if label.WorkUnknown != 0 {
			key.gpuNs = 0
		}
		if label.WorkUnknown == timeline.WorkTooDeep {
			b.tooDeep++
		}
		switch {
		case strings.HasPrefix(label.Name, profilerStepPrefix):
			steps = append(steps, key)
		case label.Domain == timeline.OperatorDomain:
			operators.add(key)
		default:
			others.add(key)
		}
	}
	shown := slices.Concat(steps, operators.sorted(), others.sorted())
	slices.SortFunc(shown, rangeKey.compare)
	b.unlisted.operators, b.unlisted.ranges = operators.omitted, others.omitted
	traced := slices.ContainsFunc(b.f.Processes, func(p recording.Process) bool { return p.CUPTI != "" })
	b.Ranges = make([]Range, len(shown))
	for i, key := range shown {
		b.Ranges[i] = b.rangeRow(key.id, traced)
	}
}

func (b *builder) describeMarks() {
	b.Marks = []Mark{}
	for i := range b.sums.Labels {
		if label, d := &b.sums.Labels[i], b.sums.Ranges.At(i).Rare; d != nil && d.Marks > 0 {
			b.Marks = append(b.Marks, Mark{
				Name: names.Valid(label.Name), Domain: names.Valid(label.Domain), Count: d.Marks, FirstNs: d.FirstMark - b.f.Run.Start,
			})
		}
	}
	slices.SortStableFunc(b.Marks, func(x, y Mark) int { return cmp.Compare(x.FirstNs, y.FirstNs) })
}

// RangeCount returns the number of ranges, including those that Options.MaxRows leaves without a row.
func (r *Report) RangeCount() int { return len(r.Ranges) + r.unlisted.ranges + r.unlisted.operators }

// rangeRow has GPU values only if some process was traced.
func (b *builder) rangeRow(id timeline.LabelID, traced bool) Range {
	label, sum := &b.sums.Labels[id], b.sums.Ranges.At(int(id))
	details := sum.Details()
	r := Range{
		Name: names.Valid(label.Name), Domain: names.Valid(label.Domain),
		Count: sum.Count + details.Nested, HostNs: sum.HostNs, UntracedHostNs: details.UntracedHostNs,
	}
	if why, unknown := unknownWork[label.WorkUnknown]; unknown {
		r.Counters = noCounters
		r.addCaveat(why)
		return r
	}
	r.Cost = b.rangeEstimates(&sum.Account, sum.GPUNs)
	var timesErr float64
	r.times, timesErr = b.wholeRanges(sum, &details)
	if details.InheritedWork > 0 {
		r.addCaveat(inheritedWork)
	}
	if details.ReplayedWork > 0 {
		r.addCaveat(replayedWork)
		r.times = 0 // It is unknown how many occurrences the replays amount to.
	}
	if details.UntracedHostNs > 0 {
		r.addCaveat(partlyTraced)
	}
	if !traced {
		return r
	}
	if r.Scaled = b.scale(details.Duty, sum.Kernels, details.Disturbed, sum.GPUNs, r.EnergyJ); r.Scaled != nil {
		r.Scaled.Count = exactly(float64(details.OnDuty))
		timesErr += min(r.Scaled.GPUNs.Margin(), 10)
		if details.UntracedHostNs == 0 && sum.GPUNs == 0 { // It was traced throughout, and launched nothing.
			r.Scaled.GPUNs = Estimate{}
		}
	}
	if !sum.HasWork && details.UntracedHostNs > 0 { // Its work may all have been launched while tracing was off.
		return r
	}
	r.GPUNs = new(sum.GPUNs)
	if r.EnergyJ != nil && r.times > 0 {
		each := r.each(*r.EnergyJ)
		r.EnergyEachJ = new(significant(Estimate{Value: each.Value, Low: each.Low / (1 + timesErr), High: each.High * (1 + timesErr)}))
	}
	if details.Graphs == 0 {
		r.Kernels, r.Inherited = new(sum.Kernels), new(details.InheritedKernels)
		r.Replayed = new(details.ReplayedKernels)
	}
	return r
}

// wholeRanges returns how many whole ranges the timed work of a label amounts to, and the relative error of that
// number. The number is 0 if it cannot be known.
func (b *builder) wholeRanges(sum *aggregate.RangeSum, d *aggregate.RangeDetails) (n, relativeErr float64) {
	whole := float64(sum.Count - d.Crossing)
	switch {
	case b.Duty != nil && b.Duty.TracedNs == 0: // No window falls in the selection.
	case b.Duty != nil:
		n = float64(d.OnDuty) / b.Duty.factor(d.Duty).Value
	case whole > 0: // Work runs later than its range, so an edge does not cut the two alike.
		n = whole + min(whole*float64(d.CrossingNs)/float64(max(sum.HostNs-d.CrossingNs, 1)), float64(d.Crossing))
		relativeErr = float64(d.Crossing) / 2 / n
	case d.Paused == d.Crossing: // Each range has the part of it that was traced, as around a capture range.
		n = float64(d.Paused)
	}
	if untimed := float64(d.Disturbed) / float64(max(sum.Kernels, 1)); untimed < 0.25 {
		return n * (1 - untimed), relativeErr + untimed
	}
	return 0, 0
}

func (r *Range) addCaveat(c caveat) {
	r.caveats = append(r.caveats, c)
	r.Note = strings.TrimSpace(r.Note + " " + c.text)
}

func mostWorkFirst(a, b Range) int {
	return cmp.Or(cmp.Compare(orZero(b.GPUNs), orZero(a.GPUNs)), cmp.Compare(b.HostNs, a.HostNs))
}
