//go:build gpu

package gpu

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/recording"
)

const (
	spinNs = 2_000_000
	// featureTimeout is short, so that a program that hangs does not hold up the other checks.
	featureTimeout = 45 * time.Second
)

// onEachCUPTI runs a check with the default CUPTI and, except under -test.short, with each of the other releases.
func onEachCUPTI(t *testing.T, check func(t *testing.T, flags ...string)) {
	t.Run("default", func(t *testing.T) {
		defer recoverPanic(t)
		check(t)
	})
	if testing.Short() {
		return
	}
	for i, path := range otherCUPTIs(t) {
		t.Run(fmt.Sprint("other-", i), func(t *testing.T) {
			defer recoverPanic(t)
			check(t, "--cupti", path)
		})
	}
}

// recordFeature records a mode of the workload features.
func recordFeature(t *testing.T, mode string, flags ...string) (*run, *result) {
	t.Helper()
	file := out(t, strings.ReplaceAll(t.Name(), "/", "-")+".ww")
	command := underWattwarp(file, bin("features", strings.Fields(mode)...),
		slices.Concat(flags, []string{"-q", "--no-counters"})...)
	program := startWithin(t, featureTimeout, command).exits(0)
	r := reportOf(t, file)
	t.Log(flags, r.cupti(), r.Warnings)
	return program, r
}

func (r *result) cupti() cupti.Version { return cupti.Version(r.open().Processes[0].CUPTIVersion) }

func (r *result) hiddenNs() (ns int64) {
	for _, l := range rows[recording.Loss](r.t, r.open()) {
		if l.Stage == recording.LostInGraph {
			ns += l.Duration
		}
	}
	return ns
}

func TestFeatureNCCLClosesItsStartUpRanges(t *testing.T) {
	defer recoverPanic(t)
	file := out(t, "ddp.ww")
	job := torchrun(t, 2, "ddp.py", "10")
	startWithin(t, 2*time.Minute, underWattwarp(file, job, "-q", "--no-counters")).exits(0)
	r := reportOf(t, file)
	t.Log(r.Warnings)
	f := r.open()
	open := map[recording.ProcessID]int{}
	training := map[recording.ProcessID]bool{}
	openInTraining := 0
	for _, m := range rows[recording.Marker](t, f) {
		process := f.Threads[m.Thread].Process
		inNCCL := f.Strings[m.Domain] == "NCCL"
		switch {
		case inNCCL && m.Kind == recording.MarkerPush:
			open[process]++
		case inNCCL && m.Kind == recording.MarkerPop:
			open[process]--
		case f.Strings[m.Name] == "train" && !training[process]:
			training[process] = true
			openInTraining += open[process]
		}
	}
	equal(t, "ranks that trained, and NCCL's ranges that were open when they began",
		fmt.Sprint(len(training), openInTraining), "2 0")
	for process, count := range open {
		equal(t, fmt.Sprint("NCCL's ranges left open in process ", process), count, 0)
	}
	var starts, owned int64
	for _, n := range r.Ranges {
		if strings.HasPrefix(n.Name, "ncclCommInit") {
			starts, owned = starts+n.Count, owned+*n.Kernels
		}
	}
	between(t, "start-up ranges", starts, 2, 8)
	equal(t, "kernels in them", owned, 0)
	between(t, "kernels in the training steps", *r.nvtx("train").Kernels, 200, 2000)
}

func TestFeatureDeviceGraph(t *testing.T) {
	onEachCUPTI(t, func(t *testing.T, flags ...string) {
		for name, more := range map[string][]string{"throughout": nil, "switched": {"--capture-range", "work"}} {
			t.Run(name, func(t *testing.T) {
				program, r := recordFeature(t, "device", slices.Concat(flags, more)...)
				equal(t, "spins that ran", program.number("spins"), 20)
				equal(t, "launchers and spins that were traced",
					fmt.Sprint(r.kernel("launcher").Launches, r.kernel("spin").Launches), "5 0")
				contains(t, fmt.Sprint(r.Warnings), "can be launched from the device")
				// The 300 ms after the last synchronization are idle.
				between(t, "ns marked as untraced", r.hiddenNs(), 20*spinNs, 280e6)
			})
		}
	})
}

