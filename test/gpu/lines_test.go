//go:build gpu

package gpu

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/wattwarp/wattwarp/internal/report"
	"github.com/wattwarp/wattwarp/recording"
)

const lineSteps = 40

func linesProgram(mode string) []string {
	return []string{"python3", filepath.Join(*workloads, "lines.py"), mode, fmt.Sprint(lineSteps)}
}

// linesMatching returns the locations of a workload's lines, such as "lines.py:7", by the first submatch of a pattern.
func linesMatching(t testing.TB, file, pattern string) map[string][]string {
	text, err := os.ReadFile(filepath.Join(*workloads, file))
	must(t, err)
	found := map[string][]string{}
	for i, line := range strings.Split(string(text), "\n") {
		if m := regexp.MustCompile(pattern).FindStringSubmatch(line); m != nil {
			found[m[1]] = append(found[m[1]], fmt.Sprintf("%s:%d", file, i+1))
		}
	}
	if len(found) == 0 {
		t.Fatalf("no line of %s matches %s", file, pattern)
	}
	return found
}

func location(p report.Place) string {
	if p.File == nil || p.Line == nil {
		return ""
	}
	return fmt.Sprintf("%s:%d", filepath.Base(*p.File), *p.Line)
}

// shareOfLines returns the share of the GPU time that is in the rows that keep accepts. It is NaN without any work.
func (r *result) shareOfLines(keep func(l *report.Line) bool) float64 {
	var kept, all float64
	for _, l := range r.Lines {
		all += float64(l.GPUNs)
		if keep(&l) {
			kept += float64(l.GPUNs)
		}
	}
	return kept / all
}

// kernelsAreAt checks that the kernels that match each pattern are charged to the pattern's locations.
func (r *result) kernelsAreAt(locations map[string][]string) {
	for pattern, want := range locations {
		only := reportOf(r.t, r.file, "--kernel", pattern)
		between(r.t, fmt.Sprintf("the share of %s at %v", pattern, want),
			only.shareOfLines(func(l *report.Line) bool { return slices.Contains(want, location(l.Place)) }), 0.98, 1)
	}
}

func TestLinesOfKnownPrograms(t *testing.T) {
	modes := []string{"eager", "graph", "compiled", "jax", "cupy", "triton", "numba"}
	if testing.Short() {
		modes = modes[:2]
	}
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			defer recoverPanic(t)
			r := record(t, "lines-"+mode, 0, linesProgram(mode), "--no-counters").whole()
			r.kernelsAreAt(linesMatching(t, "lines.py", "# "+mode+" kernel: (.*)"))
			between(t, "the share of GPU time that has a line",
				r.shareOfLines(func(l *report.Line) bool { return strings.HasPrefix(location(l.Place), "lines.py:") }), 0.98, 1)
			operatorOf := func(kernel string) string {
				l := reportOf(t, r.file, "--kernel", kernel).Lines[0]
				return *l.Op + " " + *cmp.Or(l.Phase, new(""))
			}
			switch mode {
			case "eager":
				equal(t, "the origin of the sine's gradient", operatorOf("cos_kernel"), "aten::sin backward")
				contains(t, operatorOf("FusedAdam|FusedOptimizer"), "optimizer")
			case "graph":
				equal(t, "kernels in the captured range forward", *r.nvtx("forward").Kernels, 2*lineSteps)
				equal(t, "kernels in both captured ranges, which are all that were replayed",
					*r.nvtx("forward").Kernels+*r.nvtx("backward").Kernels, *r.nvtx("replay").Kernels)
			case "compiled":
				contains(t, operatorOf("triton_.*tanh"), "aten::tanh")
			case "jax":
				contains(t, operatorOf("tanh"), "tanh")
			}
		})
	}
}

func TestLinesOfModels(t *testing.T) {
	for _, m := range []struct {
		name    string
		command []string
		// files matches the files that may have the lines.
		files string
	}{
		{"train", gpt("train", "20"), `/gpt\.py$`},
		{"serve", gpt("serve", "200"), `/gpt\.py$`},
		{"decode", gpt("decode", "300"), `/gpt\.py$`}, // This is long enough for the operators to come from the agent's table.
		{"resnet", []string{"python3", filepath.Join(*workloads, "resnet.py"), "20"}, `/resnet\.py$`},
		{"generate", linesProgram("generate"), `/transformers/|/lines\.py$`},
	} {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			defer recoverPanic(t)
			r := record(t, "lines-"+m.name, 0, m.command, "--no-counters").whole()
			// The line that replays a graph must not get the graph's work.
			replay := linesMatching(t, "gpt.py", `graph\.(replay)`)["replay"]
			between(t, "the share of GPU time that has a line and an operator", r.shareOfLines(func(l *report.Line) bool {
				return l.File != nil && regexp.MustCompile(m.files).MatchString(*l.File) && l.Checksum != nil &&
					l.Op != nil && strings.HasPrefix(*l.Op, "aten::") && !slices.Contains(replay, location(l.Place))
			}), 0.98, 1)
			if m.name == "train" || m.name == "serve" {
				r.kernelsAreAt(map[string][]string{"(?i)gelu": linesMatching(t, "gpt.py", `(F\.gelu)`)["F.gelu"]})
			}
		})
	}
}

