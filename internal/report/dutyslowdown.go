package report

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// This file estimates how much tracing slowed a process in each window of --duty.

const (
	// Tracing adds about tracingNs to a launch and at most mostTracingNs, so a program that is bound by launching does less
	// in a window than outside.
	tracingNs, mostTracingNs = 2200, 8000
	// countingShare is the overhead of counting launches, as a share of what tracing adds to that. It was 0.09 for
	// graphs and 0.13 for kernels on an H200.
	countingShare = 0.1
)

// countLaunches fills in the launch calls and the work of each process's windows.
func (b *builder) countLaunches(windows [][]processWindow, all timeline.Pauses, schedule dutySchedule) {
	for _, p := range all.All {
		own := windows[p.Process]
		i, found := slices.BinarySearchFunc(own, schedule.indexAt(p.From), func(w processWindow, index int) int { return cmp.Compare(w.index, index) })
		if found && p.Counted.Ns > 0 && p.Traced.Ns > 0 {
			own[i].counted, own[i].traced = p.Counted, p.Traced
		}
	}
	var rows []recording.Work
	for _, chunk := range recording.Chunks[recording.Work](b.f) {
		if !b.selection.Span.Overlaps(chunk.Span()) {
			continue
		}
		rows, _ = chunk.Read(rows) // The walk counts what is damaged.
		for work := range pointers(rows) {
			own := windows[b.f.Streams[work.Stream].Process]
			if i := sort.Search(len(own), func(i int) bool { return own[i].from > work.Start }); i > 0 && b.selection.Span.Has(work.Start) {
				own[i-1].work++
			}
		}
	}
}

// pace adds up windows in which a process launched at about the same rate. One window says little, since a step's launches
// come in bursts, but a phase that is bound by launches must not lend its slowdown to one that is not.
type pace struct {
	counted, traced timeline.Launches
	work, ns        float64
}

// paceOf tells paces apart by factors of 4. Both rates count alike, so that chance does not sort the windows by their ratio.
func paceOf(w *processWindow) int {
	return int(math.Log2(1+1e9*(w.counted.Count/w.counted.Ns+w.traced.Count/w.traced.Ns)) / 2)
}

// slowdowns returns, for each of a process's windows, how many times faster it would have launched without tracing.
func slowdowns(windows []processWindow) []Estimate {
	paces := map[int]*pace{}
	var last *pace
	for w := range pointers(windows) {
		if w.traced.Ns > 0 {
			p := entry(paces, paceOf(w))
			p.counted.Add(w.counted.Over(w.dueNs())) // Counting can run over too, so both rates get the window's weight.
			p.traced.Add(w.traced.Over(w.dueNs()))
			p.work, p.ns = p.work+w.due*float64(w.work), p.ns+w.dueNs()
			last = cmp.Or(last, p)
		}
	}
	result := make([]Estimate, len(windows))
	for i := range windows {
		w := &windows[i]
		workPerNs := float64(w.work) / float64(w.selectedNs)
		if w.traced.Ns > 0 {
			last = paces[paceOf(w)]
			workPerNs = last.work / last.ns
		}
		result[i] = last.slowdown(workPerNs) // A window without counts borrows those of its neighbour.
	}
	return result
}

// slowdown returns the ratio of the two rates. Chance can move that either way, but by no more than tracing could.
func (p *pace) slowdown(workPerNs float64) Estimate {
	if p == nil || p.traced.Count == 0 { // Launches were not counted.
		return Estimate{Value: 1, Low: 1, High: 1 / (1 - min(tracingNs*workPerNs, 0.6))}
	}
	limit := min(mostTracingNs*workPerNs, 0.8)
	counted := min(max(p.counted.Count/p.traced.Count, 1-min(limit, 0.5)), 1/(1-limit))
	// Counting has an overhead too, unless CUPTI stays attached or the program then waits for the GPU.
	uncounted := 1 / (1 - countingShare*max(counted-1, 0))
	return Estimate{Value: counted * uncounted, Low: counted, High: counted * uncounted * uncounted}
}
