//go:build gpu

package gpu

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/recording"
)

var cycleTime = flag.Duration("cycle-time", time.Minute, "the longest that each program is attached and detached for")

// job is a recorded program that ctl can tell from the others.
type job struct {
	*run
	file, group string
}

func startJob(t testing.TB, file string, command []string, flags ...string) job {
	_ = os.Remove(file) // An earlier run's recording would be taken for this job's until wattwarp has replaced it.
	group := "WATTWARP_GROUP=" + t.TempDir()
	return job{start(t, append([]string{"env", group}, underWattwarp(file, command, flags...)...)), file, group}
}

func (j job) ctl(verb string) error {
	if said, err := exec.Command("env", j.group, bin("wattwarp")[0], "ctl", verb).CombinedOutput(); err != nil {
		return fmt.Errorf("ctl %s: %w: %s", verb, err, said)
	}
	return nil
}

// working waits until the job has run so many kernels, and returns its processes that use CUDA.
func (j job) working(kernels int) (pids []int) {
	for deadline := time.Now().Add(time.Minute); pids == nil && time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		f, err := recording.Open(j.file)
		if err != nil {
			continue
		}
		count := 0
		for range recording.Rows[recording.Work](f) {
			count++
		}
		for _, p := range f.Processes {
			if p.CUDA && count >= kernels {
				pids = append(pids, p.PID)
			}
		}
		_ = f.Close()
	}
	if pids == nil {
		j.t.Fatalf("%s did not start working:\n%s", j.file, &j.output)
	}
	return pids
}

// detachUntilExit stops and starts a program that checks its own results, until it exits.
func (j job) detachUntilExit(traced time.Duration) (detachments int64, output string) {
	j.working(20_000)
	for j.ctl("stop") == nil && j.ctl("start") == nil {
		time.Sleep(traced)
	}
	output = j.exits(0).output.String()
	contains(j.t, output, " right")
	return int64(reportOf(j.t, j.file).Processes[0].Detachments), output
}

const endless = "2000000000"

// regraphSeconds is long enough for regraph to outlast its cycles.
func regraphSeconds() string { return fmt.Sprint(int(cycleTime.Seconds()) + 5) }

func ncclJob(t *testing.T) []string { return torchrun(t, 2, "ddp.py", endless) }

// The first cycles allocate what the later ones reuse, and a run of up to minLeakCycles is too short to measure the leak.
const settledCycles, minLeakCycles = 10, 100

// detachRepeatedly stops and starts a program up to so many times, and returns the number of detachments and the output.
// Every program exits at a CUDA error. regraph and the NCCL job also check their results, and exit normally: killing a
// program that uses several streams would leave its queued launches without times. The others are killed here.
func detachRepeatedly(t *testing.T, name string, times int, command []string) (detachments int64, output string) {
	stopFile := filepath.Join(t.TempDir(), "stop")
	isNCCL := strings.HasPrefix(name, "nccl")
	if isNCCL {
		command = append(command, stopFile)
	}
	j := startJob(t, out(t, "detach-"+name+".ww"), command, "--no-counters", "-q")
	pids := j.working(20_000)
	var fromKiB float64
	cycles := 0
	for deadline := time.Now().Add(*cycleTime); cycles < times && time.Now().Before(deadline); cycles++ {
		if cycles == settledCycles {
			fromKiB = residentKiB(pids[len(pids)-1])
		}
		for _, verb := range []string{"stop", "start"} {
			if err := j.ctl(verb); err != nil {
				t.Errorf("FAILED in cycle %d: %v", cycles, err)
				times = 0
			}
		}
	}
	if cycles > minLeakCycles && !t.Failed() {
		between(t, "KiB gained in a cycle", (residentKiB(pids[len(pids)-1])-fromKiB)/float64(cycles-settledCycles), -128, 128)
	}
	time.Sleep(300 * time.Millisecond)
	if isNCCL || strings.HasPrefix(name, "regraph") {
		must(t, os.WriteFile(stopFile, nil, 0o644))
		contains(t, j.exits(0).output.String(), " right")
	} else {
		for _, pid := range pids {
			equal(t, "the program is alive", syscall.Kill(pid, 0), nil)
		}
		must(t, syscall.Kill(-j.cmd.Process.Pid, syscall.SIGTERM))
		_ = j.cmd.Wait()
	}
	r := reportOf(t, j.file)
	t.Log(r.Warnings)
	for _, p := range r.Processes {
		detachments += int64(p.Detachments)
	}
	equal(t, "lost records and untimed launches", fmt.Sprint(r.Lost.Records, r.Lost.UntimedLaunches), "0 0")
	between(t, fmt.Sprint("detachments in ", cycles, " cycles"), detachments, int64(cycles*len(pids)/2), int64(cycles*len(pids)))
	if name == "storm-graph" && testing.Short() { // Its delays are long on a GPU that many programs share.
		checkGraphLaunches(t, r)
	}
	return detachments, j.output.String()
}

