package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/wattwarp/wattwarp/internal/capture"
	"github.com/wattwarp/wattwarp/internal/collect"
	"github.com/wattwarp/wattwarp/internal/demo"
	"github.com/wattwarp/wattwarp/internal/nv/cuda"
	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/internal/ring"
	"github.com/wattwarp/wattwarp/recording"
)

// ProbeCommand is the hidden command that runs Probe.
const ProbeCommand = "__probe"

// probePatience allows for a first start of the driver on a large host.
const probePatience = time.Minute

type loaded struct{ Path, Version string }

type counters struct{ Sampling, Ranges Check }

// ask runs Probe in a child process and decodes its answer.
func ask(opts Options, answer any, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), probePatience)
	defer cancel()
	command := opts.Self(append([]string{ProbeCommand}, args...)...)
	out, err := exec.CommandContext(ctx, command[0], command[1:]...).Output()
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return errors.New("it hung")
	case errors.As(err, &exit) && exit.ExitCode() == 1:
		return errors.New(complaint(exit.Stderr))
	case exit != nil:
		return errors.New("it crashed")
	case err != nil:
		return err
	}
	return json.Unmarshal(out, answer)
}

func complaint(stderr []byte) string {
	line, _, _ := strings.Cut(strings.TrimSpace(string(stderr)), "\n")
	return cmp.Or(strings.TrimPrefix(line, "wattwarp: "), "it crashed")
}

// Probe is the child's side of ask and of examineTracing. Its arguments are what
// to probe, a CUPTI and a number.
func Probe(args []string, out io.Writer) error {
	if len(args) != 3 {
		return errors.New("want three arguments")
	}
	number, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	switch args[0] {
	case "kernel":
		time.AfterFunc(probePatience, func() { panic("the test kernel hung") })
		return demo.Probe(number)
	case "load":
		lib, err := cupti.Load(args[1], cuda.Version(number))
		if err != nil {
			return err
		}
		return json.NewEncoder(out).Encode(loaded{lib.Path, lib.Version.String()})
	}
	found, err := probeCounters(args[1], number)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(found)
}

func probeCounters(path string, device int) (found counters, err error) {
	driver, err := cuda.Load()
	if err != nil {
		return found, err
	}
	if _, err := driver.Devices(); err != nil {
		return found, err
	}
	lib, err := cupti.Load(path, 0)
	if err != nil {
		return found, err
	}
	found.Sampling = counterCheck(lib.ProbeSampling(device), "12.6")
	ctx, err := driver.Open(device)
	if err != nil {
		found.Ranges = fails(err, contextRemedy)
		return found, nil
	}
	found.Ranges = counterCheck(lib.ProbeRanges(device, ctx), "12.6 Update 2")
	return found, ctx.Close()
}

const contextRemedy = "the GPU may be full or in exclusive use; see nvidia-smi, and try again when it is free"

func counterCheck(err error, since string) Check {
	switch {
	case err == nil:
		return works("")
	case errors.Is(err, cupti.ErrForbidden):
		return fails(err, "run as root or with CAP_SYS_ADMIN, or have the nvidia module loaded with NVreg_RestrictProfilingToAdminUsers=0")
	case errors.Is(err, cupti.ErrBusy):
		return fails(err, "wait for it to end; if it is DCGM, `dcgmi profile --pause` frees the hardware")
	case errors.Is(err, cupti.ErrTooOld):
		return fails(err, "install CUPTI "+since+" or later")
	case errors.Is(err, cupti.ErrUnsupported):
		return fails(err, "use another GPU for counters; tracing and power do not need them")
	}
	return fails(err, "use the CUPTI of the driver's own CUDA version, with the libnvperf libraries that come beside it")
}

// examineTracing records one kernel and looks for it in the recording.
func examineTracing(opts Options, candidate string, device int) Check {
	var file, stderr bytes.Buffer
	run := capture.Options{
		Command: opts.Self(ProbeCommand, "kernel", candidate, strconv.Itoa(device)), Stdout: io.Discard, Stderr: &stderr,
		Options: collect.Options{BufferBytes: ring.MinBytes, Warn: func(string) {}},
	}
	if strings.Contains(candidate, "/") {
		run.CUPTI = candidate
	}
	result, err := capture.Run(run, func() (io.Writer, error) { return &file, nil })
	if err != nil {
		return fails(err, "mend that, then run doctor again")
	}
	if result.Status != 0 {
		return fails("a test kernel could not run: "+complaint(stderr.Bytes()), contextRemedy)
	}
	f, err := recording.NewFile(bytes.NewReader(file.Bytes()), int64(file.Len()))
	if err != nil {
		return fails(err, "report this as a bug in wattwarp")
	}
	for w, err := range recording.Rows[recording.Work](f) {
		if err == nil && w.Timing == recording.TimingValid && f.Strings[f.Ops[w.Op].Name] == demo.ProbeKernel {
			return works("")
		}
	}
	reason := "a test kernel ran, and CUPTI did not report it"
	for _, note := range f.Notes {
		reason = fmt.Sprintf("%s; %s", reason, note.Text)
	}
	return fails(reason, "use a CUPTI that is at least as new as this GPU, and name it with --cupti")
}
