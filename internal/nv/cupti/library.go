package cupti

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/wattwarp/wattwarp/internal/dl"
	"github.com/wattwarp/wattwarp/internal/nv/cuda"
)

// The CUptiResult values that callers tell apart.
const (
	codeBusy              = 26
	codeForbidden         = 35
	codeForbiddenVirtual  = 40
	supportLevelSupported = 3
	apiRangeProfiling     = 0
	apiSampling           = 3
)

// The reasons for which counters can be out of reach.
var (
	ErrUnsupported = errors.New("not supported")
	ErrForbidden   = errors.New("the driver keeps counters from this user (ERR_NVGPUCTRPERM)")
	ErrBusy        = errors.New("another profiler has the counter hardware")
	ErrTooOld      = errors.New("this CUPTI is too old")
)

// Library is a CUPTI loaded into this process.
type Library struct {
	Version Version
	Path    string
	lib     *dl.Library
}

// Load loads a candidate and checks that it suits the driver.
func Load(path string, driver cuda.Version) (*Library, error) {
	if err := CheckFile(path, driver); err != nil {
		return nil, err
	}
	lib, err := dl.Open(path)
	if err != nil {
		return nil, err
	}
	l := &Library{lib: lib, Path: lib.Path("cuptiGetVersion")}
	var version uint32
	if err := l.call("cuptiGetVersion", uintptr(unsafe.Pointer(&version))); err != nil {
		return nil, err
	}
	l.Version = Version(version)
	return l, l.Version.Check(driver)
}

//go:uintptrescapes
func (l *Library) call(function string, args ...uintptr) error {
	code, err := l.lib.Call(function, args...)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrTooOld, err)
	case code == 0:
		return nil
	case code == codeBusy:
		return ErrBusy
	case code == codeForbidden || code == codeForbiddenVirtual:
		return ErrForbidden
	}
	var name *byte
	_, _ = l.lib.Call("cuptiGetResultString", uintptr(code), uintptr(unsafe.Pointer(&name)))
	return fmt.Errorf("%s gave %s (%d)", function, dl.String(name), code)
}

// header starts the parameters of every profiler function.
type header struct {
	structSize uintptr
	_          uintptr
}

func (h *header) setSize(size uintptr) { h.structSize = size }

type withHeader[P any] interface {
	*P
	setSize(uintptr)
}

// invoke calls a profiler function. P must not end in padding: CUPTI tells a
// struct's revision by its size up to its last field.
func invoke[P any, Params withHeader[P]](l *Library, function string, params Params) error {
	params.setSize(unsafe.Sizeof(*params))
	return l.call(function, uintptr(unsafe.Pointer(params)))
}

type deviceSupportedParams struct {
	header
	cuDevice            int32
	isSupported         uint32
	architecture        uint32
	sli                 uint32
	vGpu                uint32
	confidentialCompute uint32
	cmp                 uint32
	wsl                 uint32
	api                 uint32
}

type samplingEnableParams struct {
	header
	deviceIndex       uintptr
	pPmSamplingObject uintptr
}

type rangeEnableParams struct {
	header
	ctx                  uintptr
	pRangeProfilerObject uintptr
}

// disableParams serves for sampling and for range profiling.
type disableParams struct {
	header
	object uintptr `c:"pPmSamplingObject"`
}

func (l *Library) supported(device int, api uint32, function string) error {
	if !l.lib.Has(function) {
		return fmt.Errorf("%w: it is %s", ErrTooOld, l.Version)
	}
	// CUPTI opens these by name, which finds nothing in a wheel's folder.
	for _, name := range []string{"libnvperf_host.so", "libnvperf_target.so"} {
		_, _ = dl.Open(filepath.Join(filepath.Dir(l.Path), name))
	}
	if err := invoke(l, "cuptiProfilerInitialize", new(header)); err != nil {
		return err
	}
	p := &deviceSupportedParams{cuDevice: int32(device), api: api}
	p.structSize = unsafe.Offsetof(p.api) + unsafe.Sizeof(p.api)
	if err := l.call("cuptiProfilerDeviceSupported", uintptr(unsafe.Pointer(p))); err != nil || p.isSupported == supportLevelSupported {
		return err
	}
	var reasons []string
	for _, check := range []struct {
		level  uint32
		reason string
	}{
		{p.architecture, "on this GPU generation"}, {p.sli, "with SLI"}, {p.vGpu, "on this virtual GPU"},
		{p.confidentialCompute, "with confidential computing"}, {p.cmp, "on mining cards"}, {p.wsl, "under WSL"},
	} {
		if check.level != supportLevelSupported && check.level != 0 {
			reasons = append(reasons, check.reason)
		}
	}
	if len(reasons) == 0 {
		reasons = []string{"on this GPU"}
	}
	return fmt.Errorf("%w %s", ErrUnsupported, strings.Join(reasons, " or "))
}

// ProbeSampling takes a device's sampling hardware for a moment, and says why it
// could not. The driver must have been initialized.
func (l *Library) ProbeSampling(device int) error {
	if err := l.supported(device, apiSampling, "cuptiPmSamplingEnable"); err != nil {
		return err
	}
	p := &samplingEnableParams{deviceIndex: uintptr(device)}
	if err := invoke(l, "cuptiPmSamplingEnable", p); err != nil {
		return err
	}
	return invoke(l, "cuptiPmSamplingDisable", &disableParams{object: p.pPmSamplingObject})
}

// ProbeRanges does the same for the range profiler, on a context of the device.
func (l *Library) ProbeRanges(device int, ctx *cuda.Context) error {
	if err := l.supported(device, apiRangeProfiling, "cuptiRangeProfilerEnable"); err != nil {
		return err
	}
	p := &rangeEnableParams{ctx: ctx.Handle()}
	if err := invoke(l, "cuptiRangeProfilerEnable", p); err != nil {
		return err
	}
	return invoke(l, "cuptiRangeProfilerDisable", &disableParams{object: p.pRangeProfilerObject})
}
