package collect

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/sys/clock"
	"github.com/wattwarp/wattwarp/recording"
)

// Schedule says when to trace. Power is recorded throughout.
type Schedule struct {
	// Paused starts without tracing, until [Collector.Resume] is called. Delay does the same, and calls Resume after
	// that time.
	Paused bool
	Delay  time.Duration
	// Duration pauses tracing that long after it first starts.
	Duration time.Duration
	// Duty is the fraction of the time to trace, in short windows. 0 traces all the time.
	Duty float64
	// LongestPeriod, unless it is 0, limits how far the periods of Duty grow as the job ages.
	LongestPeriod time.Duration
	// CaptureRange traces only while an NVTX range of that name is open, and CaptureAPI
	// only between cudaProfilerStart and cudaProfilerStop.
	CaptureRange string
	CaptureAPI   bool
	// StayAttached keeps CUPTI attached to each process from cuInit to its end, even while it is not traced.
	StayAttached bool
}

// acknowledgeTimeout is how long to wait for the agents to apply a change of their control blocks. An agent does so
// within one flush period, unless its process is stopped.
const acknowledgeTimeout = 2 * time.Second

// scheduleState is the state of the schedule. The collector's lock guards it.
type scheduleState struct {
	paused bool
	// dutyPause is what the duty cycle asks of the agents: wire.OffDuty, wire.Attaching, wire.Counting or wire.Unpaused.
	dutyPause uint32
	// countersPaused stops counter sampling. It is cleared a moment before paused is.
	countersPaused bool
	started        chan struct{} // closed when tracing first starts
	controlled     atomic.Bool   // set by a start or a stop, which overrides a pending delay
	marks          []recording.Marker
	// refused says why CUPTI was unavailable to a paused process. It is cleared once the requester has been told.
	refused error
}

func (c *Collector) startSchedule() {
	s := c.opts.Schedule
	c.paused = s.Paused || s.Delay > 0
	if s.Duty > 0 {
		c.dutyPause = wire.OffDuty
	}
	c.started = make(chan struct{})
	c.countersPaused = c.paused
	if !c.paused {
		close(c.started)
	}
	if s.Delay > 0 {
		c.loops.Go(func() {
			if c.sleep(s.Delay) && !c.controlled.Load() {
				_ = c.Resume() // There is no caller to tell that a process was slow to acknowledge.
			}
		})
	}
	if s.Duration > 0 {
		c.loops.Go(func() {
			if c.await(c.started) && c.sleep(s.Duration) {
				_ = c.Pause()
			}
		})
	}
	if s.Duty > 0 {
		if period := s.nextDutyPeriod(0).length(); s.LongestPeriod > 0 && period > s.LongestPeriod+time.Millisecond {
			c.Note(fmt.Sprintf("--duty has only one window in %v, so the part that --keep-last keeps may have none; "+
				"raise the duty, or keep at least %v", period.Round(time.Millisecond), (2 * period).Round(time.Millisecond)))
		}
		c.loops.Go(c.runDutyCycle)
	}
}

// await waits until done is closed. It returns false if the recording ends first.
func (c *Collector) await(done <-chan struct{}) bool {
	select {
	case <-c.stop:
		return false
	case <-done:
		return true
	}
}

// sleep waits for a duration. It returns false if the recording ends first.
func (c *Collector) sleep(d time.Duration) bool {
	select {
	case <-c.stop:
		return false
	case <-time.After(d):
		return true
	}
}

// writeControlBlock writes the current settings to the agent's control block and wakes the agent. It needs the lock.
func (s *session) writeControlBlock() {
	if s.ring == nil {
		return
	}
	c := s.c
	block := &s.ring.Shared.Control
	pause := c.dutyPause
	if c.paused {
		pause = wire.Stopped
	} else if c.request != nil && c.opts.Profile == nil {
		// In a job that has been stopped and started, CUPTI hides the runtime's launches from the agent while tracing
		// is on.
		pause = wire.Measuring
	}
	mayDetach := uint32(0)
	if s.mayDetach() {
		mayDetach = 1
	}
	block.MayDetach.Store(mayDetach)
	block.Pause.Store(pause)
	if request := c.request; request != nil {
		block.Kind.Store(request.kind())
		block.Skip.Store(request.Skip)
		block.Count.Store(request.Count)
		block.Request.Store(request.number)
	} else {
		block.Request.Store(0)
	}
	s.ring.Wake()
}

func (c *Collector) writeControlBlocks() {
	for _, s := range c.sessions {
		s.writeControlBlock()
	}
}

// awaitLocked polls a condition under the lock, and reports whether it became true within the timeout.
func (c *Collector) awaitLocked(timeout time.Duration, holds func() bool) (held bool) {
	for deadline := time.Now().Add(timeout); ; {
		c.locked(func() { held = holds() })
		if held || time.Now().After(deadline) || !c.sleep(time.Millisecond) {
			return held
		}
	}
}

var (
	errUntraced        = errors.New("this job was started with --no-trace, so there is no tracing to start or stop")
	errNotAcknowledged = errors.New("a process has not applied the change yet; it may be stopped, " +
		"and will apply the change when it runs again")
)

// acknowledged reports whether every running agent has applied its control block. It needs the lock.
func (c *Collector) acknowledged() bool {
	return !slices.ContainsFunc(c.sessions, func(s *session) bool {
		return s.process.CUPTI != "" && s.ring != nil && s.ring.Shared.Finished.Load() == 0 && !s.ring.Acknowledged()
	})
}

// control makes one change at a time, and returns once the agents have acknowledged it.
func (c *Collector) control(change func()) error {
	if c.opts.NoTrace {
		return errUntraced
	}
	c.controlled.Store(true)
	c.controlling.Lock()
	defer c.controlling.Unlock()
	change()
	if c.awaitLocked(acknowledgeTimeout, c.acknowledged) || c.stopped() {
		return c.takeRefusal()
	}
	return errNotAcknowledged
}

