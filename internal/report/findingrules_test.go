package report

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/testutil/sketch"
	"github.com/wattwarp/wattwarp/recording"
)

// faulty returns a step that runs the model, and then a fault unless that has been fixed.
func faulty(fault, fix func(*trainer)) func(*trainer) {
	return func(t *trainer) {
		t.model()
		if !t.fixed {
			fault(t)
		} else if fix != nil {
			fix(t)
		}
	}
}

func hostFault(stack string, ns int64) func(*trainer) {
	return faulty(func(t *trainer) { t.host(stack, ns) }, nil)
}

// simulate returns the report of a program, and the time that fixing it really saves.
func simulate(t *testing.T, step func(*trainer)) (r *Report, savingNs float64) {
	before, after := newTrainer(1), newTrainer(1)
	after.fixed = true
	savingNs = before.train(0, step) - after.train(0, step)
	return stepReport(t, before.Open(t, before.done()+ms), Options{}), savingNs
}

func kindsOf(r *Report) string {
	var kinds []string
	for _, f := range r.Findings {
		kinds = append(kinds, fmt.Sprintf("%s:%d", f.Kind, orZero(f.Line)))
	}
	return strings.Join(kinds, " ")
}

const torch = "/lib/site-packages/torch/"

// The reference is a simulation of the program with the advised change.
func TestEachFaultIsFoundWithItsLineAndSaving(t *testing.T) {
	for name, c := range map[string]struct {
		step        func(*trainer)
		want, words string
	}{
		"blocking reads": {faulty(func(t *trainer) {
			for range 100 {
				t.read(20)
			}
		}, nil), "synchronization:20", ".item() waits for the GPU 100 times a step"},
		"reads at two lines that hide each other": {faulty(func(t *trainer) {
			t.read(20)
			t.read(20)
			t.read(21)
			t.at(22, "").now += 150 * us
			t.at(23, "op aten::sum").kernel("reduce", 2*us)
			t.now += 150 * us
		}, nil), "synchronization:20", "train.py:20 and 1 other line"},
		"host work that is longer than the GPU's": {
			hostFault("/src/data.py:30 augment", 14*ms), "host_work:30", "Host code in augment takes 14.0 ms",
		},
		"host work after a read": {func(t *trainer) {
			t.model()
			t.read(20)
			if !t.fixed {
				t.host("/src/data.py:30 augment", 4*ms)
			}
		}, "host_work:30", "Or remove the wait for the GPU at train.py:20"},
		"a data loader": {
			hostFault(torch+"utils/data/dataloader.py:1 __next__; /src/data.py:30 __getitem__", 14*ms), "data_loading:30", "num_workers",
		},
		"garbage collection": {hostFault("gc ", 20*ms), "garbage_collection:5", "gc.freeze()"},
		"recompilation": {faulty(func(t *trainer) {
			if t.step%4 == 3 {
				t.host(torch+"_dynamo/convert_frame.py:1 _compile", 200*ms)
			}
		}, nil), "compilation:5", "TORCH_LOGS=recompiles"},
		"autotuning in steps that it makes unusual": {faulty(func(t *trainer) {
			for range 10 * (t.step % 6 / 5) {
				t.at(20, "op aten::conv2d; op aten::cudnn_convolution").kernel("fprop", ms)
				t.wait("cudaEventSynchronize", recording.CallSynchronize, 2*us)
			}
		}, nil), "autotuning:20", "cudnn.benchmark"},
		"a loop of tiny kernels": {faulty(func(t *trainer) {
			for range 1000 {
				t.at(20, "op aten::abs").kernel("elementwise_abs", 1200)
				t.at(20, "op aten::add_").kernel("elementwise_add", 1200)
			}
		}, nil), "launch_bound:20", "2,000 kernels a step"},
		"a launch-bound model": {func(t *trainer) {
			for i := range 200 {
				t.at(20, fmt.Sprintf("/src/model.py:%d forward; op aten::linear", i%20+1)).kernel(fmt.Sprint("gemv", i%20), 3*us)
				if t.fixed {
					t.now -= 9 * us
				}
			}
		}, "launch_bound:20", "torch.cuda.graph"},
		"a pageable copy": {faulty(
			func(t *trainer) {
				t.at(20, "op aten::to").copy(recording.HostToDevice, recording.MemoryPageable, 30e6, 3*ms)
				t.synchronize()
			},
			func(t *trainer) { t.copy(recording.HostToDevice, recording.MemoryPinned, 30e6, 600*us) },
		), "pageable_copies:20", "pin_memory=True"},
		"a serialized copy": {faulty(func(t *trainer) {
			t.at(20, "op aten::to").copy(recording.HostToDevice, recording.MemoryPinned, 100e6, 2*ms)
		}, nil), "serialized_copies:20", "torch.cuda.Stream"},
		"allocation": {faulty(func(t *trainer) {
			t.at(20, "").wait("cudaFree", recording.CallAllocate, ms)
			t.at(21, "op aten::empty").Call("cudaMalloc", recording.CallAllocate, t.now, 500*us)
			t.now += 500 * us
		}, nil), "allocation:20", "empty_cache()"},
		"FP32": {faulty(
			func(t *trainer) { t.at(20, "op aten::linear").kernel("ampere_sgemm_128x64_nn", 7*ms) },
			func(t *trainer) { t.kernel("tf32_gemm", ms) },
		), "fp32_matrix_math:20", "set_float32_matmul_precision"},
		"FP64": {faulty(
			func(t *trainer) { t.at(20, "op aten::mm").kernel("sm90_xmma_gemm_f64f64_f64f64_f64", 7*ms) },
			func(t *trainer) { t.kernel("tf32_gemm", ms) },
		), "fp64_math:20", "float64 by default"},
		"blocking launches": {func(t *trainer) {
			for i := range 40 {
				op := recording.Op{Kind: recording.OpKernel, Name: t.String(fmt.Sprint("gemm", i))}
				t.at(20+i, "op aten::linear").submit("cudaLaunchKernel", recording.CallLaunch, op, 60*us, 0, !t.fixed)
			}
		}, "synchronization:0", "Unset CUDA_LAUNCH_BLOCKING"},
		"an elementwise chain": {faulty(
			func(t *trainer) {
				for _, op := range []string{"mul", "add", "tanh", "mul", "add"} {
					t.at(20, "op aten::"+op).kernel("elementwise_"+op, 500*us)
				}
			},
			func(t *trainer) { t.kernel("gelu", 550*us) },
		), "elementwise_chain:20", "5 elementwise kernels"},
		"a change of layout": {faulty(func(t *trainer) {
			t.at(20, "op aten::contiguous").kernel("direct_copy_kernel", 2*ms)
		}, nil), "layout_copies:20", "permute"},
		"a change of type": {faulty(func(t *trainer) {
			t.at(20, "op aten::to").kernel("direct_copy_kernel", 2*ms)
		}, nil), "layout_copies:20", "one dtype"},
		"an unfused optimizer": {faulty(
			func(t *trainer) {
				for i := range 8 * 20 {
					t.at(20, fmt.Sprint("scope Optimizer.step#Adam.step; op aten::op", i%8)).kernel("elementwise", 20*us)
				}
			},
			func(t *trainer) { t.kernel("fused_adam", 1400*us) },
		), "unfused_optimizer:20", "Give Adam fused=True"},
		"a small grid": {faulty(
			func(t *trainer) { t.at(20, "op aten::cumsum").kernelOf(4, "scan", 3*ms) },
			func(t *trainer) { t.kernel("scan", 120*us) },
		), "small_grid:20", "only 4 of 132 SMs"},
		"exposed communication on its own stream": {func(t *trainer) {
			t.model()
			t.Stream, t.free[1] = 1, max(t.free[0], t.free[1])
			t.at(20, "op c10d::allreduce_").kernelOf(16, "ncclDevKernel_AllReduce_Sum_f32_RING_LL", 3*ms)
			t.Stream = 0
			if !t.fixed {
				t.free[0] = t.free[1]
			}
		}, "exposed_communication:20", "async_op=True"},
	} {
		t.Run(name, func(t *testing.T) {
			r, want := simulate(t, c.step)
			text := strings.Join(strings.Fields(textOf(r, Overview, 0)), " ")
			if got := kindsOf(r); got != c.want {
				t.Fatalf("the findings are %q, want %q: %s", got, c.want, text)
			}
			wantText(t, text, c.words)
			got := r.Findings[0].SavingNs
			if math.Abs(got.Value/want-1) > 0.15 || want < got.Low || want > got.High {
				t.Errorf("the saving is %+v, want %.0f", *got, want)
			}
		})
	}
}

