package cupti

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// TargetOf describes a running process of the same user. Where /proc does not
// show the process, it is taken to have this one's environment.
func TargetOf(pid int) Target {
	read := func(name string) string {
		b, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
		return string(b)
	}
	t := Target{Getenv: os.Getenv}
	if environ := read("environ"); environ != "" {
		env := map[string]string{}
		for entry := range strings.SplitSeq(environ, "\x00") {
			name, value, _ := strings.Cut(entry, "=")
			env[name] = value
		}
		// A program that sets its title overwrites the environment that /proc shows.
		if _, ok := env["WATTWARP_SOCKET"]; ok {
			t.Getenv = func(name string) string { return env[name] }
		}
	}
	for line := range strings.Lines(read("maps")) {
		if i := strings.IndexByte(line, '/'); i >= 0 && strings.Contains(line, ".so") {
			t.Loaded = append(t.Loaded, strings.TrimSuffix(line[i:], "\n"))
		}
	}
	t.Loaded = slices.Compact(t.Loaded)
	t.Program, _, _ = strings.Cut(read("cmdline"), "\x00")
	switch {
	case !strings.Contains(t.Program, "/"):
		t.Program = LookPath(t.Program, t.Getenv("PATH"))
	case !filepath.IsAbs(t.Program):
		cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
		t.Program = filepath.Join(cwd, t.Program)
	}
	return t
}

// LookPath returns the first file of that name in the folders of path, or "".
func LookPath(name, path string) string {
	for _, folder := range filepath.SplitList(path) {
		if info, err := os.Stat(filepath.Join(folder, name)); err == nil && info.Mode().IsRegular() {
			return filepath.Join(folder, name)
		}
	}
	return ""
}
