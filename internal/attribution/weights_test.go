package attribution

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/wattwarp/wattwarp/internal/timeline"
	"github.com/wattwarp/wattwarp/recording"
)

// soloEquations returns an equation in the unit model's weights for each load of workloads/units.cu. Its utilizations come
// from the steady mix, and its power from a run alone. Each equation is divided by that power.
func soloEquations(t *testing.T, folder string) (rows [][]float64, targets []float64, d *device) {
	var solos []struct {
		Load, Symbol               string
		Watts, MHz, KernelNs, Busy float64
	}
	text, err := os.ReadFile(folder + "units-solo.json")
	if err != nil || json.Unmarshal(text, &solos) != nil {
		t.Fatal(err)
	}
	f, err := recording.Open(folder + "units.ww")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	m := newWholeModel(f)
	if err := m.fit(t.Context(), timeline.NewIndex(f)); err != nil {
		t.Fatal(err)
	}
	d = m.devices[0]
	mostSampled := map[string]*group{}
	for _, g := range d.groups[1:] {
		if symbol := f.Strings[g.config.family.name]; mostSampled[symbol] == nil || g.sampled.Ns > mostSampled[symbol].sampled.Ns {
			mostSampled[symbol] = g
		}
	}
	idleWatts := (solos[0].Watts + solos[len(solos)-1].Watts) / 2
	for _, s := range solos[1 : len(solos)-1] {
		if s.Load == "fp32_lanes" { // The model has no counter for idle lanes, and takes every warp to be full.
			continue
		}
		g := mostSampled[s.Symbol]
		l, _ := d.loadOf(&m.catalog, g)
		utilization, _ := l.byUnit()
		clock, pace := s.MHz/d.clocks.fastestMHz, g.sampled.Ns/g.sampled.Launches/s.KernelNs
		row := utilization[:]
		floats.Scale(s.Busy*pace*workScaleAt(clock)/clock/s.Watts, row)
		row[dram] /= workScaleAt(clock) / clock
		row[l2Awake] *= clock / pace
		rows = append(rows, row)
		targets = append(targets, 1-idleWatts*baseScaleAt(clock)/s.Watts)
	}
	return rows, targets, d
}

func TestBuiltInWeightsAreTheFitOfTheUnitKernels(t *testing.T) {
	t.Run("H100", func(t *testing.T) { checkFit(t, "../../test/accuracy/testdata/h100/") })
	t.Run("H200", func(t *testing.T) { checkFit(t, "../../test/accuracy/testdata/") })
}

// The fit is non-negative least squares by coordinate descent, with Huber's weights. Those keep the loads with quiet data,
// which draw far less than the same work on real data, from pulling the weights down.
func checkFit(t *testing.T, folder string) {
	const outlier = 0.05
	rows, targets, d := soloEquations(t, folder)
	var watts [numComponents]float64
	for range 2000 {
		for component := issue; component <= dram; component++ {
			var slope, curvature float64
			for i, row := range rows {
				residual := targets[i] - floats.Dot(row, watts[:])
				weight := min(1, outlier/math.Abs(residual))
				slope += weight * row[component] * residual
				curvature += weight * row[component] * row[component]
			}
			watts[component] = max(watts[component]+slope/curvature, 0)
		}
	}
	for component := issue; component <= dram; component++ {
		share := watts[component] / d.power.ratedWatts
		fit := fmt.Sprintf("%s: %.3f", calibrationKeys[component], share)
		if builtIn := d.power.watts[component] / d.power.ratedWatts; math.Abs(builtIn-share) > 0.005+0.02*share {
			t.Errorf("%s, but the built-in share is %.3f", fit, builtIn)
		} else {
			t.Log(fit)
		}
	}
}
