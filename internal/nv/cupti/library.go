package cupti

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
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

var reasons = map[int32]error{codeBusy: ErrBusy, codeForbidden: ErrForbidden, codeForbiddenVirtual: ErrForbidden}

// ErrorOf returns the error for what a function gave an agent. A negative code means that it is missing.
func ErrorOf(code int32, function string) error {
	if code < 0 {
		return fmt.Errorf("%w: the program's has no %s", ErrTooOld, function)
	}
	return cmp.Or(reasons[code], fmt.Errorf("%s gave error %d", function, code))
}

// Library is a CUPTI loaded into this process. It is safe for concurrent use.
type Library struct {
	Version Version
	Path    string

	lib       *dl.Library
	perfworks sync.Once
	// calling serializes calls: NVIDIA does not say that the profiler is thread-safe.
	calling sync.Mutex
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
	l.calling.Lock()
	defer l.calling.Unlock()
	code, err := l.lib.Call(function, args...)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrTooOld, err)
	case code == 0:
		return nil
	case reasons[code] != nil:
		return reasons[code]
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

// invoke calls a profiler function.
func invoke[P any, Params withHeader[P]](l *Library, function string, params Params) error {
	params.setSize(revision(reflect.TypeFor[P]()))
	return l.call(function, uintptr(unsafe.Pointer(params)))
}

// revision returns a struct's size without its last padding, by which CUPTI
// tells what fields it has.
func revision(t reflect.Type) uintptr {
	last := t.Field(t.NumField() - 1)
	return last.Offset + last.Type.Size()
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

// loadPerfworks loads the libraries beside CUPTI that it would open by name, which
// finds nothing in a wheel's folder.
func (l *Library) loadPerfworks() {
	l.perfworks.Do(func() {
		for _, name := range []string{"libnvperf_host.so", "libnvperf_target.so"} {
			_, _ = dl.Open(filepath.Join(filepath.Dir(l.Path), name))
		}
	})
}

// StartProfiler starts the part of CUPTI that deals with counters. The driver must
// have been initialized.
func (l *Library) StartProfiler() error { return l.startProfiler("cuptiPmSamplingEnable") }

// startProfiler starts the profiler, if this CUPTI is new enough to have function.
func (l *Library) startProfiler(function string) error {
	if !l.lib.Has(function) {
		return fmt.Errorf("%w: it is %s", ErrTooOld, l.Version)
	}
	l.loadPerfworks()
	return invoke(l, "cuptiProfilerInitialize", new(header))
}

func (l *Library) supported(device int, api uint32, function string) error {
	if err := l.startProfiler(function); err != nil {
		return err
	}
	p := &deviceSupportedParams{cuDevice: int32(device), api: api}
	if err := invoke(l, "cuptiProfilerDeviceSupported", p); err != nil || p.isSupported == supportLevelSupported {
		return err
	}
	var why []string
	for _, check := range []struct {
		level  uint32
		reason string
	}{
		{p.architecture, "on this GPU generation"}, {p.sli, "with SLI"}, {p.vGpu, "on this virtual GPU"},
		{p.confidentialCompute, "with confidential computing"}, {p.cmp, "on mining cards"}, {p.wsl, "under WSL"},
	} {
		if check.level != supportLevelSupported && check.level != 0 {
			why = append(why, check.reason)
		}
	}
	if len(why) == 0 {
		why = []string{"on this GPU"}
	}
	return fmt.Errorf("%w %s", ErrUnsupported, strings.Join(why, " or "))
}
