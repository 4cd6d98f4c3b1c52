package aggregate

import (
	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/recording"
)

// WorkID indexes [Source.Names]. All the ops that have one name share it.
type WorkID int32

// GraphID identifies a CUDA graph.
type GraphID struct {
	Process recording.ProcessID
	Graph   uint32
}

// WorkSum adds up the launches of one kernel, one kind of copy or one graph.
type WorkSum struct {
	// Launches counts all but the Unfinished launches. Durations has those with usable times.
	Launches  int64
	Durations Histogram
	// Disturbed counts the launches that were replayed, or cut short by a pause.
	Disturbed, Unfinished int64
	// Bytes is the size of the copies or memsets, and TimedBytes the size of those with usable times.
	Bytes, TimedBytes uint64
	// Unsized counts the copies whose size is unknown, and UnsizedNs is their time.
	Unsized, UnsizedNs int64
	Duty               DutySpread
	// Account has the energy and the counters. Unlike the other sums, it is cut at the edges of the window.
	Account attribution.Account
}

// Add counts a launch. It is the one rule for summing work.
func (s *WorkSum) Add(w *recording.Work) {
	switch w.Timing {
	case recording.TimingValid:
		s.Durations.Add(w.Duration)
	case recording.TimingUnfinished:
		s.Unfinished++
		return
	case recording.TimingDisturbed:
		s.Disturbed++
	}
	s.Launches++
}

// addSize counts the size of a copy or memset that has finished.
func (s *WorkSum) addSize(w *recording.Work) {
	s.Bytes += w.Bytes
	if w.Timing == recording.TimingValid {
		s.TimedBytes += w.Bytes
	}
	if w.Bytes == 0 { // CUDA runs no copy of zero bytes.
		s.Unsized++
		s.UnsizedNs += w.Duration
	}
}

func (s *WorkSum) merge(other *WorkSum) {
	s.Launches += other.Launches
	s.Durations.merge(&other.Durations)
	s.Disturbed += other.Disturbed
	s.Unfinished += other.Unfinished
	s.Bytes += other.Bytes
	s.TimedBytes += other.TimedBytes
	s.Unsized += other.Unsized
	s.UnsizedNs += other.UnsizedNs
	s.Account.Merge(&other.Account)
}
