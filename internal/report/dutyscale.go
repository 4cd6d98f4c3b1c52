package report

import (
	"math"

	"github.com/wattwarp/wattwarp/internal/aggregate"
)

// Scaled is a row's estimate for all the time that the windows stand for.
type Scaled struct {
	Count   Estimate  `json:"count"`
	GPUNs   Estimate  `json:"gpu_ns"`
	EnergyJ *Estimate `json:"energy_j"`
}

const (
	// betweenWindows is the relative error from assuming that the time between the windows is like the windows.
	betweenWindows = 0.03
	// unseenEvents is the upper end of the 90% interval for the mean of a Poisson count that was 0.
	unseenEvents = 3
)

func exactly(v float64) Estimate { return Estimate{Value: v, Low: v, High: v} }

// factor returns the ratio of all of a row's work that the windows stand for to its work in them.
func (d *Duty) factor(spread aggregate.DutySpread) Estimate {
	between := exactly(float64(d.WholeNs-d.TracedNs) / float64(d.TracedNs))
	if weighted, _ := spread.Moments(); weighted > 0 {
		between = Estimate{Value: weighted, Low: spread.Low, High: spread.High}.Times(float64(d.WholeNs-d.TracedNs) / d.windowNs / spread.Unweighted)
	}
	return Estimate{Value: 1 + between.Value, Low: 1 + between.Low, High: 1 + between.High}
}

// margin returns half the width of the relative interval of a row's total. It follows from how far the row's time in each
// window is from being in proportion to the window's length.
func (d *Duty) margin(spread aggregate.DutySpread) float64 {
	// n is the number of equally long windows that would say as much.
	n, relativeErr := max(d.windowNs*d.windowNs/max(d.windowSquares, 1), 1), 1.0
	if sum, squares := spread.Moments(); d.Windows > 1 && n > 1 && sum > 0 {
		rate := sum / d.windowNs
		residuals := max(squares-2*rate*spread.TimesLength+rate*rate*d.windowSquares, 0)
		relativeErr = math.Sqrt(residuals*n/(n-1)*(1-float64(d.TracedNs)/float64(d.WholeNs))) / sum
	}
	return (1.645 + 5/max(n*n-1, 1) + 1.2/n) * math.Hypot(relativeErr, betweenWindows) // Near enough to Student's t.
}

// scale returns nil unless there were windows. The disturbed launches are assumed to be like the rest.
func (b *builder) scale(spread aggregate.DutySpread, count, disturbed, ns int64, joules *Estimate) *Scaled {
	if b.Duty == nil || b.Duty.TracedNs == 0 {
		return nil
	}
	factor, margin := b.Duty.factor(spread), b.Duty.margin(spread)
	// A start-up or an exit that no window saw may have none of the row's work.
	below := math.Hypot(margin, float64(b.Duty.outerNs)/float64(b.Duty.WholeNs))
	scaled := func(e Estimate) Estimate {
		return significant(Estimate{
			Value: e.Value * factor.Value,
			Low:   e.Low * max(factor.Low*(1-below), 1),
			High:  e.High * factor.High * (1 + margin),
		})
	}
	timed := float64(max(count, 1)) / float64(max(count-disturbed, 1))
	s := &Scaled{Count: scaled(exactly(float64(count))), GPUNs: scaled(exactly(float64(ns) * timed))}
	if ns == 0 { // The windows caught nothing, and all the work may have run between them.
		s.GPUNs.High = float64(b.Duty.WholeNs - b.Duty.TracedNs)
	}
	if count == 0 {
		s.Count.High = math.Ceil(unseenEvents * factor.Value)
	}
	if joules != nil {
		s.EnergyJ = new(scaled(joules.Times(timed)))
	}
	return s
}
