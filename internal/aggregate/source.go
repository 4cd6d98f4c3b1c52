package aggregate

import (
	"context"
	"maps"
	"regexp"
	"sync"

	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/collective"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// Source makes the aggregates of one recording. It fits the model once, and is safe for concurrent use.
type Source struct {
	// Names has the distinct names of the recording's work, and WorkOf has the index in Names of each op.
	Names  []*timeline.WorkName
	WorkOf []WorkID
	// HasCollectives means that the recording has kernels that communicate, or calls of NCCL.
	HasCollectives bool

	f      *recording.File
	index  *timeline.Index
	shards []*timeline.Index
	cache  *recordingCache
	// ranks is indexed by process.
	ranks []int

	mu    sync.Mutex
	model *attribution.Model
}

// devicesPerWalk is the number of devices in a shard. A walk holds a few decoded chunks for each of its devices.
const devicesPerWalk = 16

// NewSource names the recording's work. The cache may be nil.
func NewSource(index *timeline.Index, cache *Cache) *Source {
	f := index.File
	s := &Source{f: f, index: index, cache: cache.of(index), WorkOf: make([]WorkID, len(f.Ops)), ranks: timeline.Ranks(f)}
	s.shards = index.Shards(devicesPerWalk)
	workNames, ids := timeline.NewWorkNames(f), map[*timeline.WorkName]WorkID{}
	for op := range f.Ops {
		name := workNames.Of(&recording.Work{Op: recording.OpID(op)})
		id, known := ids[name]
		if !known {
			id = WorkID(len(s.Names))
			ids[name] = id
			s.Names = append(s.Names, name)
		}
		s.WorkOf[op] = id
		s.HasCollectives = s.HasCollectives || name.Collective
	}
	s.HasCollectives = s.HasCollectives || timeline.UsesNCCL(f)
	return s
}

// Model returns the model of the whole recording. The first call fits it, unless the cache has it.
func (s *Source) Model(ctx context.Context) (*attribution.Model, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.model != nil {
		return s.model, nil
	}
	var whole struct {
		Model       *attribution.Saved
		Checkpoints []timeline.Checkpoint
	}
	var err error
	if s.cache.load("model", &whole) {
		s.index.SetCheckpoints(whole.Checkpoints)
	} else {
		if whole.Model, err = attribution.Fit(ctx, s.index); err == nil && s.cache != nil {
			whole.Checkpoints, err = s.index.Checkpoints(ctx)
		}
		if err != nil {
			return nil, err
		}
		s.cache.store("model", &whole)
	}
	s.model, err = attribution.NewModel(s.index, whole.Model)
	return s.model, err
}

// Request says what to add up.
type Request struct {
	Selection *timeline.Selection
	// Kernel keeps the kernels whose name matches. Range keeps the work that was launched in ranges that match.
	Kernel, Range *regexp.Regexp
	// NoRangeCounters allows ranges to get energy but no counters, which saves memory if there are very many.
	NoRangeCounters bool
	// Steps, unless it is nil, is the rule for [Aggregate.Steps]. AllSteps lifts the bound on the length of that log.
	Steps    *timeline.StepRule
	AllSteps bool
	// Only, unless it is nil, keeps the work and the idle time of some steps.
	Only *StepFilter
	// Duty is nil unless the recording was traced in windows.
	Duty *Duty
	// Throttled has, by device, the times in which the clocks were held down.
	Throttled []timeline.Spans
	// Spill, unless it is nil, bounds the memory for the logs of collectives.
	Spill *collective.Spill
	// Progress, if set, is called now and then with the share that is done. Calls do not overlap.
	Progress func(float64)
}

// manyStrings is the number of strings from which a recording may have too many ranges for their counters.
const manyStrings = 50_000

// skipsRangeCounters ignores the request if the counters take little memory, so that all commands can share cached segments.
func (s *Source) skipsRangeCounters(r *Request) bool {
	return r.NoRangeCounters && len(s.f.Strings) >= manyStrings
}

// Segment is a part of a window, with the energy that was measured in it.
type Segment struct {
	timeline.Window
	// Measured has the devices that are selected.
	Measured map[recording.DeviceID]attribution.Measured
}

// Segments divides the window of a request. The caller fills in the measured energy and passes them to [Source.Sum].
func (s *Source) Segments(model *attribution.Model, r *Request) []Segment {
	windows := []timeline.Window{timeline.Everything}
	if r.Duty == nil {
		windows = s.index.Segments(r.Selection.Asked, model.BlockNs(), len(s.shards))
	}
	segments := make([]Segment, len(windows))
	for i, w := range windows {
		segments[i] = Segment{w, map[recording.DeviceID]attribution.Measured{}}
	}
	return segments
}

// Sum returns the aggregate of a request.
func (s *Source) Sum(ctx context.Context, r *Request, segments []Segment) (*Aggregate, error) {
	defer s.cache.trim()
	if r.Only != nil {
		return s.sumOnly(ctx, r, segments)
	}
	return s.sumShards(ctx, r, s.shards, segments)
}

func (s *Source) sumShards(ctx context.Context, r *Request, shards []*timeline.Index, segments []Segment) (*Aggregate, error) {
	model, err := s.Model(ctx)
	if err != nil {
		return nil, err
	}
	var pieces []piece
	for shard := range shards {
		for _, segment := range segments {
			pieces = append(pieces, pieceOf(shards, shard, segment))
		}
	}
	total := newAggregate(s.f)
	if r.Steps != nil {
		total.Steps = &timeline.StepLog{Rule: *r.Steps}
	}
	progress := newProgress(r.Progress, len(pieces))
	sumOne := func(ctx context.Context, p piece) (*Aggregate, error) {
		report := progress.ofPiece()
		defer report(1)
		return s.sumPiece(ctx, model, r, shards[p.Shard], p, report)
	}
	err = timeline.InParallel(ctx, pieces, sumOne, func(next *Aggregate) {
		if len(pieces) == 1 {
			total = next
		} else {
			total.merge(next)
		}
		if r.Spill != nil {
			r.Spill.Bound(&total.Collectives.Logs)
		}
	})
	if err != nil {
		return nil, err
	}
	total.Captures.Mark(total.Labels)
	return total, nil
}

// piece is one segment of one shard. It is the unit that is walked and cached.
type piece struct {
	Segment
	Shard int
}

func pieceOf(shards []*timeline.Index, shard int, segment Segment) piece {
	segment.Measured = maps.Clone(segment.Measured)
	maps.DeleteFunc(segment.Measured, func(id recording.DeviceID, _ attribution.Measured) bool {
		return !shards[shard].HasDevice(id)
	})
	return piece{segment, shard}
}

// maxCachedLabels keeps a recording with a range name for each request out of the cache. Its pieces take longer to
// store and load than to walk.
const maxCachedLabels = 20_000

func (s *Source) sumPiece(
	ctx context.Context, model *attribution.Model, r *Request, shard *timeline.Index, p piece, progress func(float64),
) (*Aggregate, error) {
	window := r.Selection.Asked
	// A piece's sums are the same in every window that holds all that the piece depends on.
	cacheable := p.Window != timeline.Everything && window.Holds(p.Window) && r.Only == nil
	key := pieceKey{p, r.Selection.Chosen, patternText(r.Kernel), patternText(r.Range), s.skipsRangeCounters(r)}
	cached := new(Aggregate)
	if cacheable && s.cache.load(key, cached) && window.Holds(cached.Reach) && cached.hasStepsFor(r, s.stepLimit(r, p.Window)) {
		return cached, nil
	}
	var w *walker
	err := shard.WalkSegment(ctx, window, p.Window, func(t *timeline.Timeline) timeline.Visitor {
		w = s.newWalker(t, r, model.NewLedger(p.Measured))
		w.onProgress = func() { progress(t.Progress()) }
		return w
	})
	if err == nil {
		err = w.addSeries(ctx, shard.File)
	}
	if err != nil {
		return nil, err
	}
	w.finish()
	if cacheable && window.Holds(w.Reach) && w.DamagedRows == 0 && len(w.Labels) <= maxCachedLabels {
		s.cache.store(key, w.Aggregate)
	}
	return w.Aggregate, nil
}

// pieceKey is all that a piece's aggregate depends on, apart from the recording.
type pieceKey struct {
	Piece           piece
	Devices         []bool
	Kernel, Range   *string
	NoRangeCounters bool
}

func patternText(pattern *regexp.Regexp) *string {
	if pattern == nil {
		return nil
	}
	return new(pattern.String())
}
