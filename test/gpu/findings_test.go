//go:build gpu

package gpu

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/wattwarp/wattwarp/test/accuracy"
)

// recordFaults records faults.py with each argument, and returns the folder of the recordings and their true times.
func recordFaults(t *testing.T, arguments []string) string {
	source, err := os.ReadFile(filepath.Join(*workloads, "faults.py"))
	must(t, err)
	lines := strings.Split(string(source), "\n")
	folder := out(t, "faults")
	must(t, os.MkdirAll(folder, 0o755))
	runs := map[string]accuracy.FaultRun{}
	var gates []string
	var commands [][]string
	for i, name := range arguments {
		gates = append(gates, t.TempDir())
		command := gated(gates[i], python(t, "faults.py", "40", name))
		commands = append(commands, underWattwarp(filepath.Join(folder, name+".ww"), command, "-q"))
	}
	for i, program := range inTurn(t, gates, commands) {
		name := arguments[i]
		program.exits(0)
		marked := slices.IndexFunc(lines, func(line string) bool { return strings.HasSuffix(line, "# fault: "+name) })
		runs[name] = accuracy.FaultRun{MeanMs: program.number("mean_ms"), Line: uint32(marked + 1)}
	}
	text, err := json.MarshalIndent(runs, "", "  ")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(folder, accuracy.TruthFile), text, 0o644))
	return folder
}

// It needs the GPU to itself, and a host that is not busy with other work.
func TestAccuracyOfFindings(t *testing.T) {
	defer recoverPanic(t)
	folder := recordFaults(t, slices.Concat([]string{"none", "all"},
		slices.Sorted(maps.Keys(accuracy.Faults)), slices.Sorted(maps.Keys(accuracy.LaterFaults))))
	accuracy.NoFault(t, folder, "none")
	accuracy.EachFault(t, folder, folder)
	accuracy.AllFaults(t, folder)
}
