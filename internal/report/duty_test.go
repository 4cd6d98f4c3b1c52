package report

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/wattwarp/wattwarp/internal/testutil/sketch"
	"github.com/wattwarp/wattwarp/recording"
)

// A step launches all its work at once, and takes about as long as a window.
func TestScaledTotalsHoldTheTruth(t *testing.T) {
	const runs, step, window, period, end = 100, 37 * ms, 50 * ms, 1000 * ms, 12_000 * ms
	held, width := 0, 0.0
	for seed := range uint64(runs) {
		s, random := sketch.New(1), rand.New(rand.NewPCG(seed, 5))
		s.Contexts.Append(recording.ContextEvent{Time: sketch.Start})
		switchAt(s, 0, recording.PauseOffDuty)
		for from := int64(0); from < end; from += period {
			on := from + random.Int64N(period-window)
			switchAt(s, on, recording.PauseNone)
			switchAt(s, on+window, recording.PauseOffDuty)
			for at := (on + step - 1) / step * step; at < on+window; at += step {
				s.Kernel("k", s.Launch(at, 1000), at+2000, 30*ms)
			}
		}
		r, err := Build(s.Open(t, end), Options{})
		if err != nil || r.Duty.Windows != end/period || r.Duty.WholeNs != end {
			t.Fatal(r.Duty, err)
		}
		count := r.Kernels[0].Scaled.Count
		if width += count.Margin() / runs; count.Low <= float64(end/step) && float64(end/step) <= count.High {
			held++
		}
	}
	if held < 85 || width > 0.25 {
		t.Errorf("%d of %d intervals hold, and they are ±%.0f%%", held, runs, 100*width)
	}
}

// The program launches once a millisecond for ten seconds, and stands still for twenty in between.
func TestWindowsDoNotStandForASuspension(t *testing.T) {
	const window, period, worked, stood = 50 * ms, 1000 * ms, 10_000 * ms, 20_000 * ms
	for name, stop := range map[string]int64{"in a window": 4020 * ms, "between two": 4500 * ms, "never": worked + 1} {
		wall := func(at int64) int64 { return at + stood*min(at/stop, 1) }
		s := sketch.New(1)
		s.Contexts.Append(recording.ContextEvent{Time: sketch.Start})
		for on := int64(0); on < worked; on += period {
			switchAt(s, wall(on), recording.PauseNone)
			for at := on; at < on+window; at += ms {
				s.Kernel("k", s.Launch(wall(at), 1000), wall(at)+2000, ms/2)
			}
			switchAt(s, wall(on+window), recording.PauseOffDuty)
		}
		r, err := Build(s.Open(t, wall(worked)), Options{})
		if err != nil {
			t.Fatal(err)
		}
		if count := r.Kernels[0].Scaled.Count.Value; math.Abs(count/float64(worked/ms)-1) > 0.1 || r.Duty.partial() != (stop < worked) {
			t.Errorf("%s: %g launches, from %+v", name, count, r.Duty)
		}
	}
}

// The program is bound by its launches. They take 4 µs untraced, 4.4 µs while they are counted, and 8.4 µs in a window.
// Windows get longer, and the process takes 300 ms to exit during the last one.
func TestScaledTotalsAllowForTheOverheadOfTracing(t *testing.T) {
	const untraced, counted, traced, exit = 4000, 4400, 8400, 300 * ms
	s := sketch.New(1)
	detached(s)
	s.Contexts.Append(recording.ContextEvent{Time: sketch.Start})
	switchAt(s, 0, recording.PauseOffDuty)
	var now, truth int64
	for _, window := range []int64{100 * ms, 100 * ms, 110 * ms, 120 * ms, 130 * ms, 130 * ms} {
		if now > 0 {
			s.Switches.Append(recording.Switch{Time: sketch.Start + now, Pause: recording.PauseOffDuty,
				Launches: uint64(100 * ms / traced), CountedNs: 100 * ms})
		}
		now += 49 * window
		truth += 48*window/untraced + window/counted + window/traced
		s.Switches.Append(recording.Switch{Time: sketch.Start + now, Launches: uint64(window / counted), CountedNs: window})
		for end := now + window; now < end; now += traced {
			s.Kernel("k", s.Launch(now, 1000), now+2000, 1000)
		}
	}
	r, err := Build(s.Open(t, now+exit), Options{})
	if err != nil {
		t.Fatal(err)
	}
	count := r.Kernels[0].Scaled.Count
	if math.Abs(count.Value/float64(truth)-1) > 0.02 || count.Low > float64(truth) || count.High < float64(truth) {
		t.Errorf("%+v launches, want %d", count, truth)
	}
}

