//go:build gpu

package gpu

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/recording"
)

const (
	frameworkSteps = 20
	// frameworkTimeout is several times what importing and compiling take.
	frameworkTimeout = 150 * time.Second
)

// framework returns the command for one of frameworks.py's workloads.
func framework(t *testing.T, name string) []string {
	if name == "ranks" {
		return torchrun(t, 2, "frameworks.py", name, fmt.Sprint(frameworkSteps))
	}
	return []string{"python3", filepath.Join(*workloads, "frameworks.py"), name, fmt.Sprint(frameworkSteps)}
}

// floorCounts reads a FLOOR_LOG.
func floorCounts(t *testing.T, log string) (bySymbol map[string]int64, byRank map[int]int64) {
	text, err := os.ReadFile(log)
	must(t, err)
	bySymbol, byRank = map[string]int64{}, map[int]int64{}
	for line := range strings.Lines(string(text)) {
		number, symbol, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		rank, err := strconv.Atoi(number)
		must(t, err)
		bySymbol[symbol]++
		byRank[rank]++
	}
	return bySymbol, byRank
}

// matches checks the launches of each symbol.
func (r *result) matches(floor map[string]int64) {
	r.t.Helper()
	recorded, total := map[string]int64{}, int64(0)
	for _, k := range r.Kernels {
		recorded[k.Symbol] += k.Launches
	}
	for _, n := range floor {
		total += n
	}
	between(r.t, "the floor's kernels", total, frameworkSteps, 1e6)
	equal(r.t, "kernels, against the floor's", r.launches(), total)
	if maps.Equal(recorded, floor) {
		return
	}
	either := maps.Clone(floor)
	maps.Copy(either, recorded)
	for _, symbol := range slices.Sorted(maps.Keys(either)) {
		if recorded[symbol] != floor[symbol] {
			r.t.Errorf("FAILED: %d launches, and the floor has %d, of %.200s", recorded[symbol], floor[symbol], symbol)
		}
	}
}

func (r *result) graphKernels() (n int64) {
	f := r.open()
	for _, w := range rows[recording.Work](r.t, f) {
		if w.Node != 0 && f.Ops[w.Op].Kind == recording.OpKernel {
			n++
		}
	}
	return n
}

// Only counts are compared, so all the programs run side by side, and none takes the counter hardware.
func TestFrameworks(t *testing.T) {
	checks := map[string]func(t *testing.T, r *result, floorByRank map[int]int64){
		"jax": func(t *testing.T, r *result, _ map[int]int64) {
			t.Log("kernels in graphs, which is for XLA to choose:", r.graphKernels())
			checkCausality(t, r)
		},
		"cupy": func(t *testing.T, r *result, _ map[int]int64) {
			equal(t, "bump, and kernels in graphs", fmt.Sprint(r.kernel("bump").Launches, r.graphKernels()),
				fmt.Sprint(1+3*frameworkSteps, 3*frameworkSteps))
			checkCausality(t, r)
		},
		"compiled": func(t *testing.T, r *result, _ map[int]int64) {
			// A step has five products and two passes of GELU. The first steps only warm up.
			between(t, "kernels in graphs", r.graphKernels(), 7*(frameworkSteps-3), r.launches())
			equal(t, "steps", r.nvtx("step").Count, frameworkSteps)
			checkCausality(t, r)
		},
		"loader": func(t *testing.T, r *result, _ map[int]int64) {
			equal(t, "processes, and kernels in the steps", fmt.Sprint(len(r.Processes), *r.nvtx("step").Kernels),
				fmt.Sprint(1, frameworkSteps))
			checkCausality(t, r)
		},
		"ranks": checkRanks,
	}
	recorded, floors := map[string]*run{}, map[string]*run{}
	log := func(name string) string { return out(t, name+".floor") }
	for name := range checks {
		_ = os.Remove(log(name))
		recorded[name] = startWithin(t, frameworkTimeout,
			underWattwarp(out(t, name+".ww"), framework(t, name), "--no-counters"))
		// The floor needs no ranges here, and underFloor would load a second CUPTI for them.
		floors[name] = startWithin(t, frameworkTimeout,
			append([]string{"env", "CUDA_INJECTION64_PATH=" + bin("floor.so")[0], "FLOOR_LOG=" + log(name)},
				framework(t, name)...))
	}
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("under wattwarp:\n%s\nunder the floor:\n%s", &recorded[name].output, &floors[name].output)
				}
			})
			defer recoverPanic(t)
			recorded[name].t, floors[name].t = t, t
			recorded[name].exits(0)
			floors[name].exits(0)
			r := reportOf(t, out(t, name+".ww")).whole()
			t.Log(r.Processes)
			bySymbol, byRank := floorCounts(t, log(name))
			r.matches(bySymbol)
			check(t, r, byRank)
		})
	}
}

func checkRanks(t *testing.T, r *result, floor map[int]int64) {
	table := start(t, bin("wattwarp", "report", r.file, "--by", "rank")).exits(0).output.String()
	t.Log(table)
	contains(t, table, "RANK COMPUTE")
	recorded := map[int]int64{}
	for _, rank := range reportOf(t, r.file, "--by", "rank").Ranks {
		recorded[rank.Rank] = *rank.Kernels
	}
	equal(t, "kernels by rank, against the floor's", fmt.Sprint(recorded), fmt.Sprint(floor))
	between(t, "how many more rank 1 has", recorded[1]-recorded[0], frameworkSteps/2, 2*frameworkSteps)
	equal(t, "devices and steps", fmt.Sprint(len(r.Devices), r.nvtx("step").Count), fmt.Sprint(1, 2*frameworkSteps))
}
