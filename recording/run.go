package recording

import "encoding/json"

// Run describes the recording as a whole.
type Run struct {
	// Writer is the program that wrote the file, with its version.
	Writer string `json:"writer"`
	Host   string `json:"host"`
	// Rank is the recorder's own rank in its job, or -1.
	Rank    int      `json:"rank"`
	Command []string `json:"command"`
	Start   int64    `json:"start"`
	// End is when the command ended. In an unfinished file it is the latest
	// time that any row has.
	End int64 `json:"end"`
	// Finished is false if the recorder was killed or is still running, or the
	// file was cut short.
	Finished bool `json:"finished"`
	// ExitStatus is the command's exit status as a shell shows it, which is 128+N for signal N. It is meaningful only
	// if Finished is true.
	ExitStatus int `json:"exit_status"`
	// Snapshot means that the file was copied from a run that continued. End is then the time of the snapshot, there
	// is no ExitStatus, and some rows are later than End.
	Snapshot bool `json:"snapshot,omitempty"`
	// DroppedNs is the length of the part of the run before Start that was not kept. Some rows are earlier than
	// Start.
	DroppedNs int64 `json:"dropped_ns,omitempty"`
	// Incomplete means that this was made from a recording that was damaged or unfinished, or that rows
	// could not be written, as its notes say. DamagedRecords counts the rows of the original which could not be read.
	Incomplete     bool  `json:"incomplete,omitempty"`
	DamagedRecords int64 `json:"damaged_records,omitempty"`
	// BufferBytes is the size of each process's transport buffer.
	BufferBytes int64 `json:"buffer_bytes"`

	// Parts lists the recordings that were joined to make this one, if any. The run then spans all of them on the
	// clock of one part, and each part says whether it is finished.
	Parts []Part `json:"parts,omitempty"`
	// MergedTrace means that the parts were not files, but the ranks of one trace that another tool had merged.
	MergedTrace bool `json:"merged_trace,omitempty"`
	// Unread names the files that should have been joined too, but could not be read.
	Unread []string `json:"unread,omitempty"`
	// FromFolder means that the recording was read from a folder, which should hold every rank of the job.
	FromFolder bool `json:"from_folder,omitempty"`
}

// PartID indexes [Run.Parts], if there are any.
type PartID uint32

// Part is one of the recordings that were joined. Its times are on the joined clock.
type Part struct {
	// File is the name of the part's original file.
	File string `json:"file"`
	// These fields come from the original's [Run] and [File].
	Writer       string `json:"writer"`
	Host         string `json:"host"`
	Rank         int    `json:"rank"`
	Start        int64  `json:"start"`
	End          int64  `json:"end"`
	Finished     bool   `json:"finished"`
	ExitStatus   int    `json:"exit_status"`
	Snapshot     bool   `json:"snapshot,omitempty"`
	DroppedNs    int64  `json:"dropped_ns,omitempty"`
	DamagedBytes int64  `json:"damaged_bytes,omitempty"`

	Alignment Alignment `json:"alignment"`
	// With AlignedByCollectives, UncertaintyNs bounds the error of the part's times, and CorrectionNs is how much
	// later they are than its wall clock put them.
	UncertaintyNs int64 `json:"uncertainty_ns,omitempty"`
	CorrectionNs  int64 `json:"correction_ns,omitempty"`
}

// Alignment says how the times of a [Part] were put on the joined clock.
type Alignment string

// These are the alignments, the most exact first.
const (
	AlignedExactly       Alignment = "same_host"   // The joined clock is its own host's clock.
	AlignedByCollectives Alignment = "collectives" // Wall clocks, checked against collectives.
	AlignedByWallClock   Alignment = "wall_clock"  // Wall clocks, whose error is unknown.
	AlignedByStart       Alignment = "start"       // It has no wall clock, and starts with the first part.
)

// ProcessID indexes [File.Processes].
type ProcessID uint32

