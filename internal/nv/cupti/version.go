// Package cupti finds NVIDIA's CUPTI library and binds the parts of it that run
// in wattwarp's own process. Tracing is the agent's job.
package cupti

import (
	"debug/elf"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
)

// Version is what cuptiGetVersion returns: a small serial number up to CUDA 12,
// and 10000 × major + 100 × minor + update from 13 on.
type Version int

// The versions at which something changes.
const (
	// Version 18 is shared by CUDA 11.8, 12.0 and 12.1; CheckFile tells them apart.
	oldestTraced Version = 18
	// first126 is 12.6 and each of its updates.
	first126 Version = 24
	// SamplesTheRightGPU is 12.8. Before it, sampling could take another GPU of the host.
	SamplesTheRightGPU Version = 26
	// TracesConditionalNodes is 12.8. Before it, the kernels inside conditional graph nodes had no records.
	TracesConditionalNodes Version = 26
	first13                Version = 130000
	// SwitchesOffSafely is 13.0 Update 1. Before it, disabling kernel records could deadlock.
	SwitchesOffSafely Version = 130001
	first131          Version = 130100
	firstUnknown      Version = 140000
)

// Major returns the CUDA major version.
func (v Version) Major() int {
	switch {
	case v >= first13:
		return int(v) / 10000
	case v >= oldestTraced:
		return 12
	}
	return 11
}

func (v Version) String() string {
	switch {
	case v >= first13:
		return fmt.Sprintf("%d.%d", v/10000, v/100%100)
	case v >= 27:
		return "12.9"
	case v >= 20:
		return fmt.Sprintf("12.%d", v-18)
	case v >= oldestTraced:
		return "12.0/12.1"
	}
	return "11 or older"
}

// DetachesSafely reports whether detaching was tried on this release, and did no harm.
func (v Version) DetachesSafely() bool { return v == SwitchesOffSafely }

// CallbackZeroesTimes reports whether registering a timestamp callback can give kernels zero times. That is so from
// 12.6 Update 2, which has the same version number as 12.6, until 13.1.
func (v Version) CallbackZeroesTimes() bool { return v >= first126 && v < first131 }

// The compute capabilities at which something changes.
const (
	turing = 75
	hopper = 90
)

// SupportsGPU reports whether this version works on a GPU of that compute capability. CUPTI 13 dropped Maxwell,
// Pascal and Volta.
func (v Version) SupportsGPU(capability int) bool { return v < first13 || capability >= turing }

// HangsUnderMPS reports whether tracing cooperative kernels under MPS can hang on the target's GPUs with every CUPTI.
// NVIDIA fixed that in CUDA 13.0 for Hopper and later only.
func (t Target) HangsUnderMPS() bool {
	return t.MPS && (len(t.GPUs) == 0 || slices.Min(t.GPUs) < hopper)
}

// Check returns an error if a version does not suit the target.
func (t Target) Check(v Version) error { return t.checkMajor(v.Major()) }

func (t Target) checkMajor(major int) error {
	driver := t.Driver
	switch {
	case major < oldestTraced.Major():
		return errors.New("it is older than CUDA 12.0")
	case major >= firstUnknown.Major():
		return fmt.Errorf("it is from CUDA %d, whose records this release of wattwarp does not know", major)
	case driver != 0 && major > driver.Major():
		return fmt.Errorf("it is from CUDA %d, and the driver supports only up to %s", major, driver)
	case major >= first13.Major() && len(t.GPUs) > 0 && slices.Max(t.GPUs) < turing:
		return fmt.Errorf("it is from CUDA %d, which does not support GPUs older than Turing", major)
	case major < first13.Major() && t.MPS:
		return errors.New("it is older than CUDA 13.0, and can hang a program that launches cooperative kernels under MPS")
	}
	return nil
}

var sonameMajor = regexp.MustCompile(`\.so\.(\d{1,2})(\.|$)`)

// CheckFile returns an error if the library's ELF header shows that it does not suit the target. It accepts a file that
// it cannot read, and leaves that decision to the loader.
func (t Target) CheckFile(path string) error {
	name := path
	if filepath.IsAbs(path) {
		file, err := elf.Open(path)
		if err != nil {
			return nil
		}
		defer file.Close()
		machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
		if file.Machine != machines[runtime.GOARCH] {
			return errors.New("it is for another processor")
		}
		if names, _ := file.DynString(elf.DT_SONAME); len(names) > 0 {
			name = names[0]
		}
	}
	if m := sonameMajor.FindStringSubmatch(filepath.Base(name)); m != nil {
		major, _ := strconv.Atoi(m[1])
		return t.checkMajor(major)
	}
	return nil
}

// CheckCounters returns an error if the library is too old for counters. It does not load the library, because two
// CUPTIs in one process would share the helper libraries of the first.
func CheckCounters(path string) error {
	if !filepath.IsAbs(path) {
		return nil
	}
	file, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	if err == nil && !slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == "cuptiPmSamplingEnable" }) {
		return errors.New("it is older than 12.6")
	}
	return err
}

// Remedy says how to get a CUPTI that suits the target.
func Remedy(t Target) string {
	driver := t.Driver
	if driver != 0 && driver.Major() < oldestTraced.Major() {
		return fmt.Sprintf("the driver supports only CUDA %s; upgrade it to release 525 or later", driver)
	}
	if t.MPS && driver.Major() < first13.Major() {
		return "upgrade the driver to release 580 or later and install CUPTI 13"
	}
	wheel, major := "'nvidia-cuda-cupti==13.*'", 13
	if driver.Major() == 12 || len(t.GPUs) > 0 && slices.Min(t.GPUs) < turing {
		wheel, major = "nvidia-cuda-cupti-cu12", 12
	}
	return fmt.Sprintf("install CUPTI %d (pip install %s, or the CUDA toolkit), or name yours with --cupti", major, wheel)
}
