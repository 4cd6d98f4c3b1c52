// Package scenario runs the real binary and the real agent against the fake
// libraries, in the situations in which GPU profilers tend to fail.
//
// WATTWARP_TEST_SANITIZE=address,undefined runs them with a sanitized agent. With -short, only shortScenarios run.
package scenario

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/internal/report"
	"github.com/wattwarp/wattwarp/internal/testutil/fake"
	"github.com/wattwarp/wattwarp/recording"
)

var (
	// reader is the binary without the race detector, which makes a report ten times slower. The report's own tests,
	// and the summary after each recording, do run under the race detector.
	binary, reader string
	fakes          fake.Libraries
	sanitizers     = os.Getenv("WATTWARP_TEST_SANITIZE")
)

func TestMain(m *testing.M) {
	flag.Parse()
	folder, err := os.MkdirTemp("", "wattwarp-test-")
	if err == nil {
		err = build(folder)
	}
	status := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		status = m.Run()
	}
	_ = os.RemoveAll(folder)
	os.Exit(status)
}

func build(folder string) (err error) {
	var releases []string
	if testing.Short() {
		releases = []string{"12.1", "12.6", "13.0"}
	}
	if fakes, err = fake.Build(folder, sanitizers, releases...); err != nil {
		return err
	}
	binary = filepath.Join(folder, "wattwarp")
	reader = filepath.Join(folder, "wattwarp")
	if raceEnabled {
		reader = filepath.Join(folder, "reader")
		if err := compile(binary, true); err != nil {
			return err
		}
	}
	return compile(reader, false)
}

func compile(path string, race bool) error {
	// A real toolkit on this machine must stay out of the search.
	cmd := exec.Command("go", "build", "-o", path, fmt.Sprint("-race=", race),
		"-ldflags=-X github.com/wattwarp/wattwarp/internal/nv/cupti.usualRoots=", "../../cmd/wattwarp")
	if !race {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

// host is a machine with fake GPUs, and a folder to work in.
type host struct {
	testing.TB
	dir, state string
	env        []string
}

// newHost returns a host with one GPU and CUPTI 13.0, unless env changes that. It makes the test parallel.
func newHost(t *testing.T, env ...string) *host {
	skipIfNotShortScenario(t)
	t.Parallel()
	return another(t, env...)
}

var dependOnSources = sync.OnceFunc(func() { fake.Depend(".", "../cmd", "../recording", "../gpu", "../counters") })

func another(t testing.TB, env ...string) *host {
	skipIfNotShortScenario(t)
	dependOnSources()
	h := &host{TB: t, dir: t.TempDir(), state: t.TempDir()}
	h.env = []string{
		"PATH=/usr/bin:/bin", "FAKE_STATE=" + h.state, "WATTWARP_GROUP=" + h.state, "APP=" + fakes.App(),
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
		"LD_LIBRARY_PATH=" + fakes.Driver() + ":" + filepath.Dir(fakes.CUPTI("13.0")),
	}
	if sanitizers != "" {
		// The leak checker's guess at where a loaded library keeps its thread-local data can crash it.
		h.env = append(h.env, "WATTWARP_AGENT="+fakes.Agent(),
			"ASAN_OPTIONS=handle_abort=0:quarantine_size_mb=1:max_free_fill_size=64:intercept_tls_get_addr=0")
	}
	h.env = append(h.env, env...)
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }

func (h *host) write(name, content string) string {
	h.Helper()
	h.must(os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	h.must(os.WriteFile(h.path(name), []byte(content), 0o755))
	return h.path(name)
}

func (h *host) read(path string) string {
	h.Helper()
	content, err := os.ReadFile(path)
	h.must(err)
	return string(content)
}

func (h *host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

// output is a buffer that can be read while a process writes it.
type output struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.String()
}

// process is a run of wattwarp, in a process group of its own.
type process struct {
	*host
	cmd            *exec.Cmd
	stdout, stderr output
	status         int
}

func (h *host) command(path string, args ...string) *process {
	p := &process{host: h, cmd: exec.Command(path, args...)}
	p.cmd.Dir = h.dir
	p.cmd.Env = h.env
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return p
}

func (p *process) start() *process {
	p.Helper()
	p.must(p.cmd.Start())
	watchdog := time.AfterFunc(2*time.Minute, func() { _ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) })
	p.Cleanup(func() { watchdog.Stop() })
	return p
}

// wait returns once everything that holds the process's output has ended.
func (p *process) wait() *process {
	p.Helper()
	if err, exit := p.cmd.Wait(), new(exec.ExitError); err != nil && !errors.As(err, &exit) {
		p.Fatal(err)
	}
	p.status = p.cmd.ProcessState.ExitCode()
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		p.status = 128 + int(status.Signal())
	}
	for _, sign := range []string{"Sanitizer", "runtime error", "DATA RACE", "panic:"} {
		if strings.Contains(p.stderr.String(), sign) {
			p.Fatalf("%s", p.stderr.String())
		}
	}
	return p
}

func (h *host) eventually(what string, happened func() bool) {
	h.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.Fatalf("never happened: %s", what)
		}
	}
}