// Process is one process that used CUDA or NVTX. A process that replaces its
// image with exec appears once for each image that did.
type Process struct {
	PID  int    `json:"pid"`
	Name string `json:"name"`
	// Host is empty unless the recording joins recordings from several hosts. It then replaces [Run.Host].
	Host string `json:"host,omitempty"`
	// Part is the part that the process comes from.
	Part PartID `json:"part,omitempty"`
	// Rank is the rank that a launcher gave the process, or -1. See also Worker.
	Rank int `json:"rank"`
	// WorldSize is the number of ranks in the job, and LocalWorldSize the number on the process's host.
	// Each is 0 if unknown.
	WorldSize      int `json:"world_size,omitempty"`
	LocalWorldSize int `json:"local_world_size,omitempty"`
	// Worker is set if the process had a LOCAL_RANK, and its Rank is absent or may have been inherited
	// from a parent that started several workers.
	Worker *Worker `json:"worker,omitempty"`
	Start  int64   `json:"start"`
	// End is 0 while the process is running.
	End    int64  `json:"end"`
	Ending Ending `json:"ending"`
	// CUDA says whether the process initialized CUDA.
	CUDA bool `json:"cuda"`
	// CUPTI is the path of the library that traced the process, or "" if it
	// was not traced, and CUPTIVersion is what cuptiGetVersion said.
	CUPTI        string `json:"cupti"`
	CUPTIVersion int    `json:"cupti_version"`
	// Detachments is how often CUPTI was detached. No [Allocation] is recorded after the first time.
	Detachments int `json:"detachments,omitempty"`
}

// Worker holds the environment variables that a per-host launcher, such as PyTorch Lightning's, gave a process.
// Its rank in the job is NodeRank times the number of workers per host, plus LocalRank.
type Worker struct {
	LocalRank int `json:"local_rank"`
	// NodeRank is GROUP_RANK or NODE_RANK, or -1.
	NodeRank int `json:"node_rank"`
	// LocalWorldSize and WorldSize are 0 if they were not set.
	LocalWorldSize int `json:"local_world_size,omitempty"`
	WorldSize      int `json:"world_size,omitempty"`
}

// Ending says how the recording of a process ended. The empty value means that
// the file ends first.
type Ending string

// These are the endings. Only EndingClean guarantees that the process's last records are in the file.
const (
	EndingClean     Ending = "clean"     // it delivered all its records, then exited
	EndingAbrupt    Ending = "abrupt"    // a signal, _exit or exec
	EndingDetached  Ending = "detached"  // it outlived the command
	EndingDisplaced Ending = "displaced" // another profiler took over CUPTI, or CUPTI failed
	EndingCorrupt   Ending = "corrupt"   // its transport buffer was overwritten
)

// DeviceID indexes [File.Devices].
type DeviceID uint32

// Device is a GPU, or a MIG instance, that the run used.
type Device struct {
	UUID string `json:"uuid"`
	Name string `json:"name"`
	// Host has the same meaning as in a [Process]. Part is the first part that has the device. The processes of other
	// parts may use the device too.
	Host string `json:"host,omitempty"`
	Part PartID `json:"part,omitempty"`
	// Index is the CUDA device number in the first process that used it.
	Index int `json:"index"`
	// Card is the UUID of the physical GPU if the device is a MIG instance. Its power, energy and status are then
	// those of the whole GPU.
	Card string `json:"card,omitempty"`
	// Each remaining field is zero if the driver did not report it.
	ComputeMajor         int    `json:"compute_major"`
	ComputeMinor         int    `json:"compute_minor"`
	Multiprocessors      int    `json:"multiprocessors"`
	MemoryBytes          uint64 `json:"memory_bytes"`
	PowerLimitMilliwatts uint32 `json:"power_limit_mw"`
	// RatedMilliwatts is the GPU's default power limit.
	RatedMilliwatts uint32 `json:"rated_mw"`
	MaxSMClockMHz   uint32 `json:"max_sm_clock_mhz"`
	Driver          string `json:"driver"`
	// Calibration is nil unless the GPU had been calibrated.
	Calibration *Calibration `json:"calibration,omitempty"`
	// Original is nil unless the recording was cut or trimmed from a longer one.
	Original *Original `json:"original,omitempty"`
}

// Original holds what was measured of a device in a longer recording, and cannot be measured in a part of it.
type Original struct {
	// SamplingWatts is the extra power that the GPU drew while its counter hardware was in use, if that is known.
	SamplingWatts *float64 `json:"sampling_watts,omitempty"`
	// CounterDifference is the fraction by which the power readings contradicted the energy counter, or 0 if they
	// agreed. It is nil if a reader should compare the two again.
	CounterDifference *float64 `json:"counter_difference,omitempty"`
	// Model has the rates and powers that wattwarp fitted for the device's work, in a form that only wattwarp reads.
	Model json.RawMessage `json:"model,omitempty"`
}

// Calibration holds the power that `wattwarp calibrate` measured for a GPU.
type Calibration struct {
	// Watts holds the power of "issue", "tensor", "dram" and "l2" at full utilization and the highest clock.
	Watts map[string]float64 `json:"watts"`
	// Scatter is the standard deviation of the relative difference between a load's power and the sum of those.
	Scatter float64 `json:"scatter"`
}

// Note is a warning for the user about something that went wrong while recording.
type Note struct {
	Time int64  `json:"time"`
	Text string `json:"text"`
}
