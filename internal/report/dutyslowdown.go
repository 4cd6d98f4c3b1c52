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
	// Tracing adds about tracingNs to a launch, so a program that is bound by launching does less in a window than outside.
	// It adds at most mostTracingNs. In a framework that makes many other calls for each launch, it can add up to
	// mostWithOperatorsNs, but no more than the time for which the GPU was idle.
	tracingNs, mostTracingNs, mostWithOperatorsNs = 2200, 8000, 40_000
	// If mostTracingNs for each launch is less than this share of the time, launches are so rare that their rates before and
	// during a window differ as much by chance as by tracing. No correction is made then.
	negligibleLoss = 0.01
	// noticeableSlowdown is the least slowdown that a report mentions.
	noticeableSlowdown = 1.1
	// While launches are counted, CUPTI is attached. That takes 5% to 14% of the time of a program that is bound by
	// launches, whatever tracing adds, on an H100 and on an H200. A program that tracing slows only a little is partly
	// bound by the GPU, and loses at most countingShare of what tracing adds.
	countingLoss, countingShare = 0.1, 0.3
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
				own[i-1].workNs += work.Duration
			}
		}
	}
}

// pace adds up windows in which a process launched at about the same rate. One window says little, since a step's launches
// come in bursts, but a phase that is bound by launches must not lend its slowdown to one that is not.
type pace struct {
	counted, traced timeline.Launches
	density
}

// density describes ns of traced time: work is the number of kernels and copies in it, and workNs is their GPU time.
type density struct{ work, workNs, ns float64 }

// mostLost returns the largest share of the traced time that can have been the overhead of tracing.
func (d density) mostLost() float64 {
	idle := 1 - d.workNs/d.ns
	return min(max(mostTracingNs*d.work/d.ns, min(mostWithOperatorsNs*d.work/d.ns, idle)), 0.8)
}

// paceOf tells paces apart by factors of 4. Both rates count alike, so that chance does not sort the windows by their ratio.
func paceOf(w *processWindow) int {
	return int(math.Log2(1+1e9*(w.counted.Count/w.counted.Ns+w.traced.Count/w.traced.Ns)) / 2)
}

// slowdowns returns, for each of a process's windows, how many times faster it would have launched without tracing.
// detaches means that CUPTI was detached between them.
func slowdowns(windows []processWindow, detaches bool) []Estimate {
	paces := map[int]*pace{}
	var last *pace
	for w := range pointers(windows) {
		if w.traced.Ns > 0 {
			p := entry(paces, paceOf(w))
			p.counted.Add(w.counted.Over(w.dueNs())) // Counting can run over too, so both rates get the window's weight.
			p.traced.Add(w.traced.Over(w.dueNs()))
			p.density = density{p.work + w.due*float64(w.work), p.workNs + w.due*float64(w.workNs), p.ns + w.dueNs()}
			last = cmp.Or(last, p)
		}
	}
	result := make([]Estimate, len(windows))
	for i := range windows {
		w := &windows[i]
		d := density{float64(w.work), float64(w.workNs), float64(w.selectedNs)}
		if w.traced.Ns > 0 {
			last = paces[paceOf(w)]
			d = last.density
		}
		result[i] = last.slowdown(d, detaches) // A window without counts borrows those of its neighbour.
	}
	return result
}

// slowdown returns the ratio of the two rates. Chance can move that either way, but by no more than tracing could.
func (p *pace) slowdown(d density, detaches bool) Estimate {
	if p == nil || p.traced.Count == 0 { // Launches were not counted.
		return Estimate{Value: 1, Low: 1, High: 1 / (1 - min(tracingNs*d.work/d.ns, 0.6))}
	}
	if mostTracingNs*d.work/d.ns < negligibleLoss {
		return exactly(1)
	}
	limit := d.mostLost()
	counted := min(max(p.counted.Count/p.traced.Count, 1-min(limit, 0.5)), 1/(1-limit))
	if !detaches { // Launches are then as fast between the windows as while they are counted.
		return exactly(counted)
	}
	uncounted := 1 / (1 - min(countingShare*max(counted-1, 0), countingLoss))
	return Estimate{Value: counted * uncounted, Low: counted, High: counted * uncounted * uncounted}
}
