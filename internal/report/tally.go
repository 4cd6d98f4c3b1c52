package report

import (
	"slices"

	"github.com/wattwarp/wattwarp/internal/names"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// tally is the timeline's visitor. It runs once for every row of a recording, so
// it finds its sums by index, and leaves all text to finish.
type tally struct {
	*builder
	timeline *timeline.Timeline
	visits   int

	ops       []opSum
	kernels   map[string]*kernelSum // by demangled name
	bySymbol  map[recording.StringID]*kernelSum
	graphs    map[graphKey]*graphSum
	labels    []labelSum
	scopes    []*scopeSum
	calls     []callSum
	overheads map[recording.OverheadKind]*Overhead
	idle      idleTally

	launches []int64 // by device
	unlinked int64   // work whose launch call is missing
	// unfinishedNames is in the order of launch, so the one that hung comes first.
	unfinishedNames []string
}

// opSum is what the rows of one Op add up to. A recording can have millions of
// ops, so it is small.
type opSum struct {
	kernel            *kernelSum
	count, totalNs    int64
	bytes, timedBytes uint64
}

type kernelSum struct {
	Kernel
	kept      bool
	durations histogram
}

type graphKey struct {
	process recording.ProcessID
	graph   uint32
}

type graphSum struct {
	launches  int64
	durations histogram
}

type labelSum struct {
	ranges, hostNs, kernels, gpuNs int64
	marks, firstMark               int64
	// busyUntil is the end, by device, of the work counted so far.
	busyUntil []int64
}

type scopeSum struct {
	labels []timeline.LabelID
	kept   bool
}

type callSum struct {
	failed    int64
	durations histogram
}

func newTally(b *builder) *tally {
	return &tally{
		builder: b, timeline: timeline.New(b.f, b.asked),
		ops: make([]opSum, len(b.f.Ops)), kernels: map[string]*kernelSum{}, bySymbol: map[recording.StringID]*kernelSum{},
		graphs: map[graphKey]*graphSum{}, calls: make([]callSum, len(b.f.Functions)), overheads: map[recording.OverheadKind]*Overhead{},
		idle: idleTally{byDevice: make([]int64, len(b.f.Devices))}, launches: make([]int64, len(b.f.Devices)),
	}
}

// grown returns the address of (*list)[i], lengthening the list as needed.
func grown[T any, I ~uint32](list *[]T, i I) *T {
	if int(i) >= len(*list) {
		*list = append(*list, make([]T, int(i)+1-len(*list))...)
	}
	return &(*list)[i]
}

func (t *tally) kernel(symbol recording.StringID) *kernelSum {
	k := t.bySymbol[symbol]
	if k != nil {
		return k
	}
	text := t.f.Strings[symbol]
	name := names.Valid(names.Demangle(text))
	if name == "" {
		name = "(unnamed kernel)"
	}
	if k = t.kernels[name]; k == nil {
		k = &kernelSum{Kernel: Kernel{Name: name, Symbol: names.Valid(text), ShortName: names.Short(name), Counters: map[string]Estimate{}}}
		k.kept = t.opts.Kernel == nil || slices.ContainsFunc([]string{k.Name, k.Symbol, k.ShortName}, t.opts.Kernel.MatchString)
		t.kernels[name] = k
	}
	t.bySymbol[symbol] = k
	return k
}

func (t *tally) keepsLabel(id timeline.LabelID) bool {
	label := t.timeline.Labels[id]
	return t.opts.Range == nil || t.opts.Range.MatchString(label.Name) || t.opts.Range.MatchString(qualified(label.Domain, label.Name))
}

func (t *tally) scope(launch *timeline.Launch) *scopeSum {
	var id timeline.ScopeID
	if launch != nil {
		id = launch.Scope
	}
	s := grown(&t.scopes, id)
	if *s == nil {
		labels := slices.Collect(t.timeline.Ranges(id))
		*s = &scopeSum{labels, t.opts.Range == nil || slices.ContainsFunc(labels, t.keepsLabel)}
	}
	return *s
}

func (t *tally) Work(w *recording.Work, launch *timeline.Launch) {
	if t.visits++; t.visits%(1<<16) == 0 && t.opts.Progress != nil {
		t.opts.Progress(t.timeline.Progress())
	}
	stream, op, sum := &t.f.Streams[w.Stream], &t.f.Ops[w.Op], &t.ops[w.Op]
	if !t.selected[stream.Device] {
		return
	}
	if op.Kind == recording.OpKernel && sum.kernel == nil {
		sum.kernel = t.kernel(op.Name)
	}
	k, timed := sum.kernel, w.Timing == recording.TimingValid && w.Duration >= 0
	switch {
	case w.Timing == recording.TimingUnfinished:
		t.Lost.UnfinishedLaunches++
		if name := t.describeWork(w); !slices.Contains(t.unfinishedNames, name) {
			t.unfinishedNames = append(t.unfinishedNames, name)
		}
	case !timed:
		t.Lost.UntimedLaunches++
	case launch == nil:
		t.unlinked++
	}
	if k != nil && w.Timing != recording.TimingUnfinished {
		t.launches[stream.Device]++
	}

	scope := t.scope(launch)
	if !scope.kept || t.opts.Kernel != nil && (k == nil || !k.kept) {
		return
	}
	if w.Timing == recording.TimingUnfinished {
		if k != nil {
			k.Unfinished++
		}
		return
	}
	sum.count++
	sum.bytes += w.Bytes
	if timed {
		sum.totalNs += w.Duration
		sum.timedBytes += w.Bytes
	}
	if k != nil {
		if k.Launches++; timed {
			k.durations.add(w.Duration)
		}
	} else if op.Kind == recording.OpGraph {
		t.addGraph(graphKey{stream.Process, w.Graph}, w.Duration, timed)
	}
	for _, id := range scope.labels {
		label := grown(&t.labels, id)
		if k != nil {
			label.kernels++
		}
		if until, end := grown(&label.busyUntil, stream.Device), w.Start+w.Duration; timed && end > *until {
			label.gpuNs += end - max(w.Start, *until)
			*until = end
		}
	}
}

func (t *tally) addGraph(key graphKey, ns int64, timed bool) {
	g := t.graphs[key]
	if g == nil {
		g = new(graphSum)
		t.graphs[key] = g
	}
	if g.launches++; timed {
		g.durations.add(ns)
	}
}

func (t *tally) Call(c *recording.Call) {
	sum := &t.calls[c.Function]
	sum.durations.add(max(c.Duration, 0))
	if c.Result != 0 {
		sum.failed++
	}
}

func (t *tally) Overhead(o *recording.Overhead) {
	sum := t.overheads[o.Kind]
	if sum == nil {
		sum = &Overhead{Name: overheadName(o.Kind)}
		t.overheads[o.Kind] = sum
	}
	sum.Count++
	sum.TotalNs += o.Duration
}

func (t *tally) Range(r timeline.Range) {
	sum := grown(&t.labels, r.Label)
	sum.ranges++
	sum.hostNs += t.asked.Clip(r.Start, r.End).Len()
}

func (t *tally) Mark(label timeline.LabelID, time int64) {
	sum := grown(&t.labels, label)
	if sum.marks++; sum.marks == 1 {
		sum.firstMark = time
	}
}
