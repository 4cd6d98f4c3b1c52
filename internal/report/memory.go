package report

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// MemoryUse describes the memory that a device or a line had allocated within the window.
type MemoryUse struct {
	StartBytes int64 `json:"start_bytes"`
	// EndBytes was allocated at the end of the window or, if the processes ended earlier, when the last of them did.
	EndBytes    int64 `json:"end_bytes"`
	PeakBytes   int64 `json:"peak_bytes"`
	PeakNs      int64 `json:"peak_ns"`
	Allocations int64 `json:"allocations"`
	Frees       int64 `json:"frees"`
	// HistoryBytes has the most that was allocated in each of historySteps equal parts of the device's history.
	HistoryBytes []int64 `json:"history_bytes"`
}

// Memory is the memory that the recorded processes allocated on one device.
type Memory struct {
	Device string `json:"device"`
	Label  string `json:"label"`
	MemoryUse
	// HistoryFromNs is the start of the window, or the time of the first allocation if that is later.
	HistoryFromNs int64 `json:"history_from_ns"`
	// Note says why allocations may be missing, or is empty.
	Note  string       `json:"note"`
	Lines []MemoryLine `json:"lines"`

	id recording.DeviceID
}

// MemoryLine is the memory that one line allocated on one device.
type MemoryLine struct {
	Place
	// AtPeakBytes was allocated at the time of the device's peak.
	AtPeakBytes int64 `json:"at_peak_bytes"`
	MemoryUse
	// Rises counts the allocations that took the line above its earlier peak, and GrowthBytes is their effect.
	Rises       int64 `json:"rises"`
	GrowthBytes int64 `json:"growth_bytes"`
	// Growing means that the line kept rising until the device's last activity, as a leak does.
	Growing bool `json:"growing"`
}

const (
	historySteps = 16
	// A line counts as growing only if it has risen at least leastRises times, over at least leastGrowthNs.
	leastRises    = 5
	leastGrowthNs = 10_000_000
)

// memoryLevel follows the allocated bytes of a device or a line.
type memoryLevel struct {
	MemoryUse
	live               int64
	rises, firstRiseAt int64
	// atPeak and atExit are the bytes at the device's latest peak and before its latest process exit.
	atPeak, atExit snapshot
}

// snapshot is a level's value at a moment. Moments are numbered, and a level saves its value only when it next
// changes, so that a new peak does not have to visit every line.
type snapshot struct{ moment, bytes int64 }

// at returns the value at the latest moment. It must be called before each change of the level.
func (s *snapshot) at(moment, live int64) int64 {
	if s.moment != moment {
		*s = snapshot{moment, live}
	}
	return s.bytes
}

// deviceMemory follows the memory of one device.
type deviceMemory struct {
	total memoryLevel
	lines map[recording.FrameID]*memoryLevel
	// history is the time from the first allocation, within the window.
	history timeline.Window
	// peaks and exits number the moments of the snapshots. The start of the window is the first peak.
	peaks, exits   int64
	last           timeline.MemoryChange
	lastAllocation int64
}

func (d *deviceMemory) take(c timeline.MemoryChange, line recording.FrameID) {
	levels := [...]*memoryLevel{&d.total, entry(d.lines, line)}
	if c.Time < d.history.From {
		for _, l := range levels {
			l.live += c.Bytes
			l.StartBytes, l.PeakBytes = l.live, l.live
		}
		return
	}
	if c.AtExit && (!d.last.AtExit || d.last.Time != c.Time) {
		d.exits++
	}
	isPeak := d.total.live+c.Bytes > d.total.PeakBytes
	step := int(float64(c.Time-d.history.From) / float64(d.history.Len()) * historySteps)
	for _, l := range levels {
		l.atPeak.at(d.peaks, l.live)
		l.atExit.at(d.exits, l.live)
		l.change(c, min(step, historySteps-1))
	}
	if isPeak {
		d.peaks++
	}
	if d.last = c; c.Bytes > 0 {
		d.lastAllocation = c.Time
	}
}

func (l *memoryLevel) change(c timeline.MemoryChange, step int) {
	l.extendHistory(step)
	l.live += c.Bytes
	l.HistoryBytes[step] = max(l.HistoryBytes[step], l.live)
	if c.Bytes > 0 {
		l.Allocations++
	} else if !c.AtExit {
		l.Frees++
	}
	if l.live > l.PeakBytes {
		l.PeakBytes, l.PeakNs = l.live, c.Time
		if l.rises++; l.rises == 1 {
			l.firstRiseAt = c.Time
		}
	}
}

func (l *memoryLevel) extendHistory(step int) {
	for len(l.HistoryBytes) <= step {
		l.HistoryBytes = append(l.HistoryBytes, l.live)
	}
}

