// Package wire mirrors the agent's csrc/wire.h, which documents every type
// here. A test compares each size, offset and value with that header.
package wire

import "sync/atomic"

// Message types.
const (
	Hello   = 1
	CUDA    = 2
	Result  = 3
	Welcome = 4
	Load    = 5
	Trace   = 6
	Chain   = 7
	Go      = 8
	Stacks  = 13

	Choose   = 9
	Setup    = 10
	Measured = 11
	Ended    = 12
)

// Flags of a Trace message.
const (
	TraceWholeGraphs  = 1
	TracePeek         = 2
	TraceKeepKernels  = 4
	TraceCaptureAPI   = 8
	TraceLate         = 16
	TraceOneGPU       = 32
	TraceDefaultClock = 64
	TraceStalls       = 128
	TraceCount        = 256
)

// Reasons why a process is not being traced.
const (
	Unpaused   = 0
	Stopped    = 1
	OffDuty    = 2
	Uncaptured = 3
	Measuring  = 4
	Replaying  = 5
	Counting   = 6
	Attaching  = 7
)

// Kinds of profile request.
const (
	EachKernel  = 1
	NamedRange  = 2
	NextKernels = 3
)

// Sizes and counts.
const (
	MaxText          = 4096
	PacketBytes      = 32768
	MaxRangeName     = 1024
	LaneActivity     = 0
	LaneProgram      = 1
	Lanes            = 2
	MaxDevices       = 256
	MaxNames         = 16384
	MaxSymbols       = 32768
	MaxSymbolPart    = 40000
	MaxStacks        = 4194304
	MaxFrames        = 320
	MaxArgumentBytes = 1024
	SharedBytes      = 4096
	ChunkBytes       = 131072
)

// Message is one packet on the socket.
type Message struct {
	Type  uint32
	Code  int32
	Value uint32
	Bytes uint32
	Text  [MaxText]byte
}

// Measurement starts the bytes of a Measured message.
type Measurement struct {
	Start          int64
	End            int64
	Grid           [3]uint32
	Block          [3]uint32
	Passes         uint32
	Complete       uint32
	FewestLaunches uint32
	MostLaunches   uint32
	SymbolBytes    uint32
	Correlation    uint32
}

// Control is the control block, through which the collector controls the agent.
type Control struct {
	Sequence      atomic.Uint32
	Acknowledged  atomic.Uint32
	Pause         atomic.Uint32
	Request       atomic.Uint32
	Skip          atomic.Uint64
	Count         atomic.Uint64
	Kind          atomic.Uint32
	MayDetach     atomic.Uint32
	CaptureRange  [MaxRangeName]byte
	MeasuredRange [MaxRangeName]byte
}

// Drops counts the records that did not fit in a lane.
type Drops struct {
	Records atomic.Uint64
	Bytes   atomic.Uint64
	FirstNs atomic.Uint64
	LastNs  atomic.Uint64
}

// Shared is the start of the shared memory.
type Shared struct {
	Drops        [Lanes]Drops
	CuptiDropped atomic.Uint64
	HeldSinceNs  atomic.Uint64
	Finished     atomic.Uint32
	Detachments  atomic.Uint32
	Ready        [MaxDevices]atomic.Uint32
	Control      Control
}

// Chunk is one element of a lane's linked list.
type Chunk struct {
	Committed atomic.Uint32
	Next      atomic.Uint32
	Taken     atomic.Uint32
	_         uint32
	Data      [ChunkBytes - 16]byte
}
