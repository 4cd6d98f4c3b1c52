package collect

import (
	"errors"
	"fmt"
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
	// untracedPeriod serves where there are no kernels to tell apart.
	untracedPeriod = 10 * time.Millisecond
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
}

// watchCounters starts to sample a device of the process, which waits so long for that.
// It needs the collector's lock.
func (s *session) watchCounters(d *device, names []event.Name, waits time.Duration) {
	c, target, announced := s.c, s.target, clock.Now()
	w := &counterWatch{c: c, d: d, index: d.info.Index, name: d.info.Name, end: announced}
	if c.watches = append(c.watches, w); waits == 0 {
		w.end = max(announced-agentPoll, s.process.Start)
	}
	period := c.opts.CounterInterval
	if period == 0 && s.process.CUPTI == "" {
		period = untracedPeriod
	}
	c.sensors.watchers.Go(func() {
		f := w.open(names, target, period)
		c.sensors.inbox.post(func() {
			c.samplerLive(d)
			if w.none = f == nil; w.none {
				return
			}
			if w.describe(f); clock.Now()-announced > int64(waits) {
				w.hole(w.end, f.since, recording.HoleLate)
			}
			w.live, w.end = true, f.since
		})
		if f == nil {
			return
		}
		defer f.Close() //nolint:errcheck // The process is about to end, which frees it too.
		if bursts, ok := f.Source.(*sampling.Bursts); !ok {
			w.follow(f, nil)
		} else if w.follow(f, time.After(sampling.Opening)) {
			c.sensors.watchers.Go(func() { w.followCoarsely(names) })
			w.takeBursts(f, bursts)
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

// openFine starts PM sampling at the period, or with none, in bursts.
func (w *counterWatch) openFine(names []event.Name, target cupti.Target, period time.Duration) (*event.Plan, *feed, error) {
	g, err := sampling.Find(w.d.uuid, target, w.c.Note)
	if err != nil {
		return nil, nil, err
	}
	g.OnHold = func(time int64, held bool) {
		row := recording.Hold{Time: time, Device: w.d.id}
		if held {
			row.Taken = 1
		}
		w.c.sensors.inbox.post(func() { w.c.w.Holds.Append(row) })
	}
	open, kind := g.OpenBursts, recording.CountersBursts
	if period != 0 {
		open = func(names []event.Name) (*event.Plan, sampling.Source, error) { return g.Open(names, period) }
		kind = recording.CountersSampled
	}
	plan, source, err := open(names)
	if err != nil {
		return nil, nil, err
	}
	f, err := start(plan, source, kind)
	return plan, f, err
}

func (w *counterWatch) openCoarse(names []event.Name) *feed {
	plan, source, _ := sampling.OpenCoarse(w.d.uuid, names) // Why not is of no use: it is never the first choice.
	f, _ := start(plan, source, recording.CountersGPM)
	return f
}

// open starts the best source there is, and warns of what it lacks.
func (w *counterWatch) open(names []event.Name, target cupti.Target, period time.Duration) *feed {
	plan, f, err := w.openFine(names, target, period)
	if err == nil {
		for _, e := range plan.Events {
			if e.Err != nil {
				w.c.Note(fmt.Sprintf("%s is not recorded on the %s: %v", e.Name, w.name, e.Err))
			}
		}
		return f
	}

	// Cards that are alike share one warning.
	where := "the " + w.name
	if errors.Is(err, cupti.ErrBusy) {
		where = fmt.Sprintf("GPU %d", w.index)
	}
	if f = w.openCoarse(names); f == nil {
		w.c.Note(fmt.Sprintf("there are no counters for %s: %v. --no-counters silences this", where, err))
		return nil
	}
	var missing []string
	for _, e := range f.plan.Events {
		if e.Err != nil {
			missing = append(missing, e.Name)
		}
	}
	without := ""
	if len(missing) > 0 {
		without = " and without " + strings.Join(missing, ", ")
	}
	w.c.Note(fmt.Sprintf("the counters of %s are the driver's coarser ones (GPM), every %s%s, because %v", where, sampling.CoarsePeriod, without, err))
	return f
}
