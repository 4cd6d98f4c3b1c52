package collect

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/wattwarp/wattwarp/internal/clock"
	"github.com/wattwarp/wattwarp/internal/event"
	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/internal/sampling"
	"github.com/wattwarp/wattwarp/recording"
)

const (
	counterPeriod = 10 * time.Millisecond
	counterDrain  = 100 * time.Millisecond
	// lastSamplePatience is how long the end of a recording waits for its last sample.
	lastSamplePatience = int64(time.Second)
	// agentPoll is how long an agent without CUPTI may take to see a new context.
	agentPoll = int64(120 * time.Millisecond)
)

// prepareCounters does the part of the set-up that is the same for every GPU, while
// the program creates its first context.
func (c *Collector) prepareCounters(target cupti.Target) {
	if len(c.opts.Counters) > 0 {
		c.firstCUDA.Do(func() {
			go func() { _, _ = sampling.Load(target, c.Note) }() // Each device asks again, and reports.
		})
	}
}

// counterWatch samples one device's counters into the recording.
type counterWatch struct {
	c     *Collector
	d     *device
	index int
	name  string

	// The collector's lock guards the rest. The time up to end is accounted for, unless
	// the device has no counters at all.
	end        int64
	live, none bool
	series     []recording.SeriesID
	carry      []float64
}

// watchCounters starts to sample a device of the process, which waits so long for that.
// It needs the collector's lock.
func (s *session) watchCounters(d *device, names []event.Name, waits time.Duration) {
	c, target, announced := s.c, s.target, clock.Now()
	w := &counterWatch{c: c, d: d, index: d.info.Index, name: d.info.Name, end: announced}
	if c.watches = append(c.watches, w); waits == 0 {
		w.end = max(announced-agentPoll, s.process.Start)
	}
	c.sensors.watchers.Go(func() {
		plan, source, since, kind := w.open(names, target)
		c.sensors.inbox.post(func() {
			c.samplerLive(d)
			if w.none = source == nil; w.none {
				return
			}
			if w.describe(plan, kind); clock.Now()-announced > int64(waits) {
				w.hole(w.end, since, recording.HoleLate)
			}
			w.live, w.end = true, since
		})
		if source != nil {
			w.sample(source, since)
			_ = source.Close() // The process is about to end, which frees it too.
		}
	})
}

// finishCounters stores as holes what the samplers have not accounted for, whether they
// broke down, fell silent or are stuck in CUPTI. It needs the collector's lock.
func (c *Collector) finishCounters(end int64) {
	for _, w := range c.watches {
		if w.live {
			w.hole(w.end, end, recording.HoleLost)
		} else if !w.none {
			w.hole(w.end, end, recording.HoleLate)
		}
	}
	for _, n := range c.opts.Counters {
		if n.Device != event.AnyDevice && !slices.ContainsFunc(c.watches, func(w *counterWatch) bool { return n.On(w.index) }) {
			c.note(fmt.Sprintf("%s:device=%d was not sampled, because that GPU was not used or not chosen", n.Text, n.Device))
		}
	}
}

// open starts the best source there is, and warns of what it lacks.
func (w *counterWatch) open(names []event.Name, target cupti.Target) (plan *event.Plan, source sampling.Source, since int64, kind recording.CounterSource) {
	start := func(err error) error {
		if err == nil && source != nil {
			if since, err = source.Start(); err != nil {
				_ = source.Close() // The first error is the cause.
				source = nil
			}
		}
		return err
	}
	g, err := sampling.Find(w.d.uuid, target, w.c.Note)
	if err == nil {
		plan, source, err = g.Open(names, counterPeriod)
	}
	if err = start(err); err == nil {
		for _, e := range plan.Events {
			if e.Err != nil {
				w.c.Note(fmt.Sprintf("%s is not recorded on the %s: %v", e.Name, w.name, e.Err))
			}
		}
		return plan, source, since, recording.CountersSampled
	}

	// Cards that are alike share one warning.
	where := "the " + w.name
	if errors.Is(err, cupti.ErrBusy) {
		where = fmt.Sprintf("GPU %d", w.index)
	}
	plan, source, coarseErr := sampling.OpenCoarse(w.d.uuid, names)
	if start(coarseErr) != nil || source == nil {
		w.c.Note(fmt.Sprintf("there are no counters for %s: %v. --no-counters silences this", where, err))
		return nil, nil, 0, 0
	}
	var missing []string
	for _, e := range plan.Events {
		if e.Err != nil {
			missing = append(missing, e.Name)
		}
	}
	without := ""
	if len(missing) > 0 {
		without = " and without " + strings.Join(missing, ", ")
	}
	w.c.Note(fmt.Sprintf("the counters of %s are the driver's coarser ones (GPM), every %s%s, because %v", where, sampling.CoarsePeriod, without, err))
	return plan, source, since, recording.CountersGPM
}

// describe, hole and store need the collector's lock.
func (w *counterWatch) describe(plan *event.Plan, kind recording.CounterSource) {
	out := w.c.w
	w.carry = make([]float64, len(plan.Terms))
	for _, t := range plan.Terms {
		w.series = append(w.series, out.Series.ID(recording.Series{Device: w.d.id, Name: out.String(t.String()), Source: kind}))
	}
	for _, e := range plan.Events {
		if e.Over == event.None {
			continue
		}
		m := recording.Metric{Name: out.String(e.Name), Unit: out.String(e.Unit), Form: recording.MetricTotal, Scale: uint64(e.Scale), Over: w.series[e.Over]}
		if m.Under = m.Over; e.Under != event.None {
			m.Form, m.Under = recording.MetricRatio, w.series[e.Under]
		}
		if e.Asked.Optional {
			m.Usual = 1
		}
		out.Metrics.ID(m)
	}
}

func (w *counterWatch) hole(start, end int64, kind recording.HoleKind) {
	if end > start {
		w.c.w.Holes.Append(recording.Hole{Start: start, Duration: end - start, Device: w.d.id, Kind: kind})
	}
}

func (w *counterWatch) store(samples []sampling.Sample) {
	for _, s := range samples {
		if w.end = s.End; s.Terms == nil {
			w.hole(s.Start, s.End, recording.HoleLost)
		} else if s.Mended {
			w.hole(s.Start, s.End, recording.HoleMended)
		}
		for i, v := range s.Terms {
			if !(math.Abs(v) < 1<<61) { // NaN is how a card says that it has no such counter.
				continue
			}
			whole := math.Round(v + w.carry[i])
			w.carry[i] += v - whole
			w.c.w.Counts.Append(recording.Count{Start: s.Start, Duration: s.End - s.Start, Value: int64(whole), Series: w.series[i]})
		}
	}
}

// sample reads a source whose samples begin at end, until the recording is over.
func (w *counterWatch) sample(source sampling.Source, end int64) {
	s := w.c.sensors
	drain := func() (ok bool) {
		samples, err := source.Drain()
		if len(samples) > 0 {
			end = samples[len(samples)-1].End
		}
		s.inbox.post(func() {
			if w.store(samples); err != nil {
				w.c.note(fmt.Sprintf("on GPU %d, %v", w.index, err))
			}
		})
		return err == nil
	}
	for stopping := false; !stopping; {
		select {
		case <-s.stop:
			stopping = true
		case <-time.After(counterDrain):
			if !drain() {
				return
			}
		}
	}
	source.EndAt(s.end)
	for deadline := clock.Now() + lastSamplePatience; clock.Now() < deadline; time.Sleep(counterPeriod / 2) {
		if !drain() || end >= s.end {
			return
		}
	}
}
