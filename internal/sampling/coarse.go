package sampling

import (
	"errors"
	"fmt"
	"time"

	"github.com/wattwarp/wattwarp/internal/clock"
	"github.com/wattwarp/wattwarp/internal/event"
	"github.com/wattwarp/wattwarp/internal/nv/nvml"
)

// CoarsePeriod is twice the period at which the driver refreshes its GPM metrics.
const CoarsePeriod = 200 * time.Millisecond

const (
	perPercent = 0.01
	perMiBs    = (1 << 20) / 1e9
)

// gpmMetrics gives each of the plan's metrics as NVML's, and what one of that adds
// in a nanosecond.
var gpmMetrics = map[string]struct {
	nvml.GPMMetric
	rate float64
}{
	event.GPMActive: {nvml.GPMActiveSMs, perPercent}, event.GPMOccupied: {nvml.GPMOccupancy, perPercent},
	event.GPMTensor: {nvml.GPMTensor, perPercent}, event.GPMDRAM: {nvml.GPMDRAM, perPercent},
	event.GPMPCIeGot: {nvml.GPMPCIeGot, perMiBs}, event.GPMPCIeSent: {nvml.GPMPCIeSent, perMiBs},
	event.GPMNVLinkGot: {nvml.GPMNVLinkGot, perMiBs}, event.GPMNVLinkSent: {nvml.GPMNVLinkSent, perMiBs},
}

// coarse is the Source that reads the driver's GPM metrics.
type coarse struct {
	gpm   *nvml.GPM
	plan  *event.Plan
	asked []nvml.GPMMetric
	last  int64
}

// OpenCoarse plans to measure what the driver's GPM metrics give of the names. The
// rest have reason as their error. The source is nil if that is all of them, as on a
// card from before Hopper.
func OpenCoarse(uuid string, names []event.Name, reason error) (*event.Plan, Source, error) {
	c := &coarse{gpm: startGPM(uuid)}
	plan, err := event.WithoutCounters(names, reason, c.gpm != nil)
	if err != nil || len(plan.Metrics) == 0 {
		return plan, nil, errors.Join(err, c.Close())
	}
	c.plan = plan
	for _, metric := range plan.Metrics {
		c.asked = append(c.asked, gpmMetrics[metric].GPMMetric)
	}
	return plan, c, nil
}

func startGPM(uuid string) *nvml.GPM {
	sensors, err := nvml.Load()
	if err != nil {
		return nil
	}
	card, mig, err := sensors.Find(uuid)
	if err != nil || mig {
		return nil
	}
	gpm, _ := card.StartGPM() // Why not is of no use: the counters were the first choice.
	return gpm
}

func (c *coarse) Start() (since int64, err error) {
	err = c.gpm.Restart()
	c.last = clock.Now()
	return c.last, err
}

func (c *coarse) Drain() ([]Sample, error) {
	if time.Duration(clock.Now()-c.last) < CoarsePeriod-CoarsePeriod/10 {
		return nil, nil
	}
	metrics, err := c.gpm.Next(c.asked)
	if err != nil {
		return nil, fmt.Errorf("the driver's GPM metrics broke down: %w", err)
	}
	s := Sample{Start: c.last, End: clock.Now()}
	for i, metric := range c.plan.Metrics {
		metrics[i] *= gpmMetrics[metric].rate * float64(s.End-s.Start)
	}
	s.Terms, c.last = c.plan.Evaluate(metrics, s.End-s.Start), s.End
	return []Sample{s}, nil
}

func (c *coarse) Stop() error { return nil }

func (c *coarse) Close() error {
	if c.gpm != nil {
		c.gpm.Close()
	}
	return nil
}
