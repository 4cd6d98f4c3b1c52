//go:build gpu

// Package gpu holds the checks and benchmarks that need a real GPU. The script run, beside this file, builds and starts
// them. Nothing here may skip. Under -test.short, which `run quick` uses, some checks run fewer or smaller cases
// against the same bounds.
package gpu

import (
	"bytes"
	"encoding/json"
	"flag"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/internal/report"
	"github.com/wattwarp/wattwarp/recording"
)

var (
	binFolder  = flag.String("bin", "", "the folder with wattwarp and the compiled workloads")
	workloads  = flag.String("workloads", "", "the folder workloads")
	cuptiPath  = flag.String("cupti", "", "the toolkit's libcupti.so, for the floor")
	moreCUPTIs = flag.String("more-cuptis", "",
		"a pattern that matches other CUPTI libraries to check, in place of Triton's")
	noCounters = flag.Bool("no-counters", false, "record without counters, for checks that run side by side")
)

const defaultTimeout = 5 * time.Minute

func bin(name string, args ...string) []string {
	return append([]string{filepath.Join(*binFolder, name)}, args...)
}

func gpt(args ...string) []string {
	return append([]string{"python3", filepath.Join(*workloads, "gpt.py")}, args...)
}

func freePort(t testing.TB) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().(*net.TCPAddr).Port
}

// torchrun returns the command for a script in workloads. It names a port, because --standalone would need the host's name
// to resolve.
func torchrun(t testing.TB, ranks int, script string, args ...string) []string {
	return append([]string{
		"python3", "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", strconv.Itoa(freePort(t)),
		"--nproc-per-node", strconv.Itoa(ranks), filepath.Join(*workloads, script),
	}, args...)
}

// out returns the path of an output file that is kept after the run.
func out(t testing.TB, name string) string {
	folder := filepath.Join(*binFolder, "out")
	if err := os.MkdirAll(folder, 0o755); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(folder, name)
}

func underFloor(command []string) []string {
	return append([]string{"env", "CUDA_INJECTION64_PATH=" + bin("floor.so")[0], "NVTX_INJECTION64_PATH=" + *cuptiPath},
		command...)
}

func underWattwarp(file string, command []string, flags ...string) []string {
	if *noCounters {
		flags = append(slices.Clip(flags), "--no-counters")
	}
	return slices.Concat(bin("wattwarp", "record", "-f", "-o", file), flags, []string{"--"}, command)
}

// run is a command that has been started.
type run struct {
	t       testing.TB
	cmd     *exec.Cmd
	output  bytes.Buffer
	started time.Time
	took    time.Duration
}

func start(t testing.TB, command []string) *run {
	t.Helper()
	return startWithin(t, defaultTimeout, command)
}

func startWithin(t testing.TB, limit time.Duration, command []string) *run {
	t.Helper()
	r := &run{t: t, cmd: boundedCommand(t, limit, command), started: time.Now()}
	r.cmd.Stdout, r.cmd.Stderr = &r.output, &r.output
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := r.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *run) exits(status int) *run {
	r.t.Helper()
	err := r.cmd.Wait()
	r.took = time.Since(r.started)
	if r.cmd.ProcessState.ExitCode() != status {
		r.t.Errorf("%v: %v, want status %d\n%s", r.cmd.Args, err, status, &r.output)
	}
	return r
}

// numbers returns every value that the output gives as key=value.
func (r *run) numbers(key string) (values []float64) {
	for _, m := range regexp.MustCompile(`\b`+key+`=([\d.]+)`).FindAllStringSubmatch(r.output.String(), -1) {
		v, _ := strconv.ParseFloat(m[1], 64)
		values = append(values, v)
	}
	return values
}

func (r *run) number(key string) float64 {
	r.t.Helper()
	values := r.numbers(key)
	if len(values) == 0 {
		r.t.Errorf("%v printed no %s:\n%s", r.cmd.Args, key, &r.output)
		return 0
	}
	return values[0]
}

type result struct {
	t    testing.TB
	file string
	report.Report
}

func reportOf(t testing.TB, file string, flags ...string) *result {
	t.Helper()
	r := &result{t: t, file: file}
	askJSON(t, &r.Report, append([]string{"report", file}, flags...)...)
	return r
}

// askJSON runs wattwarp and decodes only its stdout, because a slow command prints progress to stderr.
func askJSON(t testing.TB, into any, args ...string) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := boundedCommand(t, defaultTimeout, bin("wattwarp", append(args, "--format", "json")...))
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd.Args, err, &stderr, text)
	}
}

// record records a command that must end with status.
func record(t testing.TB, name string, status int, command []string, flags ...string) *result {
	t.Helper()
	file := out(t, name+".ww")
	start(t, underWattwarp(file, command, flags...)).exits(status)
	return reportOf(t, file)
}

func (r *result) kernel(shortName string) report.Kernel {
	for _, k := range r.Kernels {
		if k.ShortName == shortName {
			return k
		}
	}
	return report.Kernel{}
}

func (r *result) nvtx(name string) report.Range {
	for _, n := range r.Ranges {
		if n.Name == name {
			return n
		}
	}
	return report.Range{GPUNs: new(int64(0)), Kernels: new(int64(0))}
}

func (r *result) counter(name string) float64 {
	for _, c := range r.Counters {
		if c.Name == name && c.Value != nil {
			return *c.Value
		}
	}
	return math.NaN()
}

func (r *result) launches() (n int64) {
	for _, k := range r.Kernels {
		n += k.Launches
	}
	return n
}

// whole checks that nothing is lost. Checks run side by side, so it allows warnings that the GPU is shared or that its
// counters are busy.
func (r *result) whole() *result {
	r.t.Helper()
	warnings := slices.DeleteFunc(slices.Clone(r.Warnings), func(w string) bool {
		return strings.Contains(w, "was shared") || strings.Contains(w, ") has the counter hardware")
	})
	if !r.Complete || r.Lost != (report.Lost{}) || len(warnings) > 0 {
		r.t.Errorf("%s: complete %v, lost %+v, warnings %q", filepath.Base(r.file), r.Complete, r.Lost, warnings)
	}
	return r
}

func rows[T recording.Row](t testing.TB, f *recording.File) (all []T) {
	for row, err := range recording.Rows[T](f) {
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, row)
	}
	return all
}

func (r *result) open() *recording.File {
	f, err := recording.Open(r.file)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = f.Close() })
	return f
}

// recoverPanic turns a panic, as from a null result, into one failure, so that the other checks still run.
func recoverPanic(t *testing.T) {
	if r := recover(); r != nil {
		t.Errorf("FAILED: %v\n%s", r, debug.Stack())
	}
}

// equal and between log what they measured, so that the log of a run has all of its results.
func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("FAILED %s: %v, want %v", what, got, want)
	} else {
		t.Logf("%s: %v", what, got)
	}
}

func between[T int64 | float64](t testing.TB, what string, got, low, high T) {
	t.Helper()
	if got >= low && got <= high {
		t.Logf("%s: %v (%v to %v)", what, got, low, high)
	} else {
		t.Errorf("FAILED %s: %v, want %v to %v", what, got, low, high)
	}
}

func contains(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
		t.Errorf("FAILED to find %q in:\n%s", part, text)
	}
}
