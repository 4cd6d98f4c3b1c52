package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/wattwarp/wattwarp/internal/aggregate"
	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/collective"
	"github.com/wattwarp/wattwarp/internal/sys/pick"
	"github.com/wattwarp/wattwarp/internal/text/names"
	"github.com/wattwarp/wattwarp/internal/text/units"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// Options narrows a report.
type Options struct {
	// From and Until are counted from the start of the run. An Until of 0 is its end.
	From, Until time.Duration
	Devices     pick.Devices
	// Kernel keeps the kernels whose name or symbol matches. Range keeps the ranges
	// that match, and the work launched in them. Neither changes a device's totals.
	Kernel, Range *regexp.Regexp
	// Own, unless it is nil, narrows the user's own code to the paths that match.
	Own  *regexp.Regexp
	Sort Sort
	// MayMatchNothing leaves out the warning that Kernel or Range matches nothing.
	MayMatchNothing bool
	// LossesOnly skips every metric, and leaves only the warnings about what is
	// missing and how the run ended.
	LossesOnly bool
	// NoRangeCounters saves memory where they will not be shown. Some programs give millions of
	// ranges a name of their own.
	NoRangeCounters bool
	// MaxRows, unless it is 0, limits the rows that are made for kernels, lines, ranges and idle time, and leaves
	// out the memory. The longest rows are kept. It does not apply to the section Unlimited.
	MaxRows   int
	Unlimited View
	// NoLoneRank saves time where the ranks will not be shown: it leaves them out unless there are several.
	NoLoneRank bool
	// OnlyRecorded makes OnlyEnergy leave out the devices whose own files lie outside the window.
	OnlyRecorded bool
	// NoCategories saves time where neither the categories nor those of the kernels will be shown.
	NoCategories bool

	// Steps says what to find out about the steps. Per, unless it is empty, names the range or kernel that starts a step.
	Steps StepDetail
	Per   string
	Units []Unit
	// StepRule, unless it is nil, makes [Summary.Steps] return every step of that rule.
	StepRule *timeline.StepRule

	// EachCollective, if set, gets each launch of a collective, send or receive that the filters keep.
	EachCollective func(*collective.Outcome)

	// Progress, if set, is called now and then with the share that is done.
	Progress func(float64)
}

// builder gathers one report.
type builder struct {
	*Report
	reader    *Reader
	f         *recording.File
	opts      Options
	selection *timeline.Selection
	// recorded is the part of the span that each device's own files cover.
	recorded    []timeline.Spans
	damagedRows int64
	hasLosses   bool
	// tooDeep counts the ranges whose work is unknown because too many ranges were open.
	tooDeep int64
	// damagedKinds lists the sections, outside the aggregate, whose tables could not be read in full.
	damagedKinds []string
	pauses

	model *attribution.Model
	// meters and conditions are indexed by device.
	meters     []meter
	conditions []condition
	sums       *aggregate.Aggregate
	steps      []timeline.ProcessSteps
	matching   matching
	// stalls is keyed by the full names of functions.
	stalls map[string]*functionStalls
	// only is set for a report on some steps.
	only     *aggregate.StepFilter
	counters attribution.CounterEstimator
	places   func() *places
	// smallestGPU is the device with the fewest SMs, and anySampled is true if any device has counter samples.
	smallestGPU recording.Device
	anySampled  bool
}

// newBuilder applies the window and the devices, and describes them.
func (r *Reader) newBuilder(opts Options) (*builder, error) {
	selection, err := timeline.Select(r.f, opts.From, opts.Until, &opts.Devices)
	if err != nil {
		return nil, err
	}
	b := &builder{
		Report: &Report{Schema: 1, Warnings: []string{}, can: timeline.CapabilitiesOf(r.f)},
		reader: r, f: r.f, opts: opts, selection: selection, damagedRows: selection.DamagedRows,
	}
	b.sort, b.filtered = opts.Sort, b.isFiltered()
	b.hasStacks = timeline.HasStacks(r.f)
	b.hasSamples = len(recording.Chunks[recording.HostSample](r.f)) > 0
	b.places = sync.OnceValue(func() *places { return newPlaces(timeline.NewOrigins(r.f, opts.Own)) })
	b.describeScope()
	return b, nil
}

// sum fills b.sums, and what is read from the sensors on the way.
func (b *builder) sum(ctx context.Context) error {
	request, segments, err := b.measure(ctx)
	if err == nil {
		err = b.readConditions()
	}
	if err == nil {
		err = b.chooseStepRule(ctx, request)
	}
	if err != nil {
		return err
	}
	for i := range b.conditions {
		request.Throttled = append(request.Throttled, b.conditions[i].throttled)
	}
	request.Only = b.only
	if err := b.sumAndMatch(ctx, request, segments); err != nil {
		return err
	}
	b.counters = b.model.NewCounterEstimator(b.selection.Asked, b.sums.Energy)
	// Lost records are counted over the whole recording, and the walk has read the work only near the window.
	b.damagedRows += max(b.reader.Index().Missing.DamagedWork, b.sums.DamagedRows)
	if err := b.readStalls(ctx); err != nil || b.only != nil {
		return err
	}
	if err := b.readMemory(ctx); err != nil {
		return err
	}
	return b.sumSpans(ctx)
}

