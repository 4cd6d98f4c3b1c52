package stat

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/wattwarp/wattwarp/counters"
	mp "github.com/wattwarp/wattwarp/internal/export/mpower"
	"github.com/wattwarp/wattwarp/internal/sys/clock"
)

// MPowerEvents lists the events of the mpower format, in the order of mpowerTags.
const MPowerEvents = "graphics_clock,power,active_warps,active_cycles"

var mpowerTags = []struct {
	tag   mp.Tag
	scale float64
}{{mp.Clock, 1}, {mp.Power, 1000}, {mp.ActiveWarps, 1}, {mp.ActiveCycles, 1}}

// maxLabels bounds memory use while the output is blocked.
const maxLabels = 1 << 18

type label struct {
	time int64 // on the monotonic clock
	text string
	end  bool
}

type labelQueue struct {
	sync.Mutex
	waiting []label
	dropped bool
}

// Label adds an NVTX mark, or the start or the end of a range, to the mpower format.
func (w *Writer) Label(time int64, text string, end bool) {
	w.labels.Lock()
	defer w.labels.Unlock()
	if len(w.labels.waiting) == maxLabels {
		w.labels.dropped = true
		return
	}
	w.labels.waiting = append(w.labels.waiting, label{time, text, end})
}

// labelSource is where labels wait before they reach the queue.
type labelSource struct {
	sync.Mutex
	fetch func()
	// fetchedAt is the time on the monotonic clock up to which the queue is complete.
	fetchedAt int64
}

// FetchLabelsWith names a function that passes every label so far to [Writer.Label]. It is used until stop is called.
func (w *Writer) FetchLabelsWith(fetch func()) (stop func()) {
	set := func(fetch func()) {
		w.source.Lock()
		defer w.source.Unlock()
		w.source.fetch = fetch
	}
	set(fetch)
	return func() { set(nil) }
}

func (s *labelSource) fetchUpTo(time int64) {
	s.Lock()
	defer s.Unlock()
	if s.fetch != nil && s.fetchedAt < time {
		s.fetchedAt = clock.Now()
		s.fetch()
	}
}

type mpower struct {
	*Writer
	to         mp.Lines
	wallLeadNs int64 // wall clock minus monotonic clock
	dropping   bool
}

func newMPower(w *Writer) *mpower {
	return &mpower{Writer: w, to: mp.Lines{To: &w.lines}, wallLeadNs: clock.Wall().Lead()}
}

// writeLabels writes the labels up to a wall-clock time, so that all lines are in time order.
func (m *mpower) writeLabels(until int64) {
	q := &m.labels
	q.Lock()
	defer q.Unlock()
	slices.SortStableFunc(q.waiting, func(a, b label) int { return cmp.Compare(a.time, b.time) })
	for ; len(q.waiting) > 0 && q.waiting[0].time+m.wallLeadNs <= until; q.waiting = q.waiting[1:] {
		m.to.Label(q.waiting[0].time+m.wallLeadNs, q.waiting[0].text, q.waiting[0].end)
	}
	if q.dropped {
		q.dropped = false
		m.to.Overflow()
	}
}

func (m *mpower) row(s counters.Sample) {
	m.source.fetchUpTo(s.End.UnixNano() - m.wallLeadNs)
	m.writeLabels(s.End.UnixNano())
	if s.Lost > 0 && !m.dropping {
		m.to.Overflow()
	}
	m.dropping = s.Lost > 0
	for i, v := range s.Values {
		values := s.PerSM(v.Event)
		if values == nil {
			values = []float64{v.Value}
		}
		for _, value := range values {
			if known(value) {
				m.to.Measurement(mpowerTags[i].tag, s.End.UnixNano(), value*mpowerTags[i].scale)
			}
		}
	}
}

func (m *mpower) end(Summary) { m.writeLabels(math.MaxInt64) }
