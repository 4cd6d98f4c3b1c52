package timeline

import (
	"iter"
	"slices"

	"github.com/wattwarp/wattwarp/recording"
)

// LabelID indexes Timeline.Labels.
type LabelID uint32

// Label is the name of a range or mark. Domain is "" for NVTX's default domain.
type Label struct{ Domain, Name string }

// Range is one occurrence of an NVTX range.
type Range struct {
	Label      LabelID
	Thread     recording.ThreadID
	Start, End int64
	// Open means that the process, the recording or the window ended first.
	Open bool
}

// ScopeID stands for the set of ranges around a call. 0 is the empty set.
type ScopeID uint32

type scope struct {
	outer ScopeID
	label LabelID
}

// maxScopeDepth bounds the cost of a thread that keeps thousands of ranges open.
// Beyond it, a call counts for the outermost and the innermost half.
const maxScopeDepth = 64

// Ranges yields the distinct labels in a scope, innermost first.
func (t *Timeline) Ranges(s ScopeID) iter.Seq[LabelID] {
	return func(yield func(LabelID) bool) {
		for at := s; at != 0 && yield(t.scopes[at].label); {
			at = t.scopes[at].outer
		}
	}
}

type openRange struct {
	label  LabelID
	start  int64
	id     uint64
	pushed bool
}

type threadRanges struct {
	open    []openRange // in the order of their starts
	scope   ScopeID     // with what it borrows
	version uint64      // the process's, when scope was worked out
}

type processRanges struct {
	version uint64
	// holders are the threads that have a range open.
	holders []recording.ThreadID
	started map[uint64]recording.ThreadID
}

func (t *Timeline) label(m *recording.Marker) LabelID {
	label := Label{t.f.Strings[m.Domain], t.f.Strings[m.Name]}
	id, ok := t.labelIDs[label]
	if !ok {
		id = LabelID(len(t.Labels))
		t.labelIDs[label], t.Labels = id, append(t.Labels, label)
	}
	return id
}

func (t *Timeline) visitMarker(m *recording.Marker) {
	th := &t.threads[m.Thread]
	p := &t.processes[th.process].ranges
	switch m.Kind {
	case recording.MarkerPush, recording.MarkerPop:
		// Going by depth, and not by counting, mends the stack after a lost marker.
		for i := len(th.ranges.open) - 1; i >= 0; i-- {
			if r := th.ranges.open[i]; r.pushed && t.Labels[r.label].Domain == t.f.Strings[m.Domain] {
				if r.id < m.ID {
					break
				}
				t.closeRange(m.Thread, i, m.Time, false)
			}
		}
		if m.Kind == recording.MarkerPush {
			t.openRange(m)
		}
	case recording.MarkerStart:
		if p.started == nil {
			p.started = map[uint64]recording.ThreadID{}
		}
		p.started[m.ID] = m.Thread
		t.openRange(m)
	case recording.MarkerEnd:
		if owner, ok := p.started[m.ID]; ok {
			delete(p.started, m.ID)
			i := slices.IndexFunc(t.threads[owner].ranges.open, func(r openRange) bool { return !r.pushed && r.id == m.ID })
			t.closeRange(owner, i, m.Time, false)
		}
	case recording.MarkerMark:
		if t.window.Has(m.Time) {
			t.v.Mark(t.label(m), m.Time)
		}
	}
}

func (t *Timeline) openRange(m *recording.Marker) {
	r := &t.threads[m.Thread].ranges
	r.open = append(r.open, openRange{label: t.label(m), start: m.Time, id: m.ID, pushed: m.Kind == recording.MarkerPush})
	t.rangesChanged(m.Thread, m.Time)
}

func (t *Timeline) closeRange(id recording.ThreadID, i int, end int64, open bool) {
	r := &t.threads[id].ranges
	closed := r.open[i]
	r.open = slices.Delete(r.open, i, i+1)
	t.rangesChanged(id, end)
	if t.window.Has(closed.start) || closed.start < t.window.From && end > t.window.From {
		t.v.Range(Range{Label: closed.label, Thread: id, Start: closed.start, End: max(end, closed.start), Open: open})
	}
}

func (t *Timeline) closeAllRanges() {
	for id := range t.threads {
		th := &t.threads[id]
		for len(th.ranges.open) > 0 {
			t.closeRange(recording.ThreadID(id), len(th.ranges.open)-1, min(t.processes[th.process].end, t.window.Until), true)
		}
	}
}

func (t *Timeline) rangesChanged(id recording.ThreadID, now int64) {
	th := &t.threads[id]
	p := &t.processes[th.process].ranges
	p.version++
	between := Cause{Kind: CauseHost}
	switch n, i := len(th.ranges.open), slices.Index(p.holders, id); {
	case n == 0:
		p.holders = slices.Delete(p.holders, i, i+1)
	case i < 0:
		p.holders = append(p.holders, id)
		fallthrough
	default:
		between = Cause{CauseHostInRange, uint32(th.ranges.open[n-1].label)}
	}
	th.history.setBetween(now, between)
	t.tidy(th)
}

// scopeOf returns the ranges that a call on the thread counts for now.
func (t *Timeline) scopeOf(id recording.ThreadID) ScopeID {
	th := &t.threads[id]
	if p := &t.processes[th.process].ranges; th.ranges.version != p.version {
		th.ranges.version = p.version
		th.ranges.scope = t.extend(t.extend(0, t.borrowed(p, id)), th.ranges.open)
	}
	return th.ranges.scope
}

// borrowed returns another thread's ranges if this one works on its behalf, as
// PyTorch's autograd thread does for the thread that called backward.
//
// A thread with no range of its own borrows from the one thread that has any.
// Libraries such as CUB and NCCL open ranges in domains of their own on whatever
// thread calls them, so those neither stop a thread from borrowing nor make the
// choice of lender ambiguous.
func (t *Timeline) borrowed(p *processRanges, id recording.ThreadID) []openRange {
	if len(p.holders) == 1 && p.holders[0] != id {
		return t.threads[p.holders[0]].ranges.open
	}
	var lent []openRange
	for _, holder := range p.holders {
		open := t.threads[holder].ranges.open
		if !slices.ContainsFunc(open, func(r openRange) bool { return t.Labels[r.label].Domain == "" }) {
			continue
		}
		if holder == id || lent != nil {
			return nil
		}
		lent = open
	}
	return lent
}

func (t *Timeline) extend(s ScopeID, open []openRange) ScopeID {
	if len(open) > maxScopeDepth {
		return t.extend(t.extend(s, open[:maxScopeDepth/2]), open[len(open)-maxScopeDepth/2:])
	}
	for _, r := range open {
		key := [2]uint32{uint32(s), uint32(r.label)}
		inner, ok := t.scopeIDs[key]
		if !ok {
			inner = s // A name within itself counts once.
			if !slices.Contains(slices.Collect(t.Ranges(s)), r.label) {
				inner, t.scopes = ScopeID(len(t.scopes)), append(t.scopes, scope{s, r.label})
			}
			t.scopeIDs[key] = inner
		}
		s = inner
	}
	return s
}