// The programs of each group share the GPU. A process is detached at most 512 times, so some programs run more than once.
// NCCL's group is small: its ranks wait for each other's time slices, and a rank is detached only if it is idle within 250 ms.
func TestDetachingHarmsNothing(t *testing.T) {
	times, seconds := 500, regraphSeconds()
	if testing.Short() {
		times, seconds = 20, "6"
	}
	regraph, graphs := bin("regraph", seconds, "1"), bin("storm", endless, "1", "graph")
	groups := []map[string][]string{{"regraph": regraph, "storm-graph": graphs}}
	if !testing.Short() {
		maps.Copy(groups[0], map[string][]string{
			"regraph-b": regraph, "regraph-c": regraph, "regraph-d": regraph, "storm": bin("storm", endless),
			"decode": gpt("decode", endless), "serve": gpt("serve", endless),
		})
		groups = append(groups, map[string][]string{
			"train": gpt("train", endless), "storm-again": bin("storm", endless), "storm-graph-again": graphs,
			"nccl": ncclJob(t),
		}, map[string][]string{"regraph-e": regraph, "regraph-f": regraph})
	}
	var all atomic.Int64
	for i, programs := range groups {
		t.Run(fmt.Sprint("group-", i), func(t *testing.T) {
			for name, command := range programs {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					defer recoverPanic(t)
					detachments, _ := detachRepeatedly(t, name, times, command)
					all.Add(detachments)
				})
			}
		})
	}
	if !testing.Short() {
		between(t, "detachments in all", all.Load(), 5000, 1e6)
	}
}

func withHeapCheck(command []string) []string {
	return append([]string{"env", "LD_PRELOAD=" + bin("heapcheck.so")[0]}, command...)
}

func checkHeap(t *testing.T, output string) {
	contains(t, output, "heapcheck: freed=")
	if strings.Contains(output, "heapcheck: fault") {
		t.Errorf("FAILED:\n%s", output)
	}
}

// A write to freed memory can happen in every cycle, and still take thousands of cycles to crash a program.
func TestDetachingWritesToNoFreedMemory(t *testing.T) {
	for name, command := range map[string][]string{
		"regraph":     bin("regraph", regraphSeconds(), "1"),
		"storm":       bin("storm", endless),
		"storm-graph": bin("storm", endless, "1", "graph"),
		"train":       gpt("train", endless),
		"decode":      gpt("decode", endless),
		"serve":       gpt("serve", endless),
		"nccl":        ncclJob(t),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			defer recoverPanic(t)
			// The quarantine grows, so the run must be too short for the check of the leak.
			_, output := detachRepeatedly(t, name+"-heap", minLeakCycles, withHeapCheck(command))
			checkHeap(t, output)
		})
	}
}

// Unless attaching waits for the held thread and for a graph launch that began earlier, replay crashes within about 100 cycles.
func TestDetachingOnABusyHostHarmsNothing(t *testing.T) {
	for i, otherThreads := range []string{"0", "0", "0", "32", "32", "32"} {
		t.Run(fmt.Sprint(otherThreads, "-other-threads"), func(t *testing.T) {
			t.Parallel()
			defer recoverPanic(t)
			command := withHeapCheck(bin("replay", "30", otherThreads))
			j := startJob(t, out(t, fmt.Sprint("replay-", i, ".ww")), command, "--no-counters", "-q")
			detachments, output := j.detachUntilExit(0)
			checkHeap(t, output)
			between(t, "detachments", detachments, 50, 1e6)
		})
	}
}

// Attaching CUPTI again would stall handshake until one of its kernels gave up, and would crash regraph sooner or later.
func TestUnsafeProgramsKeepCUPTIAttached(t *testing.T) {
	for reason, command := range map[string][]string{
		"on several streams at once": bin("handshake", "4"), "several of its threads launch graphs": bin("regraph", "4", "4"),
	} {
		name := filepath.Base(command[0])
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := startJob(t, out(t, "attached-"+name+".ww"), command, "--duty", "10%", "-q")
			time.Sleep(2 * time.Second)
			for range 10 {
				must(t, j.ctl("stop"))
				must(t, j.ctl("start"))
			}
			contains(t, j.exits(0).output.String(), reason)
			equal(t, "detachments", reportOf(t, j.file).Processes[0].Detachments, 0)
		})
	}
}

// The agent cannot see a call that began before it started to watch, so CUPTI is sometimes finalized during one.
func TestDetachingDuringLongCallsHarmsNothing(t *testing.T) {
	var detachments int64
	for i := range 3 { // A process can end up staying attached.
		j := startJob(t, out(t, fmt.Sprint("pinning-", i, ".ww")), bin("pinning", "15"), "--no-counters", "-q")
		count, _ := j.detachUntilExit(20 * time.Millisecond)
		detachments += count
	}
	between(t, "detachments", detachments, 50, 1e6)
}

// Unless the agent has initialized CUPTI beforehand, about one run in seven crashes.
func TestAttachingLateHarmsNothing(t *testing.T) {
	for range 5 {
		var runs []*run
		for i := range 6 {
			file := out(t, fmt.Sprint("late-", i, ".ww"))
			runs = append(runs, start(t, underWattwarp(file, bin("regraph", "2", "4"), "--delay", "1500ms", "--no-counters")))
		}
		for _, r := range runs {
			contains(t, r.exits(0).output.String(), " right")
		}
	}
}
