//go:build linux

package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wattwarp/wattwarp/internal/cli/doctor"
	"github.com/wattwarp/wattwarp/internal/export"
	"github.com/wattwarp/wattwarp/internal/hardware/event"
	"github.com/wattwarp/wattwarp/internal/nv/cuda"
	"github.com/wattwarp/wattwarp/internal/record/capture"
	"github.com/wattwarp/wattwarp/internal/record/demo"
	"github.com/wattwarp/wattwarp/internal/report"
	"github.com/wattwarp/wattwarp/internal/sys/pick"
)

const workloadCommand, calibrationCommand = "__workload", "__calibration"

func newDemo() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Record a built-in workload and show its report",
		Long: `Record a built-in workload for two seconds and show its report.

Without a GPU, demo shows the report of a real PyTorch training run instead.`,
		Args: cobra.NoArgs,
	}
	r := newRecorder(cmd, "save the recording as `FILE`")
	var show reportOutput
	var devices pick.Devices
	show.addFlags(cmd)
	cmd.Flags().Var(&devices, "device", "run on the first of these GPUs: CUDA indexes or UUIDs")
	cmd.RunE = runWithStatus(statusFailure, func([]string) error {
		if err := show.check(); err != nil {
			return err
		}
		path, err := capture.ExpandOutput(r.output)
		if err != nil {
			return &exitError{statusUsage, err}
		}
		record := func() ([]byte, error) {
			gpus, driver := doctor.GPUs()
			if !driver.Works {
				say("there is no GPU to run on (%s), so this is a real recording that comes with wattwarp", driver.Reason)
				return demo.Recording, nil
			}
			// The workload has three different phases, and one of them can pass for the steps.
			show.whole = show.view != report.ByStep
			return recordDemo(r.Options, gpus, &devices)
		}
		return showDemo(export.Output{Path: path, Force: r.force}, &show, report.Options{Devices: devices}, record)
	})
	return cmd
}

func recordDemo(opts capture.Options, gpus []cuda.Device, asked *pick.Devices) ([]byte, error) {
	gpus, err := cuda.Select(gpus, asked)
	if err != nil {
		return nil, err
	}
	say("recording the built-in workload on GPU %d", gpus[0].Index)
	return recordWorkload(opts, workloadCommand, gpus[0].Index)
}

func recordWorkload(opts capture.Options, command string, device int) ([]byte, error) {
	opts.Counters = event.Recorded()
	opts.Command, opts.Shown = selfCommand(command, strconv.Itoa(device)), []string{"wattwarp", "demo"}
	opts.Warn = func(string) {} // The report includes the warnings.
	var file bytes.Buffer
	result, err := capture.Run(opts, func() (io.Writer, error) { return &file, nil })
	if err == nil && result.Status != 0 {
		err = fmt.Errorf("the built-in workload ended with status %d; run `wattwarp doctor`", result.Status)
	}
	return file.Bytes(), err
}

func newWorkload(name string, run func(device int) error) *cobra.Command {
	return childCommand(name, func(args []string) error {
		device, err := strconv.Atoi(strings.Join(args, " "))
		if err != nil {
			return errors.New("want a device number")
		}
		return run(device)
	})
}
