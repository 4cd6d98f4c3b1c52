package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/wattwarp/wattwarp/internal/grid"
	"github.com/wattwarp/wattwarp/internal/names"
	"github.com/wattwarp/wattwarp/internal/units"
	"github.com/wattwarp/wattwarp/recording"
)

// Exact is one measurement by range profiling.
type Exact struct {
	// Kind is "kernel", "range" or "launches".
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Symbol    string `json:"symbol"`
	ShortName string `json:"short_name"`
	// Grid and Block are a kernel's.
	Grid     *[3]uint32          `json:"grid"`
	Block    *[3]uint32          `json:"block"`
	Device   string              `json:"device"`
	PID      int                 `json:"pid"`
	StartNs  int64               `json:"start_ns"`
	Launches uint32              `json:"launches"`
	Passes   uint32              `json:"passes"`
	Counters map[string]Estimate `json:"counters"`
}

var exactKinds = map[recording.ExactKind]string{recording.ExactKernel: "kernel", recording.ExactRange: "range", recording.ExactLaunches: "launches"}

// exactMetric is one of those that were measured, which are kept in the order that they were asked for.
type exactMetric struct{ name, unit string }

// adds reports whether its values can be summed over launches.
func (m exactMetric) adds() bool {
	return strings.HasSuffix(m.name, ".sum") || !strings.Contains(m.name, "__") && !strings.ContainsAny(m.unit, "%/")
}

func (t *tally) describeExact() error {
	t.Exact = []Exact{}
	var last recording.Exact
	return each(t.builder, func(row *recording.Exact) {
		op, value := &t.f.Ops[row.Op], row.Value()
		if !t.asked.Has(row.Start) || !t.selected[row.Device] || !t.keepsExact(row) || math.IsNaN(value) || math.IsInf(value, 0) {
			return
		}
		if len(t.Exact) == 0 || row.Start != last.Start || row.Process != last.Process || row.Device != last.Device {
			e := Exact{
				Kind: cmp.Or(exactKinds[row.Kind], "other"), Name: t.text(op.Name), ShortName: t.text(op.Name), Device: t.f.Devices[row.Device].UUID,
				PID: t.f.Processes[row.Process].PID, StartNs: row.Start - t.f.Run.Start, Launches: row.Launches, Passes: row.Passes, Counters: map[string]Estimate{},
			}
			if row.Kind == recording.ExactKernel {
				k := t.kernel(op.Name)
				e.Name, e.Symbol, e.ShortName = k.Name, k.Symbol, k.ShortName
				e.Grid, e.Block = &[3]uint32{op.GridX, op.GridY, op.GridZ}, &[3]uint32{op.BlockX, op.BlockY, op.BlockZ}
			}
			t.Exact = append(t.Exact, e)
		}
		metric := exactMetric{t.text(row.Metric), t.text(row.Unit)}
		if !slices.Contains(t.exactMetrics, metric) {
			t.exactMetrics = append(t.exactMetrics, metric)
		}
		t.Exact[len(t.Exact)-1].Counters[metric.name], last = Estimate{Value: value, Low: value, High: value}, *row
	})
}

func (t *tally) keepsExact(row *recording.Exact) bool {
	name := t.f.Ops[row.Op].Name
	if row.Kind == recording.ExactKernel {
		return t.opts.Range == nil && t.kernel(name).kept
	}
	return t.opts.Kernel == nil && (t.opts.Range == nil || t.opts.Range.MatchString(t.f.Strings[name]))
}

// spread is a metric's values over some measurements.
type spread struct{ n, sum, least, most float64 }

func (s *spread) add(v float64) {
	if s.n == 0 {
		s.least, s.most = v, v
	}
	s.n, s.sum, s.least, s.most = s.n+1, s.sum+v, min(s.least, v), max(s.most, v)
}

// alike is the measurements of one name and shape.
type alike struct {
	Exact
	count   int64
	metrics map[string]*spread
}

type shapeKey struct {
	name        string
	grid, block [3]uint32
}

// groupExact keeps the order of the first of each.
func (r *Report) groupExact() (groups []*alike) {
	index := map[shapeKey]*alike{}
	for _, e := range r.Exact {
		key := shapeKey{e.Kind + e.Name, orZero(e.Grid), orZero(e.Block)}
		if e.Kind == exactKinds[recording.ExactLaunches] { // No two are of the same work.
			key.name += fmt.Sprint(len(groups))
		}
		if index[key] == nil {
			index[key] = &alike{Exact: e, metrics: map[string]*spread{}}
			groups = append(groups, index[key])
		}
		g := index[key]
		g.count++
		for name, v := range e.Counters {
			g.metrics[name] = cmp.Or(g.metrics[name], new(spread))
			g.metrics[name].add(v.Value)
		}
	}
	return groups
}

