package timeline

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/wattwarp/wattwarp/recording"
)

// DutyWindow is how long --duty traces at a time, until the windows grow with the job's age. It is long enough for attaching
// and detaching CUPTI to cost less than the window itself.
const DutyWindow = 100 * time.Millisecond

// pausedPollNs is how late an agent that started paused can notice a new context.
const pausedPollNs = 100_000_000

// Paused is a span in which a process was not traced.
type Paused struct {
	Window
	Process recording.ProcessID
	Reason  recording.Pause
	// Counted and Traced are the launches just before and during the window of --duty that ends where the pause starts.
	Counted, Traced Launches
}

// Launches is a number of launch calls, and the time in which they were counted.
type Launches struct{ Count, Ns float64 }

// Add adds another span's launches.
func (l *Launches) Add(other Launches) { *l = Launches{l.Count + other.Count, l.Ns + other.Ns} }

// Over returns the launches that the same rate would give in another time.
func (l Launches) Over(ns float64) Launches { return Launches{l.Count * ns / l.Ns, ns} }

// Pauses holds the pauses of a recording. Each process's pauses are in order.
type Pauses struct {
	All []Paused
	// byProcess has the indexes in All of each process's pauses, and spans has their union.
	byProcess map[recording.ProcessID][]int
	spans     map[recording.ProcessID]Spans
	// users has the processes that had a context on each device.
	users map[recording.DeviceID][]recording.ProcessID
	// since holds when each process began to use each device.
	since map[recording.ProcessID]map[recording.DeviceID]int64
	// parts holds, by device, the parts of the recording that have it.
	parts [][]recording.Part
	// Missing says when work may be missing although tracing was on. The first call reads that.
	Missing func() Missing
}

// ReadPauses reads the pauses of a recording. It skips damaged rows.
func ReadPauses(f *recording.File) (p Pauses) {
	open, beforeWindow := map[recording.ProcessID]int{}, map[recording.ProcessID]Launches{}
	for s, err := range recording.Rows[recording.Switch](f) {
		if err != nil {
			continue
		}
		if i, ok := open[s.Process]; ok {
			p.All[i].Window = p.All[i].Clip(p.All[i].From, s.Time)
			delete(open, s.Process)
		}
		launches := Launches{float64(s.Launches), float64(s.CountedNs)}
		if s.Pause == recording.PauseNone {
			beforeWindow[s.Process] = launches
			continue
		}
		open[s.Process] = len(p.All)
		span := Life(f, s.Process).Clip(s.Time, f.Run.End)
		p.All = append(p.All, Paused{span, s.Process, s.Pause, beforeWindow[s.Process], launches})
		delete(beforeWindow, s.Process)
	}
	p.byProcess, p.spans = map[recording.ProcessID][]int{}, map[recording.ProcessID]Spans{}
	for i, paused := range p.All {
		spans := p.spans[paused.Process]
		spans.Extend(paused.Window)
		p.spans[paused.Process] = spans
		p.byProcess[paused.Process] = append(p.byProcess[paused.Process], i)
	}
	p.since, p.users = map[recording.ProcessID]map[recording.DeviceID]int64{}, map[recording.DeviceID][]recording.ProcessID{}
	for e, err := range recording.Rows[recording.ContextEvent](f) {
		if _, known := p.since[e.Process][e.Device]; err == nil && !known {
			if p.since[e.Process] == nil {
				p.since[e.Process] = map[recording.DeviceID]int64{}
			}
			p.since[e.Process][e.Device] = e.Time
			p.users[e.Device] = append(p.users[e.Device], e.Process)
		}
	}
	p.findParts(f)
	p.Missing = sync.OnceValue(func() Missing { return readMissing(f, p) })
	return p
}

// Life returns the part of the run in which a process was recorded.
func Life(f *recording.File, id recording.ProcessID) Window {
	p, part := &f.Processes[id], PartOf(f, id)
	run := Window{part.Start, part.End}
	if p.Ending == "" {
		return run.Clip(p.Start, run.Until)
	}
	return run.Clip(p.Start, p.End)
}

// On returns the spans in which a process that used the device was not traced.
func (p Pauses) On(device recording.DeviceID) Spans {
	var all []Window
	for _, process := range p.users[device] {
		for _, i := range p.byProcess[process] {
			paused, since := &p.All[i], p.since[process][device]
			if paused.Reason == recording.PauseStopped && paused.Has(since) {
				since -= pausedPollNs
			}
			all = append(all, paused.Clip(since, paused.Until))
		}
	}
	return Union(all)
}

// Of returns the spans in which a process was not traced. The caller must not change them.
func (p Pauses) Of(process recording.ProcessID) Spans { return p.spans[process] }

// For returns the spans in which a process was not traced for one reason.
func (p Pauses) For(process recording.ProcessID, reason recording.Pause) (spans Spans) {
	for _, i := range p.byProcess[process] {
		if p.All[i].Reason == reason {
			spans.Extend(p.All[i].Window)
		}
	}
	return spans
}

// Devices returns the devices on which a process had a context.
func (p Pauses) Devices(process recording.ProcessID) []recording.DeviceID {
	return slices.Sorted(maps.Keys(p.since[process]))
}

// FirstContext returns when a process began to use any device.
func (p Pauses) FirstContext(process recording.ProcessID) (first int64, ok bool) {
	for _, since := range p.since[process] {
		if !ok || since < first {
			first, ok = since, true
		}
	}
	return first, ok
}
