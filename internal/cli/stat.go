//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/wattwarp/wattwarp/counters"
	"github.com/wattwarp/wattwarp/gpu"
	"github.com/wattwarp/wattwarp/internal/cli/doctor"
	"github.com/wattwarp/wattwarp/internal/cli/stat"
	"github.com/wattwarp/wattwarp/internal/format/store"
	"github.com/wattwarp/wattwarp/internal/hardware/eventapi"
	"github.com/wattwarp/wattwarp/internal/hardware/sampling"
	"github.com/wattwarp/wattwarp/internal/nv/cuda"
	"github.com/wattwarp/wattwarp/internal/nv/cupti"
	"github.com/wattwarp/wattwarp/internal/record/capture"
	"github.com/wattwarp/wattwarp/internal/record/collect"
	"github.com/wattwarp/wattwarp/internal/sys/pick"
	"github.com/wattwarp/wattwarp/internal/text/grid"
	"github.com/wattwarp/wattwarp/internal/text/units"
)

const (
	mpowerInterval = 10 * time.Millisecond
	// shortestEnergy is the shortest span that the power sensor, which averages over time, can resolve.
	shortestEnergy = 100 * time.Millisecond
)

// statRun is one run of stat.
type statRun struct {
	stat.Options
	events        eventsFlag
	devices       pick.Devices
	useGPM, force bool
	cupti, output string
	command       []string
	// program counts the command's contexts on GPUs older than Turing.
	program *eventapi.Program

	// file is nil if the output is stdout or stderr.
	file     *store.File
	warnings []string
}

func newStat() *cobra.Command {
	s := &statRun{Options: stat.Options{Format: "table"}}
	cmd := &cobra.Command{
		Use:   "stat [flags] [-- COMMAND [ARG...]]",
		Short: "Count a GPU's events and energy, in total or by interval",
		Long: `Count hardware events, power and energy while a command runs, or until Ctrl-C.

The counts cover the whole GPU, including other processes. The command starts
once sampling is running, and wattwarp exits with the command's status. On
GPUs older than Turing, the counters cover only the command's CUDA context.
` + "`wattwarp list`" + ` shows the events.`,
		Example: `  wattwarp stat -- python train.py
  wattwarp stat -e sm_active,dram_read,power -I 100ms
  wattwarp stat --format mpower -I 1ms -o power.log -- ./solver`,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.VarP(&s.events, "events", "e",
		"the events to count, separated by commas (default: the standard counters, power and energy)")
	flags.VarP(intervalFlag(&s.Interval), "interval", "I",
		"write a row this often, from 1ms; a bare number is milliseconds")
	flags.BoolVar(&s.Cumulative, "cumulative", false, "add running totals to each row")
	flags.BoolVar(&s.PerSM, "per-sm", false, "add the value of each SM, which only GPUs older than Turing have")
	choiceFlag(cmd, &s.Format, "format", "the output format", "table", "json", "csv", "mpower")
	flags.Var(&s.devices, "device", "count only these GPUs: CUDA indexes or UUIDs")
	flags.BoolVar(&s.useGPM, "coarse", false, "use the driver's GPM metrics, and leave the counter hardware free")
	flags.StringVarP(&s.output, "output", "o", "",
		"write to `FILE` instead of stdout; %h, %p and %r are the host, process ID and rank")
	flags.BoolVarP(&s.force, "force", "f", false, "replace the file if it exists")
	cuptiFlag(cmd, &s.cupti)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if s.command = args; len(args) > 0 {
			return runWithStatus(statusWrapperFailure, s.run)(cmd, args)
		}
		return runWithStatus(statusFailure, s.run)(cmd, args)
	}
	return cmd
}

func (s *statRun) warn(text string) {
	if !slices.Contains(s.warnings, text) {
		s.warnings = append(s.warnings, text)
		say("warning: %s", text)
	}
}

func (s *statRun) checkFlags() error {
	if s.Format == "mpower" {
		if len(s.events.names) > 0 || s.Cumulative || s.useGPM {
			return usageError("the mpower format has its own events and no totals; leave out -e, --cumulative and --coarse")
		}
		s.Interval = cmp.Or(s.Interval, mpowerInterval)
		_ = s.events.Set(stat.MPowerEvents) // These event names are valid.
	}
	if s.DefaultEvents = len(s.events.names) == 0; s.Cumulative && s.Interval == 0 {
		return usageError("--cumulative adds totals to the rows of -I; give -I too, as in -I 100ms")
	}
	return nil
}

