package scenario

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/recording"
)

// settle is enough work on one stream for the agent to detach CUPTI afterwards.
const settle = "kernel warm 5100 0 sync "

// awaitDetachments waits until the job's file says that CUPTI has been detached so many times.
func (h *host) awaitDetachments(count int) {
	h.Helper()
	h.eventuallyInFile("CUPTI's detachment", func(f *recording.File) bool {
		return len(f.Processes) > 0 && f.Processes[0].Detachments >= count
	})
}

func TestStoppingDetachesCUPTI(t *testing.T) {
	h := newHost(t)
	p := h.startRecord(app(settle + "alloc cudaMalloc_v3020 4096 push a kernel first 20 1000 pop sync" + at("a") +
		"kernel unseen 20 1000 sync free cudaFree_v3020" + at("b") +
		"push b kernel second 30 1000 graph node 5 2 1000 pop sync" + at("c") + "sync" + at("d") + "rival")).reaches("a")
	h.ctl("stop").exits(0)
	p.past("a").reaches("b")
	h.awaitDetachments(1)
	h.ctl("start").exits(0)
	p.past("b").reaches("c")
	h.ctl("stop").exits(0)
	p.past("c").reaches("d")
	h.awaitDetachments(2)
	p.past("d").wait().exits(0).prints("rival=0")
	r := h.report().clean().launches("first", 20).launches("second", 30).launches("node", 10)
	equal(t, "kernels", len(r.Kernels), 4)
	equal(t, "kernels in the ranges", fmt.Sprint(*r.nvtx("a").Kernels, *r.nvtx("b").Kernels), "20 40")
	seen := map[uint32]bool{}
	for _, c := range rows[recording.Call](h, h.open()) {
		equal(t, "whether a correlation ID comes twice", seen[c.Correlation], false)
		seen[c.Correlation] = true
	}
	h.wattwarp("report", "--by", "memory").prints("allocations and frees from then on are unknown")
}

// Work has records while a detachment is pending, but not during a measurement, whose counts they would raise.
func TestMeasuringAStoppedJobIsExactAndEndsDetached(t *testing.T) {
	h := newHost(t)
	p := h.startRecord(app(settle+"say at-a. until past-end kernel fma_chain 1 1000 sync sleep 5 done"), "--no-counters").reaches("a")
	h.ctl("stop").exits(0)
	for i, measurement := range [][2]string{{"--as-range", "=2000000"}, {"--kernel=fma", "fma_chain=1000000 fma_chain=1000000"}} {
		h.awaitDetachments(i + 1)
		ctl := h.ctl("profile", "-e", instructions, "--format", "json", "--count", "2", measurement[0]).exits(0)
		equal(t, "measured", measured(ctl.exact()), measurement[1])
	}
	h.awaitDetachments(3)
	p.past("end").wait().exits(0)
	h.report().clean()
}

// The fake CUPTI aborts if a graph is launched while it is being detached.
func TestDetachingHoldsTheThreadThatLaunchesGraphs(t *testing.T) {
	h := newHost(t)
	threads := "thread until past-end graph node 5 1 1000 sleep 1 done done " +
		strings.Repeat("thread until past-end kernel k 1 1000 sleep 1 done done ", 3)
	p := h.startRecord(app(settle + threads + "sleep 100 say at-a. join say unharmed")).reaches("a")
	for i := range 3 {
		h.ctl("stop").exits(0)
		h.awaitDetachments(i + 1)
		h.ctl("start").exits(0)
	}
	p.past("end").wait().exits(0).prints("unharmed")
	h.report().clean()
}

// The fake CUPTI aborts if tracing starts again while a call from before the attachment is still under way.
func TestAttachingWaitsForCallsThatBeganEarlier(t *testing.T) {
	for name, setting := range map[string]string{
		"a graph launch": "FAKE_GRAPH_LAUNCH_US=10000",
		"a held thread":  "FAKE_PREEMPTED_MS=2500", // longer than the file takes to show the detachment
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, setting)
			p := h.startRecord(app(settle + "say at-a. until past-end graph node 5 1 1000 sleep 1 done say unharmed")).reaches("a")
			for i := range 2 {
				h.ctl("stop").exits(0)
				h.awaitDetachments(i + 1)
				h.ctl("start").exits(0)
				h.eventuallyInFile("tracing", func(f *recording.File) bool { return starts(f) > i })
			}
			p.past("end").wait().exits(0).prints("unharmed")
		})
	}
}

func TestThreadsAreParkedWhileCUPTIsSettingsChange(t *testing.T) {
	for _, flags := range [][]string{nil, {"--paused"}, {"--stay-attached"}} {
		t.Run(fmt.Sprint(flags), func(t *testing.T) {
			h := newHost(t, "FAKE_SLOW_SWITCH_US=2000")
			p := h.startRecord(app(settle+"say at-a. until past-end kernel k 10 0 sync sleep 1 done say unharmed"), flags...).reaches("a")
			for range 3 {
				h.ctl("stop").exits(0)
				h.ctl("start").exits(0)
			}
			p.past("end").wait().exits(0).prints("unharmed")
		})
	}
}

// starts returns the number of times that tracing has been switched on after a pause.
func starts(f *recording.File) (count int) {
	for s := range recording.Rows[recording.Switch](f) {
		if s.Pause == recording.PauseNone {
			count++
		}
	}
	return count
}

