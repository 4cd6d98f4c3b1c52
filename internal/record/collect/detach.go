package collect

import (
	"fmt"

	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/recording"
)

const (
	// leakPerDetachment exceeds what CUPTI has been measured to leak in a process each time that it is attached.
	leakPerDetachment = 128 << 10
	maxLeakMiB        = 64
	maxDetachments    = maxLeakMiB << 20 / leakPerDetachment
	// maxDetachingDuty is the duty above which attaching CUPTI for each window would cost more than it saves.
	maxDetachingDuty = 0.1
)

// detaching is the policy for detaching CUPTI from one process while it is not traced.
type detaching struct {
	// possible means that detaching was allowed when the process started. CUPTI then records its work during a pause too.
	possible bool
	// obstacle says why CUPTI stays attached from now on, or is empty.
	obstacle     string
	explained    bool
	liveContexts int
	// atResume is the number of detachments when tracing was last resumed.
	atResume uint32
}

var obstacles = map[int32]string{
	wire.RunningWork:     "its GPU never ran out of work within 250 ms",
	wire.GraphThreads:    "several of its threads launch graphs, and detaching could crash it",
	wire.GraphThreadAway: "the thread that launches its graphs was always busy elsewhere",
	wire.LongCall:        "one of its threads was always inside a CUDA call",
	wire.Overtaking:      "it runs work on several streams at once, and attaching again would hang it if a kernel waits for a later launch",
}

// planDetaching decides, before CUPTI is first attached, whether it may be detached later.
func (s *session) planDetaching(version cupti.Version) {
	o, d := &s.c.opts, &s.detaching
	d.possible, d.obstacle = false, ""
	switch {
	case o.StayAttached, o.Duty > maxDetachingDuty,
		o.Profile != nil, o.WholeGraphs, o.Stalls, o.CaptureAPI, o.CaptureRange != "":
		// The user's flags need CUPTI all the time.
	case version.DetachesSafely():
		d.possible = true
	case version >= cupti.SwitchesOffSafely: // Older releases have a warning of their own.
		d.obstacle = fmt.Sprintf("detaching has not been tested with CUPTI %s", version)
	}
	s.writeControlBlock()
}

func (s *session) mayDetach() bool { return s.detaching.possible && s.detaching.obstacle == "" }

// isDetached reports whether CUPTI has been detached since the process was last traced.
func (s *session) isDetached() bool {
	return s.ring != nil && s.ring.Shared.Detachments.Load() != s.detaching.atResume
}

func (s *session) stayAttached(obstacle string) {
	if s.mayDetach() {
		s.detaching.obstacle = obstacle
		s.writeControlBlock()
	}
}

// followDetachments records the process's detachments, and ends them where they would be unsafe or leak too much.
func (s *session) followDetachments() {
	if count := int(s.ring.Shared.Detachments.Load()); count != s.process.Detachments {
		s.process.Detachments = count
		s.c.w.UpdateProcess(s.id, s.process)
		s.graphs.forgetCaptures()
	}
	switch {
	case s.process.Detachments >= maxDetachments:
		s.stayAttached(fmt.Sprintf("it has been detached %d times, and may have leaked %d MiB", maxDetachments, maxLeakMiB))
	case s.detaching.liveContexts > 1:
		s.stayAttached("it has several CUDA contexts")
	case s.mps:
		s.stayAttached("it uses MPS")
	case s.greenContext:
		s.stayAttached("it has a green context")
	case s.hidden.since != 0:
		s.stayAttached("it has graphs whose kernels CUPTI does not trace")
	}
	// A job that starts paused is not attached yet.
	isResting := s.pause == recording.PauseOffDuty || s.pause == recording.PauseStopped && s.offAt != s.process.Start
	if isResting && s.detaching.obstacle != "" && !s.detaching.explained {
		s.detaching.explained = true
		s.c.note(fmt.Sprintf("CUPTI stays attached to %s while it is not traced, which slows its launches, because %s",
			s.program(), s.detaching.obstacle))
	}
}

// resumeAfterDetaching ends the filtering of work if CUPTI was detached in the pause, since no work is left from it.
func (s *session) resumeAfterDetaching() {
	if count := s.ring.Shared.Detachments.Load(); count != s.detaching.atResume {
		s.detaching.atResume = count
		s.filter.deactivate()
	}
}
