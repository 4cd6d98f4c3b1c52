package collect

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/wattwarp/wattwarp/internal/agent/ring"
	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/nv/cuda"
	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/internal/sys/clock"
	"github.com/wattwarp/wattwarp/internal/sys/peer"
	"github.com/wattwarp/wattwarp/recording"
)

const errMultipleSubscribers = 39

// peekVerified holds the CUPTI versions on which reading the buffers that CUPTI still holds is known to work. The
// behaviour is undocumented, so other versions do not use it.
var peekVerified = map[cupti.Version]bool{18: true, 24: true, 28: true, 130001: true, 130200: true}

// serve handles one connection from its first packet to its end.
func (c *Collector) serve(conn *net.UnixConn) {
	agent := agentConn{conn}
	pid, err := agent.peer()
	var s *session
	if err == nil {
		s, err = c.welcome(agent, pid)
	}
	if err != nil {
		if c.stopped() {
			err = errors.New("wattwarp had not answered it when the command ended; if it ran in the background, " +
				"make the command wait for it")
		}
		c.refuse(pid, err)
		return
	}
	defer c.locked(s.end)
	// A process may use NVTX long before CUDA, or without it.
	m, err := agent.receive(wire.CUDA)
	if err != nil {
		return
	}
	s.update(func(p *recording.Process) {
		p.CUDA = true
		c.sawCUDA = true
	})
	if err := c.configureAgent(agent, s, cuda.Version(m.Value), m.Code != 0); err != nil {
		c.Note(fmt.Sprintf("%s was not traced: while CUDA started, it or the command ended, "+
			"or it gave up waiting for wattwarp", s.program()))
		c.locked(func() { c.missProcess(pid, s.process.Start) })
		return
	}
	c.locked(func() { c.conns[conn] = true })
	c.serveProfiling(agent, s)
	s.awaitUnmapped()
}

// welcome answers an agent's first message with its shared memory, and starts the session.
func (c *Collector) welcome(agent agentConn, pid int) (*session, error) {
	start := clock.Now()
	if _, err := agent.receive(wire.Hello); err != nil {
		return nil, errors.New("it closed the connection before sending anything")
	}
	r, memory, err := ring.New(c.opts.BufferBytes)
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	process := recording.Process{PID: pid, Name: peer.Name(pid), Start: start}
	placeInJob(&process, cupti.TargetOf(pid).Getenv)
	copy(r.Shared.Control.CaptureRange[:wire.MaxRangeName-1], c.opts.CaptureRange)
	if c.opts.Profile != nil {
		copy(r.Shared.Control.MeasuredRange[:wire.MaxRangeName-1], c.opts.Profile.Range)
	}
	if err := agent.send(wire.Welcome, uint32(len(r.Chunks)), "", unix.UnixRights(int(memory.Fd()))); err != nil {
		return nil, errors.Join(errors.New("wattwarp was stalled for longer than the 2 s that a program waits for it"),
			r.Close())
	}
	var s *session
	c.locked(func() { s = c.newSession(process, r) })
	return s, nil
}

// configureAgent tells an agent what to trace, and then lets its program continue.
func (c *Collector) configureAgent(agent agentConn, s *session, driver cuda.Version, mps bool) error {
	target := cupti.TargetOf(s.pid())
	target.Flag = c.opts.CUPTI
	target.Driver = driver
	c.locked(func() { s.target = target })
	c.prepareCounters(target)
	if c.opts.Chain != "" {
		result, err := agent.command(wire.Chain, 0, c.opts.Chain)
		if err != nil {
			return err
		}
		if result.Code != 0 {
			c.Note(fmt.Sprintf("the library in CUDA_INJECTION64_PATH could not be started: %s", wire.Text(result.Text[:])))
		}
	}
	if !c.opts.NoTrace && !c.opts.NoStacks {
		if err := agent.send(wire.Stacks, 0, stackPrefixes(), nil); err != nil {
			return err
		}
	}
	if !c.opts.NoTrace {
		target.GPUs = hostGPUs()
		target.MPS = mps && target.Getenv(traceUnderMPS) != "1"
		if err := c.startTracing(agent, s, target); err != nil {
			return err
		}
	} else if len(c.opts.Counters) > 0 {
		s.awaitOnlyDevice()
	}
	return agent.send(wire.Go, 0, "", nil)
}