func (s *statRun) open() (*counters.Set, error) {
	all, err := gpu.Devices()
	if err != nil {
		return nil, err
	}
	chosen, err := pick.Select(&s.devices, all,
		func(d gpu.Device) pick.Device { return pick.Device{Index: d.Index, UUID: d.UUID} })
	if err != nil {
		return nil, err
	}
	opts := counters.Options{Period: s.Interval, Coarse: s.useGPM, PerSM: s.PerSM || s.Format == "mpower"}
	if s.Format == "mpower" && len(chosen) > 1 {
		if !s.devices.All() {
			return nil, usageError("the mpower format holds only one GPU; name one with --device")
		}
		say("the mpower format holds only one GPU, so this is GPU 0; name another with --device")
		opts.Devices = []int{0}
	} else if !s.devices.All() {
		for _, d := range chosen {
			opts.Devices = append(opts.Devices, d.Index)
		}
	}
	if !s.useGPM && (s.DefaultEvents || len(s.events.counters()) > 0) {
		// This selects the CUPTI library for the event set. If there is none, counters.Open reports the error.
		_, _ = sampling.Load(cupti.LikelyTarget(s.cupti, s.command), s.warn)
	}
	set, err := counters.Open(s.events.String(), opts)
	busy := new(gpu.BusyError)
	switch forbidden := errors.Is(err, gpu.ErrForbidden); {
	case forbidden && s.DefaultEvents:
		s.warn(fmt.Sprintf("only the driver's GPM metrics are available, because on %v", err))
		opts.Coarse, s.useGPM = true, true
		return counters.Open("", opts)
	case errors.As(err, &busy) && len(chosen) > 1:
		err = fmt.Errorf("%w. --device leaves that GPU out", err)
		fallthrough
	case forbidden || errors.As(err, &busy):
		if s.Format != "mpower" && slices.ContainsFunc(chosen,
			func(d gpu.Device) bool { return sampling.HasGPM(cuda.BareUUID(d.UUID)) }) {
			err = fmt.Errorf("%w. --coarse gives the GPM metrics, which do not need the counter hardware", err)
		}
	}
	return set, err
}

// create opens the output. It returns the terminal or other stream that the output is, or nil for a regular file.
func (s *statRun) create() (out io.Writer, stream *os.File, err error) {
	switch s.output { // Reopening these would truncate a log file that they are redirected to.
	case "", "-", "/dev/stdout", "/dev/fd/1":
		return os.Stdout, os.Stdout, nil
	case "/dev/stderr", "/dev/fd/2":
		return os.Stderr, os.Stderr, nil
	}
	path, err := capture.ExpandOutput(s.output)
	if err != nil {
		return nil, nil, &exitError{statusUsage, err}
	}
	if s.file, err = store.Create(path, s.force); err != nil {
		return nil, nil, err
	}
	return s.file, s.file.Stream(), nil
}

// commit replaces the earlier output file, if there is one.
func (s *statRun) commit() {
	if s.file != nil {
		s.file.Commit()
	}
}

func (s *statRun) run([]string) error {
	if err := s.checkFlags(); err != nil {
		return err
	}
	if err := asExit(capture.Check(s.command)); err != nil {
		return err
	}
	capture.Detach()
	s.program = &eventapi.Program{
		Command: s.command, CUPTI: s.cupti, Helper: selfCommand(doctor.ProbeCommand, eventsCommand),
		Inject: capture.InjectForEvents,
	}
	s.program.Use()
	defer s.program.Close()
	set, err := s.open()
	if err != nil {
		return err
	}
	defer func() { _ = capture.Contain(func() error { set.Close(); return nil }) }()
	out, stream, err := s.create()
	if err != nil {
		return err
	}
	s.NewPage = func() *grid.Page { return newPage(stream) }
	if isTerminal(stream) {
		s.HeaderEvery = 20
	}
	surviveClosedPipes()
	interrupted, interrupt := context.WithCancel(context.Background())
	if len(s.command) == 0 {
		interrupted, interrupt = signal.NotifyContext(interrupted, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP,
			syscall.SIGQUIT)
	}
	defer interrupt()

	var result capture.Result
	summary := stat.Summary{Command: s.command}
	w, following, err := s.start(set, out, interrupt)
	if err == nil && len(s.command) == 0 {
		s.commit()
		say("counting until Ctrl-C")
		<-interrupted.Done()
	} else if err == nil {
		result, err = s.runCommand(w)
		summary.ExitStatus = &result.Status
	}
	if s.file != nil {
		if _, held := s.file.Held(); err != nil || held && result.NotRun {
			s.file.Discard()
			if err == nil {
				say("%s was not replaced, because exit status %d means that the command could not be run",
					s.file.Name(), result.Status)
				return exitAs(result)
			}
		}
	}
	if err != nil {
		return asExit(err)
	}
	err = capture.Contain(func() error { return s.finish(set, w, following, summary) })
	if err != nil && !errors.Is(err, syscall.EPIPE) {
		if err = fmt.Errorf("the counts could not all be written: %w", err); len(s.command) == 0 {
			return err
		}
		say("warning: %v", err) // The command has run, so its exit status is kept.
	}
	return exitAs(result)
}

