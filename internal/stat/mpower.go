package stat

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/wattwarp/wattwarp/counters"
	"github.com/wattwarp/wattwarp/internal/clock"
	"github.com/wattwarp/wattwarp/internal/names"
)

// MPowerEvents are what the mpower format needs, in the order of its tags.
const MPowerEvents = "graphics_clock,power,active_warps,active_cycles"

var mpowerTags = []struct {
	tag   string
	scale float64
}{{"C", 1}, {"W", 1000}, {"AW", 1}, {"AC", 1}}

const (
	overflowLine = "#MP:ERROR:EVENT_OVERFLOW\n"
	// maxLabels bounds the memory while the output is blocked.
	maxLabels = 1 << 18
)

type label struct {
	time int64 // on the monotonic clock
	text string
}

type labelQueue struct {
	sync.Mutex
	waiting []label
	dropped bool
}

// Label adds an NVTX mark, or the start or the end of a range, to the mpower format.
func (w *Writer) Label(time int64, text string, end bool) {
	if end {
		text = "end " + text
	}
	w.labels.Lock()
	defer w.labels.Unlock()
	if len(w.labels.waiting) == maxLabels {
		w.labels.dropped = true
		return
	}
	w.labels.waiting = append(w.labels.waiting, label{time, text})
}

type mpower struct {
	*Writer
	wall   int64 // the wall clock less the monotonic
	inHole bool
}

func newMPower(w *Writer) *mpower {
	return &mpower{Writer: w, wall: clock.Wall().Lead()}
}

// writeLabels writes those up to a time on the wall clock, so that the lines are in order.
func (m *mpower) writeLabels(until int64) {
	q := &m.labels
	q.Lock()
	defer q.Unlock()
	slices.SortStableFunc(q.waiting, func(a, b label) int { return cmp.Compare(a.time, b.time) })
	for ; len(q.waiting) > 0 && q.waiting[0].time+m.wall <= until; q.waiting = q.waiting[1:] {
		fmt.Fprintf(&m.lines, "#MP:L:%d:%s\n", (q.waiting[0].time+m.wall)/1000, names.Printable(q.waiting[0].text))
	}
	if q.dropped {
		q.dropped = false
		m.lines.WriteString(overflowLine)
	}
}

func (m *mpower) row(s counters.Sample) {
	if m.writeLabels(s.End.UnixNano()); s.Lost > 0 && !m.inHole {
		m.lines.WriteString(overflowLine)
	}
	m.inHole = s.Lost > 0
	for i, v := range s.Values {
		if known(v.Value) {
			fmt.Fprintf(&m.lines, "#MP:M:%s:%d:%.0f\n", mpowerTags[i].tag, s.End.UnixMicro(), v.Value*mpowerTags[i].scale)
		}
	}
}

func (m *mpower) end(Summary) { m.writeLabels(math.MaxInt64) }