// startTracing offers the agent one CUPTI library after another until one works. It fails only if the socket fails.
// Other problems become notes.
func (c *Collector) startTracing(agent agentConn, s *session, target cupti.Target) error {
	if target.HangsUnderMPS() {
		c.Note(fmt.Sprintf("%s was not traced, because it runs under MPS on a host with a GPU that is, or may be, "+
			"older than Hopper, where tracing a cooperative kernel can hang the program. %s", s.program(), mpsRemedy))
		return nil
	}
	var refused []string
	for candidate := range cupti.Candidates(target, c.Note) {
		err := c.tryCUPTI(agent, s, candidate.Path, target)
		var unusable unusableError
		var inUse inUseError
		switch {
		case errors.As(err, &inUse):
			c.Note(fmt.Sprintf("%s was not traced, because %s; turn that profiler off for a trace, "+
				"or pass --no-trace to record only power and ranges", s.program(), inUse))
			return nil
		case !errors.As(err, &unusable):
			return err
		case candidate.Asked:
			c.Note(fmt.Sprintf("%s is ignored: %s cannot be used: %s", candidate.Source, candidate.Path, unusable))
		case candidate.Exists(unusable):
			refused = append(refused, fmt.Sprintf("%s: %s", candidate.Path, unusable))
		}
	}
	why := "no CUPTI library was found"
	if len(refused) > 0 {
		why = fmt.Sprintf("no CUPTI library can be used (%s)", strings.Join(refused[:min(len(refused), 3)], "; "))
	}
	remedy := cupti.Remedy(target)
	if target.MPS {
		remedy += ". " + mpsRemedy
	}
	c.Note(fmt.Sprintf("%s was not traced, because %s. To trace it, %s", s.program(), why, remedy))
	return nil
}

// An unusableError says why one CUPTI library cannot be used. An inUseError says that another profiler has CUPTI, so
// that no library can be used.
type (
	unusableError string
	inUseError    string
)

func (e unusableError) Error() string { return string(e) }
func (e inUseError) Error() string    { return string(e) }

func inUseBy(holder string) inUseError {
	if holder == "" {
		return "another profiler in it (torch.profiler, say) has CUPTI"
	}
	return inUseError(fmt.Sprintf("another profiler in it has CUPTI (%s)", holder))
}

func (c *Collector) tryCUPTI(agent agentConn, s *session, path string, target cupti.Target) error {
	if err := target.CheckFile(path); err != nil {
		return unusableError(err.Error())
	}
	result, err := agent.command(wire.Load, 0, path)
	if err != nil {
		return err
	}
	if result.Code != 0 {
		return unusableError(wire.Text(result.Text[:]))
	}
	path = cmp.Or(wire.Text(result.Text[:]), path)
	version := cupti.Version(result.Value)
	if err := target.Check(version); err != nil {
		return unusableError(err.Error())
	}

	var flags uint32
	if c.opts.WholeGraphs {
		flags |= wire.TraceWholeGraphs
	}
	if c.opts.CaptureAPI {
		flags |= wire.TraceCaptureAPI
	}
	c.locked(func() {
		if s.wantStalls(version) {
			flags |= wire.TraceStalls
		}
		// CUPTI can be attached late only if no flag needs it from the start: the capture calls must be seen while
		// paused too, and neither whole-graph tracing nor PC sampling can be switched on during a run.
		if c.paused && !c.opts.StayAttached && c.opts.Profile == nil && flags == 0 {
			flags |= wire.TraceLate
		}
		s.filter.graphs = c.opts.WholeGraphs
		s.planDetaching(version)
	})
	if c.opts.Duty > 0 {
		flags |= wire.TraceCount
	}
	if c.sensors != nil && c.sensors.oneGPU() {
		flags |= wire.TraceOneGPU
	}
	if version.CallbackZeroesTimes() {
		flags |= wire.TraceDefaultClock
	}
	if version < cupti.SwitchesOffSafely {
		flags |= wire.TraceKeepKernels
		// Tracing would add to a range's counts, and this CUPTI cannot stop tracing for the range.
		if c.opts.Profile != nil && c.opts.Profile.Range != "" {
			c.locked(func() {
				c.paused = true
				c.writeControlBlocks()
			})
		}
	}
	if *cmp.Or(c.opts.Peek, new(peekVerified[version] && runtime.GOARCH == "amd64")) {
		flags |= wire.TracePeek
	}
	if result, err = agent.command(wire.Trace, flags, tracedPrefixes(c.opts.AllCalls)); err != nil {
		return err
	}
	switch text := wire.Text(result.Text[:]); result.Code {
	case 0:
		s.update(func(p *recording.Process) {
			p.CUPTI = path
			p.CUPTIVersion = int(version)
			c.sawTracing = true
		})
		c.locked(func() { s.filter.kernels = flags&wire.TraceKeepKernels != 0 || s.detaching.possible })
		if c.opts.Tracing != nil {
			c.firstTrace.Do(func() { c.opts.Tracing(version) })
		}
		return nil
	case errMultipleSubscribers:
		return inUseBy(text)
	default:
		return unusableError(text)
	}
}