// Two pairs of windows fall close together by chance, which makes the other pauses look far too long.
func TestUnevenWindowsAreNotASuspension(t *testing.T) {
	const window, end = 100 * ms, 22_000 * ms
	s := sketch.New(1)
	s.Contexts.Append(recording.ContextEvent{Time: sketch.Start})
	switchAt(s, 0, recording.PauseOffDuty)
	for _, on := range []int64{4600 * ms, 5300 * ms, 14_700 * ms, 15_500 * ms} { // The period is 5 s.
		switchAt(s, on, recording.PauseNone)
		s.Kernel("k", s.Launch(on, 1000), on+2000, ms)
		switchAt(s, on+window, recording.PauseOffDuty)
	}
	if r, err := Build(s.Open(t, end), Options{}); err != nil || r.Duty.WholeNs != end {
		t.Errorf("the windows stand for %+v (%v)", r.Duty, err)
	}
}

// A step takes 1 ms between the windows, and 2 ms in them. Its energy and counters are divided by the number of traced steps.
func TestResultsPerRangeAllowForTheOverheadOfTracing(t *testing.T) {
	const window, windows, kernelsPerStep = 100 * ms, 4, 200
	s := sketch.New(1)
	detached(s)
	s.Contexts.Append(recording.ContextEvent{Time: sketch.Start})
	switchAt(s, 0, recording.PauseOffDuty)
	var now int64
	run := func(length, step int64, kernels int64) {
		for end := now + length; now < end; now += step {
			s.Push("", "step", now)
			for i := range kernels {
				s.Kernel("k", s.Launch(now+1+i*4000, 1000), now+2000+i*4000, 1000)
			}
			s.Pop("", now+step-1)
		}
	}
	for range windows {
		run(20*window, ms, 0)
		s.Switches.Append(recording.Switch{Time: sketch.Start + now, Launches: 91 * kernelsPerStep, CountedNs: window})
		run(window, 2*ms, kernelsPerStep)
		s.Switches.Append(recording.Switch{Time: sketch.Start + now, Pause: recording.PauseOffDuty, Launches: 50 * kernelsPerStep, CountedNs: window})
	}
	r, err := Build(s.Open(t, now+1), Options{})
	if err != nil {
		t.Fatal(err)
	}
	if traced := r.Ranges[0].times; math.Abs(traced/(windows*50)-1) > 0.03 {
		t.Errorf("the traced work counts as %g steps, want %d", traced, windows*50)
	}
}

// The program loads libraries for the first of five periods, which holds up the agent, so that window lasts 600 ms.
// It then launches once a millisecond.
func TestAWindowThatRanOverCountsAsOne(t *testing.T) {
	const period, periods = 5000 * ms, 5
	s := sketch.New(1)
	s.Contexts.Append(recording.ContextEvent{Time: sketch.Start})
	switchAt(s, 0, recording.PauseOffDuty)
	switchAt(s, 2000*ms, recording.PauseNone)
	switchAt(s, 2600*ms, recording.PauseOffDuty)
	for on := period + 2000*ms; on < periods*period; on += period {
		switchAt(s, on, recording.PauseNone)
		for at := on; at < on+100*ms; at += ms {
			s.Kernel("k", s.Launch(at, 1000), at+2000, ms/2)
		}
		switchAt(s, on+100*ms, recording.PauseOffDuty)
	}
	r, err := Build(s.Open(t, periods*period), Options{})
	if err != nil {
		t.Fatal(err)
	}
	// Any of the periods might have been the idle one, or none, so the interval is wide.
	count, truth := r.Kernels[0].Scaled.Count, float64((periods-1)*period/ms)
	if math.Abs(count.Value/truth-1) > 0.03 || count.Low > 0.75*truth || count.High < 1.25*truth {
		t.Errorf("%+v launches, want %g", count, truth)
	}
}

// The program starts up for 3 s and exits for 1 s, and no window falls in either. In between, it launches once a millisecond.
func TestIntervalsAllowForAnUnseenStartUp(t *testing.T) {
	s := sketch.New(1)
	s.Contexts.Append(recording.ContextEvent{Time: sketch.Start})
	switchAt(s, 0, recording.PauseOffDuty)
	for _, on := range []int64{4000 * ms, 8000 * ms, 13_000 * ms, 19_000 * ms} {
		switchAt(s, on, recording.PauseNone)
		for at := on; at < on+100*ms; at += ms {
			s.Kernel("k", s.Launch(at, 1000), at+2000, ms/2)
		}
		switchAt(s, on+100*ms, recording.PauseOffDuty)
	}
	r, err := Build(s.Open(t, 22_000*ms), Options{})
	if err != nil {
		t.Fatal(err)
	}
	if count := r.Kernels[0].Scaled.Count; count.Low > 18_000 || count.Low < 14_000 {
		t.Errorf("%+v launches, and the truth is 18,000", count)
	}
}
