package analysis

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/wattwarp/wattwarp/internal/timeline"
)

// spans are windows in order, none of which overlaps another.
type spans []timeline.Window

// union joins windows that come in any order.
func union(lists ...[]timeline.Window) (s spans) {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b timeline.Window) int { return cmp.Compare(a.From, b.From) })
	for _, w := range all {
		s.extend(w)
	}
	return s
}

// extend adds a window that starts no earlier than the last.
func (s *spans) extend(w timeline.Window) {
	if n := len(*s); n > 0 && w.From <= (*s)[n-1].Until {
		(*s)[n-1].Until = max((*s)[n-1].Until, w.Until)
	} else if w.From < w.Until {
		*s = append(*s, w)
	}
}

// toggle opens a span at a time, or closes the one that is open.
func (s *spans) toggle(time int64, open bool) {
	switch n := len(*s); {
	case open && (n == 0 || (*s)[n-1].Until <= time):
		*s = append(*s, timeline.Window{From: time, Until: math.MaxInt64})
	case !open && n > 0 && (*s)[n-1].Until == math.MaxInt64:
		(*s)[n-1].Until = max(time, (*s)[n-1].From)
	}
}

// within returns how many nanoseconds of the window they cover.
func (s spans) within(w timeline.Window) (ns int64) {
	for i := sort.Search(len(s), func(i int) bool { return s[i].Until > w.From }); i < len(s) && s[i].From < w.Until; i++ {
		ns += w.Clip(s[i].From, s[i].Until).Len()
	}
	return ns
}

func (s spans) touch(w timeline.Window) bool { return len(s) > 0 && s.within(w) > 0 }
