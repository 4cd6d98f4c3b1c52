package nvml

import (
	"fmt"
	"testing"
	"unsafe"

	"github.com/wattwarp/wattwarp/internal/fake"
)

func TestOurDeclarationsMatchNVIDIAs(t *testing.T) {
	var facts fake.Facts
	facts.Line("#include <nvml.h>\n#ifdef NVML_FI_DEV_POWER_INSTANT")
	facts.Equal("NVML_FI_DEV_POWER_INSTANT", fieldPowerInstant)
	facts.Line("#endif")
	for name, value := range map[string]int64{
		"NVML_ERROR_NOT_SUPPORTED": int64(ErrNotSupported), "NVML_ERROR_NO_PERMISSION": int64(ErrNoPermission), "NVML_ERROR_NOT_FOUND": int64(ErrNotFound),
		"NVML_ERROR_INSUFFICIENT_SIZE": int64(errInsufficientSize), "NVML_ERROR_DRIVER_NOT_LOADED": int64(errDriverNotLoaded),
		"NVML_ERROR_GPU_IS_LOST": int64(errGPULost), "NVML_ERROR_LIB_RM_VERSION_MISMATCH": int64(errVersionMismatch),
		"NVML_CLOCK_SM": clockSM, "NVML_CLOCK_MEM": clockMemory, "NVML_TEMPERATURE_GPU": temperatureGPU, "NVML_TOTAL_POWER_SAMPLES": totalPowerSamples,
		"NVML_VALUE_TYPE_DOUBLE": valueDouble, "NVML_VALUE_TYPE_UNSIGNED_INT": valueUint32,
		"nvmlMemory_v2": int64(memoryVersion2), "NVML_CLOCK_GRAPHICS": clockGraphics,
		"NVML_GPM_METRIC_SM_UTIL": int64(GPMActiveSMs), "NVML_GPM_METRIC_SM_OCCUPANCY": int64(GPMOccupancy),
		"NVML_GPM_METRIC_ANY_TENSOR_UTIL": int64(GPMTensor), "NVML_GPM_METRIC_DRAM_BW_UTIL": int64(GPMDRAM),
		"NVML_GPM_METRIC_PCIE_TX_PER_SEC": int64(GPMPCIeSent), "NVML_GPM_METRIC_PCIE_RX_PER_SEC": int64(GPMPCIeGot),
		"NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC": int64(GPMNVLinkSent), "NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC": int64(GPMNVLinkGot),
		"NVML_GPM_METRICS_GET_VERSION": gpmVersion, "NVML_GPM_SUPPORT_VERSION": gpmVersion,
		"offsetof(nvmlGpmMetricsGet_t, metrics)": int64(unsafe.Offsetof(GPM{}.request.values)),
	} {
		facts.Equal(name, value)
	}
	facts.Struct("nvmlSample_t", rawSample{}, fake.Same)
	facts.Struct("nvmlFieldValue_t", fieldValue{}, fake.Same)
	facts.Struct("nvmlMemory_t", memoryV1{}, fake.Same)
	facts.Struct("nvmlMemory_v2_t", memoryV2{}, fake.Same)
	facts.Struct("nvmlProcessInfo_t", processInfo{}, fake.Same)
	facts.Struct("nvmlGpmSupport_t", gpmSupport{}, fake.Same)
	facts.Struct("nvmlGpmMetric_t", gpmValue{}, fake.Same)
	facts.Fields("nvmlGpmMetricsGet_t", gpmRequest{}, fake.Same)
	facts.Equal(fmt.Sprint("NVML_GPM_METRIC_MAX <= ", gpmRoom), 1)
	facts.Functions(t, "nvml", map[string]string{"nvmlDeviceGetCurrentClocksEventReasons": "defined(nvmlClocksEventReasonGpuIdle)"})
	facts.CheckWithNVIDIA(t)
}
