package scenario

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wattwarp/wattwarp/internal/testutil/fake"

	"github.com/wattwarp/wattwarp/internal/cli/doctor"
	"github.com/wattwarp/wattwarp/recording"
)

func (h *host) uuid(gpu int) string { return fake.UUID(h.state, gpu) }

func TestOnlyTheGPUsInUseAreMeasured(t *testing.T) {
	for visible, gpu := range map[string]int{"0,1,2": 1, "1,2,0": 2, "GPU-aa020000-0000,GPU-aa00": 0} {
		t.Run(visible, func(t *testing.T) {
			r := newHost(t, "FAKE_GPUS=h100,h100,h100", "CUDA_VISIBLE_DEVICES="+visible).
				trace("device 1 kernel k 1 1000 sync sleep 300").clean()
			equal(t, "devices", len(r.Devices), 1)
			d := r.Devices[0]
			equal(t, "device", fmt.Sprint(d.UUID, " ", d.Index), r.uuid(gpu)+" 1")
			equal(t, "watts", *d.PeakPowerW, float64(100*(gpu+1)))
		})
	}
}

func TestProcessesThatNumberGPUsDifferentlyAreJoinedByUUID(t *testing.T) {
	h := newHost(t, "FAKE_GPUS=h100,h100")
	h.record(shell("CUDA_VISIBLE_DEVICES=1 $APP kernel a 1 1000 sync; CUDA_VISIBLE_DEVICES=0 $APP kernel b 2 1000 " +
		"sync; $APP device 1 kernel c 4 1000 sync")).exits(0)
	equal(t, "devices", len(h.report().clean().Devices), 2)
	r := h.report("--device", h.uuid(1)).launches("a", 1).launches("c", 4)
	equal(t, "launches on the GPU", *r.Devices[0].Launches, 5)
	equal(t, "kernels", len(r.Kernels), 2)
	h.wattwarp("report").prints("GPU-aa000000", "GPU-aa010000")
}

func TestNoVisibleDevices(t *testing.T) {
	newHost(t, "CUDA_VISIBLE_DEVICES=").record(app("kernel k 1 1000")).exits(1).says("CUDA_VISIBLE_DEVICES hides every GPU")
}

func TestRecordingSomeDevices(t *testing.T) {
	h := newHost(t, "FAKE_GPUS="+strings.Repeat("h100,", 40))
	const script = "device 0 kernel a 1 1000 sync device 35 kernel b 2 1000 sync"
	r := h.trace(script, "--device", "35").clean().launches("b", 2)
	equal(t, "kernels and devices", fmt.Sprint(len(r.Kernels), len(r.Devices), r.Devices[0].Index), "1 1 35")
	h.trace(script, "--device", "7").warns("--device 7 matches no GPU", h.uuid(35))
}

func TestMIGPowerIsLabelledWholeGPU(t *testing.T) {
	h := newHost(t, "FAKE_GPUS=h100,mig", "CUDA_VISIBLE_DEVICES=MIG-bb01")
	instance := strings.Replace(h.uuid(1), "GPU-aa", "MIG-bb", 1)
	r := h.trace("kernel k 1 1000 sync sleep 300").warns("whole GPU", h.uuid(1), "no counters", "MIG instance")
	d := r.Devices[0]
	equal(t, "device", fmt.Sprint(d.UUID, " ", d.WholeCard, *d.PeakPowerW), instance+" true 200")
}

func TestASharedGPUIsFlagged(t *testing.T) {
	for traits, shared := range map[string]bool{"h100": false, "hidden": false, "shared": true, "shared+hidden": true} {
		t.Run(traits, func(t *testing.T) {
			h := newHost(t, "FAKE_GPUS="+traits)
			h.record(shell("$APP kernel k 1 1000 sleep 1100 & $APP kernel k 1 1000 sleep 1100; wait")).exits(0)
			r := h.report()
			equal(t, "shared", r.Devices[0].Shared, shared)
			if warnings := strings.Join(r.Warnings, " "); shared != strings.Contains(warnings, "was shared") ||
				strings.Contains(warnings, "000000") {
				t.Errorf("warnings: %s", warnings)
			}
		})
	}
}

