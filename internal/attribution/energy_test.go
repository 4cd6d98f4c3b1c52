package attribution_test

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/internal/attribution"
	"github.com/wattwarp/wattwarp/internal/export"
	"github.com/wattwarp/wattwarp/internal/report"
	"github.com/wattwarp/wattwarp/internal/testutil/sketch"
	"github.com/wattwarp/wattwarp/recording"
)

func TestWorkAndIdleAddUpToWhatWasMeasured(t *testing.T) {
	for seed := range uint64(seeds) {
		sim := newSimulator(t, seed)
		sim.now = int64(sim.between(0, 1000*ms))
		sim.Push("", "all", sim.now/2)
		sim.loop(800*ms, sim.randomJobs("long", 3, 5*ms, 600*ms)...)
		end := sim.now
		sim.now, sim.Stream = sim.now/2, 1
		sim.loop(end/3, append(sim.randomJobs("short", 3, ms, 8*ms), job{name: "copy", ns: ms, watts: 100, copy: true})...)
		sim.now = max(sim.now, end) + 300*ms
		sim.addPowerReadings(10, 10)
		if seed%2 == 0 {
			sim.bursts(300*ms, 0)
		}
		f := sim.file()
		cut := time.Duration(sim.between(0.3, 0.7) * float64(sim.now))
		for _, opts := range []report.Options{{}, {Until: cut}, {From: cut}} {
			r, work := build(t, f, opts), 0.0
			for _, k := range r.Kernels {
				work += k.EnergyJ.Value
			}
			for _, c := range r.Copies {
				work += c.EnergyJ.Value
			}
			d := r.Devices[0]
			idle := idleWatts * float64(*d.IdleNs) / 1e9
			if math.Abs(work+*d.IdleEnergyJ-*d.EnergyJ) > 0.002 || math.Abs(*d.IdleEnergyJ-idle) > 0.15*idle+1 {
				t.Errorf("seed %d, %+v: %g J of work and %g J idle (about %g), of %g J",
					seed, opts, work, *d.IdleEnergyJ, idle, *d.EnergyJ)
			}
			if work > 0 && math.Abs(r.Ranges[0].EnergyJ.Value/work-1) > 1e-5 {
				t.Errorf("seed %d: the range that contains all the work has %g of %g J",
					seed, r.Ranges[0].EnergyJ.Value, work)
			}
		}
		// A filter hides rows, but does not change the remaining rows.
		one := build(t, f, report.Options{Kernel: regexp.MustCompile("^short1$")}).Kernels[0]
		if among := kernel(t, build(t, f, report.Options{}), "short1"); *one.EnergyJ != *among.EnergyJ {
			t.Errorf("seed %d: %+v by itself, and %+v among the others", seed, one.EnergyJ, among.EnergyJ)
		}
	}
}

// There are no counters, and the kernels' launch configurations say nothing about their power.
func TestVariedMixesGiveKernelPowersForAnySensorResponse(t *testing.T) {
	for i, sensor := range [][2]int{{10, 10}, {20, 1}, {100, 1}, {30, 50}} {
		sim := newSimulator(t, uint64(i))
		jobs := []job{
			{name: "a", ns: 3 * ms, watts: 450}, {name: "b", ns: 2 * ms, watts: 40}, {name: "c", ns: ms, watts: 250},
		}
		sim.now = 300 * ms
		for range 40 {
			skip := sim.random.IntN(3)
			sim.loop(int64(sim.between(40*ms, 160*ms)), append(jobs[:skip:skip], jobs[skip+1:]...)...)
		}
		sim.now += 500 * ms
		sim.addPowerReadings(sensor[0], sensor[1])
		for _, k := range sim.report().Kernels {
			checkEstimate(t, fmt.Sprint(sensor, k.Name), *k.EnergyJ, sim.joules(k), 0.05)
		}
	}
}

func TestOneSteadyMixNeedsTheCounters(t *testing.T) {
	for _, counters := range []bool{true, false} {
		sim := newSimulator(t, 1)
		sim.now = 400 * ms
		sim.loop(2000*ms, modelled("memory", 700*us, 0.05, 0.9, 1.05), modelled("light", 900*us, 0.25, 0.1, 0.95),
			modelled("compute", 500*us, 1, 0, 1))
		sim.now += 400 * ms
		sim.addPowerReadings(10, 10)
		off := 1.0
		if counters {
			sim.bursts(200*ms, 0)
			off = 0.06
		}
		for _, k := range sim.report().Kernels {
			checkEstimate(t, k.Name, *k.EnergyJ, sim.joules(k), off)
			// These counters do not say in which unit the instructions run, so only the memory-bound kernel is well known.
			if isKnown := counters && k.Name == "memory"; isKnown && k.EnergyJ.Margin() > 0.2 || !isKnown && k.EnergyJ.Margin() < 0.2 {
				t.Errorf("%s, with counters %v: %+v", k.Name, counters, k.EnergyJ)
			}
			checkEstimate(t, k.Name+" above idle", *k.AboveIdleJ, sim.truth[k.Name][2], 2*off)
		}
	}
}

