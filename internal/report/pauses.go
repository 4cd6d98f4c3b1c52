package report

import (
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/wattwarp/wattwarp/internal/grid"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/internal/units"
	"github.com/wattwarp/wattwarp/recording"
)

// Duty says how much of a run with --duty was traced. Times are summed over the processes.
type Duty struct {
	Windows  int64 `json:"windows"`
	TracedNs int64 `json:"traced_ns"`
	// WholeNs is the time that the windows stand for.
	WholeNs int64 `json:"whole_ns"`
}

// Scaled is what a row comes to over the time that the windows stand for.
type Scaled struct {
	Count   Estimate  `json:"count"`
	GPUNs   Estimate  `json:"gpu_ns"`
	EnergyJ *Estimate `json:"energy_j"`
}

// pauses is what a report needs of the time that was not traced.
type pauses struct {
	// By process, or nil if there are none.
	untraced, measuring []timeline.Spans
	// windowEnds are those of one process's windows. The others' come at the same times.
	windowEnds []int64
}

func (b *builder) readPauses() {
	all := timeline.ReadPauses(b.f)
	if len(all.All) == 0 {
		return
	}
	duty := new(Duty)
	for i := range b.f.Processes {
		id := recording.ProcessID(i)
		b.untraced, b.measuring = append(b.untraced, all.Of(id)), append(b.measuring, all.Of(id, recording.PauseMeasuring))
		first, used := all.FirstContext(id)
		off, life := all.Of(id, recording.PauseOffDuty), timeline.Life(b.f, id).Clip(max(first, b.span.From), b.span.Until)
		if !used || len(off) == 0 {
			continue
		}
		traced := life.Len() - b.untraced[i].Within(life)
		duty.TracedNs, duty.WholeNs = duty.TracedNs+traced, duty.WholeNs+traced+off.Within(life)
		var ends []int64
		for _, w := range off {
			if w.From > life.From && w.From < life.Until {
				ends = append(ends, w.From)
			}
		}
		if len(ends) > len(b.windowEnds) {
			b.windowEnds = ends
		}
	}
	if duty.Windows = int64(len(b.windowEnds)); duty.WholeNs > 0 {
		b.Duty = duty
	}
}

// byWindow gathers how unevenly a row's time falls among the windows.
type byWindow struct {
	window           int
	ns, sum, squares float64
}

func (w *byWindow) add(window int, ns int64) {
	if window != w.window {
		w.sum, w.squares, w.ns, w.window = w.sum+w.ns, w.squares+w.ns*w.ns, 0, window
	}
	w.ns += float64(ns)
}

// windowOf counts work with the window that launched it.
func (t *tally) windowOf(w *recording.Work, launch *timeline.Launch) int {
	at := w.Start
	if launch != nil {
		at = launch.Start
	}
	return sort.Search(len(t.windowEnds), func(i int) bool { return t.windowEnds[i] >= at })
}

const (
	// Tracing costs a launch up to this much, so a program that is bound by launching does less in a window than outside.
	tracingNs = 1500
	// However alike the windows are, the time between them can differ by this share.
	betweenWindows = 0.03
)

// scale returns nil unless there were windows.
func (t *tally) scale(w byWindow, count float64, ns int64, joules *Estimate) *Scaled {
	if t.Duty == nil || t.Duty.TracedNs == 0 {
		return nil
	}
	w.add(-1, 0)
	n, factor, doubt := float64(t.Duty.Windows), float64(t.Duty.WholeNs)/float64(t.Duty.TracedNs), 1.0
	if n > 1 && w.sum > 0 {
		doubt = math.Sqrt(max(n*w.squares/(w.sum*w.sum)-1, 0) / (n - 1) * (1 - 1/factor))
	}
	margin := (1.645 + 5/max(n*n-1, 1) + 1.2/max(n, 1)) * math.Hypot(doubt, betweenWindows) // Near enough to Student's t.
	slowed := min(tracingNs*float64(total(t.launches, func(n int64) int64 { return n }))/float64(t.Duty.TracedNs), 0.6)
	scaled := func(e Estimate) Estimate {
		return significant(Estimate{Value: e.Value * factor, Low: e.Low * max(factor*(1-margin), 1), High: e.High * factor * (1 + margin) / (1 - slowed)})
	}
	exactly := func(v float64) Estimate { return Estimate{Value: v, Low: v, High: v} }
	s := &Scaled{Count: scaled(exactly(count)), GPUNs: scaled(exactly(float64(ns)))}
	if joules != nil {
		s.EnergyJ = new(scaled(*joules))
	}
	return s
}

// describePauses needs the devices to have been described.
func (t *tally) describePauses() {
	if n := t.disturbed; n > 0 {
		t.pauseNotes = append(t.pauseNotes, units.Plural(n, "launch was", "launches were")+" replayed or otherwise disturbed: counted, but left out of every duration and of the energy.")
	}
	switch {
	case t.Duty != nil && t.Duty.TracedNs == 0:
		t.warn("no window of --duty fell in the %s for which a GPU was in use; run for longer, or raise the duty", units.Duration(t.Duty.WholeNs))
	case t.Duty != nil:
		t.scope = append(t.scope, fmt.Sprintf("the work in %s, which are %s of the time", units.Plural(t.Duty.Windows, "window", "windows"), share(t.Duty.TracedNs, t.Duty.WholeNs)))
	case len(t.Exact) == 0 && t.asked == timeline.Everything && !slices.ContainsFunc(t.launches, func(n int64) bool { return n > 0 }):
		for _, p := range timeline.ReadPauses(t.f).All {
			if p.Reason == recording.PauseUncaptured {
				t.warn("no kernel was traced: the program launched none inside --capture-range, or after cudaProfilerStart for --capture-api; check the range's name")
			}
		}
	}
}

func (t tabler) scaled() {
	type row struct {
		*Scaled
		name string
	}
	var kernels, ranges []row
	for i, name := range t.kernelNames() {
		kernels = append(kernels, row{t.Kernels[i].Scaled, name})
	}
	for _, g := range t.Graphs {
		kernels = append(kernels, row{g.Scaled, g.label()})
	}
	for _, r := range t.Ranges {
		ranges = append(ranges, row{r.Scaled, labelText(r.Domain, r.Name)})
	}
	write := func(title string, usual int, rows []row) {
		rows = slices.DeleteFunc(rows, func(r row) bool { return r.Scaled == nil || r.GPUNs.Value == 0 })
		section(t.brief(), Overview, usual, []string{title + ", ESTIMATED FOR ALL THE TIME", "COUNT", "GPU TIME", "±", "ENERGY", "±"}, rows, func(r row) []string {
			return []string{
				r.name, "~" + units.Count(int64(math.Round(r.Count.Value))), "~" + units.Duration(int64(r.GPUNs.Value)), margin(r.GPUNs),
				show(r.EnergyJ, func(e Estimate) string { return "~" + units.Joules(e.Value) }), show(r.EnergyJ, margin),
			}
		})
	}
	if t.view != ByRange {
		write("KERNEL", overviewKernels, kernels)
	}
	if t.view != ByKernel {
		write("RANGE", overviewOthers, ranges)
	}
}

func (t tabler) pauses() {
	for _, note := range t.pauseNotes {
		t.page.Paragraph(grid.Dim, "", note)
	}
}
