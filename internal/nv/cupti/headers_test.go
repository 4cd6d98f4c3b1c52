package cupti

import (
	"testing"
	"unsafe"

	"github.com/wattwarp/wattwarp/internal/fake"
)

func TestOurDeclarationsMatchNVIDIAs(t *testing.T) {
	var facts fake.Facts
	facts.Line("#include <stdbool.h>\n#include <cupti.h>\n#include <cupti_profiler_target.h>")
	facts.Equal("CUPTI_ERROR_HARDWARE_BUSY", codeBusy)
	facts.Equal("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES", codeForbidden)
	facts.Equal("CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES", codeForbiddenVirtual)
	facts.Equal("CUPTI_PROFILER_CONFIGURATION_SUPPORTED", supportLevelSupported)
	facts.Equal("CUPTI_API_VERSION >= 18", 1)
	facts.Struct("CUpti_Profiler_Initialize_Params", header{}, fake.Same)

	facts.Line("#if CUPTI_API_VERSION >= 24\n#include <cupti_pmsampling.h>\n#include <cupti_range_profiler.h>")
	facts.Equal("CUPTI_PROFILER_RANGE_PROFILING", apiRangeProfiling)
	facts.Equal("CUPTI_PROFILER_PM_SAMPLING", apiSampling)
	facts.Fields("CUpti_Profiler_DeviceSupported_Params", deviceSupportedParams{}, fake.Same)
	facts.Struct("CUpti_PmSampling_Enable_Params", samplingEnableParams{}, fake.Same)
	facts.Struct("CUpti_PmSampling_Disable_Params", disableParams{}, fake.Same)
	facts.Struct("CUpti_RangeProfiler_Enable_Params", rangeEnableParams{}, fake.Same)
	facts.Equal("CUpti_RangeProfiler_Disable_Params_STRUCT_SIZE", unsafe.Sizeof(disableParams{}))
	facts.Functions(t, "cupti", nil)
	facts.Line("#endif")
	facts.CheckWithNVIDIA(t)
}

func TestVersionNames(t *testing.T) {
	for v, want := range map[Version]string{17: "11 or older", 18: "12.0/12.1", 20: "12.2", 24: "12.6", 26: "12.8", 28: "12.9", 130001: "13.0", 130200: "13.2"} {
		if v.String() != want {
			t.Errorf("%d is %s, want %s", int(v), v, want)
		}
	}
}
