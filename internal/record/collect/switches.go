package collect

import (
	"fmt"

	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/recording"
)

var pauses = [...]recording.Pause{
	wire.Stopped: recording.PauseStopped, wire.OffDuty: recording.PauseOffDuty, wire.Uncaptured: recording.PauseUncaptured,
	wire.Measuring: recording.PauseMeasuring, wire.Replaying: recording.PauseMeasuring,
}

// switches tracks when a process's tracing goes off and on, and which work that affects.
type switches struct {
	pause recording.Pause
	// off says whether CUPTI is switched off. It was last switched off at offAt, and on at onAt.
	off         bool
	offAt, onAt int64
	// replayed holds the correlation IDs of replayed launches whose records have not arrived yet.
	replayed map[uint32]bool
	// longest holds, by op, the longest duration so far as a graph node.
	longest []int64
	filter  launchFilter

	// repeats counts the consecutive launches that had the correlation ID of lastLaunch. stuck holds the IDs that
	// CUPTI keeps repeating.
	lastLaunch struct {
		correlation uint32
		end         int64
	}
	repeats int
	stuck   map[uint32]bool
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
		s.off = false
		s.onAt = r.Time
		s.refused = false
		s.resumeAfterDetaching()
		s.mayRunHiddenWork(r.Time, r.Time) // A graph may have been launched during the pause.
	} else if off && !s.off {
		s.off = true
		s.offAt = r.Time
	}
	if off && (s.filter.graphs || s.detaching.possible) {
		s.filter.activate()
	}
	if off && s.filter.kernels && !s.detaching.possible && s.offAt != s.process.Start {
		s.filter.activate()
		s.c.note(fmt.Sprintf("CUPTI %s can hang a program when tracing is switched off, "+
			"so it goes on tracing kernels, copies and memsets between the traced spans: they are "+
			"left out, but have the same overhead, and add to exact counts of ranges. CUPTI 13.0 Update 1 and later "+
			"are not affected", cupti.Version(s.process.CUPTIVersion)))
	}
	if pause := pauses[r.Pause]; pause != s.pause {
		s.pause = pause
		s.c.w.Switches.Append(recording.Switch{
			Time: r.Time, Process: s.id, Pause: pause, Launches: r.Launches, CountedNs: max(r.CountedNs, 0),
		})
	}
	return true
}

// overwritten reports whether a graph node's record has the end time of a later launch. The first untraced launch can
// overwrite the times of the last traced launch.
func (w *switches) overwritten(row *recording.Work) bool {
	if grow := int(row.Op) + 1 - len(w.longest); grow > 0 {
		w.longest = append(w.longest, make([]int64, grow)...)
	}
	const jitter = 20_000
	longest := &w.longest[row.Op]
	metPause := w.offAt != 0 && row.Start+row.Duration > w.offAt && (w.off || row.Start < w.onAt)
	if metPause && *longest > 0 && row.Duration > *longest*2+jitter {
		return true
	}
	*longest = max(*longest, row.Duration)
	return false
}

// watchCorrelations detects consecutive launches with the same correlation ID. Switching tracing can leave CUPTI in
// that state, and all their work would then seem to come from one call.
func (s *session) watchCorrelations(r *wire.Call) {
	if r.Correlation == s.lastLaunch.correlation && r.Start > s.lastLaunch.end && r.Correlation != 0 {
		s.repeats++
		if s.repeats == 8 && len(s.stuck) < maxPending {
			if s.stuck == nil {
				s.stuck = map[uint32]bool{}
			}
			s.stuck[r.Correlation] = true
			s.c.note(fmt.Sprintf("CUPTI stopped telling some launches of %s apart, so their work counts for no "+
				"range; CUPTI 13.1 Update 1 fixes a fault of this kind", s.program()))
		}
	} else {
		s.repeats = 0
	}
	s.lastLaunch.correlation = r.Correlation
	s.lastLaunch.end = r.End
}
