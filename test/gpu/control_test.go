//go:build gpu

package gpu

import (
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/recording"
)

var cycles = flag.Int("cycles", 100, "the number of times that tracing is started and stopped on gpt.py decode")

// checkGraphLaunches checks the call that each graph kernel is linked to. The call must be a graph launch that came
// just before the kernel, and must have exactly the graph's kernels.
func checkGraphLaunches(t *testing.T, r *result) {
	const nodes = 100 // in each graph of storm
	t.Helper()
	f := r.open()
	calls, tied := map[uint32]recording.Call{}, map[uint32]int{}
	for _, c := range rows[recording.Call](t, f) {
		calls[c.Correlation] = c
	}
	var wrong, loose, longest int64
	earliest, latest := int64(math.MaxInt64), int64(0)
	for _, w := range rows[recording.Work](t, f) {
		if c, ok := calls[w.Correlation]; w.Node == 0 {
			continue
		} else if !ok {
			loose++
		} else if tied[w.Correlation]++; f.Functions[c.Function].Class != recording.CallGraphLaunch {
			wrong++
		} else if w.Timing == recording.TimingValid {
			earliest = min(earliest, w.Start-c.Start)
			latest = max(latest, w.Start-c.Start)
			longest = max(longest, w.Duration)
		}
	}
	for _, n := range tied {
		if n != nodes {
			wrong++
		}
	}
	switches := int64(len(rows[recording.Switch](t, f)))
	between(t, "launches with kernels", int64(len(tied)), 1, 1e9)
	equal(t, "kernels tied to another call, and launches with another number of them", wrong, 0)
	between(t, "kernels with no call, which a switch came between", loose, 0, 2*switches*nodes)
	between(t, "the least ns from a launch to its kernel", earliest, -20_000, 1e6)
	between(t, "the most ns from a launch to its kernel", latest, 0, 50e6)
	between(t, "the longest kernel's ns", longest, 0, 5e6)
}

// cycle starts and stops tracing on a program that runs until it is interrupted.
func cycle(t *testing.T, name string, times int, command []string, measure ...string) *result {
	t.Setenv("WATTWARP_GROUP", t.TempDir())
	file := out(t, name+".ww")
	job := start(t, underWattwarp(file, command, "--paused"))
	ctl := func(args ...string) { start(t, bin("wattwarp", append([]string{"ctl"}, args...)...)).exits(0) }
	// A measurement succeeds once the program is at work.
	ctx, cancel := context.WithTimeout(context.Background(), 40*time.Second)
	defer cancel()
	for ; ; time.Sleep(200 * time.Millisecond) {
		said, err := exec.CommandContext(ctx, bin("wattwarp")[0], "ctl", "profile", "--count", "5", "--skip", "300",
			"--as-range").CombinedOutput()
		if err == nil {
			break
		} else if !regexp.MustCompile("of yours|no process of").Match(said) {
			t.Fatalf("the job could not be measured: %s", said)
		}
	}
	t.Log("the first measurement came after", time.Since(job.started))
	pid := reportOf(t, file).Processes[0].PID
	var mib []float64
	began := time.Now()
	for i := range times {
		ctl("start")
		time.Sleep(30 * time.Millisecond)
		if i%10 == 3 { // One request comes while the sampler runs, and one while it is stopped.
			ctl(append([]string{"profile"}, measure...)...)
		}
		ctl("stop")
		if i%10 == 8 {
			ctl(append([]string{"profile"}, measure...)...)
		}
		mib = append(mib, residentKiB(pid)/1024)
	}
	t.Logf("%d cycles took %s; MiB after each: %.0f", times, time.Since(began), mib)
	between(t, "MiB gained in the second half", slices.Max(mib[times/2:])-slices.Max(mib[:times/2]), -64, 8)
	equal(t, "the program is alive", syscall.Kill(pid, 0), nil)
	time.Sleep(400 * time.Millisecond) // The agent hands over the last records.
	program, err := os.FindProcess(pid)
	must(t, err)
	must(t, program.Signal(syscall.SIGTERM))
	job.exits(128 + int(syscall.SIGTERM))
	r := reportOf(t, file)
	t.Log(r.Warnings)
	equal(t, "lost records and untimed launches", fmt.Sprint(r.Lost.Records, r.Lost.UntimedLaunches), "0 0")
	return r
}

func TestCyclesOnDecoding(t *testing.T) {
	defer recoverPanic(t)
	r := cycle(t, "cycles-decode", *cycles, gpt("decode", "10000000"), "--count", "3")
	equal(t, "measurements", len(r.Exact), 1+3*(*cycles/5))
	between(t, "kernels in the range, over all", float64(*r.nvtx("decode").Kernels)/float64(r.launches()), 0.99, 1)
}

func TestCyclesOnGraphs(t *testing.T) {
	defer recoverPanic(t)
	r := cycle(t, "cycles-graphs", 20, bin("storm", "2000000000", "1", "graph"), "--as-range", "--count", "10",
		"-e", "sm__warps_launched")
	checkGraphLaunches(t, r)
	for _, e := range r.Exact[1:] {
		equal(t, "warps in 10 graph launches", e.Counters["sm__warps_launched.sum"].Value, 1000)
	}
}

func TestDutyCycle(t *testing.T) {
	defer recoverPanic(t)
	r := record(t, "duty", 0, bin("storm", "3000000", "1", "graph"), "--duty", "20%").whole()
	checkGraphLaunches(t, r)
	scaled := r.kernel("tick").Scaled.Count
	t.Log(*r.Duty, scaled)
	between(t, "the true count, in the scaled interval", 3e6, scaled.Low, scaled.High)
	if testing.Short() {
		return
	}
	// The first window comes after the context.
	checkGraphLaunches(t, record(t, "late", 0, bin("storm", "4000000", "1", "graph"), "--duty", "50%",
		"--delay", "900ms", "--no-counters").whole())
	whole := record(t, "duty-whole", 0, bin("storm", "3000000", "1", "graph"), "--duty", "50%", "--graphs", "whole",
		"--no-counters").whole()
	between(t, "whole graphs in windows of half the time, over all", float64(whole.Graphs[0].Launches)/30000, 0.3, 0.7)
}

func TestCaptureRange(t *testing.T) {
	defer recoverPanic(t)
	file := out(t, "capture.ww")
	launches := start(t, underWattwarp(file, bin("truth", "copy:200", "fma:300", "wait:200", "fma:300"),
		"--capture-range", "fma:300")).exits(0).numbers("launches")
	r := reportOf(t, file).whole()
	equal(t, "kernels, and those in the range", fmt.Sprint(r.launches(), *r.nvtx("fma:300").Kernels),
		fmt.Sprint(launches[1]+launches[3], launches[1]+launches[3]))
	t.Log(&start(t, bin("wattwarp", "report", file)).exits(0).output)
}

func TestCaptureAPI(t *testing.T) {
	defer recoverPanic(t)
	const byAPI = `
import torch
x = torch.ones(8, device="cuda")
for on in (False, True, False, True):
    on and torch.cuda.profiler.start()
    x.neg_().abs_()
    on and torch.cuda.profiler.stop()
torch.cuda.synchronize()`
	equal(t, "kernels between the calls",
		record(t, "capture-api", 0, []string{"python3", "-c", byAPI}, "--capture-api").whole().launches(), 4)
}
