// Package report summarizes a recording, and writes the summary as text tables, JSON or CSV.
package report

import (
	"github.com/wattwarp/wattwarp/internal/aggregate"
	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// Report is what `report --format json` prints. Its keys are released: new keys may be added, but existing keys
// never change. docs/report.md explains each key.
//
// Times are nanoseconds, counted from the start of the run. A nil value is unknown, and a warning or a note
// gives the reason.
type Report struct {
	Schema   int      `json:"schema"`
	Complete bool     `json:"complete"`
	Lost     Lost     `json:"lost"`
	Warnings []string `json:"warnings"`
	Run      Run      `json:"run"`
	Files    []File   `json:"files"`

	FromNs  int64    `json:"from_ns"`
	UntilNs int64    `json:"until_ns"`
	WallNs  int64    `json:"wall_ns"`
	EnergyJ *float64 `json:"energy_j"`

	Devices   []Device   `json:"devices"`
	Ranks     []Rank     `json:"ranks"`
	Straggler *Straggler `json:"straggler"`
	Counters  []Counter  `json:"counters"`
	Lines     []Line     `json:"lines"`
	Operators []Operator `json:"operators"`
	Modules   []Module   `json:"modules"`
	Kernels   []Kernel   `json:"kernels"`
	Graphs    []Graph    `json:"graphs"`
	Ranges    []Range    `json:"ranges"`
	Marks     []Mark     `json:"marks"`
	Copies    []Copy     `json:"copies"`
	Calls     []Call     `json:"api"`
	Idle      []Idle     `json:"idle"`
	IdleLines []IdleLine `json:"idle_lines"`
	Gaps      []Gap      `json:"longest_gaps"`
	Memory    []Memory   `json:"memory"`
	Overhead  []Overhead `json:"overhead"`
	Processes []Process  `json:"processes"`
	Findings  []Finding  `json:"findings"`
	Exact     []Exact    `json:"exact"`
	Duty      *Duty      `json:"duty"`
	Spans     []Span     `json:"spans,omitempty"`

	Collectives   []Collective   `json:"collectives"`
	Communicators []Communicator `json:"communicators"`
	Hangs         []Hang         `json:"hangs"`
	RankKernels   []RankKernel   `json:"rank_kernels"`
	// RankSteps is nil unless the report lists the steps of several ranks.
	RankSteps *RankSteps `json:"rank_steps"`

	// Stalls is nil unless the recording has stall reasons.
	Stalls []StallProfile `json:"stalls"`

	Categories []Category `json:"categories"`
	// Steps is nil if the run has none. StepList is nil if the report did not look for steps.
	Steps      *Steps       `json:"steps"`
	StepList   []Step       `json:"step_list,omitzero"`
	Throughput []Throughput `json:"throughput,omitempty"`
	stepFacts

	// scope describes the filters, for the heading of the text report.
	scope     []string
	alignment string
	sort      Sort
	// filtered means that --kernel or --range leaves out some of the work.
	filtered bool
	// can is what the tools that wrote the recording are able to measure.
	can                  timeline.Capabilities
	damaged, onlyUntimed bool
	// hasSamples means that the recording has samples of the host's stacks.
	hasStacks, hasSamples bool
	hasStalls             bool
	// notes say why work lacks energy or counters, and pauseNotes say when tracing was off.
	notes, pauseNotes []string
	exactMetrics      []exactMetric
	// kernelNs is the time of all kernels and whole graphs, before --kernel.
	kernelNs int64
	// workNs is the time of all the kernels, copies and whole graphs that the filters keep.
	workNs int64
	// originNs is the time of all the work in Lines.
	originNs int64
	// idleNs is the idle time of all devices.
	idleNs int64
	// unlisted counts the rows that Options.MaxRows leaves out.
	unlisted struct{ kernels, ranges, operators, idle, lines, idleLines int }
}

// Lost counts the data that is missing from the whole recording, whatever the window.
type Lost struct {
	Records            uint64 `json:"records"`
	UnfinishedLaunches int64  `json:"unfinished_launches"`
	UntimedLaunches    int64  `json:"untimed_launches"`
	CounterNs          int64  `json:"counter_ns"`
}

// Run describes the recorded command.
type Run struct {
	Command    []string `json:"command"`
	Host       string   `json:"host"`
	Rank       *int     `json:"rank"`
	Started    *string  `json:"started"`
	WallNs     int64    `json:"wall_ns"`
	DroppedNs  int64    `json:"dropped_ns"`
	ExitStatus *int     `json:"exit_status"`
	Writer     string   `json:"writer"`
}

// Estimate is a value with its 90% interval.
type Estimate = attribution.Estimate

// Cost is the energy and the counters of all the work in a row.
type Cost struct {
	EnergyJ *Estimate `json:"energy_j"`
	// AboveIdleJ leaves out the GPU's idle power.
	AboveIdleJ *Estimate           `json:"energy_above_idle_j"`
	Counters   map[string]Estimate `json:"counters"`

	// times is the number of launches or occurrences. One that crosses an edge of the window counts in proportion.
	times float64
	// crowded means that other work ran concurrently for much of the time.
	crowded bool
	// sharedMargin is the part of the counters' margins that comes from other processes' work.
	sharedMargin float64
	// fromExact means that the counters come from range profiling, and so include replayed launches.
	fromExact bool
}

// Device is one GPU.
type Device struct {
	UUID  string `json:"uuid"`
	Name  string `json:"name"`
	Index int    `json:"index"`
	Host  string `json:"host"`
	// Label is a short name that no other device of the recording has.
	Label    string `json:"label"`
	Launches *int64 `json:"launches"`
	BusyNs   *int64 `json:"busy_ns"`
	IdleNs   *int64 `json:"idle_ns"`
	// UnfinishedNs is the time in which work that never finished was queued or running. It is neither busy nor idle.
	UnfinishedNs int64 `json:"unfinished_ns"`
	// UntracedNs is the time in which the recording may lack work. It is neither busy nor idle.
	UntracedNs int64 `json:"untraced_ns"`
	// UnrecordedNs is the part of UntracedNs that lies outside the device's own files.
	UnrecordedNs int64 `json:"unrecorded_ns"`

	EnergyJ *float64 `json:"energy_j"`
	// IdleEnergyJ includes SamplingEnergyJ.
	IdleEnergyJ     *float64 `json:"idle_energy_j"`
	SamplingEnergyJ *float64 `json:"sampling_energy_j"`
	// UntracedEnergyJ is the energy of work that never finished or whose records were lost.
	UntracedEnergyJ *float64 `json:"untraced_energy_j"`
	// ExtrapolatedEnergyJ is the energy of work that ran while no sensor was read. The energy of the kernels, graphs
	// and copies includes it, and EnergyJ does not.
	ExtrapolatedEnergyJ *float64 `json:"extrapolated_energy_j"`
	IdlePowerW          *float64 `json:"idle_power_w"`
	// IdlePowerMarginW is half the width of IdlePowerW's 90% interval. It is nil unless the GPU was never idle.
	IdlePowerMarginW *float64 `json:"idle_power_margin_w"`
	Calibrated       bool     `json:"calibrated"`
	// EnergySource names the sensor behind EnergyJ, or says why there is none.
	EnergySource   string   `json:"energy_source"`
	EnergyNs       int64    `json:"energy_ns"`
	SampledEnergyJ *float64 `json:"sampled_energy_j"`
	CounterEnergyJ *float64 `json:"counter_energy_j"`
	MeanPowerW     *float64 `json:"mean_power_w"`
	PeakPowerW     *float64 `json:"peak_power_w"`
	PowerLimitW    *float64 `json:"power_limit_w"`

	ThrottledNs            *int64     `json:"throttled_ns"`
	Throttling             []Throttle `json:"throttling"`
	MeanSMClockMHz         *int64     `json:"mean_sm_clock_mhz"`
	MeanMemClockMHz        *int64     `json:"mean_memory_clock_mhz"`
	PeakCelsius            *int64     `json:"peak_temperature_c"`
	PeakMemoryBytes        *int64     `json:"peak_memory_bytes"`
	PeakDRAMBytesPerSecond *float64   `json:"peak_dram_bytes_per_second"`

	Shared    bool `json:"shared"`
	WholeCard bool `json:"whole_card"`

	// CounterSource is "bursts", "sampling", "gpm" or "none". CounterNs is the time that the
	// counters cover, and CounterInterpolatedNs is the part of that time with interpolated samples.
	CounterSource         string `json:"counter_source"`
	CounterNs             int64  `json:"counter_ns"`
	CounterInterpolatedNs int64  `json:"counter_mended_ns"`

	id          recording.DeviceID
	physicalGPU string
	// throttledMHz is the mean SM clock while the GPU was throttled.
	throttledMHz, fastestMHz float64
}

// Counter is one event on one device, over the time that the device's counters cover. That includes the time
// between bursts, for which the value is estimated.
type Counter struct {
	Device int      `json:"device"`
	UUID   string   `json:"uuid"`
	Name   string   `json:"name"`
	Unit   string   `json:"unit"`
	Value  *float64 `json:"value"`
	Low    *float64 `json:"low"`
	High   *float64 `json:"high"`
	Ns     int64    `json:"ns"`

	label string
	usual bool
}

// Throttle is the time for which one reason lowered the clocks.
type Throttle struct {
	Reason string `json:"reason"`
	Ns     int64  `json:"ns"`
}

// Durations summarizes the launches that have usable timestamps. If there are none, all but TotalNs are nil.
type Durations struct {
	TotalNs int64  `json:"total_ns"`
	MeanNs  *int64 `json:"mean_ns"`
	MinNs   *int64 `json:"min_ns"`
	P50Ns   *int64 `json:"p50_ns"`
	P99Ns   *int64 `json:"p99_ns"`
	MaxNs   *int64 `json:"max_ns"`
}

// Kernel summarizes all the launches of the kernel with one full name.
type Kernel struct {
	Name      string `json:"name"`
	Symbol    string `json:"symbol"`
	ShortName string `json:"short_name"`
	// Label is the short name, numbered if another kernel of the recording has the same short name.
	Label string `json:"label"`
	// Launches includes Untimed, which includes Disturbed. It does not include Unfinished.
	Launches   int64 `json:"launches"`
	Untimed    int64 `json:"untimed_launches"`
	Disturbed  int64 `json:"disturbed_launches"`
	Unfinished int64 `json:"unfinished_launches"`
	Durations
	Shape Shape `json:"shape"`
	Cost
	// CounterNs is the kernel's time, over the whole run, in the samples from which its counters were estimated.
	CounterNs int64 `json:"counter_ns"`
	// Note says why the counters give no verdict, or is empty.
	Note    string   `json:"note"`
	Verdict *Verdict `json:"verdict"`
	Scaled  *Scaled  `json:"scaled"`
	// Origins divides the launches by where they came from. It is empty for a recording without stacks.
	Origins []KernelOrigin `json:"origins"`
	// Category is the [Category] that has most of the kernel's time.
	Category string `json:"category"`
	// Stalls has the warp stall reasons, the commonest first. It is nil if the kernel has no PC samples.
	Stalls []Stall `json:"stalls"`

	stallSamples float64
	id           aggregate.WorkID
	collective   bool
}

// Shape is the launch configuration in which a kernel spent the most time. An imported trace can lack any field.
// Kernels that range profiling measured in a batch lack the registers and the shared memory.
type Shape struct {
	Grid        *[3]uint32 `json:"grid"`
	Block       *[3]uint32 `json:"block"`
	Registers   *uint32    `json:"registers"`
	SharedBytes *uint32    `json:"shared_bytes"`
}

// Graph summarizes the launches of one CUDA graph that was recorded whole, without its nodes.
type Graph struct {
	PID      int    `json:"pid"`
	Host     string `json:"host"`
	Rank     *int   `json:"rank"`
	ID       uint32 `json:"id"`
	Launches int64  `json:"launches"`
	Durations
	Cost
	Scaled *Scaled `json:"scaled"`

	label string
}

// Range summarizes all the occurrences of one NVTX range.
type Range struct {
	Name   string `json:"name"`
	Domain string `json:"domain"`
	Count  int64  `json:"count"`
	HostNs int64  `json:"host_ns"`
	// Kernels is nil if some of the kernels are in graphs that were recorded whole.
	Kernels *int64 `json:"kernels"`
	// Inherited counts the kernels that were launched by another thread, which inherited the range.
	Inherited *int64 `json:"inherited_kernels"`
	// Replayed counts the kernels of CUDA graphs that were captured in the range, and launched outside it.
	Replayed *int64 `json:"replayed_kernels"`
	// GPUNs counts work that overlaps on a device once.
	GPUNs *int64 `json:"gpu_ns"`
	Cost
	EnergyEachJ *Estimate `json:"energy_each_j"`
	Scaled      *Scaled   `json:"scaled"`
	// UntracedHostNs is the host time of the ranges while tracing was off. No other value includes that part.
	UntracedHostNs int64 `json:"untraced_host_ns"`
	// Note says why the GPU values are unknown, partial or inherited.
	Note string `json:"note"`

	caveats []caveat
}

// Mark summarizes all the occurrences of one NVTX mark.
type Mark struct {
	Name    string `json:"name"`
	Domain  string `json:"domain"`
	Count   int64  `json:"count"`
	FirstNs int64  `json:"first_ns"`
}

// Copy summarizes all the copies with one direction and type of host memory, or all memsets.
type Copy struct {
	Kind           string   `json:"kind"`
	HostMemory     string   `json:"host_memory"`
	Count          int64    `json:"count"`
	Bytes          *uint64  `json:"bytes"` // nil if a trace lacks the size of any of them
	TotalNs        int64    `json:"total_ns"`
	BytesPerSecond *float64 `json:"bytes_per_second"`
	Cost
}

// Call summarizes all the calls of one CUDA function.
type Call struct {
	Name   string `json:"name"`
	Count  int64  `json:"count"`
	Failed int64  `json:"failed"`
	Durations
}

// Idle is the idle time, summed over all devices, that has one cause.
type Idle struct {
	Cause   string `json:"cause"`
	Detail  string `json:"detail"`
	TotalNs int64  `json:"total_ns"`
	Gaps    int64  `json:"gaps"`
}

// Gap is one of the longest idle gaps, with the cause that accounts for most of the gap.
type Gap struct {
	Device     string `json:"device"`
	StartNs    int64  `json:"start_ns"`
	DurationNs int64  `json:"duration_ns"`
	Cause      string `json:"cause"`
	Detail     string `json:"detail"`
	CauseNs    int64  `json:"cause_ns"`
	Next       string `json:"next"`
	// HostPlace is the place with the most time of that cause, and LineNs is that time.
	HostPlace
	LineNs *int64 `json:"line_ns"`

	deviceLabel string
}

// Overhead is the host time that one kind of overhead took.
type Overhead struct {
	Name    string `json:"name"`
	Count   int64  `json:"count"`
	TotalNs int64  `json:"total_ns"`
}

// Process is one recorded process.
type Process struct {
	PID    int    `json:"pid"`
	Name   string `json:"name"`
	Host   string `json:"host"`
	Rank   *int   `json:"rank"`
	Traced bool   `json:"traced"`
	CUPTI  string `json:"cupti"`
	Ending string `json:"ending"`
	// Detachments is how often CUPTI was detached from the process.
	Detachments int `json:"detachments,omitempty"`
}
