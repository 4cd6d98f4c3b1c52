package attribution

import "github.com/wattwarp/wattwarp/recording"

// The GPU's power is the sum of these components. Each is a weight in watts times a utilization from 0 to 1. A group of
// launches uses the components of the unit model if it has a counter for each unit. If it has only instructions and DRAM,
// it uses those of the basic model, and without counters it uses gpuFill.
const (
	// base is the power of a GPU that has a context and no work, which reports call idle power.
	base    = iota // always 1
	working        // 1 while there is work

	issue
	fp64
	fma
	alu
	sfu
	tensor
	l1
	l1Data // what L1 and shared memory return to the registers, which bank conflicts do not add to
	l2
	l2Awake // the crossbar and the L2 cache stop their clocks only when there is almost no traffic
	dram

	basicIssue
	basicTensor
	basicDRAM
	basicL2

	gpuFill // the fraction of the GPU that a launch fills
	numComponents

	firstCounted = issue
)

// calibrationKeys has the keys in a calibration file. The basic model's are released.
var calibrationKeys = [numComponents]string{
	issue: "unit_issue", fp64: "unit_fp64", fma: "unit_fma", alu: "unit_alu", sfu: "unit_sfu", tensor: "unit_tensor",
	l1: "unit_l1", l1Data: "unit_l1_data", l2: "unit_l2", l2Awake: "unit_l2_awake", dram: "unit_dram",
	basicIssue: "issue", basicTensor: "tensor", basicDRAM: "dram", basicL2: "l2",
}

var (
	// h100Shares and h200Shares have each component's weight on that GPU, as a fraction of the rated power. The unit model's
	// are fitted on workloads/units.cu, and TestBuiltInWeightsAreTheFitOfTheUnitKernels prints them.
	h100Shares = withCommonShares([numComponents]float64{
		issue: 0.081, fp64: 0.695, fma: 0.446, alu: 0.293, sfu: 0.082, tensor: 1.038,
		l1: 0.028, l1Data: 0.178, l2: 0.313, l2Awake: 0.098, dram: 0.288,
	})
	h200Shares = withCommonShares([numComponents]float64{
		issue: 0.060, fp64: 0.708, fma: 0.467, alu: 0.308, sfu: 0.089, tensor: 0.952,
		l1: 0.035, l1Data: 0.167, l2: 0.338, l2Awake: 0.105, dram: 0.318,
	})
	// defaultShareErr is the standard error of the weights that no calibration measures, in the same unit.
	defaultShareErr = [numComponents]float64{base: 0.08, working: 0.005, gpuFill: 0.2}
)

// withCommonShares adds the weights that both GPUs have. The basic model's are those that `wattwarp calibrate` finds on an
// H100 SXM.
func withCommonShares(shares [numComponents]float64) [numComponents]float64 {
	shares[base], shares[gpuFill] = 0.2, 0.55
	shares[basicIssue], shares[basicTensor], shares[basicDRAM], shares[basicL2] = 0.65, 1.22, 0.27, 0.53
	return shares
}

// builtInShares returns a GPU's weights as fractions of its rated power, and whether they were fitted on such a GPU.
func builtInShares(info *recording.Device, ratedWatts float64) (shares [numComponents]float64, isFitted bool) {
	shares = h100Shares
	if isH200 := info.ComputeMajor == 9 && info.MemoryBytes > 128<<30; isH200 {
		shares = h200Shares
	}
	if hasFastFP64 := info.ComputeMinor == 0 && info.ComputeMajor <= 10; !hasFastFP64 {
		shares[fp64] /= slowFP64Ratio
	}
	return shares, info.ComputeMajor == 9 && ratedWatts == 700
}

// slowFP64Ratio is how many times narrower the FP64 pipe of the other chips is, relative to their FMA pipe.
const slowFP64Ratio = 16

// The relative standard errors of the model.
const (
	// These are the errors of the weights, on the kind of GPU that they were measured on and on any other GPU.
	weightErrOnSameGPU, weightErrOnOtherGPU = 0.08, 0.35
	// baseErrOnH100 is the error of the base power on an H100 SXM, as a fraction of the rated power.
	baseErrOnH100 = 0.025
	// These are the errors of one kernel's power above the base power, in each model. They are mostly the effect of its data.
	errWithUnits, errWithBasicCounters, errWithoutCounters = 0.1, 0.11, 0.45
	// The basic model has two further errors. An instruction takes several times as much energy in one pipe as in another,
	// so unseenPipesErr is a fraction of the instructions' power. unseenCachesErr is a fraction of the rated power.
	unseenPipesErr, unseenCachesErr = 0.5, 0.04
	// The loads of a calibration are extreme cases. They deviate from the model by this factor more than library
	// kernels do.
	calibrationLoadFactor = 1.5
	// minPowerErr is the least error of a kernel's power with counters, as a fraction of the rated power. Without
	// counters the least error is four times as large.
	minPowerErr = 0.005
)