func TestACounterForEachUnitGivesOneSteadyMixNarrowIntervals(t *testing.T) {
	// The power is factor times what the weights of the units predict for an H100.
	byUnits := func(name string, ns int64, issue, dram, factor float64) job {
		j := modelled(name, ns, issue, dram, factor)
		l2 := 0.6 * dram
		j.watts = factor * 700 * ((0.060+0.467)*issue + 0.82*0.318*dram + 0.338*l2 + 0.105*(1-math.Exp(-l2/0.06)))
		return j
	}
	sim := newSimulator(t, 1)
	sim.units = true
	sim.now = 400 * ms
	sim.loop(2000*ms, byUnits("memory", 700*us, 0.05, 0.9, 1.05), byUnits("light", 900*us, 0.25, 0.1, 0.95),
		byUnits("compute", 500*us, 1, 0, 1))
	sim.now += 400 * ms
	sim.addPowerReadings(10, 10)
	sim.bursts(200*ms, 0)
	for _, k := range sim.report().Kernels {
		checkEstimate(t, k.Name, *k.EnergyJ, sim.joules(k), 0.06)
		checkEstimate(t, k.Name+" above idle", *k.AboveIdleJ, sim.truth[k.Name][2], 0.12)
		if k.EnergyJ.Margin() > 0.15 {
			t.Errorf("%s: %+v", k.Name, k.EnergyJ)
		}
	}
}

// At the power cap the clock drops until every mix has the same power. The kernels must still get different powers.
func TestAPowerCap(t *testing.T) {
	sim := newSimulator(t, 1)
	const limit = 400
	sim.now = 400 * ms
	sim.Status.Append(recording.Status{Time: sketch.Start + sim.now, SMClockMHz: 2000})
	for _, share := range []float64{0.3, 0.7, 0.5} {
		heavy := modelled("heavy", int64(share*2*ms), 1, 0, 1)
		light := modelled("light", int64((1-share)*2*ms), 0.5, 0, 1)
		squared := (limit - idleWatts) / (share*heavy.watts + (1-share)*light.watts)
		for _, j := range []*job{&heavy, &light} {
			j.watts = j.watts * squared
			j.instructions = j.instructions * math.Sqrt(squared)
		}
		sim.loop(1000*ms, heavy, light)
		sim.Status.Append(recording.Status{
			Time: sketch.Start + sim.now, SMClockMHz: int32(2000 * math.Sqrt(squared)), ClockReasons: 4,
		})
	}
	sim.addPowerReadings(10, 10)
	sim.bursts(200*ms, 0)
	for _, k := range sim.report().Kernels {
		checkEstimate(t, k.Name, *k.EnergyJ, sim.joules(k), 0.06)
	}
}

func TestRangesOfTheSameKernelKeepTheirOwnPower(t *testing.T) {
	sim := newSimulator(t, 1)
	sim.now = 1000 * ms
	for name, factor := range [2]float64{0.6, 1.2} {
		sim.Push("", fmt.Sprint(name), sim.now-6*us)
		sim.loop(2000*ms, modelled("k", 2*ms, 0.8, 0, factor))
		sim.Pop("", sim.now-7*us)
	}
	sim.now += 1000 * ms
	sim.addPowerReadings(10, 10)
	for _, r := range sim.report().Ranges {
		factor := map[string]float64{"0": 0.6, "1": 1.2}[r.Name]
		checkEstimate(t, r.Name, *r.EnergyEachJ, 2*(idleWatts+factor*700*0.65*0.8), 0.04)
	}
}

