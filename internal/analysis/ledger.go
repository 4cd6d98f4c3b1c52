package analysis

import (
	"container/heap"
	"math"

	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// Ledger charges the work in a window to accounts.
type Ledger struct {
	// NoRangeCounts gives ranges only their energy.
	NoRangeCounts bool

	m      *Model
	window timeline.Window
	books  []*book // by device; nil for one that is left out
	ranges []*Account
	workNs float64
}

// Measured is a device's energy in each of the blocks that [Model.Blocks] gave, and for how long
// in each its sensor was read. Without them, work has no energy.
type Measured struct {
	Blocks []timeline.Window
	Joules []float64
	Ns     []int64
}

// mostBlocks bounds the memory for a run of weeks.
const mostBlocks = 1 << 18

// Blocks cuts a window into the spans in each of which a device's accounts are held to its measured
// energy. Coarse sensors need longer ones.
func (m *Model) Blocks(id recording.DeviceID, w timeline.Window) (blocks []timeline.Window) {
	d, length := m.devices[id], int64(second)
	if d.power.source != recording.PowerSamples || d.power.response.reach() > second/4 {
		length *= 8
	} else if d.firstContext > w.From && d.firstContext < w.Until { // A card draws less before then.
		blocks, w.From = append(blocks, timeline.Window{From: w.From, Until: d.firstContext}), d.firstContext
	}
	for n := min(max((w.Len()+length/2)/length, 1), mostBlocks); n > 0; n-- {
		blocks = append(blocks, timeline.Window{From: w.From, Until: w.From + w.Len()/n})
		w.From += w.Len() / n
	}
	return blocks
}

// NewLedger starts to charge the devices that are in measured.
func (m *Model) NewLedger(window timeline.Window, measured map[recording.DeviceID]Measured) *Ledger {
	l := &Ledger{m: m, window: window, books: make([]*book, len(m.devices))}
	for id, energy := range measured {
		l.books[id] = &book{ledger: l, device: m.devices[id], Measured: energy, now: energy.Blocks[0].From, byKey: map[cellKey]*cell{}}
	}
	return l
}

// book is one device's part of the ledger.
type book struct {
	ledger *Ledger
	*device
	Measured
	block int
	now   int64

	// running is a heap by end. Each of n launches that overlap has 1/n of the card, and turn is the
	// time that one would have had which had always been running.
	running runningHeap
	turn    float64
	// idleNs is the block's so far, and idleBase that weighted by the clock.
	idleNs, idleBase float64

	cells  []*cell
	byKey  map[cellKey]*cell
	totals Totals
}

// cell is a group's work for the same accounts within the present block.
type cell struct {
	cellKey
	ranges []timeline.LabelID
	block  int
	// ns is the time that it ran in the block, and turn its share of that where work overlapped.
	// work and base are those two, weighted by the clock.
	ns, turn, work, base float64
	// A launch that crosses an edge of the block has its share of these.
	launches, warps float64
}

type cellKey struct {
	group *group
	own   *Account
	scope timeline.ScopeID
}

type running struct {
	since, end, duration int64
	turn, clock, warps   float64
	cell                 *cell
}

type runningHeap []running

func (h runningHeap) Len() int           { return len(h) }
func (h runningHeap) Less(i, k int) bool { return h[i].end < h[k].end }
func (h runningHeap) Swap(i, k int)      { h[i], h[k] = h[k], h[i] }

// Push and Pop are not called, since they would allocate for each launch.
func (*runningHeap) Push(any) {}
func (*runningHeap) Pop() any { return nil }

// Add takes all the work that overlaps the window, in the order of its starts. It is charged to own and
// to the ranges of the scope, unless those are nil.
func (l *Ledger) Add(w *recording.Work, own *Account, scope *timeline.Scope) {
	b := l.books[l.m.f.Streams[w.Stream].Device]
	if b == nil || w.Timing != recording.TimingValid {
		return
	}
	b.advance(w.Start)
	key, ranges := cellKey{group: l.m.groupOf(w), own: own}, []timeline.LabelID(nil)
	if scope != nil {
		key.scope, ranges = scope.ID, scope.Labels
	}
	c, op := b.cellFor(key, ranges), &l.m.f.Ops[w.Op]
	if end := w.Start + w.Duration; end > b.now && w.Duration > 0 {
		warps := float64(blocksOf(op)) * float64((threadsOf(op)+31)/32)
		if b.running = append(b.running, running{b.now, end, w.Duration, b.turn, b.clocks.at(w.Start), warps, c}); len(b.running) > 1 {
			heap.Fix(&b.running, len(b.running)-1)
		}
	}
}

func (b *book) cellFor(key cellKey, ranges []timeline.LabelID) *cell {
	if c := key.group.cell; c != nil && c.cellKey == key && c.block == b.block {
		return c
	}
	c := b.byKey[key]
	if c == nil {
		c = &cell{cellKey: key, ranges: ranges, block: b.block}
		b.cells, b.byKey[key] = append(b.cells, c), c
	}
	key.group.cell = c
	return c
}

// advance moves on to t, or to the end of the last block, which stays open.
func (b *book) advance(t int64) {
	for {
		edge := b.Blocks[b.block].Until
		next := min(t, edge)
		for len(b.running) > 0 && b.running[0].end <= next {
			b.pass(b.running[0].end)
			b.settle(&b.running[0])
			last := len(b.running) - 1
			if b.running[0], b.running = b.running[last], b.running[:last]; last > 1 {
				heap.Fix(&b.running, 0)
			}
		}
		if b.pass(next); t < edge || b.block == len(b.Blocks)-1 {
			return
		}
		b.closeBlock()
		b.block++
		for i := range b.running {
			r := &b.running[i]
			r.cell, r.clock = b.cellFor(r.cell.cellKey, r.cell.ranges), b.clocks.at(b.now)
		}
	}
}

func (b *book) pass(t int64) {
	if t > b.now {
		if n := len(b.running); n > 0 {
			b.turn += float64(t-b.now) / float64(n)
		} else {
			b.idleNs, b.idleBase = b.idleNs+float64(t-b.now), b.idleBase+float64(t-b.now)*baseAt(b.clocks.at(b.now+(t-b.now)/2))
		}
		b.now = t
	}
}

// settle charges a launch's cell with its time so far.
func (b *book) settle(r *running) {
	c, ns, turn := r.cell, float64(b.now-r.since), b.turn-r.turn
	c.ns, c.turn, c.work, c.base = c.ns+ns, c.turn+turn, c.work+ns*workAt(r.clock), c.base+turn*baseAt(r.clock)
	share := ns / float64(r.duration)
	c.launches, c.warps, r.since, r.turn = c.launches+share, c.warps+share*r.warps, b.now, b.turn
}

// Close ends the ledger, after which its accounts can be read.
func (l *Ledger) Close() {
	for _, b := range l.books {
		if b != nil {
			b.advance(math.MaxInt64)
			b.closeBlock()
			l.workNs += b.totals.Work.ns
		}
	}
}

// Range returns the account of all ranges with that label.
func (l *Ledger) Range(id timeline.LabelID) *Account {
	for int(id) >= len(l.ranges) {
		l.ranges = append(l.ranges, nil)
	}
	if l.ranges[id] == nil {
		l.ranges[id] = &Account{ofRange: true}
	}
	return l.ranges[id]
}

// Totals are a device's, over the window.
type Totals struct {
	// Work and Idle have its counts from its first sample on.
	Work, Idle Account
	// Of the measured energy, WorkJoules went to work, and UntracedJoules was drawn above the base where
	// the trace lacks work. ExtrapolatedJoules was charged to work that ran while nothing was measured.
	WorkJoules, UntracedJoules, ExtrapolatedJoules float64
	// HoldingJoules is the part that the counter hardware drew, or nil if that is not known.
	HoldingJoules *float64
}

// Totals returns those of a device that was charged.
func (l *Ledger) Totals(id recording.DeviceID) *Totals { return &l.books[id].totals }
