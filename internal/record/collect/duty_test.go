package collect

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestAWeekOfDutyStaysWithinTheLeakBudget(t *testing.T) {
	const week = 7 * 24 * time.Hour
	for _, duty := range []float64{0.001, 0.02, maxDetachingDuty} {
		var age, traced time.Duration
		windows := 0
		for ; age < week; windows++ {
			p := (&Schedule{Duty: duty}).nextDutyPeriod(age)
			age += p.length()
			traced += p.window
		}
		t.Logf("--duty %g%%: %d windows, which leak at most %d MiB", 100*duty, windows, windows*leakPerDetachment>>20)
		if windows >= maxDetachments || math.Abs(float64(traced)/float64(age)/duty-1) > 1e-6 {
			t.Errorf("--duty %g%% has %d windows, which cover %v of %v", 100*duty, windows, traced, age)
		}
	}
}

func TestPeriodsStopGrowingAtTheirLimit(t *testing.T) {
	s := Schedule{Duty: 0.02, LongestPeriod: 5 * time.Minute}
	for age, want := range map[time.Duration]time.Duration{0: 5 * time.Second, 48 * time.Minute: time.Minute, 48 * time.Hour: s.LongestPeriod} {
		if got := s.nextDutyPeriod(age).length().Round(time.Millisecond); got != want {
			t.Errorf("at an age of %v, a period lasts %v, want %v", age, got, want)
		}
	}
}

// A step has 100 ms of host work, and then queues 200 ms of GPU work, for which attaching waits.
func TestWindowsStartAnywhereInAStep(t *testing.T) {
	const step, host, windows = 300 * time.Millisecond, 100 * time.Millisecond, 3000
	var recent attachTimes
	var tenths [10]int
	random := rand.New(rand.NewPCG(1, 2))
	for range windows {
		asked, took := time.Duration(random.Int64N(int64(step))), 20*time.Millisecond
		if asked > host {
			took += step - asked
		}
		tenths[(asked+took+recent.delayAfter(took))%step*10/step]++
	}
	if slices.Min(tenths[:]) < windows/10*8/10 || slices.Max(tenths[:]) > windows/10*12/10 {
		t.Errorf("the tenths of a step have %v windows", tenths)
	}
}