func TestTimeThatIsHiddenOrSpentOnceIsNoFinding(t *testing.T) {
	for name, step := range map[string]func(*trainer){
		"a tuned program":                 (*trainer).model,
		"host work behind the GPU's work": hostFault("/src/data.py:30 augment", 8*ms),
		"a pause that the queue covers": faulty(func(t *trainer) {
			if t.step%10 == 9 {
				t.host("gc ", 40*ms)
			}
		}, nil),
		"a compilation in one step": faulty(func(t *trainer) {
			if t.step == 20 {
				t.host(torch+"_dynamo/convert_frame.py:1 _compile", 900*ms)
			}
		}, nil),
		"a small grid beside other work": faulty(func(t *trainer) {
			t.Stream = 1
			t.at(20, "op aten::cumsum").kernelOf(4, "scan", 3*ms)
			t.Stream = 0
		}, nil),
	} {
		if r, _ := simulate(t, step); len(r.Findings) > 0 {
			t.Errorf("%s: %s", name, textOf(r, Overview, 0))
		} else {
			wantText(t, textOf(r, Overview, 0), "No finding would save 2% of the step.")
		}
	}
}

func TestAFaultThatAnotherHidesIsListedAfterIt(t *testing.T) {
	r, _ := simulate(t, faulty(func(t *trainer) {
		t.at(20, "op aten::linear").kernel("ampere_sgemm_128x64_nn", 6*ms)
		t.host("/src/data.py:30 augment", 30*ms)
	}, nil))
	if got := kindsOf(r); got != "host_work:30 fp32_matrix_math:20" {
		t.Fatal(got)
	}
	if f := r.Findings[1]; f.SavingNs.Value > 0.1e6 || math.Abs(float64(*f.FurtherSavingNs)-5e6) > 0.2e6 {
		t.Errorf("it saves %+v now and %d ns later, want nothing and 5 ms", *f.SavingNs, *f.FurtherSavingNs)
	}
	wantText(t, textOf(r, Overview, 0), "after the changes above", "a step would take about 11.0 ms")
}

