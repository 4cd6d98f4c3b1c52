//go:build gpu

package gpu

import (
	"flag"
	"os"
	"path"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

// quickCheck is a test of the full suite, with the seconds that it is expected to take on an H100 under -test.short.
type quickCheck struct {
	test    func(*testing.T)
	seconds int
}

// exclusiveChecks use the counter hardware, measure energy or depend on timing, so each has the GPU to itself.
var exclusiveChecks = []quickCheck{
	{TestDoctor, 5},
	{TestList, 1},
	{TestDemo, 5},
	{TestTruth, 9},
	{TestAccuracyOfEnergy, 28},
	{TestStatCountsBytes, 4},
	{TestStatSeesOneWarp, 4},
	{TestLibraryCountsBytes, 4},
	{TestAnEnergyWindow, 4},
	{TestProfileMatchesNsightCompute, 20},
	{TestTopAndServeSeeThroughUtilization, 18},
	{TestCyclesOnGraphs, 12},
	{TestDutyCycle, 7},
	{TestDetachingHarmsNothing, 9},
	{TestUnsafeProgramsKeepCUPTIAttached, 6},
	{TestStallsNameAHotLineInTriton, 9},
	{TestFeatureDeviceGraph, 4},
	{TestFeatureConditionalGraph, 4},
	{TestFeatureGreenContext, 6},
	{TestLongKernel, 3},
	{TestStuck, 6},
	{TestEventsAPI, 10},
	{TestPlantedFaultsNameTheirLines, 12},
}

// sharedChecks compare only counts, so they run side by side and leave the counter hardware alone.
var sharedChecks = []quickCheck{
	{TestFrameworks, 50},
	{TestPyTorch, 30},
	{TestLinesOfKnownPrograms, 30},
	{TestLinesOfCompiledModels, 50},
	{TestLinesOfTruth, 6},
	{TestLinesOfChildGraphs, 6},
	{TestTheCommandInheritsNothingFromNVML, 2},
	{TestEveryKindOfAllocation, 5},
	{TestFeatureNCCLClosesItsStartUpRanges, 35},
	{TestCollectives, 45},
	{TestCaptureAPI, 20},
	{TestCaptureRange, 5},
	{TestStorm, 15},
	{TestCopiesFromBeyondTheContext, 10},
	{TestFeatureCooperativeKernel, 6},
}

func (c quickCheck) name() string {
	return path.Ext(runtime.FuncForPC(reflect.ValueOf(c.test).Pointer()).Name())[1:]
}

// run runs the check in a process of its own, so that a timeout also ends a check that hangs inside the driver.
func (c quickCheck) run(t *testing.T, flags ...string) {
	command := append([]string{os.Args[0], "-test.v", "-test.short", "-test.run=^" + c.name() + "$"}, flags...)
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			command = append(command, "-"+f.Name+"="+f.Value.String())
		}
	})
	timeout := time.Duration(20+3*c.seconds) * time.Second
	r := startWithin(t, timeout, command).exits(0)
	log := out(t, c.name()+".log")
	must(t, os.WriteFile(log, r.output.Bytes(), 0o644))
	t.Logf("took %.0f s, of %d s expected and %.0f s allowed; see %s", r.took.Seconds(), c.seconds, timeout.Seconds(), log)
}

// TestQuick checks every feature once, for `run quick`. The full suite leaves it out, since it only repeats other tests.
func TestQuick(t *testing.T) {
	t.Run("exclusive", func(t *testing.T) {
		for _, c := range exclusiveChecks {
			t.Run(c.name(), func(t *testing.T) { c.run(t) })
		}
	})
	t.Run("shared", func(t *testing.T) {
		for _, c := range sharedChecks {
			t.Run(c.name(), func(t *testing.T) {
				t.Parallel()
				c.run(t, "-no-counters")
			})
		}
	})
}