func TestLinesOfCompiledModels(t *testing.T) {
	for _, mode := range []string{"compiled", "jax"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			defer recoverPanic(t)
			command := []string{"python3", filepath.Join(*workloads, "models.py"), mode, "100"}
			r := record(t, "model-"+mode, 0, command, "--no-counters").whole()
			between(t, "the share of GPU time that has a line and an operator", r.shareOfLines(func(l *report.Line) bool {
				return strings.HasPrefix(location(l.Place), "models.py:") && l.Op != nil
			}), 0.98, 1)
			r.kernelsAreAt(linesMatching(t, "models.py", "# "+mode+": (.*)"))
		})
	}
	t.Run("autotuned", func(t *testing.T) {
		t.Parallel()
		defer recoverPanic(t)
		command := []string{"env", "XLA_FLAGS=--xla_gpu_autotune_level=4", "python3", filepath.Join(*workloads, "models.py"), "jax", "100"}
		r := record(t, "model-autotuned", 0, command, "--no-counters").whole()
		between(t, "the share of GPU time that has a line", r.shareOfLines(func(l *report.Line) bool {
			return strings.HasPrefix(location(l.Place), "models.py:")
		}), 0.98, 1)
	})
}

func TestLinesOfChildGraphs(t *testing.T) {
	r := record(t, "lines-children", 0, bin("children"), "--no-counters").whole()
	r.kernelsAreAt(linesMatching(t, "children.cu", `// kernel: (\w+)`))
}

func TestLinesOfTruth(t *testing.T) {
	r := record(t, "lines-truth", 0, bin("truth", "copy+fma+wait:100"), "--no-counters").whole()
	r.kernelsAreAt(linesMatching(t, "truth.cu", `(\w+)<<<`))
}

func TestOperatorsMatchTorchProfiler(t *testing.T) {
	defer recoverPanic(t)
	const steps = 60
	output := start(t, gpt("train", fmt.Sprint(steps), "operators")).exits(0).output.String()
	theirs := map[string]float64{}
	for _, m := range regexp.MustCompile(`operator (\S+) self_us=([\d.]+)`).FindAllStringSubmatch(output, -1) {
		microseconds, _ := strconv.ParseFloat(m[2], 64)
		theirs[m[1]] = microseconds * 1000 / steps
	}
	file := record(t, "operators", 0, gpt("train", fmt.Sprint(steps)), "--no-counters").whole().file
	r := reportOf(t, file, "--range", "train")
	ours := map[string]float64{}
	for _, op := range r.Operators {
		for _, inner := range op.Inner {
			ours[*cmp.Or(inner.Name, new(""))] += float64(inner.GPUNs) / float64(r.nvtx("train").Count)
		}
	}
	longest := slices.SortedFunc(maps.Keys(theirs), func(a, b string) int { return cmp.Compare(theirs[b], theirs[a]) })
	for _, name := range longest[:10] {
		between(t, name+" over torch.profiler's", ours[name]/theirs[name], 0.98, 1.02)
	}
}

func TestPlantedFaultsNameTheirLines(t *testing.T) {
	defer recoverPanic(t)
	file := out(t, "faults.ww")
	program := start(t, underWattwarp(file, linesProgram("faults"), "--no-counters")).exits(0)
	r := reportOf(t, file).whole()
	planted := linesMatching(t, "lines.py", `# fault: (\w+)`)
	idleMs := map[string]float64{}
	for _, l := range r.Lines {
		idleMs[location(l.Place)] += float64(l.IdleNs) / 1e6
	}
	between(t, "the sleep's idle time over the truth", idleMs[planted["sleep"][0]]/(15*lineSteps), 0.85, 1.15)
	between(t, "the loader's idle time over the truth", idleMs[planted["loader"][0]]/program.number("loading_ms"), 0.85, 1.15)
	var growing []string
	for _, l := range r.Memory[0].Lines {
		if l.Growing {
			growing = append(growing, location(l.Place))
		}
	}
	equal(t, "the lines whose memory keeps growing", strings.Join(growing, " "), planted["leak"][0])
}

func TestEveryKindOfAllocation(t *testing.T) {
	defer recoverPanic(t)
	r := record(t, "blocks", 0, bin("blocks"), "--no-counters").whole()
	var changes []string
	for _, a := range rows[recording.Allocation](t, r.open()) {
		changes = append(changes, fmt.Sprintf("%c%g", "+-"[a.Freed], float64(a.Bytes)/(1<<20)))
	}
	equal(t, "the allocations in MiB", strings.Join(changes, " "), "+2 +4 +6 +8 +10 +12 -2 -4 -6 -8 -10 -12 +16")
	leak := linesMatching(t, "blocks.cu", `(&leaked)`)["&leaked"][0]
	equal(t, "whether the leak is at "+leak, slices.ContainsFunc(r.Memory[0].Lines, func(l report.MemoryLine) bool {
		return location(l.Place) == leak && l.EndBytes == 16<<20
	}), true)
}