func TestTheCounterHardwaresPowerIsNotChargedToKernels(t *testing.T) {
	sim := newSimulator(t, 1)
	for _, held := range [][2]int64{{200 * ms, 1000 * ms}, {2000 * ms, 500 * ms}} {
		sim.Holds.Append(recording.Hold{Time: sketch.Start + held[0], Taken: 1})
		sim.Holds.Append(recording.Hold{Time: sketch.Start + held[0] + held[1]})
		sim.executed = append(sim.executed, execution{job{ns: held[1], watts: 30}, held[0]})
	}
	sim.now = 400 * ms
	sim.loop(2500*ms, job{name: "k", ns: 5 * ms, watts: 10, blocks: 1})
	sim.now += 100 * ms
	sim.addPowerReadings(10, 10)
	r := sim.report()
	checkEstimate(t, "the kernel", *r.Kernels[0].EnergyJ, sim.joules(r.Kernels[0]), 0.025)
	if d := r.Devices[0]; math.Abs(*d.SamplingEnergyJ-45) > 10 || *d.IdleEnergyJ < *d.SamplingEnergyJ+55 {
		t.Errorf("%g J for sampling, of %g J idle", *d.SamplingEnergyJ, *d.IdleEnergyJ)
	}
}

func TestAKernelShorterThanTheSensorsPeriod(t *testing.T) {
	sim := newSimulator(t, 1)
	sim.launchAt(500*ms, job{name: "k", ns: 50 * us, watts: 300, blocks: 100})
	sim.now = 1000 * ms
	sim.addPowerReadings(10, 10)
	k := sim.report().Kernels[0]
	if checkEstimate(t, "k", *k.EnergyJ, sim.joules(k), 0.5); k.EnergyJ.Low <= 0 || k.EnergyJ.Margin() < 0.3 {
		t.Errorf("%+v", k.EnergyJ)
	}
}

func TestACalibrationFindsAnotherGPUsWeightsAndIsUsed(t *testing.T) {
	other := func(name string, ns int64, issue, dram float64) job {
		j := modelled(name, ns, issue, dram, 1)
		j.watts = 200*issue + 520*dram
		return j
	}
	otherGPU := func(seed uint64) *simulator {
		sim := newSimulator(t, seed)
		sim.UpdateDevice(0, recording.Device{
			UUID: "GPU-0", ComputeMajor: 8, Multiprocessors: 100, RatedMilliwatts: 700_000, MaxSMClockMHz: 2000,
		})
		sim.units = true
		return sim
	}
	sim := otherGPU(1)
	sim.now = 400 * ms
	for i := range 9 {
		sim.loop(300*ms, other(fmt.Sprint(i), 5*ms, 0.5+float64(i%3)/4, float64(i/3)/2))
	}
	sim.addPowerReadings(10, 10)
	sim.sample(0, 2*ms, int(sim.now/(2*ms)), 0)
	f := sim.file()
	c, err := attribution.Calibrate(t.Context(), f)
	if err != nil || math.Abs(c.Watts["issue"]-200) > 15 || math.Abs(c.Watts["dram"]+0.6*c.Watts["l2"]-520) > 30 ||
		c.Watts["tensor"] != 0 || math.Abs(c.Watts["unit_issue"]+c.Watts["unit_fma"]-200) > 15 || c.Watts["unit_fp64"] != 0 {
		t.Fatalf("%+v, %v", c, err)
	}

	sim = otherGPU(2)
	sim.now = 400 * ms
	sim.loop(1000*ms, other("memory", 700*us, 0.05, 0.9), other("compute", 500*us, 1, 0))
	sim.addPowerReadings(10, 10)
	sim.bursts(200*ms, 0)
	f = sim.file()
	f.Devices[0].Calibration = c
	for _, k := range build(t, f, report.Options{}).Kernels {
		checkEstimate(t, k.Name, *k.EnergyJ, sim.joules(k), 0.05)
	}
	if _, err := attribution.Calibrate(t.Context(), f); err == nil || !strings.Contains(err.Error(), "too few") {
		t.Error("from two loads:", err)
	}
}

func TestALockedClockLeavesTheKernelsTheirEnergy(t *testing.T) {
	sim := newSimulator(t, 1)
	sim.now = 600 * ms
	for range 15 {
		sim.loop(60*ms, job{name: "k", ns: ms, watts: 100, blocks: 100})
		sim.now += 140 * ms
	}
	sim.Status.Append(recording.Status{Time: sketch.Start + sim.now, SMClockMHz: 1200})
	sim.addPowerReadings(10, 10)
	r := sim.report()
	checkEstimate(t, "k", *r.Kernels[0].EnergyJ, sim.joules(r.Kernels[0]), 0.03)
	if watts := *r.Devices[0].IdlePowerW; math.Abs(watts-idleWatts) > 5 {
		t.Errorf("%g W idle", watts)
	}
}

