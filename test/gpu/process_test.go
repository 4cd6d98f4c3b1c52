//go:build gpu

package gpu

import (
	"bytes"
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// boundedCommand returns a command that is killed, with all of its descendants, at the timeout or when the test ends.
//
// A process group would not reach them all: torchrun starts a session for each rank. So the descendants are found by
// a unique variable in the environment that they inherit.
func boundedCommand(t testing.TB, timeout time.Duration, command []string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	tag := "WATTWARP_TEST_" + rand.Text() + "=1"
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(os.Environ(), tag)
	cmd.WaitDelay = 5 * time.Second
	cmd.Cancel = func() error {
		err := cmd.Process.Kill()
		killTagged(tag)
		return err
	}
	t.Cleanup(func() {
		cancel()
		killTagged(tag)
	})
	return cmd
}

func killTagged(tag string) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		// A process that cannot be read has ended, or is another user's.
		if environment, _ := os.ReadFile(file); bytes.Contains(environment, []byte(tag)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

// wattwarp has opened NVML by the time that it starts the command.
func TestTheCommandInheritsNothingFromNVML(t *testing.T) {
	command := []string{"bash", "-c", "ls /proc/self/fd; trap; ulimit -n; nproc"}
	stdout := func(command []string) string {
		output, err := boundedCommand(t, time.Minute, command).Output()
		must(t, err)
		return string(output)
	}
	equal(t, "file descriptors, ignored signals, the file limit and CPUs",
		stdout(underWattwarp(out(t, "inherited.ww"), command)), stdout(command))
}

func TestATimeoutKillsDescendantsInOtherSessions(t *testing.T) {
	cmd := boundedCommand(t, time.Second, []string{"sh", "-c", "(setsid sleep 60 & echo $!); sleep 60"})
	output, _ := cmd.Output()
	orphan, err := strconv.Atoi(string(bytes.TrimSpace(output)))
	must(t, err)
	equal(t, "the orphan's resident KiB", residentKiB(orphan), 0)
}
