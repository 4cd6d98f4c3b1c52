// Package collect receives the records of the agents in a process tree, runs the samplers on the GPUs that those
// processes use, and writes everything to one recording.
package collect

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/wattwarp/wattwarp/internal/agent/ring"
	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/format/store"
	"github.com/wattwarp/wattwarp/internal/hardware/event"
	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/internal/record/flight"
	"github.com/wattwarp/wattwarp/internal/record/stacks"
	"github.com/wattwarp/wattwarp/internal/sys/clock"
	"github.com/wattwarp/wattwarp/internal/sys/pick"
	"github.com/wattwarp/wattwarp/internal/text/units"
	"github.com/wattwarp/wattwarp/recording"
)

const (
	drainPeriod = 10 * time.Millisecond
	// flushPeriod is how often rows are written. Together with the agent's and the samplers' periods, it keeps the
	// data lost if wattwarp itself is killed well under 1.5 s.
	flushPeriod = 800 * time.Millisecond
	// stragglerTimeout is how long a process that outlives the command has to finish by itself.
	stragglerTimeout = 2 * time.Second
	// lookupTimeout is how long the end of a recording waits for symbols and source files to be read.
	lookupTimeout = 20 * time.Second
	maxNotes      = 100
)

// Options says what to collect.
type Options struct {
	// BufferBytes is the size of each process's ring buffer.
	BufferBytes int64
	Devices     pick.Devices
	// CUPTI is the value of --cupti.
	CUPTI       string
	NoTrace     bool
	NoStacks    bool
	AllCalls    bool
	WholeGraphs bool
	// Stalls samples warp stall reasons. PC sampling then has the counter hardware, so Counters come from GPM.
	Stalls bool
	// Counters are the events to sample, if any.
	Counters []event.Name
	// CounterInterval makes sampling continuous. Without it, a traced run is sampled in bursts.
	CounterInterval time.Duration
	Schedule
	// Profile, if set, is a profile request that is active from the start.
	Profile *ProfileRequest
	// Peek says whether to read finished records from buffers that CUPTI still holds. Nil enables that for the CUPTI
	// versions on which it is known to work.
	Peek *bool
	// Chain is another tool's injection library, which the agent starts in each process.
	Chain string
	// Warn is called with each note as it is added to the recording. It must
	// not block for long.
	Warn func(string)
	// FirstProcess, if set, is called when the first process has started CUDA or NVTX. It must not block for long.
	FirstProcess func()
	// Tracing, if set, is called when tracing has started in the first process. It must not block for long.
	Tracing func(cupti.Version)
	// Label, if set, is called with each NVTX mark and with each start and end of a range. It must not block for
	// long. Nothing else is then collected.
	Label func(time int64, text string, end bool)
}

// Collector writes one recording.
type Collector struct {
	opts     Options
	run      recording.Run
	listener *net.UnixListener
	sensors  *sensors
	keeper   *flight.Keeper // the output, if it is a flight recorder

	firstCUDA  sync.Once
	firstTrace sync.Once
	stop       chan struct{}
	loops      sync.WaitGroup // the goroutines of accept, tick and the schedule
	serving    sync.WaitGroup // one goroutine for each connection
	// controlling serializes Resume and Pause. profiling allows one call of Measure at a time.
	controlling, profiling sync.Mutex

	mu       sync.Mutex
	w        *store.Writer
	conns    map[*net.UnixConn]bool // true once the agent's start-up is complete
	sessions []*session             // the running processes, and those that ended a moment ago
	devices  []*device
	samplers []*counterSampler
	notes    map[string]bool
	stacks   *stacks.Recorder
	buffers  [wire.Lanes]ring.Buffer
	scheduleState
	refusals
	request                         *activeRequest
	requests                        uint32
	sawProcess, sawCUDA, sawTracing bool
	explainedStalls                 bool // A note says why stall samples are missing.
	closed                          bool // A sampler that hung may still return after the recording is closed.
}

// Start starts to collect from the agents that connect to listener. The run begins once the energy counters have been
// read.
func Start(listener *net.UnixListener, out io.Writer, run recording.Run, opts Options) *Collector {
	var sensors *sensors
	if opts.Label == nil {
		sensors = startSensors()
	}
	run.Start = clock.Now()
	run.BufferBytes = ring.Fit(opts.BufferBytes)
	c := newCollector(out, run, opts)
	c.listener = listener
	c.keeper, _ = out.(*flight.Keeper)
	if sensors != nil {
		c.sensors = sensors
		sensors.inbox = startInbox(c.locked)
	}
	if opts.Profile != nil {
		c.request = c.newRequest(*opts.Profile)
	}
	c.flush()
	c.startSchedule()
	c.loops.Go(c.accept)
	c.loops.Go(c.tick)
	return c
}

func newCollector(out io.Writer, run recording.Run, opts Options) *Collector {
	c := &Collector{
		opts: opts, run: run, w: store.NewWriter(out, run),
		stop: make(chan struct{}), conns: map[*net.UnixConn]bool{}, notes: map[string]bool{},
	}
	c.stacks = stacks.NewRecorder(c.w, c.locked)
	return c
}

