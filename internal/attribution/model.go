// Package attribution attributes a recording's counter samples and energy to its kernels, copies and ranges.
//
// [Fit] estimates the counter rates and the power of each group of similar launches, from a bounded part of the
// recording. A [Ledger] then charges every launch at its group's rates and power, and scales the sums to the measured
// energy. docs/method.md explains both steps.
package attribution

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// Times are nanoseconds.
const millisecond, second = 1_000_000, 1_000_000_000

// processListPeriodNs is how old the count of other processes in a status row can be.
const processListPeriodNs = second

// Model holds the fitted counter rates and power of a recording's work. It is safe for concurrent use.
type Model struct {
	// mu guards the launch configurations and the groups once the fit has ended.
	mu      sync.Mutex
	f       *recording.File
	catalog catalog
	// devices is indexed by ID. The model of a shard has ownCount devices, and nil for the others.
	devices  []*device
	ownCount int
	// configs holds, for each op, its launch configuration on the device that it last ran on.
	configs []*launchConfig
	// runNs is the length of the run that the model was fitted on. For a cut, that is the original run.
	runNs int64
}

// device is the model of one GPU.
type device struct {
	id   recording.DeviceID
	info *recording.Device
	// firstContext is when the first process created a context on the GPU, and sampledFrom is the start of the GPU's
	// first counter sample.
	firstContext, sampledFrom int64
	clocks                    clocks
	// unrecorded is the time that the GPU's own files do not cover. paused is that time and the time in which tracing
	// was off.
	paused, unrecorded timeline.Spans
	// beforeContext is the start of each recorded span, up to its first context. A GPU draws less power without a
	// context.
	beforeContext timeline.Spans
	// untraced is the time in which the GPU may have run work of this recording that the trace lacks.
	untraced timeline.Spans
	// holds is the time in which wattwarp held the GPU's counter hardware.
	holds timeline.Spans
	neighbours

	families map[familyKey]*family
	configs  map[configKey]*launchConfig
	// groups[0] is idle, the group for the time without work.
	groups []*group
	idle   *group

	// hasTerm says which of the catalog's terms were sampled on this GPU.
	hasTerm []bool
	// data has the samples of the main set of counters, and alternate those of the other set, if there is one.
	data      fitData
	alternate *fitData
	power     powerModel
	// peakDRAM is in bytes per second, and 0 if it is not known.
	peakDRAM float64
	// basicModelOnly hides the counters of the units from the power model, to calibrate the basic model.
	basicModelOnly bool
	// stored is the model that a cut carries, or nil.
	stored *storedModel
}

// Fit fits a model to the whole of a recording, whatever part of it is to be reported. [NewModel] takes the result.
func Fit(ctx context.Context, x *timeline.Index) (*Saved, error) {
	c := newCatalog(x.File)
	saved := &Saved{Devices: make([]savedDevice, len(x.File.Devices))}
	fit := func(ctx context.Context, shard *timeline.Index) (*Model, error) { return fitShard(ctx, shard, c) }
	err := timeline.InParallel(ctx, x.Shards(1), fit, func(m *Model) { m.save(saved) })
	return saved, err
}

func fitShard(ctx context.Context, x *timeline.Index, c catalog) (*Model, error) {
	m := newModel(x.File, c, x.HasDevice)
	if err := m.fit(ctx, x); err != nil {
		return nil, err
	}
	// If another process worked for a short part of the run, fitting again without that part gives a better model.
	refit, needsRefit := newModel(x.File, c, x.HasDevice), false
	for id, d := range m.ownDevices {
		used := m.run().Clip(d.firstContext, math.MaxInt64)
		if d.worked() && !d.unlisted && d.present.Within(used) <= used.Len()/2 {
			refit.devices[id].neighbours = d.neighbours
			refit.devices[id].excludeFromFit = true
			needsRefit = true
		}
	}
	if needsRefit {
		return refit, refit.fit(ctx, x)
	}
	return m, nil
}

// newWholeModel returns an empty model of all the devices.
func newWholeModel(f *recording.File) *Model {
	return newModel(f, newCatalog(f), func(recording.DeviceID) bool { return true })
}

// newModel returns an empty model of the devices for which has returns true.
func newModel(f *recording.File, c catalog, has func(recording.DeviceID) bool) *Model {
	m := &Model{
		f: f, catalog: c, runNs: f.Run.End - f.Run.Start,
		devices: make([]*device, len(f.Devices)), configs: make([]*launchConfig, len(f.Ops)),
	}
	for i := range f.Devices {
		id := recording.DeviceID(i)
		if !has(id) {
			continue
		}
		d := &device{
			id: id, info: &f.Devices[i], firstContext: math.MaxInt64, sampledFrom: math.MaxInt64,
			families: map[familyKey]*family{}, configs: map[configKey]*launchConfig{}, hasTerm: c.sampled[id],
		}
		d.idle = &group{config: &launchConfig{device: d, family: new(family)}}
		d.groups = []*group{d.idle}
		m.devices[id] = d
		m.ownCount++
	}
	return m
}