// takeRefusal returns and clears the error of a process that could not get CUPTI.
func (c *Collector) takeRefusal() (err error) {
	c.Drain()
	c.locked(func() {
		err = c.refused
		c.refused = nil
	})
	return err
}

// Resume starts the counters and then tracing, and returns once both run.
func (c *Collector) Resume() error {
	return c.control(func() {
		c.locked(func() {
			c.countersPaused = false
			c.updateSamplers()
		})
		c.awaitLocked(contextTimeout, func() bool {
			return !slices.ContainsFunc(c.devices, func(d *device) bool { return d.starting > 0 })
		})
		c.locked(func() {
			c.paused = false
			for _, s := range c.sessions {
				s.refused = false
			}
			c.writeControlBlocks()
			if !closed(c.started) {
				close(c.started)
			}
		})
	})
}

// Pause stops tracing and the counters.
func (c *Collector) Pause() error {
	return c.control(func() {
		c.locked(func() {
			c.paused = true
			c.countersPaused = true
			c.writeControlBlocks()
			c.updateSamplers()
		})
	})
}

// State returns the job's state for ctl: "measuring" once the agents have a profile request, "dormant" while tracing
// is paused, "untraced" if tracing is impossible, and otherwise "tracing".
func (c *Collector) State() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.request != nil && c.acknowledged():
		return "measuring"
	case c.paused:
		return "dormant"
	case c.opts.NoTrace, slices.ContainsFunc(c.sessions, func(s *session) bool { return s.process.CUDA }) &&
		!slices.ContainsFunc(c.sessions, (*session).canTrace):
		return "untraced"
	}
	return "tracing"
}

func (s *session) canTrace() bool { return s.process.CUPTI != "" && !s.displaced && !s.refused }

// Mark adds a mark, as if the first process had made it in the domain "wattwarp".
func (c *Collector) Mark(text string) {
	c.locked(func() {
		c.marks = append(c.marks, recording.Marker{
			Time: clock.Now(), Kind: recording.MarkerMark, Name: c.w.String(text), Domain: c.w.String("wattwarp"),
		})
		c.placeMarks()
	})
}

// placeMarks writes the queued marks, once there is a thread to attach them to. It needs the lock.
func (c *Collector) placeMarks() {
	if c.sawProcess {
		for _, m := range c.marks {
			c.w.Markers.Append(m) // Thread 0 belongs to the first process.
		}
		c.marks = nil
	}
}

// settleTime is the longest that a record takes to reach the collector.
const settleTime = 450 * time.Millisecond

// Settle returns the current time, after waiting until the file has all records up to that time. The work that is
// still unfinished is returned instead of written.
func (c *Collector) Settle() (now int64, unfinished []recording.Work, err error) {
	now = clock.Now()
	c.sleep(settleTime)
	c.Drain()
	c.locked(func() {
		for _, s := range c.sessions {
			if s.ring != nil {
				rows, _ := s.unfinished(now - 1)
				unfinished = append(unfinished, rows...)
			}
		}
		err = c.flushForReader()
	})
	return now, unfinished, err
}

// flushForReader writes all rows, and returns an error if a reader would find the file incomplete. It needs the lock.
func (c *Collector) flushForReader() error {
	c.flush()
	if !c.closed && c.w.Stuck() {
		return fmt.Errorf("the job's recording cannot be written (%w), and lacks everything since the first failed "+
			"write; free some space and try again. `wattwarp report` reads the part that was written", c.w.Err())
	}
	return nil
}

// Began returns the start of the run.
func (c *Collector) Began() int64 { return c.run.Start }

// explainSchedule adds a note if the schedule caused nothing to be traced. It needs the lock.
func (c *Collector) explainSchedule() {
	hasWork := func(d *device) bool { return d.activity.Sorts > 0 }
	if !c.sawTracing || c.requests > 0 || slices.ContainsFunc(c.devices, hasWork) {
		return
	}
	s := c.opts.Schedule
	var limits []string
	if s.Delay > 0 {
		limits = append(limits, fmt.Sprint("after --delay ", s.Delay))
	}
	if s.Duration > 0 {
		limits = append(limits, fmt.Sprint("within --duration ", s.Duration))
	} else if s.Paused {
		limits = append(limits, "while the job was started")
	}
	switch when := strings.Join(limits, " and "); {
	case !closed(c.started) && s.Delay > 0:
		c.note(fmt.Sprintf("nothing was traced, because the command ended within --delay %s", s.Delay))
	case !closed(c.started):
		c.note("nothing was traced, because there was no `wattwarp ctl start`")
	case when != "" && s.CaptureRange != "":
		c.note(fmt.Sprintf("nothing was traced, because nothing was launched in a range named %q %s; "+
			"check the time, and the range's name", s.CaptureRange, when))
	case s.CaptureRange != "":
		c.note(fmt.Sprintf("nothing was traced, because nothing was launched in a range named %q; "+
			"check the range's name", s.CaptureRange))
	case s.CaptureAPI:
		c.note(strings.TrimSpace("nothing was traced, because nothing was launched between cudaProfilerStart and " +
			"cudaProfilerStop " + when))
	case s.Duty > 0:
		c.note("nothing was traced, because nothing was launched in a window of --duty; run for longer, " +
			"or raise the duty")
	case s.Duration > 0:
		c.note(fmt.Sprintf("nothing was traced, because nothing was launched %s; give a longer duration, "+
			"or a --delay for the program's start-up", when))
	case when != "":
		c.note("nothing was traced, because nothing was launched " + when)
	}
}
