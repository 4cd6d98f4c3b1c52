package collect

import (
	"errors"
	"fmt"
	"time"

	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/format/store"
	"github.com/wattwarp/wattwarp/internal/nccl"
	"github.com/wattwarp/wattwarp/internal/sys/clock"
	"github.com/wattwarp/wattwarp/internal/text/names"
	"github.com/wattwarp/wattwarp/recording"
)

// timeSlack is how far a time may lie outside its process's lifetime, because of errors in mapping clocks, before it
// is rejected.
const timeSlack = int64(time.Second)

// lane is the collector's state for one lane of the ring buffer.
type lane struct {
	names                 []name
	dropped, droppedBytes uint64
}

// name is a string that the agent has defined, with the IDs that it has in the recording so far.
type name struct {
	text     string
	defined  bool
	id       recording.StringID
	function recording.FunctionID // the ID plus 1, or 0 if there is none yet
	class    recording.CallClass
}

var emptyName = name{defined: true}

func (l *lane) name(id uint32) *name {
	if id == 0 {
		return &emptyName
	}
	if int(id) >= len(l.names) || !l.names[id].defined {
		return nil
	}
	return &l.names[id]
}

func (s *session) stringID(n *name) recording.StringID {
	if n.id == 0 && n.text != "" {
		n.id = s.c.w.String(n.text)
	}
	return n.id
}

// translate turns records into rows, and counts invalid records as rejected. It returns false if the framing of the
// records is corrupt.
func (s *session) translate(l *lane, records []byte) bool {
	for len(records) > 0 {
		head := wire.As[wire.Head](records)
		if head == nil || head.Size < 8 || head.Size%8 != 0 || uint64(head.Size) > uint64(len(records)) {
			return false
		}
		if !s.translateOne(l, head.Type, records[:head.Size]) {
			s.rejected++
		}
		records = records[head.Size:]
	}
	return true
}

func (s *session) translateOne(l *lane, kind uint32, b []byte) bool {
	switch kind {
	case wire.TypeWork:
		r := wire.As[wire.Work](b)
		return r != nil && s.work(l, r)
	case wire.TypeCall:
		r := wire.As[wire.Call](b)
		return r != nil && s.call(l, r)
	case wire.TypeMarker:
		r := wire.As[wire.Marker](b)
		return r != nil && s.marker(l, r, b[len(wire.Bytes(r)):])
	case wire.TypeName:
		return l.define(b)
	case wire.TypeOverhead:
		r := wire.As[wire.Overhead](b)
		return r != nil && s.overhead(r)
	case wire.TypeDevice:
		r := wire.As[wire.Device](b)
		return r != nil && s.identify(r)
	case wire.TypeContext:
		r := wire.As[wire.Context](b)
		return r != nil && s.context(r)
	case wire.TypeSwitch:
		r := wire.As[wire.Switch](b)
		return r != nil && s.switched(r)
	case wire.TypeClock:
		r := wire.As[wire.Clock](b)
		if r != nil {
			s.cupti.Add(clock.Sync{Before: r.Before, Other: r.Cupti, After: r.After})
		}
		return r != nil
	case wire.TypeProblem:
		r := wire.As[wire.Problem](b)
		return r != nil && s.problem(l, r)
	case wire.TypeStallReason, wire.TypeLineTable, wire.TypeStalls, wire.TypeStallRead:
		return s.translateStalls(l, kind, b)
	}
	return s.translateOrigin(kind, b)
}

// translateOrigin takes the records that describe stacks, graph nodes and allocations.
func (s *session) translateOrigin(kind uint32, b []byte) bool {
	switch kind {
	case wire.TypeSymbol:
		return s.stacks.DefineSymbol(b)
	case wire.TypeStack:
		return s.stacks.DefineStack(b)
	case wire.TypeSample:
		r := wire.As[wire.Sample](b)
		return r != nil && s.sample(r)
	case wire.TypeCapture:
		r := wire.As[wire.Capture](b)
		if r != nil {
			s.graphs.captureChanged(r)
		}
		return r != nil
	case wire.TypeInstantiation:
		r := wire.As[wire.Instantiation](b)
		if r != nil {
			s.graphs.instantiationChanged(r)
		}
		return r != nil
	case wire.TypeNode:
		r := wire.As[wire.Node](b)
		if r != nil {
			s.nodeCreated(r)
		}
		return r != nil
	case wire.TypeMemory:
		r := wire.As[wire.Memory](b)
		return r != nil && s.memoryChanged(r)
	}
	return false
}

