package aggregate

import (
	"math"
	"sort"

	"github.com/wattwarp/wattwarp/internal/timeline"
)

// Duty describes the tracing windows of --duty.
type Duty struct {
	Windows []DutyWindow
	// Eligible has, by process, the time that the windows stand for.
	Eligible []timeline.Spans
}

// DutyWindow is one of those windows, which all processes have at the same time.
type DutyWindow struct {
	End int64
	// Weight is 1, or less if the window lasted longer than it should have.
	Weight float64
	// Ns is its weighted length, summed over the processes.
	Ns float64
}

// windowAt returns the window that a launch belongs to. Nothing is known about one after the last.
func (d *Duty) windowAt(launched int64) DutyWindow {
	if i := sort.Search(len(d.Windows), func(i int) bool { return d.Windows[i].End >= launched }); i < len(d.Windows) {
		return d.Windows[i]
	}
	return DutyWindow{End: math.MaxInt64, Weight: 1}
}

// DutySpread measures how unevenly a row's time falls among the tracing windows of --duty.
// A recording with such windows is walked as one segment, so the spreads of segments are never merged.
type DutySpread struct {
	// Unweighted is the row's time. All the other times are weighted by their windows.
	Unweighted float64
	// Ns is the time in the current window, which ends at End. Sum and Squares cover the earlier windows.
	End              int64
	Ns, Sum, Squares float64
	// TimesLength is the sum of each window's time multiplied by its length.
	TimesLength float64
}

func (d *DutySpread) add(window DutyWindow, ns int64) {
	if window.End != d.End {
		d.Sum, d.Squares = d.Moments()
		d.End, d.Ns = window.End, 0
	}
	weighted := window.Weight * float64(ns)
	d.Unweighted += float64(ns)
	d.Ns += weighted
	d.TimesLength += weighted * window.Ns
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
		TimesLength: d.TimesLength + other.TimesLength,
	}
}
