package collect

import (
	"fmt"
	"maps"

	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/internal/wire"
	"github.com/wattwarp/wattwarp/recording"
)

var pauses = [...]recording.Pause{
	wire.Stopped: recording.PauseStopped, wire.OffDuty: recording.PauseOffDuty, wire.Uncaptured: recording.PauseUncaptured,
	wire.Measuring: recording.PauseMeasuring, wire.Replaying: recording.PauseMeasuring,
}

// switches is what a process's tracing, by going off and on, means for its work.
type switches struct {
	pause recording.Pause
	// CUPTI was last switched off at offAt, and on at onAt.
	off         bool
	offAt, onAt int64
	// replayed holds the correlations of launches whose records are yet to come.
	replayed map[uint32]bool
	// longest is the longest time so far of each op as a graph's node.
	longest []int64
	// sieve is for a CUPTI that must go on recording kernels once it has begun.
	sieve *sieve
}

func (s *session) switched(r *wire.Switch) bool {
	if r.Time == 0 {
		r.Time = s.process.Start
	}
	if int(r.Pause) >= len(pauses) || !s.plausible(r.Time, r.Time) {
		return false
	}
	if r.Replayed != 0 {
		if s.replayed == nil || len(s.replayed) == maxPending {
			s.replayed = map[uint32]bool{}
		}
		s.replayed[r.Replayed] = true
	}
	off := r.Pause != wire.Unpaused && r.Pause != wire.Replaying
	if !off && s.off {
		s.off, s.onAt = false, r.Time
	} else if off && !s.off {
		s.off, s.offAt = true, r.Time
	}
	if off && s.sieve != nil && s.offAt != s.process.Start {
		s.sieve.active = true
		s.c.note(fmt.Sprintf("CUPTI %s can hang a program when tracing is switched off, so it goes on tracing kernels between the traced spans: they are "+
			"left out, but cost as much, and add to exact counts of ranges. CUPTI 13.0 Update 1 and later are free of that", cupti.Version(s.process.CUPTIVersion)))
	}
	if pause := pauses[r.Pause]; pause != s.pause {
		s.pause = pause
		s.c.w.Switches.Append(recording.Switch{Time: r.Time, Process: s.id, Pause: pause})
	}
	return true
}

// overwritten reports whether a graph's node has the end of a later launch. The first launch that is
// not traced can write over the times of the last that was.
func (w *switches) overwritten(row *recording.Work) bool {
	if grow := int(row.Op) + 1 - len(w.longest); grow > 0 {
		w.longest = append(w.longest, make([]int64, grow)...)
	}
	const jitter = 20_000
	longest := &w.longest[row.Op]
	if w.offAt != 0 && row.Start+row.Duration > w.offAt && (w.off || row.Start < w.onAt) && *longest > 0 && row.Duration > 2**longest+jitter {
		return true
	}
	*longest = max(*longest, row.Duration)
	return false
}

// sieveSlots is more launches than come between a kernel's record and that of its call.
const sieveSlots = 1 << 13

// sieve keeps the kernels whose launch calls were recorded, which those between the traced spans are not.
type sieve struct {
	// It is active once tracing has been on, and then off.
	active  bool
	called  [sieveSlots]uint32
	waiting map[uint32][]recording.Work
	rows    int
}

func (v *sieve) work(row recording.Work, keep func(recording.Work)) {
	if v.called[row.Correlation%sieveSlots] == row.Correlation {
		keep(row)
		return
	}
	if v.rows++; v.rows%(8*sieveSlots) == 0 { // A call comes right after its work, or never.
		maps.DeleteFunc(v.waiting, func(correlation uint32, _ []recording.Work) bool { return row.Correlation-correlation > 256 })
	}
	v.waiting[row.Correlation] = append(v.waiting[row.Correlation], row)
}

func (v *sieve) call(correlation uint32, keep func(recording.Work)) {
	v.called[correlation%sieveSlots] = correlation
	for _, row := range v.waiting[correlation] {
		keep(row)
	}
	delete(v.waiting, correlation)
}
