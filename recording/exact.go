package recording

import "math"

// Exact is one metric of one measurement by range profiling. The rows of a measurement
// are next to each other, and differ only in Metric, Unit and Bits.
type Exact struct {
	_ struct{} `ww:"30"`
	// The span is the host's, over all the passes.
	Duration int64     `ww:"1,duration"`
	Start    int64     `ww:"2,time"`
	Process  ProcessID `ww:"3"`
	Device   DeviceID  `ww:"4"`
	Kind     ExactKind `ww:"5"`
	// Op has a kernel's name, grid and block, or a range's name.
	Op OpID `ww:"6"`
	// Launches counts the kernels and graphs in one pass, at most.
	Launches uint32   `ww:"7"`
	Passes   uint32   `ww:"8"`
	Metric   StringID `ww:"9"`
	Unit     StringID `ww:"10"`
	// Bits are those of the value, in IEEE 754.
	Bits uint64 `ww:"11"`
}

// Value returns the metric's.
func (e Exact) Value() float64 { return math.Float64frombits(e.Bits) }

// ExactKind is what an [Exact] measured.
type ExactKind uint8

// The kinds of measurement.
const (
	ExactKernel   ExactKind = 1 // one launch, replayed for each pass
	ExactRange    ExactKind = 2 // an NVTX range, with one occurrence for each pass
	ExactLaunches ExactKind = 3 // some launches in a row, in one pass
)
