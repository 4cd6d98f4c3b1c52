package report

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/internal/testutil/sketch"
	"github.com/wattwarp/wattwarp/recording"
)

// wantScaledCounts checks each kernel's estimated count, to within 2%.
func wantScaledCounts(t *testing.T, f *recording.File, opts Options, truth map[string]int64) {
	t.Helper()
	r, err := Build(f, opts)
	if err != nil || len(r.Kernels) != len(truth) {
		t.Fatal(r, err)
	}
	for _, k := range r.Kernels {
		if want := float64(truth[k.Name]); math.Abs(k.Scaled.Count.Value/want-1) > 0.02 {
			t.Errorf("%s has %+v launches, want %g", k.Name, k.Scaled.Count, want)
		}
	}
}

// countedWindow adds the edges of a window of the current process, with the launches before and during it.
func countedWindow(s *sketch.Sketch, on, length, before, during int64) {
	s.Switches.Append(recording.Switch{Time: sketch.Start + on, Process: s.Process, Launches: uint64(before), CountedNs: length})
	s.Switches.Append(recording.Switch{
		Time: sketch.Start + on + length, Process: s.Process, Pause: recording.PauseOffDuty, Launches: uint64(during), CountedNs: length,
	})
}

// startOffDuty gives the current process a context.
func startOffDuty(s *sketch.Sketch, at int64) {
	s.Contexts.Append(recording.ContextEvent{Time: sketch.Start + at, Process: s.Process})
	s.Switches.Append(recording.Switch{Time: sketch.Start + at, Process: s.Process, Pause: recording.PauseOffDuty})
}

// detached marks the current process as one that CUPTI was detached from.
func detached(s *sketch.Sketch) {
	s.UpdateProcess(s.Process, recording.Process{
		PID: 100, Name: "app", Rank: -1, Start: sketch.Start, End: 1 << 60, Ending: recording.EndingClean,
		CUDA: true, CUPTI: "cupti", Detachments: 1,
	})
}

// The times of a launch are those of gpt.py decode on an H100, where most of the overhead is for other calls and operators.
func TestSlowdownOfAFramework(t *testing.T) {
	const period, window, periods, counted, traced = 5000 * ms, 100 * ms, 6, 26_500, 44_700
	for untraced, prepare := range map[int64]func(*sketch.Sketch){24_200: detached, counted: func(*sketch.Sketch) {}} {
		s := sketch.New(1)
		prepare(s)
		startOffDuty(s, 0)
		for on := period / 2; on < periods*period; on += period {
			countedWindow(s, on, window, window/counted, window/traced)
			for at := on; at < on+window; at += traced {
				s.Kernel("k", s.Launch(at, 1000), at+2000, 3000)
			}
		}
		f := s.Open(t, periods*period)
		wantScaledCounts(t, f, Options{}, map[string]int64{"k": periods * (48*window/untraced + window/counted + window/traced)})
		r, err := Build(f, Options{})
		if err != nil {
			t.Fatal(err)
		}
		if want := traced / float64(untraced); math.Abs(r.Duty.Slowdown/want-1) > 0.02 {
			t.Errorf("the slowdown is %g, want %g", r.Duty.Slowdown, want)
		}
		wantText(t, textOf(r, Overview, 5), fmt.Sprintf("about %.1f times slower", r.Duty.Slowdown))
	}
}

// Every fourth period is bound by launches, which tracing slows by half. The others are bound by the GPU, and three more
// processes do nothing.
func TestEachPhaseAndProcessHasItsOwnSlowdown(t *testing.T) {
	const period, window, periods = 5000 * ms, 100 * ms, 12
	s, truth := sketch.New(1), map[string]int64{}
	detached(s)
	startOffDuty(s, 0)
	for i := range int64(periods) {
		name, untraced, counted, traced := "decode", int64(4000), int64(4400), int64(8400)
		if i%4 != 0 {
			name, untraced, counted, traced = "gemm", ms, ms, ms
		}
		truth[name] += 48*window/untraced + window/counted + window/traced
		on := i*period + period/2
		countedWindow(s, on, window, window/counted, window/traced)
		for at := on; at < on+window; at += traced {
			s.Kernel(name, s.Launch(at, 1000), at+2000, untraced-3000)
		}
	}
	for range 3 {
		s.NewProcess()
		startOffDuty(s, 0)
		for i := range int64(periods) {
			countedWindow(s, i*period+period/2, window, 0, 0)
		}
	}
	wantScaledCounts(t, s.Open(t, periods*period), Options{}, truth)
}