func TestMemoryThatGrowsIsAFindingWithNoSaving(t *testing.T) {
	for want, grows := range map[string]func(step int) bool{
		"memory_growth:20": func(int) bool { return true }, "": func(step int) bool { return step < 12 },
	} {
		r, _ := simulate(t, faulty(func(t *trainer) {
			t.at(20, "op aten::empty")
			if grows(t.step) {
				t.Allocate(8<<20, t.now)
			}
		}, nil))
		if got := kindsOf(r); got != want {
			t.Errorf("the findings are %q, want %q", got, want)
		} else if want != "" && (*r.Findings[0].SavingNs != Estimate{} || !strings.Contains(r.Findings[0].Text, "about 8.00 MiB a step")) {
			t.Errorf("%+v", r.Findings[0])
		}
	}
}

func TestThrottlingIsAFindingOnlyIfItHasARemedy(t *testing.T) {
	const powerCap, temperature = 4, 0x20
	for _, c := range []struct {
		reason          int64
		limitMilliwatts uint32
		advice          string
	}{{powerCap, 700_000, ""}, {powerCap, 300_000, "from 300 W towards the default of 700 W"}, {temperature, 700_000, "cooling"}} {
		p := newTrainer(1)
		p.UpdateDevice(0, recording.Device{MaxSMClockMHz: 2000, PowerLimitMilliwatts: c.limitMilliwatts, RatedMilliwatts: 700_000})
		p.train(0, (*trainer).model)
		for at := int64(0); at <= p.done(); at += 20 * ms {
			p.Status.Append(recording.Status{Time: sketch.Start + at, SMClockMHz: 1600, ClockReasons: c.reason})
		}
		r := stepReport(t, p.Open(t, p.done()+ms), Options{})
		if c.advice == "" && len(r.Findings) == 0 {
			continue
		}
		if kindsOf(r) != "throttling:0" || !strings.Contains(r.Findings[0].Advice, c.advice) || c.advice == "" {
			t.Errorf("%+v: %+v", c, r.Findings)
		} else if saving := r.Findings[0].SavingNs; saving.Low > 1e6 || saving.High < 1.9e6 {
			t.Errorf("%+v: the saving %+v does not cover 10%% to 20%% of the step", c, *saving)
		}
	}
}

func TestLowOccupancyPromisesOnlyWhatNoUnitLimits(t *testing.T) {
	for _, c := range []struct{ occupancy, dram, margin, want float64 }{
		{12.5, 5, 1, 4}, {20, 5, 1, 2.5}, {12.5, 25, 1, 2}, {12.5, 70, 1, 1}, {60, 5, 1, 1}, {12.5, 5, 20, 1},
	} {
		kind := workKind{Op: &recording.Op{Kind: recording.OpKernel}, workTotals: new(workTotals)}
		kind.cost.Counters = map[string]Estimate{
			attribution.Occupancy:  {Value: c.occupancy, Low: c.occupancy - c.margin, High: c.occupancy + c.margin},
			attribution.DRAMActive: exactly(c.dram), attribution.IssueActive: exactly(4),
		}
		if got := speedUpByOccupancy(&kind); got != c.want {
			t.Errorf("%+v: %g", c, got)
		}
	}
}