// finish stops counting, writes the totals and closes the output.
func (s *statRun) finish(set *counters.Set, w *stat.Writer, following *sync.WaitGroup, summary stat.Summary) (err error) {
	summary.Totals, err = set.Stop()
	following.Wait()
	s.warnOf(err)
	s.warnOfGaps(summary.Totals)
	if s.program.Unused() {
		s.warn("the GPUs older than Turing have no counts, because no process started CUDA with wattwarp's agent; " +
			"run stat inside any container, sudo or job launcher")
	}
	summary.Warnings = s.warnings
	if err = w.End(summary); s.file == nil {
		return err
	}
	err = cmp.Or(err, s.file.Close())
	if relocation := s.file.Relocation(); relocation != "" {
		say("warning: %s", relocation)
	}
	return err
}

// start starts counting, and returns once sampling is running.
func (s *statRun) start(set *counters.Set, out io.Writer, broken func()) (w *stat.Writer, following *sync.WaitGroup,
	err error) {
	var samples <-chan counters.Sample
	if s.Interval > 0 {
		samples, err = set.Stream()
	} else {
		err = set.Start()
	}
	if err != nil {
		return nil, nil, err
	}
	first, _ := set.Read() // A read error persists, and is reported at the end.
	for _, r := range first {
		for _, v := range r.Values {
			if v.Err != nil && (!s.useGPM || !s.DefaultEvents || errors.Is(v.Err, sampling.ErrNoGPM) || v.Unit == "W") {
				s.warn(v.Err.Error())
			}
		}
	}
	s.warnOfOldGPUs(first)
	w, following = stat.NewWriter(out, first, s.Options), new(sync.WaitGroup)
	if s.Interval > 0 {
		following.Go(func() { w.Follow(samples, func() { _, err := set.Read(); s.warnOf(err) }, broken) })
	}
	return w, following, nil
}

func (s *statRun) runCommand(w *stat.Writer) (result capture.Result, err error) {
	late := newLateSignals()
	opts := capture.Options{Command: s.command, Running: s.commit, Ended: late.catch}
	if s.Format == "mpower" {
		opts.BufferBytes, opts.NoTrace, opts.Label = defaultBufferBytes, true, w.Label
		opts.Warn = func(text string) { say("warning: %s", text) }
		opts.Serve = func(c *collect.Collector) func() { return w.FetchLabelsWith(c.Drain) }
		result, err = capture.Run(opts, func() (io.Writer, error) { return io.Discard, nil })
	} else {
		result, err = capture.RunWithoutAgent(opts)
	}
	if err == nil {
		exitWhenStuck(late.interruption(), result)
	}
	return result, err
}

// warnOf prints a warning for each device's error.
func (s *statRun) warnOf(err error) {
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			s.warn(strings.TrimSpace(line))
		}
	}
}

// warnOfOldGPUs gives the caveat of the Events API, and warns if --per-sm has nothing to show.
func (s *statRun) warnOfOldGPUs(first []counters.Reading) {
	for _, r := range first {
		if r.ContextOnly {
			s.warn("on GPUs older than Turing, the counters cover only the command's CUDA context. " + eventapi.Untried +
				", so check it with `wattwarp doctor`")
		}
		if s.PerSM && len(stat.PerSMValues(r)) == 0 {
			s.warn(fmt.Sprintf("GPU %d has no values for each SM; they need a GPU older than Turing, "+
				"and an event that SMs count, such as instructions or active_cycles", r.Device.Index))
		}
	}
}

// warnOfGaps warns about dropped samples, and about a span that is too short for the power sensor.
func (s *statRun) warnOfGaps(totals []counters.Reading) {
	for _, r := range totals {
		span := r.End.Sub(r.Start)
		if r.Lost > 0 {
			remedy := "; if wattwarp was stalled, give it a core that is not busy"
			if r.ContextOnly { // Other warnings give the reasons.
				remedy = ""
			}
			s.warn(fmt.Sprintf("GPU %d has no samples for %s of the %s, so some totals are too low%s",
				r.Device.Index, units.Duration(int64(r.Lost)), units.Duration(int64(span)), remedy))
		}
		if span < shortestEnergy && slices.ContainsFunc(r.Values,
			func(v counters.Value) bool { return v.Err == nil && (v.Unit == "J" || v.Unit == "W") }) {
			s.warn(fmt.Sprintf("under %s is too short for the power sensor, so power and energy are only a rough guide",
				shortestEnergy))
		}
	}
}
