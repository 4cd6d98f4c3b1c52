package wire

import (
	"bytes"
	"unsafe"
)

// Record types.
const (
	TypeName     = 1
	TypeDevice   = 2
	TypeContext  = 3
	TypeWork     = 4
	TypeCall     = 5
	TypeMarker   = 6
	TypeOverhead = 7
	TypeClock    = 8
	TypeProblem  = 9
	TypeSwitch   = 10
	TypeSymbol   = 11
	TypeStack    = 12
	TypeSample   = 13
	TypeCapture  = 14
	TypeNode     = 15
	TypeMemory   = 16

	TypeStallReason = 17
	TypeLineTable   = 18
	TypeStalls      = 19
	TypeStallRead   = 20

	TypeInstantiation = 21
)

// Head starts every record.
type Head struct {
	Type uint32
	Size uint32
}

// Name defines a name; its bytes follow.
type Name struct {
	Head   Head
	ID     uint32
	Length uint32
}

// Device identifies the GPU that a device ordinal refers to.
type Device struct {
	Head            Head
	Ordinal         uint32
	Major           uint32
	Minor           uint32
	Multiprocessors uint32
	MPS             uint32
	_               uint32
	UUID            [16]byte
	Name            [128]byte
}

// Context is the creation or destruction of a context.
type Context struct {
	Head      Head
	Time      int64
	Ordinal   uint32
	Context   uint32
	Destroyed uint32
	_         uint32
}

// Kinds of Work.
const (
	Kernel = 1
	Copy   = 2
	Memset = 3
	Graph  = 4
)

// States of Work.
const (
	Delivered = 0
	Forced    = 1
	Pending   = 2
)

// Work is a kernel, copy, memset or whole graph.
type Work struct {
	Head          Head
	Start         int64
	End           int64
	Bytes         uint64
	Node          uint64
	Graph         uint32
	Correlation   uint32
	Ordinal       uint32
	Context       uint32
	Stream        uint32
	Name          uint32
	Grid          [3]uint32
	Block         [3]uint32
	Cluster       [3]uint32
	StaticShared  uint32
	DynamicShared uint32
	Local         uint32
	Registers     uint16
	Kind          uint8
	State         uint8
	CopyKind      uint8
	From          uint8
	To            uint8
	_             uint8
}

// Call is a call of a CUDA function.
type Call struct {
	Head        Head
	Start       int64
	End         int64
	Name        uint32
	TID         uint32
	Correlation uint32
	Result      uint32
	Stack       uint32
	_           uint32
}

// Kinds of Marker.
const (
	Push       = 1
	Pop        = 2
	Start      = 3
	End        = 4
	Mark       = 5
	ThreadName = 6
)

// Marker is an NVTX call. Its arguments follow.
type Marker struct {
	Head   Head
	Time   int64
	ID     uint64
	TID    uint32
	Name   uint32
	Domain uint32
	Kind   uint32
}

// Types of Argument.
const (
	Signed   = 1
	Unsigned = 2
	Float    = 3
	Address  = 4
	String   = 5
)

// Argument is a value from the payload of a Marker. Its name and its string follow.
type Argument struct {
	Bits    uint64
	Type    uint32
	Lengths [2]uint16
}

// Sources of Overhead.
const (
	FromCupti   = 0
	FromStartup = 1
	FromFlush   = 2
)

// Overhead is a span of time that the process spent on profiling.
type Overhead struct {
	Head      Head
	Start     int64
	End       int64
	TID       uint32
	Source    uint32
	CuptiKind uint32
	_         uint32
}

// Clock is a reading of CUPTI's clock between two of the monotonic clock.
type Clock struct {
	Head   Head
	Before int64
	Cupti  int64
	After  int64
}

// Switch is a change in whether the process is traced.
type Switch struct {
	Head      Head
	Time      int64
	Pause     uint32
	Replayed  uint32
	Launches  uint64
	CountedNs int64
}

// Kinds of Problem.
const (
	CuptiSays = 1
	TakenOver = 2
	Refused   = 3
	GaveUp    = 4

	DeviceGraph     = 5
	ConditionalNode = 6
	GreenContext    = 7

	TooManyStacks = 8
	UnknownPython = 9
	UnknownTorch  = 10
	CannotSample  = 11

	NoStalls      = 12
	SecondContext = 13
	StallsStuck   = 14
	TooManyLines  = 15

	StaysAttached = 16
)

// Obstacles to detaching CUPTI.
const (
	NoObstacle      = 0
	RunningWork     = 1
	GraphThreadAway = 2
	LongCall        = 3
	Overtaking      = 4
	GraphThreads    = 5
)

// Problem is a condition that the collector explains to the user.
type Problem struct {
	Head Head
	Kind uint32
	Code int32
	Name uint32
	_    uint32
}

// As views the start of b, which must be 8-byte aligned, as a T. It returns nil
// if b is too short.
func As[T any](b []byte) *T {
	if uintptr(len(b)) < unsafe.Sizeof(*new(T)) {
		return nil
	}
	return (*T)(unsafe.Pointer(unsafe.SliceData(b)))
}

// Bytes views v as its bytes.
func Bytes[T any](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}

// Text returns the C string at the start of b.
func Text(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}
