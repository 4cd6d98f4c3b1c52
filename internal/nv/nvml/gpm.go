package nvml

import (
	"errors"
	"fmt"
	"math"
	"unsafe"
)

// GPMMetric is one of the figures that the driver itself keeps from Hopper on.
// They need no privilege, and work while a profiler has the counters.
type GPMMetric uint32

// The metrics. Those of traffic are in MiB a second, and the rest in percent.
const (
	GPMActiveSMs  GPMMetric = 2
	GPMOccupancy  GPMMetric = 3 // of the whole time, not only of that in which an SM is active
	GPMTensor     GPMMetric = 5
	GPMDRAM       GPMMetric = 10
	GPMPCIeSent   GPMMetric = 20
	GPMPCIeGot    GPMMetric = 21
	GPMNVLinkGot  GPMMetric = 60
	GPMNVLinkSent GPMMetric = 61
)

const (
	gpmVersion = 1
	// gpmRoom is more than any release has: the struct grows, and its version does not.
	gpmRoom = 1024
)

type gpmSupport struct {
	version           uint32
	isSupportedDevice uint32
}

type gpmValue struct {
	metricID   GPMMetric `c:"metricId"`
	nvmlReturn int32
	value      float64
	_          [3]uintptr
}

type gpmRequest struct {
	version    uint32
	numMetrics uint32
	sample1    uintptr
	sample2    uintptr
}

// GPM reads a card's GPM metrics. It is not safe for concurrent use.
type GPM struct {
	card    Card
	request struct {
		gpmRequest
		values [gpmRoom]gpmValue
	}
}

// StartGPM takes a first snapshot.
func (c Card) StartGPM() (*GPM, error) {
	support := gpmSupport{version: gpmVersion}
	if err := c.l.call("nvmlGpmQueryDeviceSupport", c.handle, uintptr(unsafe.Pointer(&support))); err != nil {
		return nil, err
	} else if support.isSupportedDevice == 0 {
		return nil, fmt.Errorf("GPM: %w", ErrNotSupported)
	}
	g := &GPM{card: c}
	err := errors.Join(
		c.l.call("nvmlGpmSampleAlloc", uintptr(unsafe.Pointer(&g.request.sample1))),
		c.l.call("nvmlGpmSampleAlloc", uintptr(unsafe.Pointer(&g.request.sample2))))
	if err == nil {
		err = g.Restart()
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// Restart takes the first snapshot again.
func (g *GPM) Restart() error {
	return g.card.l.call("nvmlGpmSampleGet", g.card.handle, g.request.sample1)
}

// Next takes a snapshot, and returns the means since the one before, which should
// be over 100 ms old. A metric that the card lacks is NaN.
func (g *GPM) Next(metrics []GPMMetric) ([]float64, error) {
	r := &g.request
	if err := g.card.l.call("nvmlGpmSampleGet", g.card.handle, r.sample2); err != nil {
		return nil, err
	}
	r.version, r.numMetrics = gpmVersion, uint32(len(metrics))
	for i, m := range metrics {
		r.values[i] = gpmValue{metricID: m}
	}
	err := g.card.l.call("nvmlGpmMetricsGet", uintptr(unsafe.Pointer(r)))
	r.sample1, r.sample2 = r.sample2, r.sample1
	values := make([]float64, len(metrics))
	for i := range values {
		if values[i] = r.values[i].value; r.values[i].nvmlReturn != 0 {
			values[i] = math.NaN()
		}
	}
	return values, err
}

// Close frees the snapshots.
func (g *GPM) Close() {
	for _, sample := range []uintptr{g.request.sample1, g.request.sample2} {
		if sample != 0 {
			_ = g.card.l.call("nvmlGpmSampleFree", sample) // It fails only for a null one.
		}
	}
}
