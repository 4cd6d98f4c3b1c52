package wire

// Kinds of Symbol.
const (
	PythonCode        = 1
	Library           = 2
	Operator          = 3
	Scope             = 4
	Backward          = 5
	GarbageCollection = 6
	XlaOperator       = 7
)

// Symbol defines a code object, a library or a name. The bytes of its name, file and data follow.
type Symbol struct {
	Head    Head
	Key     uint64
	Value   uint64
	ID      uint32
	Kind    uint32
	Format  uint32
	Lengths [3]uint32
}

// Frame is a place within a Symbol.
type Frame struct {
	Symbol uint32
	Offset uint32
}

// Stack defines a call stack. Its frames follow, from the innermost.
type Stack struct {
	Head      Head
	ID        uint32
	Caller    uint32
	Truncated uint32
	_         uint32
}

// Sample is a span in which every sample of a thread found the same stack.
type Sample struct {
	Head  Head
	Start int64
	End   int64
	TID   uint32
	Stack uint32
}

// Capture is the start or the end of a graph's capture.
type Capture struct {
	Head   Head
	Stream uint64
	TID    uint32
	Begins uint32
}

// Instantiation is the start or the end of a call that instantiates a graph.
type Instantiation struct {
	Head   Head
	TID    uint32
	Begins uint32
}

// Node is the creation of a graph node.
type Node struct {
	Head     Head
	Node     uint64
	Original uint64
	TID      uint32
	Stack    uint32
}

// Changes in a Memory record.
const (
	Allocate        = 1
	AllocateManaged = 2
	AllocatePooled  = 3
	Free            = 4
	CreateHandle    = 5
	RetainHandle    = 6
	ReleaseHandle   = 7
	Map             = 8
	Unmap           = 9
)

// Memory is a call that allocates, maps or releases GPU memory.
type Memory struct {
	Head        Head
	Time        int64
	Address     uint64
	Handle      uint64
	Bytes       uint64
	Change      uint32
	Correlation uint32
	Ordinal     uint32
	Context     uint32
	Stack       uint32
	_           uint32
}