// A launch that was not measured is taken to be within this share of those of its shape that were.
const unmeasuredError = 0.05

// lendExact gives a kernel that has no sampled counters its exact ones, if each of its shapes was
// measured. They are exact totals only if every launch was.
func (t *tally) lendExact() {
	if len(t.Exact) == 0 {
		return
	}
	measured, launched := map[shapeKey]*alike{}, map[string]map[shapeKey]float64{}
	for _, g := range t.groupExact() {
		if g.Grid != nil {
			measured[shapeKey{g.Name, *g.Grid, *g.Block}] = g
		}
	}
	for id, sum := range t.ops {
		if op := &t.f.Ops[id]; sum.kernel != nil && sum.count > 0 {
			name := sum.kernel.Name
			if launched[name] == nil {
				launched[name] = map[shapeKey]float64{}
			}
			launched[name][shapeKey{name, [3]uint32{op.GridX, op.GridY, op.GridZ}, [3]uint32{op.BlockX, op.BlockY, op.BlockZ}}] += float64(sum.count)
		}
	}
	for i := range t.Kernels {
		k, totals := &t.Kernels[i], map[string]Estimate{}
		for _, m := range t.exactMetrics {
			if total, ok := m.over(launched[k.Name], measured); ok {
				totals[m.name] = total
			}
		}
		if len(k.Counters) == 0 && len(totals) > 0 {
			k.Counters, k.lent, k.Note = totals, true, ""
		}
	}
}

// over returns a metric's total over so many launches of each shape, or for a ratio its mean.
func (m exactMetric) over(launched map[shapeKey]float64, measured map[shapeKey]*alike) (total Estimate, ok bool) {
	var all spread
	launches := 0.0
	for _, shape := range slices.SortedFunc(maps.Keys(launched), func(a, b shapeKey) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
		if measured[shape] == nil || measured[shape].metrics[m.name] == nil {
			return total, false
		}
		s, n := measured[shape].metrics[m.name], launched[shape]
		sum, rest := s.sum*min(n/s.n, 1), max(n-s.n, 0)
		total.Value += sum + rest*s.sum/s.n
		total.Low += sum + rest*s.least*(1-unmeasuredError)
		total.High += sum + rest*s.most*(1+unmeasuredError)
		all.add(s.least)
		all.add(s.most)
		launches += n
	}
	if !m.adds() && launches > 0 { // However the launches are weighted, it lies among them.
		total = total.Times(1 / launches)
		total.Low, total.High = min(total.Low, all.least), max(total.High, all.most)
	}
	return total, launches > 0
}

func dimensions(d *[3]uint32) string {
	return strings.TrimSuffix(strings.TrimSuffix(fmt.Sprintf("%d×%d×%d", d[0], d[1], d[2]), "×1"), "×1")
}

func (g *alike) title() string {
	switch {
	case g.Grid != nil:
		return fmt.Sprintf("%s, %s blocks of %s: %s", g.ShortName, dimensions(g.Grid), dimensions(g.Block), units.Plural(g.count, "launch", "launches"))
	case g.Kind == exactKinds[recording.ExactRange]:
		return fmt.Sprintf("range %s, of %s: %s", g.Name, units.Plural(int(g.Launches), "launch", "launches"), units.Plural(g.count, "measurement", "measurements"))
	}
	return units.Plural(int(g.Launches), "launch", "launches") + " as one range"
}

func (t tabler) exact() {
	groups := t.groupExact()
	shown := groups[:min(len(groups), cmp.Or(t.top, map[bool]int{true: overviewExact, false: len(groups)}[t.view == Overview]))]
	for _, g := range shown {
		var rows [][]string
		for _, m := range t.exactMetrics {
			if s := g.metrics[m.name]; s != nil {
				rows = append(rows, []string{m.name, units.Measure(s.sum/s.n, m.unit), units.Measure(s.least, m.unit), units.Measure(s.most, m.unit)})
			}
		}
		header := []string{"METRIC", "MEAN", "LEAST", "MOST"}
		if g.count == 1 {
			header = []string{"METRIC", "VALUE"}
		}
		for i := range rows {
			rows[i] = rows[i][:len(header)]
		}
		t.page.Gap()
		t.page.Paragraph(grid.Bold, "EXACT: ", names.Printable(g.title())+", in "+units.Plural(int(g.Passes), "pass", "passes"))
		t.page.Table(header, rows)
	}
	if rest := len(groups) - len(shown); rest > 0 {
		t.page.Line(grid.Dim, fmt.Sprintf("%s more: --by %s", units.Count(rest), ByExact))
	}
}
