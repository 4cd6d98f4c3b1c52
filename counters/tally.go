package counters

import (
	"math"
	"time"

	"github.com/wattwarp/wattwarp/internal/event"
	"github.com/wattwarp/wattwarp/internal/sampling"
)

// tally is the sums over a span, from which every event's value follows.
type tally struct {
	start, end      int64
	lost, estimated int64
	terms           []float64 // nil until there is a sample
	sensed          sensed
}

func emptyTally(at int64) tally { return tally{start: at, end: at} }

func (t *tally) add(s sampling.Sample, more sensed) {
	t.end = s.End
	for i, v := range more.integrals {
		t.sensed.integrals[i] += v
	}
	if s.Terms == nil {
		t.lost += s.End - s.Start
		return
	}
	if t.lost += more.blindNs; s.Mended {
		t.estimated += s.End - s.Start
	}
	if t.terms == nil {
		t.terms = make([]float64, len(s.Terms))
	}
	for i, v := range s.Terms {
		t.terms[i] += v
	}
}

func (t *tally) value(e event.Event) float64 {
	seconds := time.Duration(t.end - t.start).Seconds()
	switch {
	case e.Err != nil:
		return math.NaN()
	case e.Sensor == event.Energy:
		return t.sensed.integrals[event.Power]
	case e.Sensor != 0:
		return t.sensed.integrals[e.Sensor] / seconds
	case t.terms != nil:
		return e.Value(t.terms)
	case seconds == 0 && e.Under == event.None:
		return 0
	}
	return math.NaN()
}