func (s *session) sample(r *wire.Sample) bool {
	if !s.plausible(r.Start, r.End) {
		return false
	}
	store.TableOf[recording.HostSample](s.c.w).Append(recording.HostSample{
		Start: r.Start, Duration: r.End - r.Start, Thread: s.thread(r.TID), Stack: s.stacks.Stack(r.Stack),
	})
	return true
}

func (s *session) problem(l *lane, r *wire.Problem) bool {
	n := l.name(r.Name)
	if n == nil {
		return false
	}
	switch r.Kind {
	case wire.DeviceGraph, wire.ConditionalNode:
		s.usesGraphFeature(r.Kind)
		return true
	case wire.GreenContext:
		s.greenContext = true
		return true
	case wire.StaysAttached:
		s.stayAttached(obstacles[r.Code])
		return true
	}
	if s.stallProblem(r, n.text) {
		return true
	}
	text := explainProblem(r, n.text, s.program())
	s.c.note(text)
	switch r.Kind {
	case wire.TakenOver, wire.GaveUp:
		s.displaced = true
	case wire.Refused:
		s.refused = true
		s.c.refused = errors.New(text)
	}
	return true
}

func (l *lane) define(b []byte) bool {
	r := wire.As[wire.Name](b)
	if r == nil {
		return false
	}
	text := b[len(wire.Bytes(r)):]
	if r.ID == 0 || r.ID >= wire.MaxNames || uint64(r.Length) > uint64(len(text)) {
		return false
	}
	if grow := int(r.ID) + 1 - len(l.names); grow > 0 {
		l.names = append(l.names, make([]name, grow)...)
	}
	l.names[r.ID] = name{text: string(text[:r.Length]), defined: true}
	return true
}

func (s *session) plausible(start, end int64) bool {
	return start >= s.process.Start-timeSlack && start <= end && end <= s.now+timeSlack
}

// span converts a start and an end from CUPTI's clock to the host's.
func (s *session) span(start, end int64) (hostStart, duration int64, ok bool) {
	if start == 0 || end == 0 {
		return 0, 0, false
	}
	hostStart = s.cupti.Host(start)
	hostEnd := s.cupti.Host(end)
	// Around a step of the wall clock, CUPTI's interpolation distorts GPU times, and a call's times are ambiguous.
	if (s.cupti.NearStep(hostStart) || s.cupti.NearStep(hostEnd)) && clock.IsWallTime(start) {
		s.c.note(fmt.Sprintf("the wall clock was stepped while %s ran, so the GPU work of that moment has no times "+
			"and its CUDA calls are lost; CUPTI 13.1 and later are not affected", s.program()))
		return 0, 0, false
	}
	return hostStart, hostEnd - hostStart, s.plausible(hostStart, hostEnd)
}

func (s *session) thread(tid uint32) recording.ThreadID {
	if tid != s.lastTID {
		s.lastTID = tid
		s.lastThreadID = s.c.w.Threads.ID(recording.Thread{Process: s.id, TID: tid})
	}
	return s.lastThreadID
}

func (s *session) call(l *lane, r *wire.Call) bool {
	if r.End == 0 { // The call had not returned when the process ended.
		r.End = r.Start
	}
	n := l.name(r.Name)
	start, duration, ok := s.span(r.Start, r.End)
	if n == nil || r.Name == 0 || !ok {
		return false
	}
	if n.function == 0 {
		n.class = classify(n.text)
		n.function = 1 + s.c.w.Functions.ID(recording.Function{Name: s.c.w.String(names.CUDAFunction(n.text)), Class: n.class})
	}
	s.filter.call(r.Correlation, s.c.w.Work)
	if n.class == recording.CallLaunch || n.class == recording.CallGraphLaunch {
		s.watchCorrelations(r)
	}
	row := recording.Call{
		Start:       start,
		Duration:    duration,
		Function:    n.function - 1,
		Thread:      s.thread(r.TID),
		Correlation: r.Correlation,
		Result:      r.Result,
		Stack:       s.stacks.Stack(r.Stack),
	}
	if s.stuck != nil && s.stuck[r.Correlation] { // The agent finds a call's stack by its correlation ID.
		row.Stack = 0
	}
	switch n.class {
	case recording.CallGraphLaunch:
		s.mayRunHiddenWork(start, start+duration)
	case recording.CallSynchronize:
		s.endHiddenWork(n.text, row)
	}
	s.c.w.Calls.Append(row)
	return true
}

