//go:build gpu

package gpu

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/recording"
)

// dutyLoad is a program whose length can be chosen.
type dutyLoad struct {
	command func(folder string, iterations int) []string
	// iterations takes at least 20 s, which has four windows.
	iterations int
	// meanKey names the mean time of an iteration in the program's output.
	meanKey string
	// kernel matches a kernel that runs perIteration times in each iteration.
	kernel       string
	perIteration int
}

// dutyFile returns the recording of run i, which is kept.
func dutyFile(t testing.TB, i int) string { return out(t, fmt.Sprintf("%s-%d.ww", t.Name(), i/2)) }

// commands returns an unprofiled run and a run with --duty for each round. The unprofiled runs can be shorter.
func (l dutyLoad) commands(b *testing.B) (folders []string, commands [][]string) {
	for range *rounds {
		bareFolder, dutyFolder := b.TempDir(), b.TempDir()
		folders = append(folders, bareFolder, dutyFolder)
		commands = append(commands, pinned(l.command(bareFolder, l.iterations/4)),
			pinned(underWattwarp(dutyFile(b, len(commands)+1), l.command(dutyFolder, l.iterations), "--duty", "2%")))
	}
	return folders, commands
}

// take waits for run i of those commands.
func (l dutyLoad) take(s scores, i int, r *run) {
	name := []string{"bare", "duty"}[i%2]
	s.add(name, "mean", r.exits(0).number(l.meanKey))
	r.t.Log(name, regexp.MustCompile(`\w+=[\d.]+`).FindAllString(r.output.String(), -1))
	if name == "duty" {
		result := reportOf(r.t, dutyFile(r.t, i), "--kernel", l.kernel).whole()
		count, truth := result.Kernels[0].Scaled.Count, float64(l.iterations*l.perIteration)
		r.t.Logf("%d detachments; the scaled count is %.3f of the truth (%.3f to %.3f)",
			result.Processes[0].Detachments, count.Value/truth, count.Low/truth, count.High/truth)
		f := result.open()
		for _, edge := range rows[recording.Switch](r.t, f) {
			r.t.Logf("at %.3f s, pause %d: %d launches in %.1f ms",
				float64(edge.Time-f.Run.Start)/1e9, edge.Pause, edge.Launches, float64(edge.CountedNs)/1e6)
		}
		s.add(name, "count", count.Value/truth)
	}
}

func checkDuty(b *testing.B, s scores) {
	between(b, "the mean, over bare", s.median("duty", "mean")/s.median("bare", "mean"), 0, 1.02)
	between(b, "the scaled count, over the truth", s.median("duty", "count"), 0.9, 1.1)
}

func dutyOfStorm(b *testing.B, kernels int, arguments ...string) {
	l := dutyLoad{iterations: kernels, meanKey: "mean_ns", kernel: "tick", perIteration: 1}
	l.command = func(_ string, n int) []string { return append(bin("storm", fmt.Sprint(n), "1"), arguments...) }
	s := scores{}
	_, commands := l.commands(b)
	for i, command := range commands {
		l.take(s, i, start(b, command))
	}
	checkDuty(b, s)
}

func BenchmarkDutyOfLaunches(b *testing.B) { dutyOfStorm(b, 5_400_000) }

func BenchmarkDutyOfGraphs(b *testing.B) { dutyOfStorm(b, 38_000_000, "graph") }

// The start-up of about 3 s either has a window or not, so only a run of a minute can be within 10% both ways.
func dutyOfGPT(b *testing.B, mode string, steps int) scores {
	l := dutyLoad{iterations: steps, meanKey: "mean_ms", kernel: "(?i)gelu", perIteration: 12}
	l.command = func(folder string, n int) []string { return gated(folder, gpt(mode, fmt.Sprint(n))) }
	s := scores{}
	folders, commands := l.commands(b)
	for i, r := range inTurn(b, folders, commands) {
		l.take(s, i, r)
	}
	return s
}

func BenchmarkDutyOfServing(b *testing.B) { checkDuty(b, dutyOfGPT(b, "serve", 120_000)) }

// Eager decoding has the highest overhead for each launch. Its mean differs too much between runs to be compared.
func BenchmarkDutyOfDecoding(b *testing.B) {
	between(b, "the scaled count, over the truth", dutyOfGPT(b, "decode", 16_000).median("duty", "count"), 0.9, 1.1)
}

// stopped records a command, and stops the tracing once it has run for a while. The p5 is then that of the time after.
func stopped(b *testing.B, command []string) *run {
	j := startJob(b, filepath.Join(b.TempDir(), "run.ww"), command, "--no-counters", "-q")
	time.Sleep(time.Second)
	must(b, j.ctl("stop"))
	j.exits(0)
	equal(b, "detachments", reportOf(b, j.file).Processes[0].Detachments, 1)
	return j.run
}

// One process differs from the next by more than the target allows, so plain launches take many rounds.
func BenchmarkStopped(b *testing.B) {
	for _, load := range []struct {
		rounds  int
		command []string
	}{{3 * *rounds, bin("storm", "500000")}, {*rounds, bin("storm", "3500000", "1", "graph")}} {
		s, command := scores{}, pinned(load.command)
		take := func(name string, r *run) {
			s.add(name, "p5", r.number("p5_ns"))
			s.add(name, "mean", r.number("mean_ns"))
		}
		for range load.rounds {
			take("bare", start(b, command).exits(0))
			take("stopped", stopped(b, command))
			take("paused", start(b, wattwarp("--paused").wrap(b.TempDir(), command)).exits(0))
		}
		b.Log(load.command[1:], s)
		between(b, "p5 after a stop, over bare", s.median("stopped", "p5")/s.median("bare", "p5"), 0, 1.01)
		between(b, "p5 before the first start, over bare", s.median("paused", "p5")/s.median("bare", "p5"), 0, 1.01)
		between(b, "the mean then, over the slowest bare", s.median("paused", "mean")/slices.Max(s["bare"]["mean"]), 0, 1.01)
	}
}
