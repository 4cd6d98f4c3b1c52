package aggregate

import (
	"cmp"
	"slices"

	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// RangeSum adds up the ranges and marks that have one label, and the work that was launched in those ranges.
type RangeSum struct {
	Count, HostNs int64
	Kernels       int64
	// GPUNs counts work that overlaps on one device once.
	GPUNs   int64
	Account attribution.Account
	// Rare is nil if all its sums are zero. Use [RangeSum.Details] to read it.
	Rare *RangeDetails
	// HasWork means that work which was launched in the ranges overlaps the window.
	HasWork bool

	// busyUntil is the end of the work that has been counted on the device of the first work.
	device    recording.DeviceID
	busyUntil int64
}

// RangeDetails holds the sums that are zero for most labels.
type RangeDetails struct {
	Graphs, Disturbed int64
	// InheritedKernels and InheritedWork count what other threads launched.
	InheritedKernels, InheritedWork int64
	// ReplayedKernels and ReplayedWork count the nodes of CUDA graphs that were only captured in the ranges.
	ReplayedKernels, ReplayedWork int64
	UntracedHostNs                int64
	// Nested counts the ranges within a range of the same label. They are in none of the other sums.
	Nested int64
	// Crossing counts the ranges that cross an edge of the window or of the traced time, and CrossingNs is their time
	// inside it. Paused counts those that cross only an edge of the traced time.
	Crossing, CrossingNs, Paused int64
	// OnDuty counts the ranges that --duty could have traced.
	OnDuty           int64
	Duty             DutySpread
	Marks, FirstMark int64
}

// Details returns the rare sums.
func (s *RangeSum) Details() RangeDetails {
	if s.Rare == nil {
		return RangeDetails{}
	}
	return *s.Rare
}

func (s *RangeSum) rare() *RangeDetails {
	if s.Rare == nil {
		s.Rare = new(RangeDetails)
	}
	return s.Rare
}

type labelOnDevice struct {
	label  timeline.LabelID
	device recording.DeviceID
}

// addToRanges counts work for the ranges in which it was launched. own is false for work of an earlier segment.
func (w *walker) addToRanges(work *recording.Work, kind recording.OpKind, device recording.DeviceID, scope *timeline.Scope, own bool, dutyWindow DutyWindow) {
	isKernel := kind == recording.OpKernel && work.Start >= w.window.From && work.Timing != recording.TimingUnfinished
	end := work.Start + work.Duration
	for i, id := range scope.Labels {
		sum := w.Ranges.At(int(id))
		if !sum.HasWork {
			sum.HasWork, sum.device = true, device
		}
		busyUntil := &sum.busyUntil
		if device != sum.device {
			busyUntil = entry(w.busyUntil, labelOnDevice{id, device})
		}
		if work.Timing == recording.TimingValid && end > *busyUntil {
			if own {
				sum.GPUNs += w.window.Clip(max(work.Start, *busyUntil), end).Len()
			}
			*busyUntil = end
		}
		if !own {
			continue
		}
		if isKernel {
			sum.Kernels++
		} else if kind == recording.OpGraph {
			sum.rare().Graphs++
		}
		if i < scope.Inherited {
			sum.rare().InheritedWork++
			if isKernel {
				sum.Rare.InheritedKernels++
			}
		}
		if i >= len(scope.Labels)-scope.Captured {
			sum.rare().ReplayedWork++
			if isKernel {
				sum.Rare.ReplayedKernels++
			}
		}
		if work.Timing == recording.TimingDisturbed {
			sum.rare().Disturbed++
		}
		if w.request.Duty != nil {
			sum.rare().Duty.add(dutyWindow, work.Duration)
		}
	}
}

func (w *walker) Range(r timeline.Range) {
	within, sum := w.window.Clip(r.Start, r.End), w.Ranges.At(int(r.Label))
	tracedNs := within.Len()
	if len(w.index.Pauses.All) > 0 {
		process := w.f.Threads[r.Thread].Process
		moment := timeline.Window{From: within.From, Until: within.Until + 1} // A range may take no time.
		if duty := w.request.Duty; duty != nil && !r.Nested && duty.Eligible[process].Touch(moment) {
			sum.rare().OnDuty++
		}
		var traced bool
		tracedNs, traced = w.index.Pauses.Of(process).Outside(within)
		if !r.Nested && tracedNs < within.Len() {
			sum.rare().UntracedHostNs += within.Len() - tracedNs
		}
		if !traced {
			return
		}
	}
	if r.Nested {
		sum.rare().Nested++
		return
	}
	sum.Count++
	sum.HostNs += tracedNs
	if atEdge := r.Start < w.window.From || r.End >= w.window.Until; atEdge || tracedNs < within.Len() {
		sum.rare().Crossing++
		sum.Rare.CrossingNs += tracedNs
		if !atEdge {
			sum.Rare.Paused++
		}
	}
}

func (w *walker) Mark(label timeline.LabelID, time int64) {
	details := w.Ranges.At(int(label)).rare()
	if details.Marks++; details.Marks == 1 {
		details.FirstMark = time
	}
}

// mergeRanges returns the ID in a of each of next's labels. It takes next's ranges apart, so that a million of them
// are not in memory twice.
func (a *Aggregate) mergeRanges(next *Aggregate) []timeline.LabelID {
	ids := make([]timeline.LabelID, len(next.Labels))
	if len(a.Labels) == 0 {
		a.Labels, a.Ranges = next.Labels, next.Ranges
		for i := range ids {
			ids[i] = timeline.LabelID(i)
		}
		return ids
	}
	a.Labels = slices.Grow(a.Labels, len(next.Labels))
	for i, label := range next.Labels {
		ids[i] = a.labelIDs.ID(&a.Labels, label.Domain, label.Name)
		merged := &a.Labels[ids[i]]
		merged.WorkUnknown = cmp.Or(merged.WorkUnknown, label.WorkUnknown)
		a.Ranges.At(int(ids[i])).merge(next.Ranges.At(i))
		if (i+1)%pageLen == 0 {
			next.Ranges[i/pageLen] = nil
		}
	}
	return ids
}

func (s *RangeSum) merge(other *RangeSum) {
	s.Count += other.Count
	s.HostNs += other.HostNs
	s.Kernels += other.Kernels
	s.GPUNs += other.GPUNs
	s.Account.Merge(&other.Account)
	s.HasWork = s.HasWork || other.HasWork
	more := other.Rare
	if more == nil {
		return
	}
	d := s.rare()
	d.Graphs += more.Graphs
	d.Disturbed += more.Disturbed
	d.InheritedKernels += more.InheritedKernels
	d.InheritedWork += more.InheritedWork
	d.ReplayedKernels += more.ReplayedKernels
	d.ReplayedWork += more.ReplayedWork
	d.UntracedHostNs += more.UntracedHostNs
	d.Nested += more.Nested
	d.Crossing += more.Crossing
	d.CrossingNs += more.CrossingNs
	d.Paused += more.Paused
	d.OnDuty += more.OnDuty
	if d.Marks == 0 || more.Marks > 0 && more.FirstMark < d.FirstMark {
		d.FirstMark = more.FirstMark
	}
	d.Marks += more.Marks
}
