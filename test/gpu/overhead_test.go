//go:build gpu

package gpu

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/wattwarp/wattwarp/internal/testutil/budget"
)

// Hosts are noisy, so contenders are pinned to the same cores and take turns, and each result is the median over the
// rounds.
var (
	rounds  = flag.Int("rounds", 3, "how many times each contender runs")
	steps   = flag.Int("steps", 200, "the steps of gpt.py train in each run")
	cores   = flag.String("cores", "4-7", "the cores to pin to, as taskset takes them")
	peers   = flag.Bool("peers", true, "run the other profilers too")
	eachRun = flag.Bool("each-run", false, "print each run's results as they come")
	also    = flag.String("also", "", "flags for a second contender of wattwarp's on PyTorch, such as --no-counters")
)

// A contender wraps a command so that its output goes into folder.
type contender struct {
	name string
	wrap func(folder string, command []string) []string
}

func wattwarp(flags ...string) contender {
	return contender{strings.Join(append([]string{"wattwarp"}, flags...), " "),
		func(folder string, command []string) []string {
			return underWattwarp(filepath.Join(folder, "run.ww"), command, flags...)
		}}
}

// inProcess is a profiler that gpt.py starts itself.
func inProcess(name, argument string) contender {
	return contender{name, func(folder string, command []string) []string {
		return slices.Concat([]string{"env", "TMPDIR=" + folder}, command, []string{argument})
	}}
}

var (
	bare  = contender{"bare", func(_ string, command []string) []string { return command }}
	floor = contender{"floor", func(_ string, command []string) []string { return underFloor(command) }}
	nsys  = contender{"Nsight Systems", func(folder string, command []string) []string {
		path, err := exec.LookPath("nsys")
		if inside, _ := filepath.Glob("/opt/nvidia/nsight-compute/*/host/target-linux-*/nsys"); err != nil &&
			len(inside) > 0 {
			path = inside[0]
		}
		// The copy that comes with Nsight Compute records, but fails to convert what it recorded.
		return slices.Concat([]string{"sh", "-c", `"$@" || true`, "sh", path, "profile", "-t", "cuda,nvtx", "-s", "none",
			"--cpuctxsw", "none",
			"--cuda-graph-trace", "node", "-o", filepath.Join(folder, "run")}, command)
	}}
)

// andPeers adds other profilers to the contenders, unless -peers is false.
func andPeers(contenders []contender, others ...contender) []contender {
	if !*peers {
		return contenders
	}
	return append(contenders, others...)
}

// scores holds each round's results, by contender and key.
type scores map[string]map[string][]float64

func (s scores) add(contender, key string, v float64) {
	if s[contender] == nil {
		s[contender] = map[string][]float64{}
	}
	s[contender][key] = append(s[contender][key], v)
}

func (s scores) median(contender, key string) float64 {
	v := slices.Sorted(slices.Values(s[contender][key]))
	return (v[len(v)/2] + v[(len(v)-1)/2]) / 2
}

func (s scores) take(c contender, r *run, folder string, keys []string) {
	r.exits(0)
	for _, key := range keys {
		s.add(c.name, key, r.number(key))
	}
	s.add(c.name, "seconds", r.took.Seconds())
	if *eachRun {
		fmt.Printf("  %s, %.1f s: %s\n", c.name, r.took.Seconds(),
			regexp.MustCompile(`\w+=[\d.]+`).FindAllString(r.output.String(), -1))
	}
	size := int64(0)
	for _, pattern := range []string{"run.*", "gpt-*"} {
		files, _ := filepath.Glob(filepath.Join(folder, pattern))
		for _, file := range files {
			if info, err := os.Stat(file); err == nil {
				size += info.Size()
			}
		}
	}
	s.add(c.name, "bytes", float64(size))
	if strings.HasPrefix(c.name, "wattwarp") && !strings.Contains(c.name, "--duty") &&
		!strings.Contains(c.name, "--paused") {
		samples, err := budget.SampleBytes(filepath.Join(folder, "run.ww")) // They have a budget of their own.
		must(r.t, err)
		s.add(c.name, "bytes_per_kernel",
			float64(size-samples)/float64(reportOf(r.t, filepath.Join(folder, "run.ww")).whole().launches()))
	}
}

func (s scores) print(b *testing.B, contenders []contender, keys []string) {
	fmt.Println(b.Name())
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, c := range contenders {
		fmt.Fprintf(w, "  %s", c.name)
		for _, key := range keys {
			fmt.Fprintf(w, "\t%s %.6g (%.5g to %.5g)", key, s.median(c.name, key), slices.Min(s[c.name][key]),
				slices.Max(s[c.name][key]))
		}
		fmt.Fprintf(w, "\t%.2f s\t%.0f B\n", s.median(c.name, "seconds"), s.median(c.name, "bytes"))
	}
	_ = w.Flush()
}

func pinned(command []string) []string { return append([]string{"taskset", "-c", *cores}, command...) }

// rotated starts each round with another contender.
func rotated(contenders []contender, round int) []contender {
	n := round % len(contenders)
	return slices.Concat(contenders[n:], contenders[:n])
}

