package report

import (
	"cmp"
	"math"
	"slices"

	"github.com/wattwarp/wattwarp/internal/aggregate"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// Duty says how much of a run with --duty was traced. Times are summed over the processes.
type Duty struct {
	Windows  int64 `json:"windows"`
	TracedNs int64 `json:"traced_ns"`
	// WholeNs is the time that the windows stand for.
	WholeNs int64 `json:"whole_ns"`
	// lifeNs is all the time in which the processes had a context.
	lifeNs int64
	// counted and traced are the launches just before the windows, and during them.
	counted, traced timeline.Launches
	// effectiveWindows is the number of equally long windows that would say as much.
	effectiveWindows float64
}

// partial means that the windows do not stand for all of the run.
func (d *Duty) partial() bool { return d.WholeNs < d.lifeNs-d.lifeNs/20 }

// Scaled is a row's estimate for all the time that the windows stand for.
type Scaled struct {
	Count   Estimate  `json:"count"`
	GPUNs   Estimate  `json:"gpu_ns"`
	EnergyJ *Estimate `json:"energy_j"`
}

// readDuty finds the windows, and the time that they stand for.
func (b *builder) readDuty(all timeline.Pauses) {
	lives := make([]timeline.Window, len(b.f.Processes)) // They are empty for a process that had no windows.
	var ends []int64
	for i := range lives {
		id := recording.ProcessID(i)
		if first, used := all.FirstContext(id); used && len(all.For(id, recording.PauseOffDuty)) > 0 {
			lives[i] = timeline.Life(b.f, id).Clip(max(first, b.selection.Span.From), b.selection.Span.Until)
		}
		for _, w := range b.untraced[i].Gaps(lives[i]) {
			ends = append(ends, w.Until)
		}
	}
	// The processes have their windows at the same times, and a capture range can cut one up.
	slices.Sort(ends)
	for _, end := range slices.Backward(ends) {
		if n := len(b.windowEnds); n == 0 || b.windowEnds[n-1]-end > shortestWindowNs {
			b.windowEnds = append(b.windowEnds, end)
		}
	}
	slices.Reverse(b.windowEnds)
	duty := &Duty{Windows: int64(len(b.windowEnds))}
	windowNs := make([]float64, len(b.windowEnds))
	for i, life := range lives {
		id := recording.ProcessID(i)
		traced, off := b.untraced[i].Gaps(b.selection.Span), all.For(id, recording.PauseOffDuty)
		if life.Len() > 0 {
			traced, off = b.withoutStops(id, withoutExit(b.untraced[i].Gaps(life), life)), withoutLongRests(off, b.windowEnds)
			for _, w := range traced {
				if at, _ := slices.BinarySearch(b.windowEnds, w.Until); at < len(windowNs) {
					windowNs[at] += float64(w.Len())
				}
			}
		}
		b.eligible = append(b.eligible, timeline.Union(traced, off))
		duty.TracedNs, duty.WholeNs, duty.lifeNs = duty.TracedNs+traced.Within(life), duty.WholeNs+b.eligible[i].Within(life), duty.lifeNs+life.Len()
	}
	for _, p := range all.All {
		if p.Counted.Ns > 0 && p.Traced.Ns > 0 && b.selection.Span.Has(p.From) {
			duty.counted.Add(p.Counted)
			duty.traced.Add(p.Traced)
		}
	}
	var sum, squares float64
	for _, ns := range windowNs {
		sum += ns
		squares += ns * ns
	}
	duty.effectiveWindows = max(sum*sum/max(squares, 1), 1)
	if duty.WholeNs > 0 {
		b.Duty = duty
	}
}

const (
	// No release has had shorter windows than this.
	shortestWindowNs = 50_000_000
	// A schedule that is this late was not running: the job was stopped, as by Ctrl-Z, or wattwarp was.
	stoppedNs = 500_000_000
)

// usualNear returns the median of the values around index i of n, since windows get longer and rarer as a job ages.
// It returns 0 if there are too few to tell.
func usualNear(i, n int, value func(int) int64) int64 {
	const reach = 8
	var near []int64
	for j := max(i-reach, 0); j < min(i+reach, n); j++ {
		near = append(near, value(j))
	}
	if slices.Sort(near); len(near) < 3 {
		return 0
	}
	return near[len(near)/2]
}

// withoutLongRests shortens each long pause to one period. While the schedule runs, no pause exceeds two periods.
func withoutLongRests(off timeline.Spans, ends []int64) timeline.Spans {
	for i, w := range off {
		at, _ := slices.BinarySearch(ends, w.From)
		period := usualNear(at, len(ends)-1, func(j int) int64 { return ends[j+1] - ends[j] })
		if period > 0 && w.Len() > 3*period+stoppedNs {
			off[i].Until = w.From + period
		}
	}
	return off
}

// withoutExit shortens a window in which the process ended to the longest of the others. The agent stops before the
// process has finished exiting, and so it never ends that window.
func withoutExit(traced timeline.Spans, life timeline.Window) timeline.Spans {
	if last := len(traced) - 1; last > 0 && traced[last].Until == life.Until {
		longest := slices.MaxFunc(traced[:last], func(a, b timeline.Window) int { return cmp.Compare(a.Len(), b.Len()) })
		traced[last].Until = min(life.Until, traced[last].From+longest.Len())
	}
	return traced
}

// withoutStops takes out of windows that lasted far too long the time in which the process made no call.
func (b *builder) withoutStops(id recording.ProcessID, traced timeline.Spans) (kept timeline.Spans) {
	for i, w := range traced {
		if w.Len() < stoppedNs+2*usualNear(i, len(traced), func(j int) int64 { return traced[j].Len() }) {
			kept.Extend(w)
			continue
		}
		var active []timeline.Window
		for _, chunk := range recording.Chunks[recording.Call](b.f) {
			if first, last := chunk.Span(); w.Overlaps(first, last) {
				calls, _ := chunk.Read(nil) // The walk counts what is damaged.
				for _, c := range calls {
					if b.f.Threads[c.Thread].Process == id {
						active = append(active, w.Clip(c.Start, c.Start+shortestWindowNs))
					}
				}
				active = timeline.Union(active)
			}
		}
		stops := slices.DeleteFunc(timeline.Spans(active).Gaps(w), func(gap timeline.Window) bool { return gap.Len() < stoppedNs })
		kept = append(kept, stops.Gaps(w)...)
	}
	return kept
}

const (
	// Tracing adds about tracingNs to a launch and at most mostTracingNs, so a program that is bound by launching does less
	// in a window than outside.
	tracingNs, mostTracingNs = 2200, 8000
	// countingShare is the overhead of counting launches, as a share of what tracing adds to that. It was 0.09 for
	// graphs and 0.13 for kernels on an H200.
	countingShare = 0.1
	// betweenWindows is the relative error from assuming that the time between the windows is like the windows.
	betweenWindows = 0.03
	// unseenEvents is the upper end of the 90% interval for the mean of a Poisson count that was 0.
	unseenEvents = 3
)

func exactly(v float64) Estimate { return Estimate{Value: v, Low: v, High: v} }

// slowdown returns how many times faster the program launched outside the windows than in them. Chance can move the
// ratio of the rates either way, but by no more than tracing could.
func (d *Duty) slowdown(kernels int64) Estimate {
	perNs := float64(kernels) / float64(d.TracedNs)
	if d.traced.Count == 0 { // Launches were not counted.
		return Estimate{Value: 1, Low: 1, High: 1 / (1 - min(tracingNs*perNs, 0.6))}
	}
	limit := min(mostTracingNs*perNs, 0.8)
	counted := d.counted.Count / d.counted.Ns / (d.traced.Count / d.traced.Ns)
	counted = min(max(counted, 1-min(limit, 0.5)), 1/(1-limit))
	// Counting has an overhead too, unless CUPTI stays attached or the program then waits for the GPU.
	uncounted := 1 / (1 - countingShare*max(counted-1, 0))
	return Estimate{Value: counted * uncounted, Low: counted, High: counted * uncounted * uncounted}
}

// scale returns nil unless there were windows. The disturbed launches are assumed to be like the rest.
func (b *builder) scale(spread aggregate.DutySpread, count, disturbed, ns int64, joules *Estimate) *Scaled {
	if b.Duty == nil || b.Duty.TracedNs == 0 {
		return nil
	}
	sum, squares := spread.Moments()
	n, byTime, relativeErr := b.Duty.effectiveWindows, float64(b.Duty.WholeNs)/float64(b.Duty.TracedNs), 1.0
	if b.Duty.Windows > 1 && n > 1 && sum > 0 {
		relativeErr = math.Sqrt(max(n*squares/(sum*sum)-1, 0) / (n - 1) * (1 - 1/byTime))
	}
	margin := (1.645 + 5/max(n*n-1, 1) + 1.2/n) * math.Hypot(relativeErr, betweenWindows) // Near enough to Student's t.
	slowdown := b.Duty.slowdown(total(b.sums.Devices, func(d aggregate.DeviceSum) int64 { return d.Kernels }))
	factor := func(slowdown float64) float64 { return 1 + (byTime-1)*slowdown }
	scaled := func(e Estimate) Estimate {
		return significant(Estimate{
			Value: e.Value * factor(slowdown.Value),
			Low:   e.Low * max(factor(slowdown.Low)*(1-margin), 1),
			High:  e.High * factor(slowdown.High) * (1 + margin),
		})
	}
	timed := float64(max(count, 1)) / float64(max(count-disturbed, 1))
	s := &Scaled{Count: scaled(exactly(float64(count))), GPUNs: scaled(exactly(float64(ns) * timed))}
	if ns == 0 { // The windows caught nothing, and all the work may have run between them.
		s.GPUNs.High = float64(b.Duty.WholeNs - b.Duty.TracedNs)
	}
	if count == 0 {
		s.Count.High = math.Ceil(unseenEvents * factor(slowdown.Value))
	}
	if joules != nil {
		s.EnergyJ = new(scaled(joules.Times(timed)))
	}
	return s
}