var markerKinds = [...]recording.MarkerKind{
	wire.Push: recording.MarkerPush, wire.Pop: recording.MarkerPop, wire.Start: recording.MarkerStart,
	wire.End: recording.MarkerEnd, wire.Mark: recording.MarkerMark, wire.ThreadName: recording.MarkerThreadName,
}

// lookup returns table[i], or zero if there is no such entry.
func lookup[T any, I uint8 | uint32](table []T, i I) (v T) {
	if uint64(i) < uint64(len(table)) {
		return table[i]
	}
	return v
}

func (s *session) marker(l *lane, r *wire.Marker, arguments []byte) bool {
	n := l.name(r.Name)
	domain := l.name(r.Domain)
	kind := lookup(markerKinds[:], r.Kind)
	if n == nil || domain == nil || kind == 0 || !s.plausible(r.Time, r.Time) {
		return false
	}
	if s.c.opts.Label != nil {
		s.label(r, kind, domain.text, n.text)
		return true
	}
	row := recording.Marker{
		Time: r.Time, ID: r.ID, Thread: s.thread(r.TID), Name: s.stringID(n), Domain: s.stringID(domain), Kind: kind,
	}
	var ok bool
	if row.Arguments, ok = s.argumentsOf(domain.text, arguments); !ok {
		return false
	}
	s.graphs.noteMarker(r.TID, &row)
	if domain.text == nccl.Domain {
		s.graphs.noteCollective(r.TID, n.text, &row)
	}
	s.c.w.Markers.Append(row)
	return true
}

// cuptiOverheads is keyed by CUpti_ActivityOverheadKind.
var cuptiOverheads = map[uint32]recording.OverheadKind{
	1:       recording.OverheadCompile,
	1 << 16: recording.OverheadCUPTIFlush,
	2 << 16: recording.OverheadInstrumentation,
	3 << 16: recording.OverheadCUPTIResource,
	4 << 16: recording.OverheadModuleLoad,
	5 << 16: recording.OverheadModuleLoad,
	6 << 16: recording.OverheadQueueFull,
	7 << 16: recording.OverheadCUPTIResource,
	8 << 16: recording.OverheadCUPTIResource,
}

func (s *session) overhead(r *wire.Overhead) bool {
	row := recording.Overhead{Start: r.Start, Duration: r.End - r.Start}
	ok := true
	switch r.Source {
	case wire.FromStartup:
		// Start-up began before the agent connected, perhaps long before.
		row.Start = max(r.Start, s.process.Start-timeSlack)
		row.Kind = recording.OverheadStartup
		row.Duration = r.End - row.Start
	case wire.FromFlush:
		row.Kind = recording.OverheadFlush
	default:
		if r.Start == 0 || r.End == 0 {
			return true // This is the last flush, which reports on itself before it has ended.
		}
		row.Kind = cuptiOverheads[r.CuptiKind]
		row.Start, row.Duration, ok = s.span(r.Start, r.End)
	}
	if !ok || !s.plausible(row.Start, row.Start+row.Duration) {
		return false
	}
	row.Thread = s.thread(r.TID)
	s.c.w.Overheads.Append(row)
	return true
}

func (s *session) context(r *wire.Context) bool {
	d := s.device(r.Ordinal)
	if d == nil || !s.plausible(r.Time, r.Time) {
		return false
	}
	if r.Destroyed == 0 {
		s.contexts++
		s.detaching.liveContexts++
	} else {
		s.detaching.liveContexts--
		s.memory.contextDestroyed(r.Context, r.Time)
	}
	if d.selected {
		change := recording.ContextCreated
		if r.Destroyed != 0 {
			change = recording.ContextDestroyed
		}
		s.c.w.Contexts.Append(recording.ContextEvent{
			Time: r.Time, Process: s.id, Device: d.id, Context: r.Context, Change: change,
		})
	}
	return true
}