// race compares the contenders on a native program. Nsight Systems adds seconds to each run, so it runs only in the
// first -rounds rounds.
func race(b *testing.B, times int, contenders []contender, command []string, keys ...string) scores {
	s := scores{}
	for round := range times {
		for _, c := range rotated(contenders, round) {
			if folder := b.TempDir(); c.name != nsys.name || round < *rounds {
				s.take(c, start(b, pinned(c.wrap(folder, command))), folder, keys)
			}
		}
	}
	s.print(b, contenders, keys)
	return s
}

func racePyTorch(b *testing.B, times int, args ...string) scores {
	forPyTorch := andPeers([]contender{bare, floor, wattwarp()}, nsys, inProcess("torch.profiler", "kineto"),
		inProcess("torch.profiler with stacks", "stacks"), inProcess("Proton", "proton"))
	if *also != "" {
		forPyTorch = append(forPyTorch, wattwarp(strings.Fields(*also)...))
	}
	return raceGated(b, times, forPyTorch, args...)
}

// raceGated has the contenders import PyTorch side by side, and then run gpt.py in turn.
func raceGated(b *testing.B, times int, forPyTorch []contender, args ...string) scores {
	s, keys := scores{}, []string{"p5_ms", "mean_ms", "rss_mib"}
	for round := range times {
		var folders []string
		var commands [][]string
		contenders := rotated(forPyTorch, round)
		for i, c := range contenders {
			folders = append(folders, b.TempDir())
			commands = append(commands, pinned(c.wrap(folders[i], gated(folders[i], gpt(args...)))))
		}
		for i, r := range inTurn(b, folders, commands) {
			s.take(contenders[i], r, folders[i], keys)
		}
	}
	s.print(b, forPyTorch, keys)
	return s
}

func BenchmarkTrivial(b *testing.B) {
	s := race(b, *rounds+2, []contender{bare, wattwarp(), wattwarp("--no-counters")}, bin("storm", "500"))
	between(b, "seconds added", s.median("wattwarp", "seconds")-s.median("bare", "seconds"), -1, 1.5)
	between(b, "without counters", s.median("wattwarp --no-counters", "seconds")-s.median("bare", "seconds"), -1, 0.5)
}

func BenchmarkStorm(b *testing.B) {
	// One process differs from the next by as much as the target allows, so this takes many.
	const noStacks = "wattwarp --no-stacks"
	s := race(b, 24**rounds, andPeers([]contender{floor, wattwarp(), wattwarp("--no-stacks")}, bare, nsys),
		bin("storm", "75000"), "p5_ns", "mean_ns")
	between(b, "p5 over the floor's", s.median("wattwarp", "p5_ns")/s.median("floor", "p5_ns"), 0, 1.08)
	between(b, "the same without stacks", s.median(noStacks, "p5_ns")/s.median("floor", "p5_ns"), 0, 1.03)
	between(b, "bytes per kernel", s.median("wattwarp", "bytes_per_kernel"), 0, 12)
	between(b, "the same without stacks", s.median(noStacks, "bytes_per_kernel"), 0, 10)
}

func BenchmarkGraphs(b *testing.B) {
	s := race(b, *rounds, []contender{bare, floor, wattwarp(), wattwarp("--no-counters"), wattwarp("--graphs", "whole")},
		bin("storm", "500000", "1", "graph"), "p5_ns", "mean_ns")
	between(b, "p5 over the floor's", s.median("wattwarp", "p5_ns")/s.median("floor", "p5_ns"), 0, 1.03)
	between(b, "bytes per kernel", s.median("wattwarp", "bytes_per_kernel"), 0, 10)
}

// On a slow host the start of a step waits for Python, and the floor then shows how much of a miss is CUPTI's.
func BenchmarkTrain(b *testing.B) {
	s := racePyTorch(b, *rounds, "train", fmt.Sprint(*steps))
	for _, key := range []string{"p5_ms", "mean_ms"} {
		b.Logf("the floor's %s over bare: %.3f", key, s.median("floor", key)/s.median("bare", key))
		between(b, key+" over bare", s.median("wattwarp", key)/s.median("bare", key), 0, 1.02)
	}
	between(b, "p5 over the floor's", s.median("wattwarp", "p5_ms")/s.median("floor", "p5_ms"), 0, 1.005)
	checkSpace(b, s)
}

func checkSpace(b *testing.B, s scores) {
	between(b, "MiB added to the program", s.median("wattwarp", "rss_mib")-s.median("bare", "rss_mib"), -64, 40)
	between(b, "bytes per kernel", s.median("wattwarp", "bytes_per_kernel"), 0, 12)
}

// Decoding is bound by launches, so it shows the overhead of capturing stacks and operators.
func BenchmarkDecode(b *testing.B) {
	s := racePyTorch(b, *rounds, "decode", "600")
	between(b, "p5 over the floor's", s.median("wattwarp", "p5_ms")/s.median("floor", "p5_ms"), 0, 1.07)
	checkSpace(b, s)
}

// The floor shows how much of the overhead of a graph's nodes is CUPTI's.
func BenchmarkServe(b *testing.B) {
	s := raceGated(b, *rounds, []contender{bare, floor, wattwarp(), wattwarp("--graphs", "whole")}, "serve", "3000")
	between(b, "p5 over the floor's", s.median("wattwarp", "p5_ms")/s.median("floor", "p5_ms"), 0, 1.03)
}