func TestUntracedWorkIsChargedNeitherToIdleNorToKernels(t *testing.T) {
	heavy := modelled("heavy", 2000*ms, 0.9, 0.1, 1)
	for name, hide := range map[string]func(*simulator){
		"hung": func(sim *simulator) {
			sim.Work.Append(recording.Work{
				Start: sketch.Start + (sim.now+heavy.ns)/(20*ms)*20*ms, Timing: recording.TimingUnfinished,
				Correlation: sim.Launch(sim.now, us),
				Op:          sim.Ops.ID(recording.Op{Kind: recording.OpKernel, Name: sim.String("hung")}),
				Stream:      sim.Streams.ID(recording.Stream{Process: sim.Process}),
			})
		},
		"lost": func(sim *simulator) {
			sim.Losses.Append(recording.Loss{
				Start: sketch.Start + sim.now, Duration: heavy.ns, Records: 1, Stage: recording.LostInBuffer,
			})
		},
	} {
		sim := newSimulator(t, 1)
		sim.now = 400 * ms
		sim.loop(900*ms, modelled("light", ms, 0.2, 0.1, 1))
		hide(sim)
		sim.executed = append(sim.executed, execution{heavy, sim.now})
		sim.now += heavy.ns
		sim.addPowerReadings(10, 10)
		sim.bursts(200*ms, 0)
		r := sim.report()
		k, d := kernel(t, r, "light"), r.Devices[0]
		checkEstimate(t, name, *k.EnergyJ, sim.joules(k), 0.03)
		idle := idleWatts * float64(*d.IdleNs) / 1e9
		if math.Abs(*d.IdleEnergyJ/idle-1) > 0.1 ||
			math.Abs(k.EnergyJ.Value+*d.IdleEnergyJ+*d.UntracedEnergyJ-*d.EnergyJ) > 0.01 ||
			k.Counters["instructions"].Margin() > 0.1 {
			t.Errorf("%s: %g J idle (about %g) and %g J untraced, of %g J; %+v",
				name, *d.IdleEnergyJ, idle, *d.UntracedEnergyJ, *d.EnergyJ, k.Cost)
		}
	}
}

func TestWorkAfterTheLastReadingIsSaidToBeExtrapolated(t *testing.T) {
	sim := newSimulator(t, 1)
	j := modelled("k", ms, 0.8, 0.1, 1)
	sim.now = 400 * ms
	sim.loop(1400*ms, j)
	sim.addPowerReadings(10, 10)
	sim.loop(200*ms, j)
	r := sim.report()
	k, d := r.Kernels[0], r.Devices[0]
	checkEstimate(t, "k", *k.EnergyJ, sim.joules(k), 0.03)
	if *d.ExtrapolatedEnergyJ < 50 || math.Abs(k.EnergyJ.Value+*d.IdleEnergyJ-*d.ExtrapolatedEnergyJ-*d.EnergyJ) > 0.01 {
		t.Errorf("%g J of work, %g J idle and %g J extrapolated, of %g J",
			k.EnergyJ.Value, *d.IdleEnergyJ, *d.ExtrapolatedEnergyJ, *d.EnergyJ)
	}
}

func TestEnergyPerIterationIgnoresPartialIterations(t *testing.T) {
	sim := newSimulator(t, 1)
	j := modelled("k", 100*ms, 0.5, 0.2, 1)
	sim.now = 400 * ms
	for range 15 {
		sim.Push("", "step", sim.now-6*us)
		sim.loop(1, j)
		sim.Pop("", sim.now-7*us)
	}
	sim.addPowerReadings(10, 10)
	sim.bursts(100*ms, 0)
	f := sim.file()
	step := build(t, f, report.Options{From: 1070 * ms, Until: 1350 * ms}).Ranges[0]
	checkEstimate(t, "a step", *step.EnergyEachJ, (idleWatts+j.watts)/10, 0.03)
	checkEstimate(t, "its bandwidth", step.Counters["dram_bytes_per_second"], j.bytes*1e9, 0.01)
	if part := build(t, f, report.Options{From: 1070 * ms, Until: 1190 * ms}).Ranges[0]; part.EnergyEachJ != nil {
		t.Errorf("%+v per iteration, though no iteration is complete", *part.EnergyEachJ)
	}
}

