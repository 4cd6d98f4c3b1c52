package report

import (
	"testing"

	"github.com/wattwarp/wattwarp/internal/fake"
)

func TestThrottleReasonsMatchNVIDIAs(t *testing.T) {
	var facts fake.Facts
	facts.Line("#include <nvml.h>")
	theirs := map[string]string{
		"power cap":         "nvmlClocksThrottleReasonSwPowerCap",
		"temperature":       "nvmlClocksThrottleReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown",
		"power brake":       "nvmlClocksThrottleReasonHwPowerBrakeSlowdown",
		"hardware slowdown": "nvmlClocksThrottleReasonHwSlowdown",
		"sync boost":        "nvmlClocksThrottleReasonSyncBoost",
	}
	for _, reason := range throttleReasons {
		facts.Equal(theirs[reason.name], reason.mask)
	}
	facts.CheckWithNVIDIA(t)
}
