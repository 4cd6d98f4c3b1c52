package recording

// Work is one kernel, copy, memset or whole graph that ran on a GPU.
type Work struct {
	_        struct{} `ww:"16"`
	Duration int64    `ww:"1,duration"`
	Start    int64    `ww:"2,time"`
	Bytes    uint64   `ww:"3"` // copied or set
	// Node and Graph are CUPTI's IDs, or 0 outside a graph.
	Node   uint64   `ww:"4,delta"`
	Graph  uint32   `ww:"5"`
	Op     OpID     `ww:"6"`
	Stream StreamID `ww:"7"`
	// Correlation is the correlation ID of the [Call] in the same process that launched the work. All the nodes of
	// one graph launch share it.
	Correlation uint32 `ww:"8,delta"`
	Timing      Timing `ww:"9"`
	// Capture is the stack that added the work's node to its CUDA graph. The stack of any other work is its Call's.
	Capture StackID `ww:"10"`
}

// Timing says whether the times of a [Work] can be used. If they cannot, Duration is 0 and Start is when the recorder
// received the record.
type Timing uint8

// These are the states of timing.
const (
	TimingValid      Timing = 0
	TimingInvalid    Timing = 1 // CUPTI gave no times, or impossible times
	TimingUnfinished Timing = 2 // queued or running when its process ended
	TimingDisturbed  Timing = 3 // replayed for range profiling, or overwritten when tracing was paused
)

// Call is one call of a CUDA function on the host.
type Call struct {
	_           struct{}   `ww:"17"`
	Duration    int64      `ww:"1,duration"`
	Start       int64      `ww:"2,time"`
	Function    FunctionID `ww:"3"`
	Thread      ThreadID   `ww:"4"`
	Correlation uint32     `ww:"5,delta"`
	Result      uint32     `ww:"6"` // the CUDA error code
	Stack       StackID    `ww:"7"`
}

// Marker is one NVTX call.
type Marker struct {
	_    struct{} `ww:"18"`
	Time int64    `ww:"1,time"`
	// ID pairs the two ends of a range. For a push or a pop it is the depth on
	// the thread's stack for the domain, from 0; for a start or an end it is a
	// number that is unique within the process.
	ID     uint64     `ww:"2,delta"`
	Thread ThreadID   `ww:"3"`
	Name   StringID   `ww:"4"` // empty for a pop or an end
	Domain StringID   `ww:"5"` // empty for the default domain
	Kind   MarkerKind `ww:"6"`
	// Arguments are the values in the call's payloads. Both ends of a range can have some.
	Arguments ArgumentID `ww:"7"`
}

// MarkerKind is the kind of a [Marker].
type MarkerKind uint8

// These are the kinds of marker.
const (
	MarkerPush       MarkerKind = 1
	MarkerPop        MarkerKind = 2
	MarkerStart      MarkerKind = 3
	MarkerEnd        MarkerKind = 4 // possibly on another thread than the start
	MarkerMark       MarkerKind = 5
	MarkerThreadName MarkerKind = 6
)

// Overhead is host time spent in the profiler or in the driver's own housekeeping.
type Overhead struct {
	_        struct{}     `ww:"19"`
	Duration int64        `ww:"1,duration"`
	Start    int64        `ww:"2,time"`
	Thread   ThreadID     `ww:"3"`
	Kind     OverheadKind `ww:"4"`
}

// OverheadKind is the cause of an [Overhead]. Zero is unknown.
type OverheadKind uint8

// These are the causes of overhead. The last three occur without a profiler too.
const (
	OverheadStartup         OverheadKind = 1 // wattwarp sets up tracing or a sampler
	OverheadFlush           OverheadKind = 2 // wattwarp collects records from CUPTI
	OverheadCUPTIFlush      OverheadKind = 3
	OverheadInstrumentation OverheadKind = 4 // CUPTI patches a kernel
	OverheadCUPTIResource   OverheadKind = 5 // CUPTI allocates or frees
	OverheadCompile         OverheadKind = 6 // the driver compiles PTX
	OverheadModuleLoad      OverheadKind = 7 // the driver loads code
	OverheadQueueFull       OverheadKind = 8 // a launch waits for room in the GPU's queue
)

// ContextEvent is the creation or destruction of a CUDA context.
type ContextEvent struct {
	_       struct{}      `ww:"20"`
	Time    int64         `ww:"1,time"`
	Process ProcessID     `ww:"2"`
	Device  DeviceID      `ww:"3"`
	Context uint32        `ww:"4"`
	Change  ContextChange `ww:"5"`
}

// ContextChange is what happened in a [ContextEvent].
type ContextChange uint8

// These are the changes to a context.
const (
	ContextCreated   ContextChange = 1
	ContextDestroyed ContextChange = 2
)

// Switch is a time at which the tracing of a process is paused or resumed. A process is traced until its first
// Switch. Work that was launched before a pause is recorded whenever it runs. The rows of one process are in order of
// time.
type Switch struct {
	_       struct{}  `ww:"29"`
	Time    int64     `ww:"1,time"`
	Process ProcessID `ww:"2"`
	Pause   Pause     `ww:"3"`
	// With --duty, Launches is the number of launch calls in the CountedNs that ended at about Time. Where a window
	// starts, they were counted without tracing, and where it ends, during the window. Otherwise both are 0.
	Launches  uint64 `ww:"4"`
	CountedNs int64  `ww:"5"`
}

// Pause is why a process is not traced.
type Pause uint8

// These are the reasons for a pause.
const (
	PauseNone       Pause = 0 // it is traced
	PauseStopped    Pause = 1 // by the user, or by --delay or --duration
	PauseOffDuty    Pause = 2 // between the windows of --duty
	PauseUncaptured Pause = 3 // outside --capture-range or --capture-api
	PauseMeasuring  Pause = 4 // for range profiling. A replayed kernel is still a [Work]
)

// Loss is a span for which records are missing from the recording. GPU time with no work in it
// is then untraced, not idle. Records is 0 if the number of missing records is unknown.
type Loss struct {
	_        struct{}  `ww:"21"`
	Duration int64     `ww:"1,duration"`
	Start    int64     `ww:"2,time"`
	Records  uint64    `ww:"3"`
	Bytes    uint64    `ww:"4"` // the space that they needed, for LostInBuffer
	Stage    LossStage `ww:"5"`
	PID      uint32    `ww:"6"` // 0 if they came from no particular process
	// InPart is 1 plus the [PartID] of the joined recording's part that lost them, or 0 if it can be any part.
	InPart uint32 `ww:"7"`
}

// LossStage is where records were lost.
type LossStage uint8

// These are the stages, in the order in which a record passes through them.
const (
	LostInCUPTI     LossStage = 1
	LostInBuffer    LossStage = 2 // the transport buffer was full
	LostInCollector LossStage = 3 // the record was invalid
	LostOnDisk      LossStage = 4 // the file could not be written
)

// These stages mean that the records were never made.
const (
	// LostProcess means that a process ran without being recorded, on any of the GPUs. PID is 0 if
	// the process is unknown.
	LostProcess LossStage = 5
	// LostInGraph means that the process may have run graph nodes for which CUPTI makes no records,
	// such as the bodies of conditional nodes or graphs launched from the device.
	LostInGraph LossStage = 6
	// LostBeforeImport means that the trace or the recording from which this one was made lacks work in the span.
	LostBeforeImport LossStage = 7
)

// Clock pairs the monotonic clock with the wall clock.
type Clock struct {
	_        struct{} `ww:"22"`
	Time     int64    `ww:"1,time"`
	UnixNano int64    `ww:"2,delta"`
}
