package report

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/replay"
	"github.com/wattwarp/wattwarp/internal/text/grid"
	"github.com/wattwarp/wattwarp/internal/text/names"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// This file has the rules for kernels that use a slow unit, or little of the GPU.

const (
	// Below largeKernelNs, a kernel's time is mostly that of starting it.
	largeKernelNs = 4000
	// A kernel that is shorter than longKernelNs would gain little from more parallelism.
	longKernelNs = 20_000
	// reachablePercent is the share of a unit's peak that a good kernel reaches.
	reachablePercent = 80
)

func isCompiled(name *timeline.WorkName) bool {
	return names.ContainsAny(name.Short, "triton_", "fusion", "wrapped_")
}

// shortenTo returns the time of work that gets faster by a factor, unless DRAM would limit it first.
func (s *search) shortenTo(work int32, speedUp float64) int64 {
	share := 1 / speedUp
	if dram, known := s.kindOf(work).percent(attribution.DRAMActive); known {
		share = max(share, dram/reachablePercent)
	}
	return max(int64(share*float64(s.Work[work].Len())), largeKernelNs)
}

// shorten returns a change that gives each item its time. The cautious and the hopeful changes scale the gain.
func shorten(cautious, hopeful float64) func(*search, *suspect, *replay.Plan, replay.Assumptions) {
	return func(s *search, c *suspect, p *replay.Plan, assumed replay.Assumptions) {
		for _, it := range c.items {
			ns := s.Work[it.index].Len()
			p.Shorten(it.index, ns-int64(float64(max(ns-it.ns, 0))*byAssumption(assumed, cautious, 1, hopeful)))
		}
	}
}

// fp32Kernel matches the names of the matrix kernels of cuBLAS, cuDNN and CUTLASS that use the FP32 units.
var fp32Kernel = regexp.MustCompile(`sgemm|scudnn|f32f32_f32f32_f32|simt_s|ffma`)

var tensorCoreRule = findingRule{
	kind: "fp32_matrix_math", change: shorten(0.8, 1.13),
	gather: func(g *gatherer) {
		isFP32 := make([]bool, len(g.kinds))
		for i := range g.kinds {
			kind := &g.kinds[i]
			tensor, known := kind.percent(attribution.TensorActive)
			isFP32[i] = kind.category.IsMatrixMath() && fp32Kernel.MatchString(kind.name.Short) &&
				!names.ContainsAny(kind.name.Short, "tf32", "tensorop") && tensorSpeedUp(kind.device) > 1 && (!known || tensor < 10)
		}
		for i, kind := range g.eachWork {
			if w := &g.Work[i]; isFP32[w.Kind] && w.Len() >= tinyKernelNs {
				g.addWork(nil, i, g.shortenTo(i, tensorSpeedUp(kind.device)))
			}
		}
	},
	word: func(s *search, c *suspect) wording {
		evidence := s.workText(c, "matrix kernel in FP32", "matrix kernels in FP32") + ", without the tensor cores."
		advised := advice{
			plainCUDA: "If the precision allows, use CUBLAS_COMPUTE_32F_FAST_TF32 or 16-bit inputs.",
			pyTorch:   `If the precision allows, use bfloat16 or call torch.set_float32_matmul_precision("high").`,
			jax:       `If the precision allows, use bfloat16 or set jax_default_matmul_precision to "tensorfloat32".`,
			cuPy:      "If the precision allows, use float16 or set CUPY_TF32=1.",
		}
		switch kind := s.kindOf(c.example().index); {
		case kind.device.ComputeMajor == 7:
			advised = advice{plainCUDA: "If the precision allows, use float16. This GPU has no TF32."}
		case kind.category == names.Convolution:
			advised[pyTorch] = "If the precision allows, use bfloat16 or set torch.backends.cudnn.allow_tf32 = True."
		}
		return wording{"FP32 matrix math", evidence, s.advise(advised)}
	},
}

// tensorSpeedUp returns how much faster matrix work gets on a GPU's tensor cores. The data center GPUs have about 8 times
// their FP32 rate in TF32. The others have 1 or 2 times in TF32, and twice that with 16 bits.
func tensorSpeedUp(d *recording.Device) float64 {
	switch {
	case d.ComputeMajor > 0 && d.ComputeMajor < 7:
		return 1
	case d.ComputeMajor == 9 || d.ComputeMajor == 10 || d.ComputeMajor <= 8 && d.ComputeMinor == 0:
		return 6
	}
	return 2.5
}

// fp64Kernel matches the full names of PyTorch's kernels for double tensors, and of FP64 matrix kernels.
var fp64Kernel = regexp.MustCompile(`dgemm|f64f64|d884|d1688|Functor\w*<double[,>]`)

