// Package clock reads the host's monotonic clock and maps other clocks onto it.
package clock

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// Now returns CLOCK_MONOTONIC in nanoseconds, the clock of every recording.
func Now() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // Fails only for an unknown clock.
	return t.Nano()
}

// Sync is one reading of another clock, taken between two of the host's.
type Sync struct{ Before, Other, After int64 }

// Host returns the best guess at the host's time of the reading.
func (s Sync) Host() int64 { return s.Before + (s.After-s.Before)/2 }

// Lead returns how far the other clock was ahead of the host's.
func (s Sync) Lead() int64 { return s.Other - s.Host() }

// Wall reads the wall clock, in Unix nanoseconds. It keeps the tightest of a
// few tries, in case the thread was preempted.
func Wall() Sync {
	best := Sync{After: math.MaxInt64}
	for range 3 {
		if s := (Sync{Now(), time.Now().UnixNano(), Now()}); s.After-s.Before < best.After-best.Before {
			best = s
		}
	}
	return best
}