// isGrowing reports whether the last rise is about as close to the device's last activity as the rises are to each other.
func (l *memoryLevel) isGrowing(lastActivity int64) bool {
	growthNs := l.PeakNs - l.firstRiseAt
	return l.rises >= leastRises && growthNs >= leastGrowthNs &&
		lastActivity-l.PeakNs <= max(growthNs/10, 2*growthNs/(l.rises-1))
}

// readMemory fills in the report's memory. It reads all the allocations up to the end of the window, so summaries skip it.
func (b *builder) readMemory(ctx context.Context) error {
	b.Memory = []Memory{}
	if b.opts.MaxRows > 0 && b.opts.Unlimited != ByMemory {
		return nil
	}
	span := b.selection.Span
	devices := make([]*deviceMemory, len(b.f.Devices))
	err := timeline.WalkMemory(ctx, b.f, span.Until, func(c timeline.MemoryChange) {
		if !b.selection.Has(c.Device) {
			return
		}
		if devices[c.Device] == nil {
			devices[c.Device] = &deviceMemory{
				lines: map[recording.FrameID]*memoryLevel{}, history: span.Clip(c.Time, span.Until), peaks: 1,
			}
		}
		devices[c.Device].take(c, b.places().originOf(timeline.Site{Call: c.Stack}).Line)
	})
	damaged := errors.Is(err, recording.ErrDamaged)
	if damaged {
		b.damagedKinds = append(b.damagedKinds, string(ByMemory))
	} else if err != nil {
		return err
	}
	for i, d := range devices {
		if d != nil && d.total.PeakBytes > 0 {
			b.Memory = append(b.Memory, b.memoryRow(recording.DeviceID(i), d))
		}
	}
	return nil
}

func (b *builder) memoryRow(id recording.DeviceID, d *deviceMemory) Memory {
	hasExited := d.last.AtExit && d.total.live == 0
	useOf := func(l *memoryLevel) MemoryUse {
		l.extendHistory(historySteps - 1)
		use := l.MemoryUse
		use.PeakNs = d.history.From - b.f.Run.Start
		if l.rises > 0 {
			use.PeakNs = l.PeakNs - b.f.Run.Start
		}
		if use.EndBytes = l.live; hasExited {
			use.EndBytes = l.atExit.at(d.exits, l.live)
		}
		return use
	}
	row := Memory{
		Device: b.f.Devices[id].UUID, Label: b.selection.DeviceLabel(id), MemoryUse: useOf(&d.total),
		HistoryFromNs: d.history.From - b.f.Run.Start, id: id,
	}
	lastActivity := d.lastAllocation
	for _, stream := range b.f.Streams {
		if stream.Device == id {
			lastActivity = max(lastActivity, b.sums.LastLaunch[stream.Process])
		}
	}
	for line, l := range d.lines {
		if l.PeakBytes > 0 {
			row.Lines = append(row.Lines, MemoryLine{
				Place: b.places().placeOf(line), AtPeakBytes: l.atPeak.at(d.peaks, l.live), MemoryUse: useOf(l),
				Rises: l.rises, GrowthBytes: l.PeakBytes - l.StartBytes, Growing: l.isGrowing(lastActivity),
			})
		}
	}
	slices.SortFunc(row.Lines, func(x, y MemoryLine) int {
		return cmp.Or(cmp.Compare(y.AtPeakBytes, x.AtPeakBytes), cmp.Compare(y.PeakBytes, x.PeakBytes), x.compare(&y.Place))
	})
	return row
}

// explainMemory says why allocations may be missing. It must follow describeLosses.
func (b *builder) explainMemory() {
	startedPaused := map[recording.DeviceID]bool{}
	for _, pause := range b.allPauses.All {
		first, used := b.allPauses.FirstContext(pause.Process)
		if used && pause.Reason == recording.PauseStopped && pause.Has(first) {
			for _, device := range b.allPauses.Devices(pause.Process) {
				startedPaused[device] = true
			}
		}
	}
	detached := map[recording.DeviceID]bool{}
	for id, p := range b.f.Processes {
		for _, device := range b.allPauses.Devices(recording.ProcessID(id)) {
			detached[device] = detached[device] || p.Detachments > 0
		}
	}
	for m := range pointers(b.Memory) {
		var notes []string
		if startedPaused[m.id] {
			notes = append(notes, "The job started paused, so what it allocated before tracing first started is unknown.")
		}
		if detached[m.id] {
			notes = append(notes, "CUPTI was detached in a pause, so allocations and frees from then on are unknown.")
		}
		if !b.selection.Traced(m.id) {
			notes = append(notes, "A process on this GPU was not traced, so its allocations are unknown.")
		}
		if b.Lost.Records > 0 || b.damaged {
			notes = append(notes, "Records were lost, so allocations and frees may be missing.")
		}
		m.Note = strings.Join(notes, " ")
	}
}