// fp64Rule finds double precision in a PyTorch program whose other matrix work has a lower precision. It usually comes
// from NumPy's default type.
var fp64Rule = findingRule{
	kind: "fp64_math", change: shorten(0.6, 1.4),
	gather: func(g *gatherer) {
		isFP64, hasOthers := make([]bool, len(g.kinds)), false
		for i := range g.kinds {
			isFP64[i] = g.framework == pyTorch && fp64Kernel.MatchString(g.kinds[i].name.Full)
			hasOthers = hasOthers || !isFP64[i] && g.kinds[i].category.IsMatrixMath()
		}
		for i, kind := range g.eachWork {
			switch w := &g.Work[i]; {
			case !hasOthers || !isFP64[w.Kind] || w.Len() < tinyKernelNs:
			case kind.category.IsMatrixMath():
				g.addWork(nil, i, g.shortenTo(i, 6)) // TF32 is at least that much faster on any GPU that has it.
			default:
				g.addWork(nil, i, w.Len()/2) // It moves half the bytes.
			}
		}
	},
	word: func(s *search, c *suspect) wording {
		return wording{
			"FP64 math", s.workText(c, "kernel in FP64", "kernels in FP64") + ".",
			"If the precision allows, convert the tensors to the model's dtype. Arrays from NumPy are float64 by default.",
		}
	},
}

var smallGridRule = findingRule{
	kind: "small_grid", change: shorten(0.5, 1.15),
	gather: func(g *gatherer) {
		for i, kind := range g.eachWork {
			blocks, sms := float64(attribution.BlocksOf(kind.Op)), float64(kind.device.Multiprocessors)
			if blocks > 0 && blocks < sms/2 && g.Work[i].Len() >= longKernelNs {
				g.addWork(kind.name, i, g.shortenTo(i, sms/blocks/1.5)) // Dividing work more finely has a cost.
			}
		}
	},
	word: func(s *search, c *suspect) wording {
		kind := s.kindOf(c.example().index)
		evidence := fmt.Sprintf("%s takes %s, with blocks for only %d of %d SMs.",
			kernelText(kind), s.timeText(c.tableNs), attribution.BlocksOf(kind.Op), kind.device.Multiprocessors)
		if kind.Origin.Op == "" && !strings.Contains(kind.name.Full, "at::native") {
			return wording{"a small grid", evidence, moreBlocks}
		}
		return wording{"a small grid", evidence, s.advise(advice{
			plainCUDA: "Give the operator a shape with more independent rows, or a larger batch.",
			pyTorch:   "Give the operator a shape with more independent rows, or let torch.compile generate the kernel.",
		})}
	},
}

// kernelText names a kernel by its operator, if it has one.
func kernelText(kind *workKind) string {
	if kind.Origin.Op == "" {
		return "The kernel " + grid.Truncate(kind.name.Label, nameWidth)
	}
	if kind.Phase == timeline.PhaseBackward {
		return "A backward kernel of " + operatorText(&kind.Origin.Op, nil, nameWidth)
	}
	return "A kernel of " + operatorText(&kind.Origin.Op, nil, nameWidth)
}

// occupancyRule finds kernels that have too few warps to hide their latencies, so that no unit is busy.
var occupancyRule = findingRule{
	kind: "low_occupancy", change: shorten(0.25, 1.5),
	gather: func(g *gatherer) {
		speedUps := make([]float64, len(g.kinds))
		for i := range g.kinds {
			speedUps[i] = speedUpByOccupancy(&g.kinds[i])
		}
		for i, kind := range g.eachWork {
			if w := &g.Work[i]; speedUps[w.Kind] > 1 && w.Len() >= longKernelNs {
				g.addWork(kind.name, i, g.shortenTo(i, speedUps[w.Kind]))
			}
		}
	},
	word: func(s *search, c *suspect) wording {
		work := c.example().index
		kind, config := s.kindOf(work), s.b.configOf(s.Kinds[s.Work[work].Kind].Op)
		k := Kernel{Cost: kind.cost, Shape: config.shape(), Durations: Durations{MeanNs: new(s.Work[work].Len())}}
		why := latencyCause(&k, kind.device)
		evidence := fmt.Sprintf("%s takes %s, and keeps no unit busy: %s.", kernelText(kind), s.timeText(c.tableNs), why.evidence)
		return wording{"low occupancy", evidence, why.advice}
	},
}

// speedUpByOccupancy assumes that speed grows with the warps, until half of the slots are used or a unit limits it.
func speedUpByOccupancy(kind *workKind) float64 {
	const lowPercent, mostSpeedUp = 25, 4
	occupancy, known := kind.percent(attribution.Occupancy)
	if !known || occupancy >= lowPercent || kind.Kind != recording.OpKernel || kind.category.IsMatrixMath() {
		return 1
	}
	busiest, _ := busiestLoad(&Kernel{Cost: kind.cost}, new(recording.Device))
	if busiest == nil || busiest.load >= farPercent {
		return 1
	}
	return min(boundPercent/cmp.Or(occupancy, 1), boundPercent/cmp.Or(busiest.load, 1), mostSpeedUp)
}