// A step launches its kernels in its first third, and tracing does not slow it. The rates before and in a window then differ
// widely by chance.
func TestBurstsOfLaunchesAreNotASlowdown(t *testing.T) {
	const runs, periods, period, window = 20, 30, 5000 * ms, 100 * ms
	const step, kernels, gap = 130 * ms, 1000, 40 * us
	launchesUntil := func(at int64) int64 { return at/step*kernels + min((at%step+gap-1)/gap, kernels) }
	truth, mean, held := float64(launchesUntil(periods*period)), 0.0, 0
	for seed := range uint64(runs) {
		s, random := sketch.New(1), rand.New(rand.NewPCG(seed, 7))
		detached(s)
		startOffDuty(s, 0)
		for i := range int64(periods) {
			on := i*period + window + random.Int64N(period-2*window)
			from, until := launchesUntil(on), launchesUntil(on+window)
			countedWindow(s, on, window, from-launchesUntil(on-window), until-from)
			for k := from; k < until; k++ {
				at := k/kernels*step + k%kernels*gap
				s.Kernel("k", s.Launch(at, 1000), at+2000, gap/2)
			}
		}
		r, err := Build(s.Open(t, periods*period), Options{})
		if err != nil {
			t.Fatal(err)
		}
		count := r.Kernels[0].Scaled.Count
		if mean += count.Value / truth / runs; count.Low <= truth && truth <= count.High {
			held++
		}
	}
	if math.Abs(mean-1) > 0.03 || held < runs*8/10 {
		t.Errorf("the estimates are %.3f of the truth, and %d of %d intervals hold", mean, held, runs)
	}
}

// After an hour, a period lasts 75 s. A second process takes over for the last two of twelve periods.
func TestGrownWindowsOfAShortLivedProcessDidNotRunOver(t *testing.T) {
	const period, window = 75_000 * ms, 1500 * ms
	s, truth := sketch.New(1), map[string]int64{}
	run := func(name string, from, until int64) {
		s.Process = s.AddProcess(recording.Process{
			PID: 200, Name: name, Rank: -1, Start: sketch.Start + from*period, End: sketch.Start + until*period,
			Ending: recording.EndingClean, CUDA: true, CUPTI: "cupti",
		})
		startOffDuty(s, from*period)
		for on := from*period + period/2; on < until*period; on += period {
			countedWindow(s, on, window, 150, 150)
			for at := on; at < on+window; at += 10 * ms {
				s.Kernel(name, s.Launch(at, 1000), at+2000, 5*ms)
			}
		}
		truth[name] = (until - from) * period / (10 * ms)
	}
	run("train", 0, 10)
	run("evaluate", 10, 12)
	wantScaledCounts(t, s.Open(t, 12*period), Options{}, truth)
}

// A window lasts 6 s, and each step of 1 s makes its calls in its first 10 ms.
func TestAFewLongWindowsAreNotSuspensions(t *testing.T) {
	const period, window = 300_000 * ms, 6000 * ms
	for _, periods := range []int64{2, 6} {
		s := sketch.New(1)
		startOffDuty(s, 0)
		for on := period / 2; on < periods*period; on += period {
			countedWindow(s, on, window, 60, 60)
			for k := range int64(60) {
				at := on + k/10*1000*ms
				s.Kernel("k", s.Launch(at+k%10*ms, 1000), at+2000+k%10*99*ms, 99*ms)
			}
		}
		lastTwo := Options{From: time.Duration((periods - 2) * period)}
		wantScaledCounts(t, s.Open(t, periods*period), lastTwo, map[string]int64{"k": 6000})
	}
}