func TestAStragglerGetsTheLineOfItsDelay(t *testing.T) {
	const ranks, stepNs = 3, 16 * ms
	p := newTrainer(ranks)
	for rank := range ranks {
		p.train(rank, func(t *trainer) {
			if rank == 1 {
				t.host("/src/data.py:30 augment", 5*ms)
			}
			t.model()
			t.at(20, "op c10d::allreduce_").kernelOf(16, "ncclDevKernel_AllReduce_Sum_f32_RING_LL", int64(t.step+1)*stepNs+ms-t.done())
			t.synchronize()
		})
	}
	r := stepReport(t, p.Open(t, p.done()+ms), Options{})
	at := slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Kind == "straggler" })
	if at < 0 || r.Findings[0].Kind != "host_work" {
		t.Fatal(textOf(r, Overview, 0))
	}
	if f := r.Findings[at]; orZero(f.Line) != 30 || math.Abs(f.SavingNs.Value-5e6) > 0.1e6 || !strings.Contains(f.Text, "for rank 1") {
		t.Errorf("%+v saves %+v", f, *f.SavingNs)
	}
	for _, f := range r.Findings {
		if want := f.SavingNs.Value / float64(r.Steps.MeanNs); math.Abs(*f.SavingShare-want) > 0.001 {
			t.Errorf("%s saves a share of %g, want %g", f.Kind, *f.SavingShare, want)
		}
	}
}

func TestAWaitIsWordedForWhatMakesIt(t *testing.T) {
	waitIn := func(frames string) func(*trainer) {
		return func(t *trainer) {
			t.model()
			t.at(20, frames).wait("cudaEventSynchronize", recording.CallSynchronize, 2*us)
			t.now += 150 * us
			t.at(21, "op aten::sum").kernel("reduce", 2*us)
			t.now += 150 * us
		}
	}
	inJAX := func(folder string) func(*trainer) {
		return func(t *trainer) {
			t.at(10, folder+"jax/_src/pjit.py:1 call").kernel("fusion", 10*ms)
			t.host(folder+"jax/_src/api.py:1 block_until_ready", t.done()+2*ms-t.now)
		}
	}
	for _, c := range []struct {
		step        func(*trainer)
		want, words string
	}{
		{waitIn(torch + "cuda/streams.py:1 synchronize"), "synchronization:20", "Remove the synchronize()"},
		{waitIn("op aten::linalg_inv"), "synchronization:20", "The operator linalg_inv waits for the GPU once a step"},
		{waitIn(torch + "nn/parallel/distributed.py:1 _pre_forward"), "", "No finding"},
		{inJAX("/lib/site-packages/"), "synchronization:5", "Call block_until_ready() only"},
		{inJAX("/conda/envs/torch/lib/python3.12/site-packages/"), "synchronization:5", "Call block_until_ready() only"},
		{inJAX("/src/torch/built/"), "synchronization:5", "Call block_until_ready() only"},
	} {
		r, _ := simulate(t, c.step)
		if got := kindsOf(r); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
		wantText(t, textOf(r, Overview, 0), c.words)
	}
}

func TestOnlyStepTimesLeavesTheFindingsOfTheTotals(t *testing.T) {
	p := newTrainer(1)
	p.train(0, hostFault("/src/data.py:30 augment", 14*ms))
	f := p.Open(t, p.done()+ms)
	totals, err := Build(f, Options{})
	if err != nil {
		t.Fatal(err)
	}
	r := stepReport(t, f, Options{Steps: OnlyStepTimes})
	if r.Steps == nil || len(r.Findings) == 0 || !reflect.DeepEqual(r.Findings, totals.Findings) {
		t.Errorf("the steps are %v and the findings %+v, want %+v", r.Steps, r.Findings, totals.Findings)
	}
}

func TestAProgramWithoutStepsGetsTheSavingOfTheWindow(t *testing.T) {
	p := newTrainer(1)
	p.at(20, "").kernel("cutlass_80_simt_sgemm", 60*ms)
	r := stepReport(t, p.Open(t, p.done()+ms), Options{})
	if r.Steps != nil || kindsOf(r) != "fp32_matrix_math:20" || math.Abs(r.Findings[0].SavingNs.Value-50e6) > 1e6 {
		t.Fatal(textOf(r, Overview, 0))
	}
	wantText(t, r.Findings[0].Text+r.Findings[0].Advice, "in all", "CUBLAS_COMPUTE_32F_FAST_TF32")
}

func TestFindingsOfRandomRunsAreOrderedAndBounded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := randomRun(t, false)
		opts := randomWindow(t, f)
		opts.Steps = StepTimes
		r, err := Build(f, opts)
		if err != nil {
			t.Fatal(err)
		}
		last := math.Inf(1)
		for _, finding := range r.Findings {
			s := finding.SavingNs
			if s == nil {
				continue
			}
			if !(0 <= s.Low && s.Low <= s.Value && s.Value <= s.High && s.Value <= last && *finding.SavingShare <= 1 && finding.Share <= 1) {
				t.Fatalf("%+v saves %+v, after %g", finding, *s, last)
			}
			last = s.Value
		}
	})
}
