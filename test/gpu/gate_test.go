//go:build gpu

package gpu

import (
	"iter"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// gated makes a Python command wait at a gate in a folder, once it has imported PyTorch.
func gated(folder string, command []string) []string {
	return slices.Insert(slices.Clone(command), 1, filepath.Join(*workloads, "gate.py"), filepath.Join(folder, "gate"))
}

// inTurn starts gated commands side by side, waits until all have imported PyTorch, and then opens one gate at a time.
// The caller waits for each run to end.
func inTurn(t testing.TB, folders []string, commands [][]string) iter.Seq2[int, *run] {
	return func(yield func(int, *run) bool) {
		var runs []*run
		for _, command := range commands {
			runs = append(runs, start(t, command))
		}
		for _, folder := range folders {
			for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
				if _, err := os.Stat(filepath.Join(folder, "gate.ready")); err == nil {
					break
				}
			}
		}
		for i, r := range runs {
			r.started = time.Now()
			must(t, os.WriteFile(filepath.Join(folders[i], "gate"), nil, 0o644))
			if !yield(i, r) {
				return
			}
		}
	}
}
