package collect

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/wattwarp/wattwarp/internal/agent/ring"
	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/internal/record/stacks"
	"github.com/wattwarp/wattwarp/internal/sys/clock"
	"github.com/wattwarp/wattwarp/recording"
)

// listingDelayNs is how long the driver may keep listing a process that has ended.
const listingDelayNs = int64(3 * time.Second)

// session is the state of one process. Its methods need the collector's lock, except for update, awaitUnmapped, pid
// and program.
type session struct {
	c       *Collector
	id      recording.ProcessID
	process recording.Process
	ring    *ring.Ring // nil once the session has ended
	lanes   [wire.Lanes]lane
	devices [wire.MaxDevices]*device
	cupti   clock.Map
	// target says where to look for the process's CUPTI. It is set once the process has started CUDA.
	target cupti.Target
	// ranges holds the names of the open ranges, for Options.Label.
	ranges map[rangeKey]string
	// pending holds the work that was seen queued, and whose finished record has not arrived yet.
	pending map[workKey]recording.Work

	stacks    *stacks.Process
	graphs    graphOrigins
	memory    *memory
	arguments argumentLists
	stalls    stalls

	switches
	detaching detaching
	hidden    hiddenWork
	// contexts counts the CUDA contexts that the process has created.
	contexts int
	// mps and greenContext mean that the process uses those features, which rule out range profiling.
	mps, greenContext bool

	// now is when the bytes being translated were read, and before is when the
	// previous drain began.
	now, before  int64
	cuptiDropped uint64
	rejected     uint64
	corrupt      bool
	displaced    bool
	// refused means that CUPTI was unavailable to the process when tracing was last started.
	refused bool

	// These fields cache the last stream and thread, which most records repeat.
	lastStream   [3]uint32
	lastStreamID recording.StreamID
	lastTID      uint32
	lastThreadID recording.ThreadID
}

func (c *Collector) newSession(p recording.Process, r *ring.Ring) *session {
	s := &session{
		c: c, id: c.w.AddProcess(p), process: p, ring: r, pending: map[workKey]recording.Work{},
		stacks: c.stacks.NewProcess(p.PID), memory: newMemory(c.w),
		before: p.Start, lastStream: [3]uint32{wire.MaxDevices},
	}
	s.lastThreadID = c.w.Threads.ID(recording.Thread{Process: s.id})
	if !c.sawProcess && c.opts.FirstProcess != nil {
		c.opts.FirstProcess()
	}
	c.sessions = append(c.sessions, s)
	c.sawProcess = true
	c.lastWelcome = p.Start
	c.placeMarks()
	s.writeControlBlock()
	return s
}

func (s *session) pid() int        { return s.process.PID }
func (s *session) program() string { return s.process.Name }

func (s *session) update(change func(*recording.Process)) {
	s.c.locked(func() {
		change(&s.process)
		s.c.w.UpdateProcess(s.id, s.process)
	})
}

// drain translates the records that the agent has written. It reads a bounded amount from each lane, so that a
// busy agent cannot keep it running forever.
func (s *session) drain() {
	if s.ring == nil || s.corrupt {
		return
	}
	began := clock.Now()
	// The program's lane defines the device ordinals and the stacks that the activity lane uses. So it is drained
	// after each batch of activity records has been read, and before that batch is translated.
	for range len(s.ring.Chunks) + 1 {
		records := s.read(wire.LaneActivity)
		s.drainProgramLane()
		if !s.translateBatch(wire.LaneActivity, records) {
			break
		}
	}
	if s.corrupt {
		return
	}
	s.countLosses(began)
	s.followDetachments()
	s.flushHiddenWork(began-usualLag, false)
	s.before = began
}

func (s *session) drainProgramLane() {
	for range len(s.ring.Chunks) + 1 {
		if !s.translateBatch(wire.LaneProgram, s.read(wire.LaneProgram)) {
			return
		}
	}
}

func (s *session) read(lane int) []byte {
	records, err := s.ring.Read(lane, &s.c.buffers[lane])
	s.corrupt = s.corrupt || err != nil
	return records
}

