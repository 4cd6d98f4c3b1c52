package report

import (
	"cmp"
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
	// outerNs is the part of WholeNs before each process's first window and after its last.
	outerNs int64
	// counted and traced are the launches just before the windows, and during them.
	counted, traced timeline.Launches
	windows         []aggregate.DutyWindow
	// windowNs and windowSquares are the sums of the windows' weighted lengths, and of their squares.
	windowNs, windowSquares float64
}

// partial means that the windows do not stand for all of the run.
func (d *Duty) partial() bool { return d.WholeNs < d.lifeNs-d.lifeNs/20 }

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
	ends = distinctEnds(ends)
	duty := &Duty{Windows: int64(len(ends))}
	windowNs, dueNs := make([]int64, len(ends)), make([]int64, len(ends))
	for i, life := range lives {
		id := recording.ProcessID(i)
		traced, off := b.untraced[i].Gaps(b.selection.Span), all.For(id, recording.PauseOffDuty)
		if life.Len() > 0 {
			traced, off = b.withoutStops(id, withoutExit(b.untraced[i].Gaps(life), life)), withoutLongRests(off, ends)
			addLengths(windowNs, dueNs, ends, traced)
		}
		b.eligible = append(b.eligible, timeline.Union(traced, off))
		if len(traced) > 0 {
			inner := life.Clip(traced[0].From, traced[len(traced)-1].Until)
			duty.outerNs += b.eligible[i].Within(life) - b.eligible[i].Within(inner)
		}
		duty.TracedNs, duty.WholeNs, duty.lifeNs = duty.TracedNs+traced.Within(life), duty.WholeNs+b.eligible[i].Within(life), duty.lifeNs+life.Len()
	}
	for i, end := range ends {
		due := float64(dueNs[i])
		duty.windows = append(duty.windows, aggregate.DutyWindow{End: end, Weight: due / float64(max(windowNs[i], 1)), Ns: due})
		duty.windowNs += due
		duty.windowSquares += due * due
	}
	for _, p := range all.All {
		if at, _ := slices.BinarySearch(ends, p.From); at < len(ends) && p.Counted.Ns > 0 && p.Traced.Ns > 0 && b.selection.Span.Has(p.From) {
			ns := duty.windows[at].Weight * p.Traced.Ns // Counting can run over too, so both rates get the window's weight.
			duty.counted.Add(p.Counted.Over(ns))
			duty.traced.Add(p.Traced.Over(ns))
		}
	}
	if duty.WholeNs > 0 {
		b.Duty = duty
	}
}

// distinctEnds returns one end for each window, in order. The processes have their windows at the same times, and a
// capture range can cut one up.
func distinctEnds(all []int64) (ends []int64) {
	slices.Sort(all)
	for _, end := range slices.Backward(all) {
		if n := len(ends); n == 0 || ends[n-1]-end > shortestWindowNs {
			ends = append(ends, end)
		}
	}
	slices.Reverse(ends)
	return ends
}

// addLengths adds one process's traced time to each window's length, and to the length that it should have had. A window
// runs over while the program holds up the agent, as by loading a library. That must not give it more weight, since it
// then says little about the time between the windows.
func addLengths(windowNs, dueNs, ends []int64, traced timeline.Spans) {
	own := make([]int64, len(ends))
	for _, w := range traced {
		if at, _ := slices.BinarySearch(ends, w.Until); at < len(own) {
			own[at] += w.Len()
		}
	}
	for i, ns := range own {
		windowNs[i] += ns
		if usual := max(usualNear(i, len(own), func(j int) int64 { return own[j] }), firstWindowNs); ns > usual+usual/3 {
			ns = usual
		}
		dueNs[i] += ns
	}
}

const (
	// No release has had shorter windows than this.
	shortestWindowNs = 50_000_000
	// Windows last this long until they grow with the job's age.
	firstWindowNs = 100_000_000
	// A schedule that is this late was not running: the job was stopped, as by Ctrl-Z, or wattwarp was.
	stoppedNs = 500_000_000
)

// sortedNear returns the values around index i of n. Only those compare, since windows get longer and rarer as a job ages.
func sortedNear(i, n int, value func(int) int64) (near []int64) {
	const reach = 8
	for j := max(i-reach, 0); j < min(i+reach, n); j++ {
		near = append(near, value(j))
	}
	slices.Sort(near)
	return near
}

// usualNear returns the median of those values, or 0 if there are too few to tell.
func usualNear(i, n int, value func(int) int64) int64 {
	if near := sortedNear(i, n, value); len(near) >= 3 {
		return near[len(near)/2]
	}
	return 0
}

// withoutLongRests shortens each long pause to one period. While the schedule runs, no pause exceeds two periods.
func withoutLongRests(off timeline.Spans, ends []int64) timeline.Spans {
	for i, w := range off {
		at, _ := slices.BinarySearch(ends, w.From)
		period := usualNear(at, len(ends)-1, func(j int) int64 { return ends[j+1] - ends[j] })
		if period == 0 {
			continue
		}
		// A few windows can fall close together by chance, but any three span at least a period.
		longestPeriod := sortedNear(at, len(ends)-2, func(j int) int64 { return ends[j+2] - ends[j] })[0]
		if w.Len() > max(3*period, 2*longestPeriod)+stoppedNs {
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
