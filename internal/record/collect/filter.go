package collect

import (
	"maps"

	"github.com/wattwarp/wattwarp/internal/format/store"
	"github.com/wattwarp/wattwarp/recording"
)

// filterSlots exceeds the number of launches that can come between a kernel's record and its call's record.
const filterSlots = 1 << 13

// launchFilter drops work that was launched while tracing was paused, for the kinds of work that CUPTI cannot safely
// stop recording. The agent leaves out the calls made during a pause, so work is kept only if its call arrives too.
type launchFilter struct {
	// kernels and graphs say which kinds of work are filtered. Copies and memsets count as kernels.
	kernels, graphs bool
	// called holds the correlation IDs of recent calls, and waiting holds the work whose call may still arrive. Both
	// are nil until tracing is first paused.
	called  *[filterSlots]uint32
	waiting map[uint32][]recording.Work
	rows    int
	// before is the correlation ID of the last call before that first pause. Earlier work is always kept.
	before uint32
}

func (f *launchFilter) activate() {
	if f.called == nil {
		f.called = new([filterSlots]uint32)
		f.waiting = map[uint32][]recording.Work{}
	}
}

func (f *launchFilter) deactivate() { *f = launchFilter{kernels: f.kernels, graphs: f.graphs} }

func (f *launchFilter) applies(kind recording.OpKind) bool {
	return f.called != nil && (f.kernels && kind != recording.OpGraph || f.graphs && kind == recording.OpGraph)
}

func (f *launchFilter) work(row recording.Work, to *store.Table[recording.Work]) {
	if f.called[row.Correlation%filterSlots] == row.Correlation || f.before-row.Correlation < min(f.before, filterSlots) {
		to.Append(row)
		return
	}
	f.rows++
	if f.rows%(8*filterSlots) == 0 { // A call comes right after its work, or never.
		maps.DeleteFunc(f.waiting, func(correlation uint32, _ []recording.Work) bool {
			return row.Correlation-correlation > 256
		})
	}
	f.waiting[row.Correlation] = append(f.waiting[row.Correlation], row)
}

func (f *launchFilter) call(correlation uint32, to *store.Table[recording.Work]) {
	if f.called == nil {
		f.before = correlation
		return
	}
	f.called[correlation%filterSlots] = correlation
	for _, row := range f.waiting[correlation] {
		to.Append(row)
	}
	delete(f.waiting, correlation)
}