func TestEachGPUGetsItsBestSensor(t *testing.T) {
	cases := []struct {
		traits, source string
		watts          float64
	}{
		{"h100", "power samples", 100},
		{"nocounter+capped", "power samples", 200},
		{"nosamples", "energy counter", 300},
		{"nosamples+nocounter", "polled instant power", 400},
		{"old", "polled instant power", 500},
		{"lying", "energy counter", 720},
		{"nopower", "no readings", 0},
		{"nosamples+nocounter+noinstant", "polled average power", 800},
	}
	gpus, script := "FAKE_GPUS=", ""
	for i, c := range cases {
		gpus += c.traits + ","
		script += fmt.Sprintf("device %d kernel k 1 1000 sync ", i)
	}
	h := newHost(t, gpus, withCUPTIs("12.9")) // CUPTI 13 does not support the old GPU.
	r := h.trace(script+"sleep 3000").launches("k", int64(len(cases))).
		warns("on GPU 5 the power samples differ from the energy counter by -1", "the power of GPU 6 cannot be read")
	for i, c := range cases {
		d := r.Devices[i]
		h.contains(c.traits, d.EnergySource, c.source)
		if c.watts == 0 {
			equal(t, "energy without a sensor", d.EnergyJ, nil)
			continue
		}
		if d.MeanPowerW == nil {
			t.Fatalf("%s has no power", c.traits)
		}
		between(t, c.traits+" watts", *d.MeanPowerW, 0.95*c.watts, 1.05*c.watts)
		equal(t, c.traits+" has a counter", d.CounterEnergyJ != nil, !strings.Contains(c.traits, "nocounter") &&
			c.traits != "old")
	}
	equal(t, "a total with a GPU missing", r.EnergyJ, nil)
	first := r.Devices[0]
	between(t, "joules", *first.EnergyJ, 99*float64(r.WallNs)/1e9, 101*float64(r.WallNs)/1e9)
	equal(t, "state", fmt.Sprint(*first.ThrottledNs, *first.MeanSMClockMHz, *first.MeanMemClockMHz, *first.PeakCelsius,
		*first.PeakMemoryBytes>>30), "0 1980 2600 55 1")
	equal(t, "throttling", r.Devices[1].Throttling[0].Reason, "power cap")
	equal(t, "a missing thermometer", r.Devices[4].PeakCelsius, nil)
	h.wattwarp("report").prints("GPU 1: throttled by power cap", "GPU 6: energy unknown (no readings)")

	short := h.report("--from", "1s", "--until", "1.01s", "--device", "0").Devices[0]
	equal(t, "energy of 10 ms", short.EnergyJ, nil)
	equal(t, "and why", short.EnergySource, "below resolution")

	var last int64
	for _, p := range rows[recording.Power](h, h.open()) {
		if p.Device == 0 && last != 0 {
			between(t, "spacing of the samples", p.Time-last, 19_500_000, 20_500_000)
		}
		if p.Device == 0 {
			last = p.Time
		}
	}
}

func TestEnergyCoversALongStartUp(t *testing.T) {
	r := newHost(t).trace("sleep 3500 kernel k 1 1000 sync sleep 200").clean()
	equal(t, "source", r.Devices[0].EnergySource, "power samples and energy counter")
	between(t, "joules", *r.EnergyJ, 90*float64(r.WallNs)/1e9, 105*float64(r.WallNs)/1e9)
	equal(t, "the main cause of idle time", r.Idle[0].Cause, "startup")
}

func TestTheEnergyCounterIsReadBeforeTheCommandStarts(t *testing.T) {
	h := newHost(t)
	h.trace("kernel k 1 1000 sync")
	f := h.open()
	equal(t, "the first reading precedes the run", rows[recording.Energy](h, f)[0].Time <= f.Run.Start, true)
}

func TestTheCommandStartsWhileNVMLHangs(t *testing.T) {
	h := newHost(t)
	h.injectFault("hanginit.0")
	h.record(shell(`rm "$FAKE_STATE/hanginit.0" && $APP kernel k 3 1000 sync sleep 300`)).exits(0)
	between(t, "watts", *h.report().launches("k", 3).Devices[0].MeanPowerW, 95, 105)
}

func TestWithoutNVMLTheTraceGoesOn(t *testing.T) {
	r := newHost(t, "FAKE_NVML_BROKEN=1").trace("kernel k 3 1000 sync").launches("k", 3).
		warns("no power readings", "driver is not loaded")
	equal(t, "energy", r.Devices[0].EnergyJ, nil)
}

func (h *host) doctor(status int, flags ...string) (f doctor.Findings) {
	h.Helper()
	h.must(json.Unmarshal([]byte(h.wattwarp(append([]string{"doctor", "--format", "json"},
		flags...)...).exits(status).stdout.String()), &f))
	return f
}

// plain leaves out the sanitized agent, which a Go program cannot load.
const plain = "WATTWARP_AGENT="

