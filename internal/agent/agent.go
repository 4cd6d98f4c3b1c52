// Package agent holds the library that runs inside profiled processes. Its
// source is in csrc/. The compiled objects are committed, so that building
// wattwarp takes only Go.
package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

//go:generate sh build.sh objects

// SocketVariable is the environment variable that tells the agent where the
// collector listens.
const SocketVariable = "WATTWARP_SOCKET"

// Install writes the agent into folder, checks that it can be loaded from
// there, and returns its path. WATTWARP_AGENT names a build to use instead.
func Install(folder string) (string, error) {
	if path := os.Getenv("WATTWARP_AGENT"); path != "" {
		return filepath.Abs(path)
	}
	if len(object) == 0 {
		return "", fmt.Errorf("there is no agent for %s", runtime.GOARCH)
	}
	path := filepath.Join(folder, "libwattwarp-agent.so")
	if err := os.WriteFile(path, object, 0o500); err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	code, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		return "", errors.New("libraries cannot be loaded from it (noexec)")
	} else if err != nil {
		return "", err
	}
	return path, unix.Munmap(code)
}
