package report

import (
	"fmt"
	"slices"

	"github.com/wattwarp/wattwarp/internal/text/units"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// pauses holds what a report needs to know about the time that was not traced.
type pauses struct {
	allPauses timeline.Pauses
	// These are indexed by process, and are nil without pauses. eligible is the time that the windows of --duty stand for.
	untraced, eligible []timeline.Spans
}

func (b *builder) readPauses(all timeline.Pauses) {
	b.allPauses = all
	for id := range b.f.Devices {
		var within timeline.Spans
		for _, w := range all.Recorded(recording.DeviceID(id)) {
			within.Extend(b.selection.Span.Clip(w.From, w.Until))
		}
		b.recorded = append(b.recorded, within)
	}
	if len(all.All) == 0 {
		return
	}
	for i := range b.f.Processes {
		b.untraced = append(b.untraced, all.Of(recording.ProcessID(i)))
	}
	b.readDuty(all)
}

// describePauses needs the devices to have been described.
func (b *builder) describePauses() {
	if n := b.sums.Disturbed; n > 0 {
		why := "spoiled as tracing stopped"
		if len(b.Exact) > 0 {
			why = "replayed"
		}
		b.pauseNotes = append(b.pauseNotes, fmt.Sprintf("%s %s: counted, but left out of every duration and of the energy.", units.Plural(n, "launch was", "launches were"), why))
	}
	if slices.ContainsFunc(b.Exact, func(e Exact) bool { return e.Grid == nil }) || len(b.Exact) > int(b.sums.Disturbed) {
		b.pauseNotes = append(b.pauseNotes, "Tracing was off during exact measurements, and what was launched then is not among these.")
	}
	if b.Duty != nil {
		text := fmt.Sprintf("the work in %s, which cover %s of the time", units.Plural(b.Duty.Windows, "window", "windows"), share(b.Duty.TracedNs, b.Duty.WholeNs))
		if b.Duty.partial() {
			text += fmt.Sprintf(" on duty. That is %s of all, and the rest was stopped or measured", share(b.Duty.WholeNs, b.Duty.lifeNs))
		}
		b.scope = append(b.scope, text)
	}
}
