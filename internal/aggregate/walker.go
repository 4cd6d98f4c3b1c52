package aggregate

import (
	"regexp"
	"slices"

	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// walker is the visitor that builds the aggregate of one segment. It runs for every row of a recording, so it finds
// its sums by index and makes no text.
type walker struct {
	*Aggregate
	*Source
	request    *Request
	timeline   *timeline.Timeline
	ledger     *attribution.Ledger
	hasSensors bool
	window     timeline.Window
	// ownFrom is the start of the segment. Work that starts earlier is only charged to the ledger.
	ownFrom int64

	// ops is indexed by op, calls by function, rankOfStream by stream, throttled by device and measuring by process.
	ops          []opInfo
	calls        []*CallSum
	rankOfStream []*RankDeviceSum
	throttled    []timeline.Spans
	measuring    []timeline.Spans
	// busyUntil has the end of the work that a range has on each device but its first.
	busyUntil map[labelOnDevice]*int64
	// lastScope is the latest scope that --range was checked for, and lastScopeKept the result.
	lastScope     *timeline.Scope
	lastScopeKept bool
	// origins is nil for a recording without stacks.
	origins *originFinder
	// collectiveLogger is nil for a recording without collectives.
	collectiveLogger *collectiveLogger
	// steps is nil unless the request has a rule for steps.
	steps      *timeline.StepTracker
	visits     int
	onProgress func()
}

// opInfo is what the walker needs for each launch of an op. A recording can have millions of ops, so it is small.
type opInfo struct {
	// sum is nil until the op has had work that the filters keep. It stays nil for graphs, which all share one op.
	sum  *WorkSum
	ns   int64
	kind recording.OpKind
	// known means that the walker has met the op. kept means that --kernel keeps it.
	known, kept, collective bool
}

func (s *Source) newWalker(t *timeline.Timeline, request *Request, ledger *attribution.Ledger) *walker {
	w := &walker{
		Aggregate: newAggregate(s.f), Source: s, request: request, timeline: t, ledger: ledger,
		window: request.Selection.Asked, ownFrom: t.Segment().From,
		ops: make([]opInfo, len(s.f.Ops)), calls: make([]*CallSum, len(s.f.Functions)),
		throttled: make([]timeline.Spans, len(s.f.Devices)), busyUntil: map[labelOnDevice]*int64{},
	}
	w.hasSensors = timeline.CapabilitiesOf(s.f).Sensors
	t.FindCaptures = true
	t.ForgetScopes = true
	t.Devices = request.Selection.Chosen
	copy(w.throttled, request.Throttled)
	ledger.NoRangeCounts = s.skipsRangeCounters(request)
	ledger.RangeAccount = func(id timeline.LabelID) *attribution.Account { return &w.Ranges.At(int(id)).Account }
	for id := 0; len(s.index.Pauses.All) > 0 && id < len(s.f.Processes); id++ {
		w.measuring = append(w.measuring, s.index.Pauses.For(recording.ProcessID(id), recording.PauseMeasuring))
	}
	for id := 0; w.ownFrom != timeline.Everything.From && id < len(w.Idle.Devices); id++ {
		w.Idle.Devices[id].Stalls.DrainedAt = drainedEarlier
	}
	if timeline.HasStacks(s.f) {
		w.origins = new(originFinder)
	}
	if request.Steps != nil {
		w.steps = t.TrackSteps(*request.Steps, s.stepLimit(request, t.Segment()), s.NameOf)
	}
	if s.HasCollectives && request.Only == nil {
		w.collectiveLogger = w.newCollectiveLogger()
	}
	w.findRanks()
	return w
}

// finish completes the aggregate after the walk.
func (w *walker) finish() {
	w.Energy = w.ledger.Close()
	if w.origins != nil {
		w.origins.finish()
	}
	if w.collectiveLogger != nil {
		w.collectiveLogger.finish()
	}
	if w.steps != nil {
		w.Steps = w.steps.Log()
	}
	w.Labels, w.Captures, w.Reach = w.timeline.Labels, w.timeline.Captures(), w.timeline.Reach()
	w.DamagedRows += w.timeline.DamagedRows()
	for id := range w.ops {
		if op := &w.ops[id]; op.known && op.kind == recording.OpKernel {
			w.OpNs[recording.OpID(id)] = op.ns
		}
	}
	for _, sum := range w.Aggregate.Work {
		sum.Durations.compact()
	}
	for _, sum := range w.Calls {
		sum.Durations.compact()
	}
}

// MatchesKernel reports whether --kernel keeps some work. A nil pattern keeps all work.
func MatchesKernel(pattern *regexp.Regexp, name *timeline.WorkName) bool {
	return pattern == nil || name.Kind == "kernel" && slices.ContainsFunc([]string{name.Full, name.Symbol, name.Short, name.Label}, pattern.MatchString)
}

func (w *walker) learnOp(id recording.OpID) {
	name := w.Names[w.WorkOf[id]]
	w.ops[id] = opInfo{kind: w.f.Ops[id].Kind, known: true, kept: MatchesKernel(w.request.Kernel, name), collective: name.Collective}
}

// keepsScope reports whether --range keeps the work that was launched in a scope, which may be nil.
func (w *walker) keepsScope(scope *timeline.Scope) bool {
	if scope != w.lastScope {
		w.lastScope = scope
		w.lastScopeKept = scope != nil && slices.ContainsFunc(scope.Labels, func(id timeline.LabelID) bool {
			return w.timeline.Labels[id].Matches(w.request.Range)
		})
	}
	return w.lastScopeKept
}

func (w *walker) Work(work *recording.Work, launch *timeline.Launch) {
	if w.visits++; w.visits%(1<<16) == 0 {
		w.onProgress()
	}
	op, stream := &w.ops[work.Op], &w.f.Streams[work.Stream]
	if !op.known {
		w.learnOp(work.Op)
	}
	// Work is counted where it starts. Its energy, and its time for ranges and ranks, are cut at the window's edges.
	own := work.Start >= w.ownFrom
	counts := own && work.Start >= w.window.From
	finished := work.Timing != recording.TimingUnfinished
	var scope *timeline.Scope
	launched := work.Start
	if launch != nil {
		scope, launched = launch.Scope, launch.Start
	}
	switch {
	case !own:
	case !counts || work.Start+work.Duration > w.window.Until:
		w.Straddling++
	case launch == nil && work.Timing == recording.TimingValid && w.measuring == nil: // A pause can come between a call and its work.
		w.Unlinked++
	}
	if counts && finished {
		w.LastLaunch[stream.Process] = max(w.LastLaunch[stream.Process], launched)
		if op.kind == recording.OpKernel {
			w.Devices[stream.Device].Kernels++
		}
	}
	if w.rankOfStream != nil {
		w.addToRank(work, op, own)
	}
	if w.steps != nil {
		w.steps.Work(work, launch)
	}
	inRange := w.request.Range == nil || w.keepsScope(scope)
	if w.request.Only != nil && !w.request.Only.keepsWork(stream.Process, launched) {
		inRange = false
	}
	if w.collectiveLogger != nil {
		w.logCollective(work, launch, op, inRange && op.kept)
	}
	if inRange && counts && (op.kind == recording.OpKernel || op.kind == recording.OpGraph) {
		w.KernelNs += work.Duration
	}
	if !inRange || !op.kept {
		w.ledger.Add(work, nil, nil)
		return
	}
	sum := op.sum
	if sum == nil {
		sum = w.sumOf(work, op, stream.Process)
	}
	charged := scope
	if !w.hasSensors { // The ledger would keep a charge for each kernel in each numbered step, and have nothing to divide.
		charged = nil
	}
	var origin *recentOrigin
	if w.origins == nil {
		w.ledger.Add(work, &sum.Account, charged)
	} else {
		origin = w.originOf(work, launch, sum)
		w.ledger.AddToPart(work, &origin.route, charged)
	}
	var dutyWindow DutyWindow
	if duty := w.request.Duty; duty != nil { // Work counts with the window that launched it.
		dutyWindow = duty.windowAt(stream.Process, launched)
		if counts && work.Timing == recording.TimingValid {
			sum.Duty.add(dutyWindow, work.Duration)
			if origin != nil {
				origin.sum.Duty.add(dutyWindow, work.Duration)
			}
		}
	}
	if counts {
		w.count(work, op, sum)
		if origin != nil {
			origin.count(work)
		}
	}
	if scope != nil && len(scope.Labels) > 0 {
		w.addToRanges(work, op.kind, stream.Device, scope, own, dutyWindow)
	}
}

func (w *walker) sumOf(work *recording.Work, op *opInfo, process recording.ProcessID) *WorkSum {
	if op.kind == recording.OpGraph {
		return entry(w.Graphs, GraphID{process, work.Graph})
	}
	op.sum = entry(w.Aggregate.Work, w.WorkOf[work.Op])
	return op.sum
}

func (w *walker) count(work *recording.Work, op *opInfo, sum *WorkSum) {
	sum.Add(work)
	op.ns += work.Duration
	if work.Timing == recording.TimingDisturbed {
		w.Disturbed++
	}
	if op.kind != recording.OpKernel && work.Timing != recording.TimingUnfinished {
		sum.addSize(work)
	}
}

func (w *walker) Call(c *recording.Call) {
	if w.measuring != nil && w.measuring[w.f.Threads[c.Thread].Process].Touch(timeline.Window{From: c.Start, Until: c.Start + c.Duration}) {
		return
	}
	sum := w.calls[c.Function]
	if sum == nil {
		sum = entry(w.Calls, c.Function)
		w.calls[c.Function] = sum
	}
	sum.Durations.Add(c.Duration)
	if c.Result != 0 {
		sum.Failed++
	}
}

func (w *walker) Overhead(o *recording.Overhead) {
	sum := entry(w.Overheads, o.Kind)
	sum.Count++
	sum.Ns += o.Duration
}