func TestDoctorJudgesEachGPU(t *testing.T) {
	h := newHost(t, plain, "FAKE_GPUS=h100,old,forbidden,held,nopower,mig")
	f := h.doctor(0)
	var libraries, verdicts []string
	for _, l := range f.Libraries {
		libraries = append(libraries,
			fmt.Sprint(l.Name, " ", l.Version, " ", filepath.Base(l.Path), " ", filepath.IsAbs(l.Path)))
	}
	equal(t, "libraries", strings.Join(libraries, "; "),
		"CUDA driver 13.0 libcuda.so.1 true; NVML 13.580.0 libnvidia-ml.so.1 true; CUPTI 13.0 libcupti.so.13 true")
	for _, d := range f.Devices {
		verdict := d.ComputeCapability + " "
		for _, c := range []doctor.Check{d.Tracing, d.Power, d.CounterSampling, d.RangeProfiling} {
			verdict += map[bool]string{true: "y", false: "n"}[c.Works]
			equal(t, "a reason and a remedy", c.Reason != "" && c.Remedy != "", !c.Works)
		}
		verdicts = append(verdicts, verdict)
	}
	equal(t, "verdicts", strings.Join(verdicts, ", "), "9.0 yyyy, 6.0 nynn, 9.0 yynn, 9.0 yynn, 9.0 ynyy, 9.0 yyny")
	h.wattwarp("doctor").exits(0).prints("on this GPU generation", "ERR_NVGPUCTRPERM",
		"NVreg_RestrictProfilingToAdminUsers", "dcgmi", "whole physical GPU", "Recording works")

	h.env = append(h.env, "LD_LIBRARY_PATH="+fakes.Driver())
	f = h.doctor(0, "--device", "0", "--cupti", fakes.CUPTI("12.1"))
	equal(t, "with an old CUPTI",
		fmt.Sprint(len(f.Devices), f.Devices[0].Tracing.Works, f.Devices[0].CounterSampling.Works), "1 true false")
	h.contains("reason", f.Devices[0].CounterSampling.Reason, "older than 12.6")
}

func TestAHostThatRefusesCountersIsNotBlamedOnCUPTI(t *testing.T) {
	for env, want := range map[string]string{
		"FAKE_GPUS=virtual":      "because the hypervisor disables profiling; have the host's administrator",
		"FAKE_PROFILER_ERROR=40": "because the hypervisor disables profiling; have the host's administrator",
		"FAKE_PROFILER_ERROR=41": "counters are not supported with confidential computing; use another GPU",
		"FAKE_PROFILER_ERROR=39": "another profiler has the counter hardware; wait",
		"FAKE_DRIVER_ERROR=802":  "(CUDA error 802); run `wattwarp doctor`",
	} {
		t.Run(env, func(t *testing.T) {
			newHost(t, env).record(shell("FAKE_DRIVER_ERROR=0 $APP kernel k 1 1000 sync"), "-q").exits(0).says(want)
		})
	}
}

func TestDoctorExits1WhenRecordingCannotWork(t *testing.T) {
	for env, want := range map[string]string{
		noCUPTI():                  "pip install",
		"FAKE_CUPTI_BROKEN=130001": "CUPTI_ERROR_NOT_INITIALIZED",
		"FAKE_DRIVER=11080":        "upgrade it to release 525",
		"CUDA_VISIBLE_DEVICES=":    `CUDA_VISIBLE_DEVICES is ""`,
		"FAKE_GPUS=":               "no CUDA-capable device",
	} {
		t.Run(want, func(t *testing.T) {
			h := newHost(t, plain, env)
			verdict := h.doctor(1).Recording
			h.contains("the verdict", verdict.Reason+" "+verdict.Remedy, want)
			h.wattwarp("doctor").exits(1).prints("Recording cannot work")
		})
	}
}

func TestDemoRecordsTheBuiltInWorkload(t *testing.T) {
	h := newHost(t, plain, "FAKE_GPUS=h100,h100")
	h.wattwarp("demo", "-o", "run.ww", "--device", "1").exits(0).says("on GPU 1", "wrote run.ww").
		prints("stream_copy", "fma_chain", "one_warp", "host to device")
	r := h.report().clean()
	equal(t, "kernels in a range", *r.nvtx("memory").Kernels, r.kernel("stream_copy").Launches)
	equal(t, "device", r.Devices[0].UUID, h.uuid(1))
}

func TestDemoWithoutAGPUShowsARealRecording(t *testing.T) {
	h := newHost(t, "FAKE_GPUS=")
	h.command(reader, "demo", "-o", "run.ww").start().wait().exits(0).says("there is no GPU", "real recording").
		prints("gpt.py train", "gpt.py:39 Block.forward", "FINDINGS")
	r := h.report().clean()
	between(t, "the range's share of busy time", float64(*r.nvtx("train").GPUNs)/float64(*r.Devices[0].BusyNs), 0.99, 1)
	between(t, "size", int64(len(h.read(h.path("run.ww")))), 1, 2e6)
	between(t, "watts", *r.Devices[0].MeanPowerW, 100, *r.Devices[0].PeakPowerW)
	between(t, "kernels", *r.Devices[0].Launches, 10_000, 1_000_000)
	h.wattwarp("demo", "-o", "run.ww").exits(1).says("--force")
}