func TestFeatureConditionalGraph(t *testing.T) {
	onEachCUPTI(t, func(t *testing.T, flags ...string) {
		program, r := recordFeature(t, "conditional", flags...)
		equal(t, "spins that ran", program.number("spins"), 20)
		if r.cupti() < cupti.TracesConditionalNodes {
			between(t, "ns marked as untraced", r.hiddenNs(), 20*spinNs, 280e6)
			return
		}
		spin := r.whole().kernel("spin")
		equal(t, "spins and decisions that were traced", fmt.Sprint(spin.Launches, r.kernel("decide").Launches), "20 18")
		between(t, "the spins' ns", spin.TotalNs, 20*spinNs*0.99, 20*spinNs*1.02)
		equal(t, "kernels in the range, with the 4 ticks", *r.nvtx("work").Kernels, 42)
	})
	_, r := recordFeature(t, "conditional", "--graphs", "whole")
	between(t, "busy ns with whole graphs", *r.whole().Devices[0].BusyNs, 20*spinNs, 20*spinNs*1.2)
}

// The file stands in for an MPS daemon's socket. The driver cannot connect to it, and runs without MPS.
func TestFeatureCooperativeKernel(t *testing.T) {
	onEachCUPTI(t, func(t *testing.T, flags ...string) {
		_, r := recordFeature(t, "cooperative", flags...)
		equal(t, "spins", r.whole().kernel("spin").Launches, 20)
		t.Run("beside a stale MPS socket", func(t *testing.T) {
			folder := t.TempDir()
			must(t, os.WriteFile(filepath.Join(folder, "control"), nil, 0o600))
			t.Setenv("CUDA_MPS_PIPE_DIRECTORY", folder)
			program, r := recordFeature(t, "cooperative", flags...)
			equal(t, "spins that ran, and that were traced",
				fmt.Sprint(program.number("spins"), r.kernel("spin").Launches), "20 20")
			equal(t, "CUPTI's major version", r.cupti().Major(), 13)
		})
	})
}

func TestFeatureGreenContext(t *testing.T) {
	defer recoverPanic(t)
	_, r := recordFeature(t, "green")
	equal(t, "spins that were traced", r.whole().kernel("spin").Launches, 20)
	// With --kernel, the green context comes before the first measurement. Without it, it comes during one.
	for name, flags := range map[string][]string{"before": {"--kernel", "spin"}, "during": nil} {
		file := out(t, "green-"+name+".ww")
		program := startWithin(t, featureTimeout,
			underProfile(file, bin("features", "green"), append(flags, "-e", executed)...)).exits(125)
		contains(t, program.output.String(), "uses a green context")
		equal(t, name+": spins that ran", program.number("spins"), 20)
		equal(t, name+": measurements", len(reportOf(t, file).Exact), map[string]int{"during": 4}[name])
	}
}

func TestFeatureGraphsReplayedWhilePaused(t *testing.T) {
	onEachCUPTI(t, func(t *testing.T, flags ...string) {
		for _, graphs := range []string{"nodes", "whole"} {
			t.Run(graphs, func(t *testing.T) {
				program, r := recordFeature(t, "replay 200000",
					slices.Concat(flags, []string{"--capture-range", "work", "--graphs", graphs})...)
				between(t, "KiB of GPU memory gained", program.number("gpu_kib"), 0, 4<<10)
				between(t, "KiB of host memory gained", program.number("private_kib")+program.number("shared_kib"), 0, 16<<10)
				equal(t, "kernels, kinds of copy and graphs recorded",
					fmt.Sprint(r.launches(), len(r.Copies), len(r.Graphs)), "4 0 0")
			})
		}
	})
}

func TestFeatureStepOfTheWallClock(t *testing.T) {
	onEachCUPTI(t, func(t *testing.T, flags ...string) {
		for _, ms := range []string{"0", "300", "-300"} {
			t.Run(ms, func(t *testing.T) {
				_, r := recordFeature(t, "step "+ms, flags...)
				spin := r.kernel("spin")
				equal(t, "spins", spin.Launches, 3000)
				if ms == "0" || !r.cupti().CallbackZeroesTimes() {
					r.whole()
				} else {
					between(t, "spins without times", spin.Untimed, 1, 250)
					between(t, "calls that were lost", int64(r.Lost.Records), 0, 550)
				}
				f := r.open()
				calls := map[uint32]int64{}
				for _, c := range rows[recording.Call](t, f) {
					calls[c.Correlation] = c.Start
				}
				wrong := 0
				for i, w := range rows[recording.Work](t, f) {
					if w.Timing != recording.TimingValid || !strings.Contains(f.Strings[f.Ops[w.Op].Name], "spin") {
						continue
					}
					var delay int64
					if called, kept := calls[w.Correlation]; kept {
						delay = w.Start - called
					}
					if w.Duration < spinNs*0.995 || w.Duration > spinNs*1.02 || delay < -20_000 || delay > 20e6 {
						wrong++
						if wrong%200 == 1 {
							t.Logf("row %d took %d ns, from %d ns after its launch call began", i, w.Duration, delay)
						}
					}
				}
				equal(t, "spins with wrong times", wrong, 0)
			})
		}
	})
}
