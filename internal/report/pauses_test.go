package report

import (
	"math/rand/v2"
	"testing"

	"github.com/wattwarp/wattwarp/internal/sketch"
	"github.com/wattwarp/wattwarp/recording"
)

func switchAt(s *sketch.Sketch, at int64, pause recording.Pause) {
	s.Switches.Append(recording.Switch{Time: sketch.Start + at, Pause: pause})
}

func TestOnlyTimeThatWasWatchedIsIdle(t *testing.T) {
	s := sketch.New(1)
	s.Contexts.Append(recording.ContextEvent{Time: sketch.Start + 5*ms})
	switchAt(s, 0, recording.PauseStopped)
	switchAt(s, 10*ms, recording.PauseNone)
	s.Kernel("k", s.Launch(11*ms, 1000), 20*ms, 10*ms) // It waits behind work that was launched earlier.
	s.Kernel("k", s.Launch(32*ms, 1000), 33*ms, 1*ms)
	s.Kernel("k", s.Launch(35*ms, 1000), 36*ms, 10*ms)
	switchAt(s, 40*ms, recording.PauseStopped)
	switchAt(s, 60*ms, recording.PauseNone)
	s.Kernel("k", s.Launch(70*ms, 1000), 71*ms, 1*ms)
	switchAt(s, 80*ms, recording.PauseStopped)
	r, err := Build(s.Open(t, 100*ms), Options{})
	if d := r.Devices[0]; err != nil || *d.BusyNs != 22*ms || *d.IdleNs != (5+3+2+8)*ms || d.UntracedNs != (15+25+20)*ms {
		t.Errorf("busy %d, idle %d, untraced %d; %v", *d.BusyNs, *d.IdleNs, d.UntracedNs, err)
	}
}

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