// translateBatch reports whether there were records, and they were intact.
func (s *session) translateBatch(lane int, records []byte) bool {
	if s.corrupt || len(records) == 0 {
		return false
	}
	s.now = clock.Now()
	s.corrupt = !s.translate(&s.lanes[lane], records)
	return !s.corrupt
}

func (s *session) countLosses(now int64) {
	lose := func(stage recording.LossStage, records, bytes uint64, first, last int64) {
		if records > 0 && s.c.opts.Label != nil {
			s.c.note("some NVTX labels are missing, because they arrived faster than wattwarp could read them")
		} else if records > 0 {
			first = min(max(first, s.process.Start), now)
			last = min(max(last, first), now)
			s.c.w.Losses.Append(recording.Loss{
				Start: first, Duration: last - first, Records: records, Bytes: bytes, Stage: stage, PID: uint32(s.pid()),
			})
		}
	}
	for i := range s.lanes {
		l := &s.lanes[i]
		drops := &s.ring.Shared.Drops[i]
		if records := drops.Records.Load(); records > l.dropped {
			bytes := drops.Bytes.Load()
			lose(recording.LostInBuffer, records-l.dropped, bytes-l.droppedBytes, int64(drops.FirstNs.Load()),
				int64(drops.LastNs.Load()))
			l.dropped = records
			l.droppedBytes = bytes
		}
	}
	if dropped := s.ring.Shared.CuptiDropped.Load(); dropped > s.cuptiDropped {
		lose(recording.LostInCUPTI, dropped-s.cuptiDropped, 0, s.before, now)
		s.cuptiDropped = dropped
	}
	lose(recording.LostInCollector, s.rejected, 0, s.before, now)
	s.rejected = 0
}

// running reports whether the process may still send records.
func (s *session) running() bool {
	if s.ring == nil || s.ring.Shared.Finished.Load() != 0 {
		return false
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.pid()))
	if errors.Is(err, syscall.EMFILE) {
		return exists(s.pid())
	}
	state := strings.TrimSpace(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	return err == nil && !strings.HasPrefix(state, "Z") && !strings.HasPrefix(state, "X")
}

// awaitUnmapped returns once the process is done with the shared memory. That is later than the closing of the socket
// if the program closed its file descriptors.
func (s *session) awaitUnmapped() {
	for !s.c.stopped() && s.ring.Shared.Finished.Load() == 0 && s.ring.MappedBy(s.pid()) {
		time.Sleep(10 * drainPeriod)
	}
}

// expired reports whether the process ended so long ago that the driver no longer lists it.
func (s *session) expired() bool { return s.ring == nil && clock.Now()-s.process.End > listingDelayNs }

// end collects the last records once the socket has closed.
func (s *session) end() {
	// The flag is read before the drain, because it covers only the records written before it was set.
	finished := s.ring.Shared.Finished.Load() != 0
	s.drain()
	s.process.End = clock.Now()
	s.flushHiddenWork(s.process.End, true)
	switch {
	case s.corrupt:
		s.process.Ending = recording.EndingCorrupt
	case s.displaced:
		s.process.Ending = recording.EndingDisplaced
	case finished || !s.process.CUDA: // NVTX records are never buffered.
		s.process.Ending = recording.EndingClean
	case s.c.stopped() && s.running():
		s.process.Ending = recording.EndingDetached
	default:
		s.process.Ending = recording.EndingAbrupt
	}
	if s.process.Ending == recording.EndingAbrupt {
		s.addUnfinished()
	}
	s.c.w.UpdateProcess(s.id, s.process)
	if err := s.ring.Close(); err != nil {
		s.c.note(fmt.Sprintf("shared memory could not be released: %v", err))
	}
	s.ring = nil
	s.lanes = [wire.Lanes]lane{}
	s.pending = nil
	s.ranges = nil
	s.stacks = nil
	s.graphs = graphOrigins{}
	s.memory = nil
	s.arguments = argumentLists{}
	s.switches = switches{}
	s.stalls = stalls{}
}

func (c *Collector) stopped() bool { return closed(c.stop) }

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