// describe fills the report from the sums. Later steps use the rows of earlier steps.
func (b *builder) describe(ctx context.Context) error {
	if n := b.sums.Straddling; n > 0 {
		b.scope = append(b.scope, units.Plural(n, "launch crosses an edge, and counts in full where it starts", "launches cross an edge, and count in full where they start")+
			", but energy and counters are cut there")
	}
	if err := b.describeRun(); err != nil {
		return err
	}
	b.kernelNs = b.sums.KernelNs
	b.describeWork()
	b.describeGraphs()
	b.describeRanges()
	b.describeMarks()
	b.describeCalls()
	b.describeIdle()
	b.describeIdleLines()
	b.describeDevices()
	if err := errors.Join(b.describeCounters(), b.describeExact(), b.describeLosses()); err != nil {
		return err
	}
	b.describeDamagedSpans()
	b.describeForeignWork()
	b.describeCollectives()
	b.describeRanks()
	if err := errors.Join(b.explainStraggler(ctx), b.describeHangs(ctx)); err != nil {
		return err
	}
	b.describePauses()
	b.judgeKernels()
	b.useExactCounters()
	b.describeOrigins()
	b.describeCategories()
	b.describeStalls()
	b.explainMemory()
	b.describeFindings()
	b.sortRows()
	b.notes = b.estimateNotes()
	return nil
}

func (b *builder) describeScope() {
	run := b.f.Run
	if run.DroppedNs > 0 {
		b.scope = append(b.scope, fmt.Sprintf("the last %s, after %s that were not kept", units.Duration(run.End-run.Start), units.Duration(run.DroppedNs)))
	}
	if run.Snapshot {
		b.scope = append(b.scope, "a snapshot of a run that went on")
	}
	b.FromNs, b.UntilNs, b.WallNs = b.selection.Span.From-run.Start, b.selection.Span.Until-run.Start, b.selection.Span.Len()
	if b.WallNs < run.End-run.Start {
		b.scope = append(b.scope, fmt.Sprintf("from %s until %s", units.Moment(b.FromNs, b.WallNs), units.Moment(b.UntilNs, b.WallNs)))
	}
	if b.opts.Kernel != nil {
		b.scope = append(b.scope, fmt.Sprintf("kernels matching %s", b.opts.Kernel))
	}
	if b.opts.Range != nil {
		b.scope = append(b.scope, fmt.Sprintf("work launched in ranges matching %s", b.opts.Range))
	}
	if b.opts.Own != nil {
		b.scope = append(b.scope, fmt.Sprintf("lines in files matching %s", b.opts.Own))
	}
	if !b.opts.Sort.isByTime() {
		b.scope = append(b.scope, fmt.Sprintf("rows sorted by %s", b.opts.Sort))
	}
}

// each visits a table's rows in the order of the file, and counts those of damaged chunks as lost.
// A report must therefore call it only once for each table.
func each[T recording.Row](b *builder, visit func(*T)) error {
	damaged, err := timeline.EachCounting(b.f, visit)
	b.damagedRows += damaged
	return err
}

func rank(r int) *int {
	if r < 0 {
		return nil
	}
	return &r
}

func (b *builder) describeRun() error {
	run := b.f.Run
	b.Run = Run{Command: append([]string{}, run.Command...), Host: run.Host, Rank: rank(run.Rank), WallNs: run.End - run.Start, DroppedNs: run.DroppedNs, Writer: run.Writer}
	if run.Finished && !run.Snapshot && b.can.ExitStatus {
		b.Run.ExitStatus = new(run.ExitStatus)
	}
	b.describeFiles()
	b.Processes = make([]Process, len(b.f.Processes))
	for i, p := range timeline.RankedProcesses(b.f) {
		b.Processes[i] = Process{PID: p.PID, Name: p.Name, Host: cmp.Or(p.Host, run.Host), Rank: rank(p.Rank), Traced: p.CUPTI != "", CUPTI: p.CUPTI,
			Detachments: p.Detachments, Ending: string(p.Ending)}
	}
	return each(b, func(c *recording.Clock) {
		if b.Run.Started == nil {
			b.Run.Started = new(time.Unix(0, c.UnixNano-(c.Time-run.Start)).UTC().Format(time.RFC3339))
		}
	})
}

func (b *builder) warn(format string, args ...any) {
	if text := names.Valid(fmt.Sprintf(format, args...)); !slices.Contains(b.Warnings, text) {
		b.Warnings = append(b.Warnings, text)
	}
}
