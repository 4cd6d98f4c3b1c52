// Package stat formats an event set's samples and totals as a table, JSON, CSV or mPower text.
package stat

import (
	"bytes"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/wattwarp/wattwarp/counters"
	"github.com/wattwarp/wattwarp/internal/text/grid"
)

// atomicWrite is PIPE_BUF, the largest write that a pipe takes atomically. Staying under it keeps the command's output
// from landing inside a line.
const atomicWrite = 4096

// Options controls the output.
type Options struct {
	// Format is table, json, csv or mpower.
	Format string
	// Interval is the length of each sample, or 0 if only totals are written. Cumulative adds running totals to each
	// sample.
	Interval   time.Duration
	Cumulative bool
	// PerSM adds the values of each SM.
	PerSM bool
	// HeaderEvery is the number of rows after which a table's header is repeated, or 0 for never.
	HeaderEvery int
	// DefaultEvents is true if the user named no events, in which case a table's rows show only some of them.
	DefaultEvents bool
	// NewPage returns a page with the width and color support of the output.
	NewPage func() *grid.Page
}

// Summary holds the results at the end of a run.
type Summary struct {
	Totals   []counters.Reading
	Warnings []string
	Command  []string
	// ExitStatus is the command's exit status, or nil if there was no command.
	ExitStatus *int
}

type format interface {
	row(counters.Sample)
	end(Summary)
}

// Writer writes the output of one run. Only Label may be called concurrently with another method.
type Writer struct {
	Options
	labels labelQueue
	source labelSource

	out      io.Writer
	merger   merger
	format   format
	lines    bytes.Buffer
	err      error
	origin   time.Time
	columns  []counters.Value
	multiGPU bool
}

// NewWriter returns a writer for an event set that has just started. first is the set's first reading.
func NewWriter(out io.Writer, first []counters.Reading, opts Options) *Writer {
	w := &Writer{Options: opts, out: out, origin: first[0].Start, multiGPU: len(first) > 1}
	w.merger = merger{interval: opts.Interval, latest: map[int]time.Time{}}
	for _, r := range first {
		w.merger.latest[r.Device.Index] = r.Start
		if r.Start.Before(w.origin) {
			w.origin = r.Start
		}
		for _, v := range r.Values {
			if !slices.ContainsFunc(w.columns, func(c counters.Value) bool { return c.Event == v.Event }) {
				w.columns = append(w.columns, v)
			}
		}
	}
	switch opts.Format {
	case "json":
		w.format = jsonFormat{w}
	case "csv":
		w.format = newCSV(w)
	case "mpower":
		w.format = newMPower(w)
	default:
		w.format = newTable(w, first)
	}
	return w
}

// Follow writes samples in time order until the channel closes. It calls lost when samples were dropped. If writing
// fails, it calls broken and keeps draining the channel.
func (w *Writer) Follow(samples <-chan counters.Sample, lost, broken func()) {
	for s := range samples {
		if s.Lost > 0 {
			lost()
		}
		for _, due := range w.merger.add(s) {
			w.format.row(due)
		}
		if len(samples) == 0 || w.lines.Len() > atomicWrite/2 {
			w.flush()
			if w.err != nil {
				broken()
			}
		}
	}
	for _, s := range w.merger.waiting {
		w.format.row(s)
	}
}

// End writes the remaining output, and returns the first write error.
func (w *Writer) End(s Summary) error {
	w.format.end(s)
	w.flush()
	return w.err
}

func (w *Writer) flush() {
	for w.err == nil && w.lines.Len() > 0 {
		n := w.lines.Len()
		if whole := bytes.LastIndexByte(w.lines.Bytes()[:min(n, atomicWrite)], '\n'); whole >= 0 {
			n = whole + 1
		}
		_, w.err = w.out.Write(w.lines.Next(n))
	}
	w.lines.Reset()
}

// cells returns a reading's value in each column, or NaN.
func cells(columns []counters.Value, r counters.Reading) []float64 {
	values := make([]float64, len(columns))
	for i, c := range columns {
		values[i] = math.NaN()
		if k := slices.IndexFunc(r.Values, func(v counters.Value) bool { return v.Event == c.Event }); k >= 0 {
			values[i] = r.Values[k].Value
		}
	}
	return values
}

// PerSMValues returns the values of each SM for the events of a reading that have them.
func PerSMValues(r counters.Reading) map[string][]float64 {
	lists := map[string][]float64{}
	for _, v := range r.Values {
		if list := r.PerSM(v.Event); list != nil {
			lists[v.Event] = list
		}
	}
	return lists
}

// smCells is like cells, and returns a row for each SM, or none.
func smCells(columns []counters.Value, r counters.Reading) (rows [][]float64) {
	lists := PerSMValues(r)
	if len(lists) == 0 {
		return nil
	}
	for sm := range r.Device.Multiprocessors {
		row := make([]float64, len(columns))
		for i, c := range columns {
			row[i] = math.NaN()
			if list := lists[c.Event]; list != nil {
				row[i] = list[sm]
			}
		}
		rows = append(rows, row)
	}
	return rows
}

// tidy removes floating-point noise, keeping seven significant digits and every digit of a large count.
func tidy(v float64) float64 {
	if math.Abs(v) < 1e6 {
		v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 7, 64), 64)
		return v
	}
	return math.Round(v)
}

func plain(v float64) string { return strconv.FormatFloat(tidy(v), 'f', -1, 64) }

func known(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }
