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
)

// Flags of a Trace message.
const (
	TraceWholeGraphs = 1
	TracePeek        = 2
)

// Sizes and counts.
const (
	MaxText     = 4096
	Lanes       = 2
	MaxDevices  = 256
	MaxNames    = 16384
	SharedBytes = 4096
	ChunkBytes  = 131072
)

// Message is one packet on the socket.
type Message struct {
	Type  uint32
	Code  int32
	Value uint32
	Text  [MaxText]byte
}

// Drops counts what did not fit in a lane.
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
	Ready        [MaxDevices]atomic.Uint32
}

// Chunk is one link of a lane.
type Chunk struct {
	Committed atomic.Uint32
	Next      atomic.Uint32
	Taken     atomic.Uint32
	_         uint32
	Data      [ChunkBytes - 16]byte
}
