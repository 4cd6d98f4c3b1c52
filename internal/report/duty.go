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
	// Slowdown is how many times more work the program would have launched in the windows without tracing.
	Slowdown float64 `json:"slowdown"`
	// lifeNs is all the time in which the processes had a context.
	lifeNs int64
	// outerNs is the part of WholeNs before each process's first window and after its last.
	outerNs int64
	// windows is indexed by process.
	windows [][]aggregate.DutyWindow
	// windowNs and windowSquares are the sums of the lengths that the windows should have had, and of their squares.
	windowNs, windowSquares float64
}

// partial means that the windows do not stand for all of the run.
func (d *Duty) partial() bool { return d.WholeNs < d.lifeNs-d.lifeNs/20 }

// processWindow is one process's part in a window.
type processWindow struct {
	// index is the window's position in the dutySchedule.
	index int
	from  int64
	// ns is its length, and selectedNs the part of that which is in the report.
	ns, selectedNs int64
	// counted and traced are the launch calls just before the window, and during it.
	counted, traced timeline.Launches
	// work counts its kernels and copies, and workNs is their time.
	work, workNs int64
	// due is its intended length divided by its real length. It is 1 unless the window ran over.
	due float64
}

func (w *processWindow) dueNs() float64 { return w.due * float64(w.selectedNs) }

// dutySchedule has the end and the length of each window of the whole recording. A length is the longest of any process.
type dutySchedule struct{ ends, lengths []int64 }

// readDuty finds the windows, and the time that they stand for. Windows are judged by their whole lengths, and only then
// cut to the selection.
func (b *builder) readDuty(all timeline.Pauses) {
	lives := make([]timeline.Window, len(b.f.Processes)) // They are empty for a process that had no windows.
	traced := make([]timeline.Spans, len(lives))
	for i := range lives {
		id := recording.ProcessID(i)
		if first, used := all.FirstContext(id); used && len(all.For(id, recording.PauseOffDuty)) > 0 {
			lives[i] = timeline.Life(b.f, id).Clip(first, math.MaxInt64)
		}
		traced[i] = b.untraced[i].Gaps(lives[i])
	}
	duty, schedule, windows := &Duty{}, scheduleOf(traced), make([][]processWindow, len(lives))
	for i, whole := range lives {
		id, life := recording.ProcessID(i), whole.Clip(b.selection.Span.From, b.selection.Span.Until)
		on, off := b.untraced[i].Gaps(b.selection.Span), all.For(id, recording.PauseOffDuty)
		if life.Len() > 0 {
			on, off = b.withoutStops(id, withoutExit(traced[i], whole), schedule), withoutLongRests(off, schedule.ends)
			windows[i] = slices.DeleteFunc(schedule.windowsOf(on, life), func(w processWindow) bool { return w.selectedNs == 0 })
		}
		eligible := timeline.Union(on, off)
		b.eligible = append(b.eligible, eligible)
		duty.TracedNs, duty.WholeNs, duty.lifeNs = duty.TracedNs+on.Within(life), duty.WholeNs+eligible.Within(life), duty.lifeNs+life.Len()
		if len(on) > 0 {
			duty.outerNs += eligible.Within(life) - eligible.Within(life.Clip(on[0].From, on[len(on)-1].Until))
		}
	}
	if duty.WholeNs > 0 {
		b.countLaunches(windows, all, schedule)
		duty.weigh(windows, schedule, b.f.Processes)
		b.Duty = duty
	}
}

func scheduleOf(traced []timeline.Spans) (s dutySchedule) {
	for _, w := range slices.Concat(traced...) {
		s.ends = append(s.ends, w.Until)
	}
	s.ends = distinctEnds(s.ends)
	s.lengths = make([]int64, len(s.ends))
	for _, spans := range traced {
		for _, w := range s.windowsOf(spans, timeline.Everything) {
			s.lengths[w.index] = max(s.lengths[w.index], w.ns)
		}
	}
	return s
}

func (s dutySchedule) indexAt(time int64) int {
	i, _ := slices.BinarySearch(s.ends, time)
	return i
}

// windowsOf adds up a process's traced spans by window.
func (s dutySchedule) windowsOf(traced timeline.Spans, selected timeline.Window) (windows []processWindow) {
	for _, span := range traced {
		if index := s.indexAt(span.Until); len(windows) == 0 || windows[len(windows)-1].index != index {
			windows = append(windows, processWindow{index: index, from: span.From})
		}
		w := &windows[len(windows)-1]
		w.ns += span.Len()
		w.selectedNs += selected.Clip(span.From, span.Until).Len()
	}
	return windows
}

func (s dutySchedule) lengthAt(i int) int64 { return s.lengths[i] }

// dueShare returns 1, or less for a window that ran over. That happens while the program holds up the agent, as by loading a
// library. It must not give the window more weight, since it then says little about the time between the windows.
func (s dutySchedule) dueShare(w *processWindow) float64 {
	near := sortedNear(w.index, len(s.lengths), s.lengthAt)
	if usual := max(near[(len(near)-1)/2], int64(timeline.DutyWindow)); w.ns > usual+usual/3 {
		return float64(usual) / float64(w.ns)
	}
	return 1
}

// weigh gives each window its weight.
func (d *Duty) weigh(windows [][]processWindow, schedule dutySchedule, processes []recording.Process) {
	dueNs := make([]float64, len(schedule.ends))
	for _, own := range windows {
		for w := range pointers(own) {
			w.due = schedule.dueShare(w)
			dueNs[w.index] += w.dueNs()
		}
	}
	for _, ns := range dueNs {
		if ns > 0 {
			d.Windows, d.windowNs, d.windowSquares = d.Windows+1, d.windowNs+ns, d.windowSquares+ns*ns
		}
	}
	d.windows = make([][]aggregate.DutyWindow, len(windows))
	var traced, untraced float64
	for process, own := range windows {
		for i, slowdown := range slowdowns(own, processes[process].Detachments > 0) {
			w := &own[i]
			d.windows[process] = append(d.windows[process],
				aggregate.DutyWindow{End: schedule.ends[w.index], Ns: dueNs[w.index], Weight: slowdown.Times(w.due)})
			traced, untraced = traced+w.due*float64(w.work), untraced+w.due*float64(w.work)*slowdown.Value
		}
	}
	if d.Slowdown = 1; traced > 0 {
		d.Slowdown = math.Round(100*untraced/traced) / 100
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

const (
	// No release has had shorter windows than this.
	shortestWindowNs = 50_000_000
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
func (b *builder) withoutStops(id recording.ProcessID, traced timeline.Spans, schedule dutySchedule) (kept timeline.Spans) {
	for _, w := range traced {
		if usual := usualNear(schedule.indexAt(w.Until), len(schedule.ends), schedule.lengthAt); usual == 0 || w.Len() < stoppedNs+2*usual {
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
