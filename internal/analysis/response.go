package analysis

import (
	"math"

	"gonum.org/v1/gonum/stat"

	"github.com/wattwarp/wattwarp/recording"
)

const millisecond = 1_000_000

// response is how a power sensor follows the card: a mean over box, then a decay, then a delay.
// They are in milliseconds.
type response struct{ box, decay, delay int }

// usualResponses hold where a run shows too little to fit one.
var usualResponses = map[recording.PowerSource]response{
	recording.PowerSamples: {10, 10, 0}, recording.PowerInstant: {10, 10, 50}, recording.PowerAverage: {1000, 0, 50},
}

var (
	boxes  = []int{5, 10, 20, 30, 50, 100, 200, 1000}
	decays = []int{0, 5, 10, 15, 25, 50, 100}
	delays = []int{0, 3, 6, 10, 15, 25, 50, 100}
)

// leadIn is longer than any response reaches.
const leadIn = 1500 * millisecond

// reach is how long a change takes to show in full.
func (r response) reach() int64 { return int64(r.box+5*r.decay+r.delay) * millisecond }

// step is the share of a change that shows so many nanoseconds after it.
func (r response) step(ns int64) float64 {
	if ns >= r.reach() {
		return 1
	}
	// The integral of the decay's own step.
	ramp := func(t float64) float64 {
		if t <= 0 || r.decay == 0 {
			return max(t, 0)
		}
		return t + float64(r.decay)*math.Expm1(-t/float64(r.decay))
	}
	t, end := float64(ns)/millisecond-float64(r.delay), float64(r.box+5*r.decay)
	return (ramp(t) - ramp(t-float64(r.box))) / (ramp(end) - ramp(end-float64(r.box)))
}

// trial is a stretch of readings beside the power that the priors expect in each millisecond.
type trial struct {
	from     int64
	expected []float64
	readings []reading
}

type reading struct {
	time  int64
	watts float64
}

func (t *trial) expect(start, end int64, watts float64) {
	start, end = max(start-t.from, 0), min(end-t.from, int64(len(t.expected))*millisecond)
	for bin := start / millisecond; bin*millisecond < end; bin++ {
		t.expected[bin] += watts * float64(min(end, (bin+1)*millisecond)-max(start, bin*millisecond)) / millisecond
	}
}

// fitResponse returns the response under which the readings follow the expected power best, unless
// the usual one does about as well or none does well.
func fitResponse(trials []trial, usual response) response {
	var read, shown []float64
	for _, t := range trials {
		for _, r := range t.readings {
			read = append(read, r.watts)
		}
	}
	best, least, ofUsual := usual, 1.0, 0.0
	for _, decay := range decays {
		sums := make([][]float64, len(trials))
		for i, t := range trials {
			sums[i] = decayedSums(t.expected, decay)
		}
		for _, box := range boxes {
			for _, delay := range delays {
				shown = shown[:0]
				for i, t := range trials {
					for _, r := range t.readings {
						end := int((r.time-t.from+millisecond/2)/millisecond) - delay
						shown = append(shown, sums[i][end]-sums[i][end-box])
					}
				}
				fit := stat.Correlation(read, shown, nil)
				unexplained := 1 - fit*math.Abs(fit) // NaN if either is flat.
				if (response{box, decay, delay}) == usual {
					ofUsual = unexplained
				}
				if unexplained < least {
					best, least = response{box, decay, delay}, unexplained
				}
			}
		}
	}
	if least < 0.3 && least < 0.8*ofUsual {
		return best
	}
	return usual
}

// decayedSums returns the running sums of a series that has been through a decay.
func decayedSums(series []float64, decay int) []float64 {
	sums, level, kept := make([]float64, len(series)+1), 0.0, math.Exp(-1/float64(decay))
	for i, v := range series {
		before := level
		level = v + (level-v)*kept
		sums[i+1] = sums[i] + v - (level-before)*float64(decay)
	}
	return sums
}