// ownDevices yields the devices that the model has, with their IDs.
func (m *Model) ownDevices(yield func(int, *device) bool) {
	for id, d := range m.devices {
		if d != nil && !yield(id, d) {
			return
		}
	}
}

func (m *Model) fit(ctx context.Context, x *timeline.Index) error {
	if err := errors.Join(m.readConditions(x.Pauses), m.findUntraced(ctx, x)); err != nil {
		return err
	}
	if err := m.gatherSamples(ctx); err != nil {
		return err
	}
	for _, d := range m.ownDevices {
		d.fitRates(ctx, &m.catalog)
	}
	return m.fitPower(ctx)
}

// readConditions reads each device's contexts, SM clocks, other processes and holds of the counter hardware.
func (m *Model) readConditions(pauses timeline.Pauses) error {
	contexts := make([][]int64, len(m.devices))
	present := make([][]timeline.Window, len(m.devices))
	err := errors.Join(
		timeline.Each(m.f, func(e *recording.ContextEvent) {
			d := m.devices[e.Device]
			contexts[e.Device] = append(contexts[e.Device], e.Time)
			d.firstContext = min(d.firstContext, e.Time)
			if m.f.Processes[e.Process].CUPTI == "" {
				present[e.Device] = append(present[e.Device], timeline.Life(m.f, e.Process))
			}
		}),
		timeline.Each(m.f, func(s *recording.Status) {
			d := m.devices[s.Device]
			d.clocks.add(s.Time, s.SMClockMHz)
			if s.OtherProcesses > 0 {
				present[s.Device] = append(present[s.Device], m.run().Clip(s.Time-processListPeriodNs, s.Time))
			}
		}),
		timeline.Each(m.f, func(h *recording.Hold) { m.devices[h.Device].holds.Toggle(h.Time, h.Taken != 0) }))
	for _, d := range m.ownDevices {
		d.findBeforeContext(pauses.Recorded(d.id), contexts[d.id])
		d.clocks.finish(d.info.MaxSMClockMHz)
		if d.firstContext == math.MaxInt64 {
			d.firstContext = m.f.Run.Start
		}
		d.present = timeline.Union(present[d.id])
	}
	return err
}

func (d *device) findBeforeContext(recorded timeline.Spans, contexts []int64) {
	slices.Sort(contexts)
	previousEnd := int64(math.MinInt64)
	for _, span := range recorded {
		if i, _ := slices.BinarySearch(contexts, previousEnd); i < len(contexts) && span.Has(contexts[i]) {
			d.beforeContext.Extend(timeline.Window{From: span.From, Until: contexts[i]})
		}
		previousEnd = span.Until
	}
}

// budget returns the factor on the limits for how much data the fits read. The GPUs share those limits. Beyond a host's
// usual eight GPUs the limits grow, because each GPU would otherwise have too little data.
func (m *Model) budget() float64 {
	all := float64(max(len(m.devices), 1))
	return min(max(all/8, 1), 16) * float64(m.ownCount) / all
}

// run is the span of the whole recording.
func (m *Model) run() timeline.Window { return timeline.Everything.Clip(m.f.Run.Start, m.f.Run.End) }

// Facts are what the model found out about a device.
type Facts struct {
	// Sampled means that the device has counters that can be attributed to its work.
	Sampled bool
	// Foreign means that the SMs were active while the trace shows no work and NVML listed no other process.
	Foreign bool
	// NeighbourWorked means that another process was seen to work on the device at some time.
	NeighbourWorked bool
	// NeighbourIdled means that counters were sampled beside another process, and show no work by it.
	NeighbourIdled bool
	// WatchedFrom is the start of the first counter sample, if Sampled is true.
	WatchedFrom int64
	// PeakDRAMBytesPerSecond is 0 if it is not known.
	PeakDRAMBytesPerSecond float64
	// IdleWatts is the device's power with a context and no work. IdleMargin is 0 if that power was measured, and
	// otherwise half the width of its 90% interval.
	IdleWatts, IdleMargin float64
	// FastestMHz is the highest SM clock, or 0 if it is not known.
	FastestMHz float64
}

// Facts returns what the model found out about a device.
func (m *Model) Facts(id recording.DeviceID) Facts {
	d := m.devices[id]
	return Facts{
		Sampled:                slices.Contains(d.hasTerm, true),
		Foreign:                d.unlisted,
		NeighbourWorked:        d.worked(),
		NeighbourIdled:         d.hasCounts() && !d.worked(),
		WatchedFrom:            d.sampledFrom,
		PeakDRAMBytesPerSecond: d.peakDRAM,
		IdleWatts:              d.power.mean[base] * baseScaleAt(d.clocks.highest),
		IdleMargin:             z90 * d.power.baseErr * baseScaleAt(d.clocks.highest),
		FastestMHz:             d.clocks.fastestMHz,
	}
}
