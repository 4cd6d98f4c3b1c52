//go:build linux

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/format/chunk"
	"github.com/wattwarp/wattwarp/internal/record/collect"
	"github.com/wattwarp/wattwarp/internal/record/control"
	"github.com/wattwarp/wattwarp/internal/record/flight"
)

func (r *recorder) addScheduleFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&r.Paused, "paused", false, "record only power and ranges until wattwarp ctl start")
	flags.Var(durationFlag(&r.Delay, time.Millisecond), "delay", "stay paused for this long, then start tracing")
	flags.Var(durationFlag(&r.Duration, time.Millisecond), "duration",
		"stop tracing after this long, while the program keeps running")
	flags.Var(rangeNameFlag(&r.CaptureRange), "capture-range",
		"trace only inside the NVTX range with this name, or DOMAIN:NAME")
	flags.BoolVar(&r.CaptureAPI, "capture-api", false, "trace only between cudaProfilerStart and cudaProfilerStop")
	flags.Var(dutyFlag(&r.Duty), "duty", "trace this percentage of the time, such as 2%, in short windows")
	flags.BoolVar(&r.StayAttached, "stay-attached", false,
		"keep CUPTI attached from start to end, for programs whose kernels wait for the host")
	flags.Var(durationFlag(&r.keep, time.Second), "keep-last", "keep only the last part of the run, of this length")
}

func (r *recorder) checkSchedule() error {
	switch {
	case r.Paused && r.Delay > 0:
		return usageError("--paused waits for `wattwarp ctl start`, but --delay starts tracing after a time; leave one out")
	case r.CaptureRange != "" && r.CaptureAPI:
		return usageError("--capture-range and --capture-api both select when to trace; leave one out")
	case r.NoTrace && r.Schedule != (collect.Schedule{}):
		return usageError("--paused, --delay, --duration, --duty, --stay-attached and the --capture flags select when to trace, " +
			"but --no-trace turns tracing off; leave one out")
	}
	if r.Duty > 0 {
		r.LongestPeriod = r.keep / 2 // What is kept must contain a window.
	}
	return nil
}

// durationFlag parses a duration, or a bare number of seconds, that must not be shorter than least.
func durationFlag(value *time.Duration, least time.Duration) *funcFlag {
	return &funcFlag{kind: "duration", parse: func(text string) error {
		if offsetFlag(value).Set(text) != nil || *value < least {
			return fmt.Errorf("write a time of at least %s, such as 30s or 5m", least)
		}
		return nil
	}}
}

func dutyFlag(value *float64) *funcFlag {
	return &funcFlag{kind: "percent", parse: func(text string) error {
		number, marked := strings.CutSuffix(strings.TrimSpace(text), "%")
		percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || !marked || !(percent >= 0.01 && percent <= 100) {
			return errors.New("write a percentage with the % sign, from 0.01% to 100%")
		}
		if *value = percent / 100; percent == 100 {
			*value = 0
		}
		return nil
	}}
}

func rangeNameFlag(value *string) *funcFlag {
	return &funcFlag{kind: "name", parse: func(text string) error {
		if *value = text; text == "" || len(text) >= wire.MaxRangeName {
			return fmt.Errorf("give the range's name, of 1 to %d bytes", wire.MaxRangeName-1)
		}
		return nil
	}}
}

// ctlOpenTimeout is how long the file is kept unchanged after a reply, so that ctl can open it.
const ctlOpenTimeout = 2 * time.Second

// serve handles ctl's requests for the collector, until stop is called.
func (r *recorder) serve(c *collect.Collector) (stop func()) {
	output, _ := filepath.Abs(r.file.Name()) // The path is only displayed.
	stop, err := control.Serve(func(ctx context.Context, request control.Request) control.Reply {
		if keeper, ok := r.file.(*flight.Keeper); ok && request.Verb == control.Profile {
			defer time.AfterFunc(ctlOpenTimeout, keeper.Hold()) // ctl reads the results from the file.
		}
		if request.Verb == control.Settle || request.Verb == control.Profile {
			r.file.Commit() // ctl reads the file next.
		}
		reply, err := handleRequest(ctx, c, request)
		if err != nil {
			reply.Error = err.Error()
		}
		reply.PID = os.Getpid()
		reply.Command = r.Command
		reply.Output = output
		reply.State = c.State()
		reply.Keep = r.keep
		reply.Began = c.Began()
		reply.Source = r.file.Source()
		return reply
	})
	if err != nil {
		c.Note(fmt.Sprintf("`wattwarp ctl` cannot reach this job: %v", err))
		return func() {}
	}
	return stop
}

func handleRequest(ctx context.Context, c *collect.Collector, request control.Request) (reply control.Reply, err error) {
	switch request.Verb {
	case control.Status:
	case control.Start:
		err = c.Resume()
	case control.Stop:
		err = c.Pause()
	case control.Mark:
		c.Mark(request.Text)
	case control.Settle:
		now, unfinished, err := c.Settle()
		return control.Reply{Time: now, Unfinished: chunk.AppendRows(nil, chunk.RowsOf(unfinished))}, err
	case control.Profile:
		var profile profileFlags
		if err := json.Unmarshal([]byte(request.Text), &profile); err != nil {
			return reply, err
		}
		order, err := profile.request()
		if err != nil {
			return reply, err
		}
		m, err := c.Measure(ctx, order)
		return control.Reply{Time: m.Since, Failures: m.Failures, Warnings: m.Warnings}, err
	default:
		err = fmt.Errorf("the job's wattwarp is %s, which does not support %q", version(), request.Verb)
	}
	return reply, err
}
