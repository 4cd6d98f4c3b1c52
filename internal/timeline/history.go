package timeline

import "sort"

// Cause is something that the host was doing while a GPU was idle.
type Cause struct {
	Kind CauseKind
	// ID is a FunctionID for CauseCall, an OverheadKind for CauseOverhead and a
	// LabelID for CauseHostInRange.
	ID uint32
}

// CauseKind is the sort of a Cause.
type CauseKind uint32

// The kinds of cause.
const (
	CauseHost        CauseKind = iota // outside every traced call and every range
	CauseHostInRange                  // outside every traced call
	CauseCall
	CauseOverhead
	CauseQueued   // the next work had been launched, and had not begun
	CauseStartup  // before the device's first context
	CauseNoClient // before the launching process started CUDA, or after it ended
	CauseUnknown  // the next work's launch call is not in the recording
)

// maxHistory is the length at which a history is tidied.
const maxHistory = 2048

// history is what one thread has been doing, as an unbroken series of stretches.
// It reaches back to the start of the gaps that are still open.
type history struct {
	// Each stretch lasts until the next one starts. The last is open-ended, and
	// may lie in the future, since a call's end is known at its start.
	stretches []stretch
	between   Cause
	limit     int

	// A long gap can hold millions of calls, so the older ones are kept as
	// totals. They cover foldedFrom up to the first stretch.
	folded     map[Cause]int64
	foldedFrom int64
}

type stretch struct {
	start int64
	cause Cause
}

func (h *history) lastStart() int64 {
	if n := len(h.stretches); n > 0 {
		return h.stretches[n-1].start
	}
	return 0
}

// call adds a call. Of one that began within an earlier call or overhead, only
// what sticks out counts.
func (h *history) call(start, end int64, cause Cause) {
	if start = max(start, h.lastStart()); end > start {
		h.stretches = append(h.stretches, stretch{start, cause}, stretch{end, h.between})
	}
}

// interrupt adds an overhead, which takes its time out of the call that it is in.
func (h *history) interrupt(start, end int64, cause Cause) {
	n := len(h.stretches)
	if n < 2 || start >= h.lastStart() {
		h.call(start, end, cause)
		return
	}
	around, after := h.stretches[n-2], h.stretches[n-1]
	if start = max(start, around.start); end <= start || around.cause.Kind == CauseOverhead {
		h.call(start, end, cause)
		return
	}
	h.stretches = append(h.stretches[:n-1], stretch{start, cause})
	if end < after.start {
		h.stretches = append(h.stretches, stretch{end, around.cause})
	}
	h.stretches = append(h.stretches, stretch{max(end, after.start), after.cause})
}

// setBetween sets what the time between calls counts as from now on.
func (h *history) setBetween(now int64, cause Cause) {
	h.between = cause
	if n := len(h.stretches); n > 0 && now <= h.lastStart() {
		h.stretches[n-1].cause = cause
	} else {
		h.stretches = append(h.stretches, stretch{now, cause})
	}
}

// explain adds to g what the thread did during w.
func (h *history) explain(w Window, g *Gap) {
	i := h.firstAtOrAfter(w.Until)
	for i--; i >= 0 && w.Len() > 0; i-- {
		start := max(h.stretches[i].start, w.From)
		g.add(h.stretches[i].cause, w.Until-start)
		w.Until = start
	}
	// Only a gap that starts among the totals gets a mere share of them: that takes
	// a thread that serves several devices, or a window that cuts the gap.
	rest := w.Len()
	if rest > 0 && len(h.folded) > 0 {
		share := float64(w.Clip(h.foldedFrom, w.Until).Len()) / float64(h.stretches[0].start-h.foldedFrom)
		for cause, ns := range h.folded {
			ns = int64(share * float64(ns))
			g.add(cause, ns)
			rest -= ns
		}
	}
	g.add(Cause{Kind: CauseHost}, rest)
}

func (h *history) firstAtOrAfter(t int64) int {
	n := len(h.stretches)
	for range min(n, 8) {
		if h.stretches[n-1].start < t {
			return n
		}
		n--
	}
	return sort.Search(n, func(i int) bool { return h.stretches[i].start >= t })
}

// tidy forgets what precedes needed, and folds what precedes now if the history
// is still long.
func (h *history) tidy(needed, now int64) {
	if keep := h.firstAtOrAfter(needed+1) - 1; keep >= 0 {
		h.stretches = h.stretches[:copy(h.stretches, h.stretches[keep:])]
		h.stretches[0].start = needed
		clear(h.folded)
	}
	if fold := min(h.firstAtOrAfter(now), len(h.stretches)) - maxHistory/2; fold > 0 {
		if len(h.folded) == 0 {
			h.folded, h.foldedFrom = map[Cause]int64{}, h.stretches[0].start
		}
		for i, s := range h.stretches[:fold] {
			h.folded[s.cause] += h.stretches[i+1].start - s.start
		}
		h.stretches = h.stretches[:copy(h.stretches, h.stretches[fold:])]
	}
	h.limit = 2 * len(h.stretches)
}