func TestCUPTIStaysAttachedWhereDetachingIsUnsafe(t *testing.T) {
	for reason, script := range map[string]string{
		"its GPU never ran out of work":        "kernel persistent 1 30000000000",
		"on several streams at once":           "stream 1 kernel receive 1 50000000 stream 0 kernel send 1 1000 sync " + settle,
		"several streams at once, and":         "stream 1 kernel ncclRecv 1 50000000 stream 0 kernel ncclSend 1 1000 sync " + settle,
		"it has several CUDA contexts":         "context 1 kernel k 1 1000 context 0",
		"several of its threads launch graphs": "graph a 5 1 1000 thread graph a 5 1 1000 done join",
		"it has a green context":               "green",
		"has not been tested with CUPTI 13.":   "",
	} {
		t.Run(reason, func(t *testing.T) {
			h := newHost(t)
			var flags []string
			if script == "" {
				flags = []string{"--cupti", fakes.CUPTI("13.3")}
			}
			p := h.startRecord(app(settle+script+" sleep 300 say at-a. until past-end kernel k 1 1000 sleep 5 done"),
				flags...).reaches("a")
			h.ctl("stop").exits(0)
			h.eventually("the warning", func() bool { return strings.Contains(p.stderr.String(), "stays attached") })
			p.past("end").wait().exits(0).says(reason)
			equal(t, "detachments", h.report().Processes[0].Detachments, 0)
		})
	}
}

func TestStreamsThatCannotWaitForEachOtherAllowDetaching(t *testing.T) {
	for name, script := range map[string]string{
		"they take turns":             "stream 1 kernel a 1 1000 sync stream 0 kernel b 1 1000 sync ",
		"computation overlaps NCCL's": "stream 1 kernel _Z13ncclDevKernelv 1 50000000 stream 0 kernel b 1 1000 sync ",
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			p := h.startRecord(app(script + settle + "say at-a. until past-end sync sleep 5 done")).reaches("a")
			h.ctl("stop").exits(0)
			h.awaitDetachments(1)
			p.past("end").wait().exits(0)
			h.report().clean()
		})
	}
}

// A rival profiler can subscribe only while CUPTI is detached.
func TestCUPTIStaysAttachedUntilTheProgramHasSettledOrIfAsked(t *testing.T) {
	for script, flags := range map[string][]string{"kernel k 100 0 ": nil, settle: {"--stay-attached", "--paused"}} {
		t.Run(script, func(t *testing.T) {
			h := newHost(t)
			p := h.startRecord(app(script+at("a")+"repeat 50 sync sleep 5 done rival"), flags...).reaches("a")
			h.ctl("stop").exits(0)
			p.past("a").wait().exits(0).prints("rival=39")
		})
	}
}

func TestDutyDetachesAfterStartUp(t *testing.T) {
	h := newHost(t)
	p := h.startRecord(app("push set-up capturing 1 push captured kernel node 3 0 pop capturing 0 instantiate-capture pop "+
		"until past-end graph node 3 20 1000 sync sleep 1 done"), "--duty", "10%")
	h.awaitDetachments(3)
	p.past("end").wait().exits(0)
	r := h.report().clean()
	equal(t, "kernels with the range of their capture", *r.nvtx("captured").Kernels, r.kernel("node").Launches)
	counted := 0
	for _, s := range rows[recording.Switch](h, h.open()) {
		if s.Pause == recording.PauseNone && s.Launches > 0 && s.CountedNs > 0 {
			counted++
		}
	}
	between(t, "windows before which launches were counted", int64(counted), 1, r.Duty.Windows)
}

// The thread launches graphs throughout a detachment of over 10 s, is quiet while it is traced, and launches again as soon as
// CUPTI is being finalized.
func TestAThreadThatLaunchedGraphsUnseenIsStillWaitedFor(t *testing.T) {
	h := newHost(t, "FAKE_FINALIZE_MARK=finalizing", "FAKE_FINALIZE_US=45000")
	p := h.startRecord(app(settle +
		"thread until past-a graph node 5 1 1000 sleep 2 done say at-b. await finalizing graph node 5 1 1000 done " +
		"sleep 100 say at-a. until past-end kernel k 1 1000 sleep 1 done say unharmed")).reaches("a")
	h.ctl("stop").exits(0)
	h.awaitDetachments(1)
	time.Sleep(10 * time.Second)
	h.must(os.Remove(h.path("finalizing")))
	p.past("a").reaches("b")
	h.ctl("start").exits(0)
	h.ctl("stop").exits(0)
	time.Sleep(500 * time.Millisecond)
	p.past("end").wait().exits(0).prints("unharmed")
}

func TestAGPUThatIsFirstUsedWhileDetachedIsNoticed(t *testing.T) {
	h := newHost(t, "FAKE_GPUS=h100,h100")
	p := h.startRecord(app(settle + "say at-a. until past-a sync sleep 5 done " +
		"until past-end device 1 kernel second 1 5000000 sync done")).reaches("a")
	h.ctl("stop").exits(0)
	h.awaitDetachments(1)
	h.ctl("start").exits(0)
	h.ctl("stop").exits(0)
	h.awaitDetachments(2)
	p.past("a")
	h.eventually("the warning", func() bool { return strings.Contains(p.stderr.String(), "several CUDA contexts") })
	p.past("end").wait().exits(0)
	var devices []recording.DeviceID
	for _, e := range rows[recording.ContextEvent](h, h.open()) {
		devices = append(devices, e.Device)
	}
	equal(t, "the devices with contexts", fmt.Sprint(devices), "[0 1]")
}

func TestKeepingLessThanTwoPeriodsGivesAWarning(t *testing.T) {
	h := newHost(t)
	h.record(app("kernel k 1 1000 sync"), "--duty", "0.5%", "--keep-last", "30s").exits(0).says("keep at least 40s")
}