func (c *Collector) accept() {
	for {
		conn, err := c.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			c.failedToAccept(err)
			time.Sleep(drainPeriod)
			continue
		}
		c.locked(func() {
			c.conns[conn] = false
			c.acceptFailing = false
		})
		c.serving.Go(func() {
			c.serve(conn)
			c.locked(func() { delete(c.conns, conn) })
			conn.Close()
		})
	}
}

func (c *Collector) tick() {
	drain := time.NewTicker(drainPeriod)
	flush := time.NewTicker(flushPeriod)
	defer drain.Stop()
	defer flush.Stop()
	for {
		select {
		case <-c.stop:
			return
		case <-drain.C:
			c.Drain()
		case <-flush.C:
			c.locked(c.flush)
		}
	}
}

// Drain reads the new records of every process. It takes the lock for one process at a time, so that a busy
// process does not delay one that is starting.
func (c *Collector) Drain() {
	var sessions []*session
	c.locked(func() {
		c.sessions = slices.DeleteFunc(c.sessions, (*session).expired)
		sessions = slices.Clone(c.sessions)
	})
	for _, s := range sessions {
		c.locked(s.drain)
	}
}

func (c *Collector) flush() {
	if c.closed {
		return
	}
	wall := clock.Wall()
	c.w.Clocks.Append(recording.Clock{Time: wall.Host(), UnixNano: wall.Other})
	c.writeMissedProcesses()
	c.w.Flush()
	if err := c.w.Err(); err != nil {
		c.note(fmt.Sprintf("the recording could not be written in full (%v); the program runs on. Free some space, "+
			"or choose another disk with -o", err))
	}
}

func (c *Collector) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// Note adds a warning to the recording, unless the same text is already there.
func (c *Collector) Note(text string) { c.locked(func() { c.note(text) }) }

func (c *Collector) note(text string) {
	if len(c.notes) == maxNotes {
		text = "there were more warnings than the recording keeps"
	}
	if c.notes[text] || len(c.notes) > maxNotes || c.closed {
		return
	}
	c.notes[text] = true
	c.w.AddNote(recording.Note{Time: clock.Now(), Text: text})
	c.opts.Warn(text)
}

// Finish collects the last records after the command has ended, and completes the recording. It returns an error if
// rows could not be written.
func (c *Collector) Finish(exitStatus int) error {
	if c.keeper != nil {
		c.keeper.Freeze()
	}
	run := c.run
	run.End = clock.Now()
	run.ExitStatus = exitStatus
	if c.awaitStragglers() {
		run.End = clock.Now()
	}
	c.shutDown(run.End)
	if !c.stacks.Finish(lookupTimeout) {
		c.Note(fmt.Sprintf("reading the program's symbols and source files took over %s, so some frames have no "+
			"function, line or checksum; a slow network file system can cause that", lookupTimeout))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.missUnaccepted()
	c.explainAbsences()
	c.explainRequest()
	c.explainMissingStalls()
	c.explainSchedule()
	c.finishCounters()
	c.flush()
	c.closed = true
	if c.keeper != nil {
		run = c.keeper.Kept(run)
	}
	if lost, err := c.w.Close(run); lost > 0 {
		return fmt.Errorf("%s could not be written: %w", units.Plural(lost, "record", "records"), err)
	}
	return nil
}

// Abandon stops collecting for a command that never started.
func (c *Collector) Abandon() { c.shutDown(c.run.Start) }

func (c *Collector) shutDown(end int64) {
	c.listener.Close()
	close(c.stop)
	c.loops.Wait()
	c.locked(func() {
		for conn, started := range c.conns {
			// A started agent's last measurements may still be unread, so its connection is only half closed.
			if !started || errors.Join(conn.CloseRead(), conn.SetWriteDeadline(time.Now())) != nil {
				conn.Close()
			}
		}
	})
	c.serving.Wait()
	if c.sensors != nil {
		c.locked(func() {
			for _, sampler := range c.samplers {
				sampler.halt(end)
			}
		})
		c.sensors.finish(end)
	}
}

// awaitStragglers waits a moment for processes that the command left running,
// and reports whether there were any.
func (c *Collector) awaitStragglers() (waited bool) {
	for deadline := time.Now().Add(stragglerTimeout); time.Now().Before(deadline); waited = true {
		running := false
		c.locked(func() { running = slices.ContainsFunc(c.sessions, (*session).running) })
		if !running {
			break
		}
		time.Sleep(drainPeriod)
	}
	return waited
}

// explainAbsences adds a note if no GPU, or not every selected GPU, was used. It needs the lock.
func (c *Collector) explainAbsences() {
	if c.missedProcess || c.opts.Label != nil {
		return // Another note gives the reason, or CUDA was not expected.
	}
	if !c.sawCUDA {
		c.note(explainNoCUDA(c.run.Command))
		return
	}
	if len(c.devices) == 0 {
		c.note("CUDA was started but no GPU was used. If one should have been, check CUDA_VISIBLE_DEVICES and run " +
			"`wattwarp doctor`")
		return
	}
	used := make([]pick.Device, len(c.devices))
	for i, d := range c.devices {
		used[i] = pick.Device{Index: d.info.Index, UUID: d.info.UUID}
	}
	if err := c.opts.Devices.Check(used); err != nil {
		c.note(err.Error())
	}
}