func TestABriefNeighbourWidensIntervalsOnlyWhileItIsPresent(t *testing.T) {
	sim := newSimulator(t, 1)
	sim.now = 400 * ms
	sim.loop(3000*ms, modelled("k", 2*ms, 0.5, 0.2, 1))
	sim.executed = append(sim.executed, execution{modelled("neighbour", 200*ms, 0.3, 0.5, 1), 500 * ms})
	sim.Status.Append(recording.Status{Time: sketch.Start + 400*ms})
	sim.Status.Append(recording.Status{Time: sketch.Start + 800*ms, OtherProcesses: 1})
	sim.addPowerReadings(10, 10)
	sim.bursts(200*ms, 0)
	f := sim.file()
	for shared, opts := range map[bool]report.Options{true: {Until: 1000 * ms}, false: {From: 2000 * ms}} {
		r := build(t, f, opts)
		k := r.Kernels[0]
		checkEstimate(t, "bandwidth", k.Counters["dram_bytes_per_second"], 0.2*peakBytes*1e9, 0.01)
		if r.Devices[0].Shared != shared || k.EnergyJ.Margin() > 0.3 != shared ||
			k.Counters["instructions"].Margin() > 0.3 != shared {
			t.Errorf("shared %v: %+v, %+v", shared, k.EnergyJ, k.Counters["instructions"])
		}
	}
}

// A report rounds its values, but an export has their full precision.
func TestARecordingAlwaysGivesTheSameEnergy(t *testing.T) {
	sim := newSimulator(t, 1)
	sim.loop(800*ms, sim.randomJobs("k", 12, ms, 8*ms)...)
	sim.addPowerReadings(10, 10)
	sim.bursts(100*ms, 0)
	f := sim.file()
	energies := func() (all []attribution.Estimate) {
		s, err := export.Open(t.Context(), f, report.Options{})
		if err != nil {
			t.Fatal(err)
		}
		walk := &export.Walk{Energy: true}
		if err := s.Walk(walk); err != nil {
			t.Fatal(err)
		}
		for _, c := range walk.Costs {
			joules, _, _ := c.Account.Energy()
			all = append(all, joules)
		}
		return all
	}
	first := energies()
	for range 3 {
		if again := energies(); !slices.Equal(again, first) || first[0].Value == 0 {
			t.Fatalf("first %v, and then %v", first, again)
		}
	}
}

// The other process is listed for the whole run, and works for a share of every 100 ms.
func TestANeighbourWidensIntervalsAsFarAsItWorked(t *testing.T) {
	margin := func(listed bool, workNs int64, counters bool) (float64, string) {
		sim := newSimulator(t, 1)
		sim.now = 400 * ms
		for range 20 {
			sim.loop(20*ms, modelled("k", 2*ms, 0.5, 0.2, 1))
			sim.executed = append(sim.executed, execution{modelled("other", workNs, 0.5, 0.5, 1), sim.now + ms})
			sim.now += 180 * ms
		}
		for at := 400 * int64(ms); listed && at < sim.now; at += 100 * ms {
			sim.Status.Append(recording.Status{Time: sketch.Start + at, OtherProcesses: 1})
		}
		sim.addPowerReadings(10, 10)
		if counters {
			sim.bursts(20*ms, 0)
		}
		r := sim.report()
		if calledIdle := strings.Contains(fmt.Sprint(r.Warnings), "no work"); calledIdle != (listed && counters && workNs == 0) {
			t.Errorf("with counters %v, beside %d ms of work: %q", counters, workNs/ms, r.Warnings)
		}
		return r.Kernels[0].EnergyJ.Margin(), r.Kernels[0].Note
	}
	for _, counters := range []bool{true, false} {
		alone, _ := margin(false, 0, counters)
		holder, holderNote := margin(true, 0, counters)
		light, _ := margin(true, 10*ms, counters)
		heavy, heavyNote := margin(true, 170*ms, counters)
		if holder != alone || holderNote != "" || counters && (light <= alone || light > 0.3) ||
			heavy < 0.45 || heavyNote == "seen too little" {
			t.Errorf("with counters %v: alone %.2f, beside a holder %.2f %q, a light worker %.2f and a heavy one %.2f %q",
				counters, alone, holder, holderNote, light, heavy, heavyNote)
		}
	}
}

func TestWithoutCountersANeighbourShowsInTheBusyPower(t *testing.T) {
	margin := func(listed bool, workNs int64) float64 {
		sim := newSimulator(t, 1)
		sim.executed = append(sim.executed, execution{modelled("other", workNs, 0.5, 0.5, 1), 1000 * ms})
		sim.loop(5000*ms, modelled("k", 2*ms, 0.3, 0.1, 1))
		for at := int64(0); listed && at < sim.now; at += 100 * ms {
			sim.Status.Append(recording.Status{Time: sketch.Start + at, OtherProcesses: 1})
		}
		sim.addPowerReadings(10, 10)
		return sim.report().Kernels[0].EnergyJ.Margin()
	}
	alone := margin(false, 0)
	holder := margin(true, 0)
	worker := margin(true, 1500*ms)
	if holder != alone || worker < 0.4 {
		t.Errorf("alone %.2f, beside a holder %.2f, and beside a worker %.2f", alone, holder, worker)
	}
}
