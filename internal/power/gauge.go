package power

import (
	"cmp"
	"errors"
	"time"

	"github.com/wattwarp/wattwarp/internal/clock"
	"github.com/wattwarp/wattwarp/internal/nv/nvml"
)

// Gauge keeps a card's curve up to date. It is not safe for concurrent use.
type Gauge struct {
	Curve
	sampler *Sampler
}

// NewGauge returns once the curve has a first point, or says why it never will.
func NewGauge(card nvml.Card) (*Gauge, error) {
	g := &Gauge{sampler: NewSampler(card, 0, clock.Now()-int64(time.Second))}
	// The energy counter gives a point only when it has changed.
	for deadline := time.Now().Add(time.Second); ; time.Sleep(Period / 2) {
		r := g.sampler.PollPower()
		if g.Add(r); g.Covered() != 0 {
			return g, nil
		}
		if len(r.Energy) == 0 || time.Now().After(deadline) {
			return nil, cmp.Or(g.sampler.Err(), errors.New("the card reports no power"))
		}
	}
}

// Poll should be called every [Period], and more often by one who waits for the curve.
func (g *Gauge) Poll() { g.Add(g.sampler.PollPower()) }
