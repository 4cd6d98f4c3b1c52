package aggregate

import (
	"math"
	"sort"

	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// Duty describes the tracing windows of --duty. Both lists are indexed by process.
type Duty struct {
	Windows [][]DutyWindow
	// Eligible has the time that the windows stand for.
	Eligible []timeline.Spans
}

// DutyWindow is one process's part in one of those windows.
type DutyWindow struct {
	// End and Ns are the same for all processes. Ns is the sum of the lengths that their windows should have had.
	End int64
	Ns  float64
	// Weight converts the work in the window to what the process would have done in that length without tracing.
	Weight attribution.Estimate
}

// windowAt returns the window that a launch belongs to. Nothing is known about one after the last.
func (d *Duty) windowAt(process recording.ProcessID, launched int64) DutyWindow {
	windows := d.Windows[process]
	if i := sort.Search(len(windows), func(i int) bool { return windows[i].End >= launched }); i < len(windows) {
		return windows[i]
	}
	return DutyWindow{End: math.MaxInt64, Weight: attribution.Estimate{Value: 1, Low: 1, High: 1}}
}

// DutySpread measures how unevenly a row's time falls among the tracing windows of --duty.
// A recording with such windows is walked as one segment, so the spreads of segments are never merged.
type DutySpread struct {
	// Unweighted is the row's time. All the other times are weighted by their windows.
	Unweighted float64
	// Ns is the time in the current window, which ends at End. Sum and Squares cover the earlier windows.
	End              int64
	Ns, Sum, Squares float64
	// Low and High are the row's time with the lowest and the highest weights.
	Low, High float64
	// TimesLength is the sum of each window's time multiplied by its length.
	TimesLength float64
}

func (d *DutySpread) add(window DutyWindow, ns int64) {
	if window.End != d.End {
		d.Sum, d.Squares = d.Moments()
		d.End, d.Ns = window.End, 0
	}
	weighted := window.Weight.Times(float64(ns))
	d.Unweighted += float64(ns)
	d.Ns += weighted.Value
	d.Low += weighted.Low
	d.High += weighted.High
	d.TimesLength += weighted.Value * window.Ns
}

// Moments returns the sum of the windows' times, and the sum of their squares.
func (d DutySpread) Moments() (sum, squares float64) { return d.Sum + d.Ns, d.Squares + d.Ns*d.Ns }

// combine adds the spread of other work in the same windows. It assumes that the two vary together from window to
// window, which gives the widest interval.
func (d *DutySpread) combine(other DutySpread) {
	sum, squares := d.Moments()
	moreSum, moreSquares := other.Moments()
	norm := math.Sqrt(squares) + math.Sqrt(moreSquares)
	*d = DutySpread{
		Unweighted: d.Unweighted + other.Unweighted, Sum: sum + moreSum, Squares: norm * norm,
		Low: d.Low + other.Low, High: d.High + other.High, TimesLength: d.TimesLength + other.TimesLength,
	}
}