func (p *process) awaitOutput(text string) *process {
	p.Helper()
	p.eventually("output "+text, func() bool { return strings.Contains(p.stdout.String(), text) })
	return p
}

func (p *process) signal(sig syscall.Signal)      { p.must(syscall.Kill(p.cmd.Process.Pid, sig)) }
func (p *process) signalGroup(sig syscall.Signal) { p.must(syscall.Kill(-p.cmd.Process.Pid, sig)) }

func (p *process) exits(status int) *process {
	p.Helper()
	if p.status != status {
		p.Fatalf("%v: exit status %d, want %d\n%s%s", p.cmd.Args[1:], p.status, status, p.stdout.String(),
			p.stderr.String())
	}
	return p
}

func flat(s string) string { return strings.Join(strings.Fields(s), " ") }

func (h *host) contains(what, text string, parts ...string) {
	h.Helper()
	for _, part := range parts {
		if !strings.Contains(flat(text), part) {
			h.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

func (p *process) says(parts ...string) *process {
	p.Helper()
	p.contains("stderr", p.stderr.String(), parts...)
	return p
}

func (p *process) prints(parts ...string) *process {
	p.Helper()
	p.contains("stdout", p.stdout.String(), parts...)
	return p
}

func (h *host) wattwarp(args ...string) *process {
	h.Helper()
	if len(args) > 0 && args[0] == "report" {
		return h.command(reader, args...).start().wait()
	}
	return h.command(binary, args...).start().wait()
}

func app(script string) []string { return append([]string{fakes.App()}, strings.Fields(script)...) }

func shell(script string) []string { return []string{"sh", "-c", script} }

// startRecord records a command into run.ww.
func (h *host) startRecord(command []string, flags ...string) *process {
	h.Helper()
	return h.command(binary,
		slices.Concat([]string{"record", "-f", "-o", "run.ww"}, flags, []string{"--"}, command)...).start()
}

func (h *host) record(command []string, flags ...string) *process {
	h.Helper()
	return h.startRecord(command, flags...).wait()
}

// result is a report of run.ww, as a user's program would get it.
type result struct {
	*host
	report.Report
}

func (h *host) report(flags ...string) *result { return h.reportOf("run.ww", flags...) }

func (h *host) reportOf(file string, flags ...string) *result {
	h.Helper()
	r := &result{host: h}
	p := h.wattwarp(append([]string{"report", file, "--format", "json"}, flags...)...).exits(0)
	h.must(json.Unmarshal([]byte(p.stdout.String()), &r.Report))
	return r
}

// trace records a script that must succeed, and reports it.
func (h *host) trace(script string, flags ...string) *result {
	h.Helper()
	h.record(app(script), flags...).exits(0)
	return h.report()
}

func (r *result) kernel(name string) report.Kernel {
	r.Helper()
	for _, k := range r.Kernels {
		if k.Name == name {
			return k
		}
	}
	r.Fatalf("no kernel %q in %+v; warnings: %q", name, r.Kernels, r.Warnings)
	return report.Kernel{}
}

func (r *result) nvtx(name string) report.Range {
	r.Helper()
	for _, n := range r.Ranges {
		if n.Name == name {
			return n
		}
	}
	r.Fatalf("no range %q in %+v", name, r.Ranges)
	return report.Range{}
}

func (r *result) launches(name string, want int64) *result {
	r.Helper()
	equal(r, "launches of "+name, r.kernel(name).Launches, want)
	return r
}

// clean checks that nothing is lost or warned of.
func (r *result) clean() *result {
	r.Helper()
	if !r.Complete || r.Lost != (report.Lost{}) || len(r.Warnings) > 0 {
		r.Errorf("complete %v, lost %+v, warnings %q", r.Complete, r.Lost, r.Warnings)
	}
	return r
}

func (r *result) warns(parts ...string) *result {
	r.Helper()
	r.contains("warnings", strings.Join(r.Warnings, "\n"), parts...)
	return r
}

type tester interface {
	Helper()
	Errorf(string, ...any)
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func between[T int64 | float64](t tester, what string, got, low, high T) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %v, want %v to %v", what, got, low, high)
	}
}

func (h *host) open() *recording.File {
	h.Helper()
	f, err := recording.Open(h.path("run.ww"))
	h.must(err)
	h.Cleanup(func() { _ = f.Close() })
	return f
}

// eventuallyInFile waits until something holds for the recording as it stands.
func (h *host) eventuallyInFile(what string, holds func(*recording.File) bool) {
	h.Helper()
	h.eventually(what, func() bool {
		f, err := recording.Open(h.path("run.ww"))
		if err != nil {
			return false
		}
		defer f.Close()
		return holds(f)
	})
}

func rows[T recording.Row](h *host, f *recording.File) (all []T) {
	h.Helper()
	for row, err := range recording.Rows[T](f) {
		h.must(err)
		all = append(all, row)
	}
	return all
}
