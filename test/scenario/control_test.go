package scenario

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/wattwarp/wattwarp/internal/report"
	"github.com/wattwarp/wattwarp/recording"
)

func (h *host) ctl(args ...string) *process {
	h.Helper()
	return h.wattwarp(append([]string{"ctl"}, args...)...)
}

// at returns a script that prints its position, and waits there for [process.past].
func at(place string) string { return fmt.Sprintf(" say at-%s. await past-%s ", place, place) }

func (p *process) reaches(place string) *process { return p.awaitOutput("at-" + place + ".") }
func (p *process) past(place string) *process    { p.write("past-"+place, ""); return p }

func (r *result) kernelNames() string {
	var all []string
	for _, k := range r.Kernels {
		all = append(all, fmt.Sprint(k.ShortName, "×", k.Launches))
	}
	return strings.Join(all, " ")
}

func TestAPausedJobLeavesCUPTIAlone(t *testing.T) {
	h := newHost(t)
	p := h.startRecord(app("kernel before 1 1000 sync rival"+at("a")+"kernel after 1 1000 sync say unharmed"),
		"--paused").reaches("a")
	h.ctl("start").exits(1).says("could not be traced, because another profiler in it has CUPTI")
	h.ctl("list").exits(0).prints("untraced")
	h.ctl("profile").exits(1).says("another profiler in it has CUPTI")
	p.past("a").wait().exits(0).prints("rival=0", "unharmed")
	d := h.report().warns("another profiler in it has CUPTI").Devices[0]
	equal(t, "busy time, and whether all but the start-up is untraced", fmt.Sprint(*d.BusyNs, d.UntracedNs > 0), "0 true")
}

func TestWholeGraphsAreControlledWithoutBeingSwitched(t *testing.T) {
	h := newHost(t)
	graphs := h.trace("graph a 2 3 1000 push r graph b 2 5 9000000 pop graph c 2 7 1000 sync", "--graphs", "whole",
		"--capture-range", "r").clean().Graphs
	equal(t, "graphs, and their launches", fmt.Sprint(len(graphs), graphs[0].Launches), "1 5")
}

func TestLaunchesThatCUPTICannotTellApartCountForNoRange(t *testing.T) {
	h := newHost(t, "FAKE_CUPTI_STUCK=3")
	r := h.trace("push a kernel k 20 1000 sync sleep 300 pop push b kernel k 500 1000 pop sync").
		warns("stopped telling some launches of fakeapp apart").launches("k", 520)
	between(t, "kernels in the ranges", *r.nvtx("a").Kernels+*r.nvtx("b").Kernels, 2, 20)
}

func TestControllingAPausedJob(t *testing.T) {
	for _, version := range []string{"13.0", "12.6"} {
		t.Run(version, func(t *testing.T) {
			h := newHost(t)
			p := h.startRecord(app("push all push step kernel before 5 1000 pop sync"+at("a")+
				"push step kernel fma_chain 3 9000000 pop sync"+at("b")+
				"kernel between 4 1000 sync sleep 200"+at("c")+"graph node 2 3 1000 sync"+at("d")+
				"push step kernel after 1 1000 pop sync"), "--paused", "--cupti", fakes.CUPTI(version))
			p.reaches("a")
			h.ctl("list").exits(0).prints("dormant", fmt.Sprint(p.cmd.Process.Pid))
			h.ctl("mark", "=two", "words\x1b").exits(0)
			equal(t, "the counter hardware was taken while dormant", exists(h.state+"/holds.0"), false)
			for i, verb := range []string{"start", "stop", "start", "stop"} {
				place := string(rune('a' + i))
				p.reaches(place)
				h.ctl(verb).exits(0)
				p.past(place)
			}
			p.wait().exits(0)
			r := h.report()
			if version == "13.0" {
				r.clean()
			} else {
				r.warns("CUPTI 12.6 can hang a program when tracing is switched off")
			}
			equal(t, "kernels", r.kernelNames(), "fma_chain×3 node×6")
			equal(t, "ranges and the mark", fmt.Sprint(r.nvtx("step").Count, *r.nvtx("all").Kernels, r.Marks[0].Domain,
				r.Marks[0].Name), "1 9wattwarp=two words\x1b")
			d := r.Devices[0]
			between(t, "untraced", d.UntracedNs, 200e6, r.WallNs)
			equal(t, "busy", *d.BusyNs, 27_006_000)
			between(t, "instructions", r.kernel("fma_chain").Counters[instructions].Value/27e9, 0.9, 1.1)
			between(t, "watts, throughout", *d.EnergyJ*1e9/float64(r.WallNs), 95, 105)
		})
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestFindingTheJob(t *testing.T) {
	h := newHost(t)
	h.ctl("start").exits(1).says("no `wattwarp record` of yours is running")
	h.ctl().exits(2).says("name a subcommand")
	first := h.startRecord(app(at("a")), "--paused").reaches("a")
	h.ctl("mark", "early").exits(0)
	second := h.startRecord(app("device 0"+at("b")), "--no-trace", "-o", "second.ww").reaches("b")
	pid := fmt.Sprint(second.cmd.Process.Pid)
	h.ctl("stop").exits(1).says("there are 2 jobs; choose one with --job", fmt.Sprint(first.cmd.Process.Pid), pid,
		"second.ww")
	h.ctl("stop", "--job", "1").exits(1).says("--job 1 is not one of the jobs")
	h.ctl("stop", "--job", pid).exits(1).says("started with --no-trace")
	h.ctl("profile", "--job", pid).exits(1).says("no process of this job is using a GPU through wattwarp's CUPTI")
	another(t).ctl("list").exits(1)
	if os.Geteuid() == 0 {
		h.must(os.Chmod(binary[:strings.LastIndexByte(binary, '/')], 0o755))
		stranger := h.command(binary, "ctl", "list")
		stranger.cmd.Dir = "/"
		stranger.cmd.SysProcAttr.Credential = &syscall.Credential{Uid: 65534, Gid: 65534}
		stranger.start().wait().exits(1).says("of yours")
	}
	first.past("a").wait().exits(0)
	second.past("b").wait().exits(0)
}

func TestTheProgramSaysWhenToTrace(t *testing.T) {
	for flags, script := range map[string]string{
		"--capture-range work":   "push work thread push work pop kernel in 2 1000000 done join kernel in 1 1000000 pop",
		"--capture-range d:work": "pushin d work kernel in 3 1000000 popin d",
		"--capture-api":          "profiler 1 kernel in 3 1000000 profiler 0",
	} {
		t.Run(flags, func(t *testing.T) {
			h := newHost(t)
			r := h.trace("device 0 repeat 2 push around "+script+" push other kernel out 2 1000 pop sync pop done",
				strings.Fields(flags)...).clean()
			equal(t, "kernels", fmt.Sprint(r.kernelNames(), " ", r.Kernels[0].TotalNs), "in×6 6000000")
			around := r.nvtx("around")
			between(t, "the energy of each range around, over that of all",
				around.EnergyEachJ.Value/around.EnergyJ.Value, 0.499, 0.501)
			equal(t, "a range outside", strings.Contains(fmt.Sprint(r.Ranges), "{other "), false)
		})
	}
	t.Run("never", func(t *testing.T) {
		h := newHost(t)
		for flags, why := range map[string]string{
			"--capture-range typo": `in a range named "typo"`, "--delay 1h": "within --delay 1h",
			"--paused": "no `wattwarp ctl start`",
		} {
			h.record(app("kernel out 2 1000 sync"), strings.Fields(flags+" -q --no-counters")...).exits(0).
				says("nothing was traced", why)
		}
		h.record(app("device 0 sleep 1000 kernel out 2 1000 sync"), "--duration", "1ms", "-q", "--no-counters").exits(0).
			says("nothing was launched within --duration 1ms")
	})
	t.Run("an overwritten end", func(t *testing.T) {
		k := newHost(t).trace("profiler 1 graph node 1 3 1000 profiler 0 stream 1 graph node 1 1 5000000 sync",
			"--capture-api", "--no-counters").clean().kernel("node")
		equal(t, "the longest", *k.MaxNs, 1000)
	})
}

func TestDelayAndDuration(t *testing.T) {
	h := newHost(t)
	p := h.startRecord(app("until end kernel tick 1 1000 sleep 2 done"), "--delay", "700ms", "--duration", "0.3",
		"--no-counters")
	var switches []recording.Switch
	h.eventually("it has stopped again", func() bool {
		if f, err := recording.Open(h.path("run.ww")); err == nil {
			switches = rows[recording.Switch](h, f)
			h.must(f.Close())
		}
		return len(switches) > 0 && switches[len(switches)-1].Pause == recording.PauseStopped &&
			switches[len(switches)-1].Time > h.open().Run.Start+1000e6
	})
	h.report().warns("is still running")
	h.write("end", "")
	p.wait().exits(0)
	f, off := h.open(), switches[len(switches)-1].Time
	for _, c := range rows[recording.Call](h, f) {
		between(t, "a launch", c.Start, f.Run.Start+700e6, off+100e6)
	}
}

func TestDuty(t *testing.T) {
	h := newHost(t)
	p := h.record(app("repeat 500 push step kernel tick 2 1000000 sync pop done"), "--duty", "30%").exits(0).
		says("PER STEP", "that were not traced are neither busy nor idle")
	h.wattwarp("report", "--whole").prints("ESTIMATED FOR THE WHOLE RUN", "that were not traced are neither busy nor idle")
	r := h.report().clean()
	k, d := r.kernel("tick"), r.Devices[0]
	between(t, "launches that were traced", k.Launches, 1, 999)
	// Tracing hardly slows two launches in 2 ms, so the correction for its overhead must be under 1%.
	between(t, "the scaled count, over the traced and its factor",
		k.Scaled.Count.Value/float64(k.Launches)/(float64(r.Duty.WholeNs)/float64(r.Duty.TracedNs)), 0.99, 1.01)
	between(t, "busy, idle and untraced", *d.BusyNs+*d.IdleNs+d.UntracedNs, r.WallNs, r.WallNs)
	between(t, "untraced, with all the launches that were not", d.UntracedNs, (998-k.Launches)*1e6-r.Duty.Windows*2e6,
		r.WallNs)
	between(t, "steps, all of which are known", r.nvtx("step").Scaled.Count.Value, 499, 500)
	equal(t, "counters", d.CounterSource, "none")
	for _, line := range strings.Split(p.stderr.String(), "\n")[1:] {
		between(t, "the width of "+line, int64(len([]rune(line))), 0, 80)
	}
}

// With one window, and launches too rare for tracing to slow them, the totals are scaled by time alone. The accuracy of
// other estimates depends on how evenly this host runs, so it is tested on synthetic recordings instead.
func TestDutyScalesByTime(t *testing.T) {
	h := newHost(t)
	h.record(app("repeat 75 kernel tick 1 20000000 sync done"), "--duty", "30%").exits(0)
	f := h.open()
	work, switches := rows[recording.Work](h, f), rows[recording.Switch](h, f)
	on := 0
	for i, s := range switches {
		if s.Pause == recording.PauseNone && s.Time <= work[len(work)/2].Start {
			on = i
		}
	}
	offset := func(i int) string { return fmt.Sprint(switches[i].Time-f.Run.Start, "ns") }
	r := h.report("--from", offset(on-1), "--until", offset(on+1))
	k := r.kernel("tick")
	equal(t, "windows", r.Duty.Windows, 1)
	between(t, "the scaled count, over the traced and its factor",
		k.Scaled.Count.Value/float64(k.Launches)/(float64(r.Duty.WholeNs)/float64(r.Duty.TracedNs)), 0.999, 1.001)
}

func TestSchedulesThatMakeNoSense(t *testing.T) {
	h := newHost(t)
	for flags, want := range map[string]string{
		"--duty 2": "write a percentage with the % sign", "--duty 0%": "from 0.01% to 100%",
		"--paused --delay 1s": "leave one out", "--no-trace --duty 2%": "leave one out",
		"--capture-api --capture-range a": "leave one out", "--keep-last 10ms": "at least 1s",
		"--duration -1": "at least 1ms",
	} {
		h.record(app("say ran"), strings.Fields(flags)...).exits(2).says(want)
	}
	h.record(app("say ran"), "--keep-last", "5s", "-o", "/dev/null").exits(125).says("give -o a regular file")
}

func TestAFlightRecorder(t *testing.T) {
	h := newHost(t)
	p := h.startRecord(app("push epoch kernel early 1 1000 until end kernel tick 20 1000 sleep 5 done "+
		"kernel late 1 1000 sync sleep 300 raise 6"), "--keep-last", "1s", "--no-counters")
	h.eventuallyInFile("the start is gone from the file", func(f *recording.File) bool {
		work := rows[recording.Work](h, f)
		return len(work) > 0 && f.Strings[f.Ops[work[0].Op].Name] == "tick"
	})
	h.ctl("snapshot", "-f", "-o", "run.ww").exits(1).says("the job's own recording")
	h.ctl("snapshot").exits(0).says("wrote run-snapshot.ww")
	h.write("end", "")
	p.wait().exits(134).says("Showing the last 1.00 s, after")
	snapshot := h.reportOf("run-snapshot.ww").clean()
	final := h.report().launches("late", 1)
	equal(t, "the snapshot's exit status", snapshot.Run.ExitStatus, nil)
	between(t, "what the two have dropped", final.Run.DroppedNs, snapshot.Run.DroppedNs, 1e12)
	for _, r := range []*result{snapshot, final} {
		between(t, "wall time", r.WallNs, 1, 1e9)
		equal(t, "kernels in the range that opened long before", *r.nvtx("epoch").Kernels, *r.Devices[0].Launches)
		equal(t, "the first kernel", strings.Contains(r.kernelNames(), "early"), false)
	}
	files, _ := os.ReadDir(h.dir)
	equal(t, "files", len(files), 3)
}

func TestASnapshotOfAHang(t *testing.T) {
	h := newHost(t)
	p := h.startRecord(app("kernel tick 5 1000 sync kernel hang 1 600000000000 sleep 500"+at("a")+"_exit 0"),
		"--no-counters").reaches("a")
	h.ctl("snapshot", "-o", "now.ww").exits(0)
	r := h.reportOf("now.ww").launches("tick", 5).
		warns("1 launch was still queued or running when the snapshot was taken: hang")
	between(t, "its time", r.Devices[0].UnfinishedNs, 500e6, r.WallNs)
	live := h.report().warns("still running")
	between(t, "the same time in the job's own file", live.Devices[0].UntracedNs, 500e6, live.WallNs)
	p.past("a").wait().exits(0)
}

func TestASnapshotFollowsAFileThatIsMovedOrRemoved(t *testing.T) {
	h := newHost(t)
	h.record(app("kernel other 1 1000 sync"), "-o", "other.ww", "--no-counters").exits(0)
	p := h.startRecord(app("kernel tick 5 1000 sync"+at("a")), "--no-counters").reaches("a")
	h.ctl("snapshot", "-o", "-").exits(2).says("a snapshot cannot go to stdout")
	h.must(os.Rename(h.path("run.ww"), h.path("moved.ww")))
	h.must(os.Rename(h.path("other.ww"), h.path("run.ww")))
	h.ctl("snapshot").exits(0)
	h.reportOf("run-snapshot.ww").launches("tick", 5)
	h.must(os.Remove(h.path("moved.ww")))
	h.ctl("snapshot").exits(0)
	h.reportOf("run-snapshot-2.ww").launches("tick", 5)
	p.past("a").wait().exits(0)
}

// measuring starts ctl profile, and returns once the job's agent has the profile request.
func (p *process) measuring(flags ...string) *process {
	p.Helper()
	ctl := p.command(binary,
		append([]string{"ctl", "profile", "-e", instructions, "--format", "json"}, flags...)...).start()
	p.eventually("the order has been taken", func() bool {
		return strings.Contains(p.ctl("list").stdout.String(), "measuring")
	})
	return ctl
}

func (p *process) exact() []report.Exact {
	p.Helper()
	var r report.Report
	p.must(json.Unmarshal([]byte(p.stdout.String()), &r))
	return r.Exact
}

func TestMeasuringARunningJob(t *testing.T) {
	const launches = "device 0 kernel one_warp 1 4 device 1 kernel fma_chain 1 1000 context 1 " +
		"kernel one_warp 1 4 context 0 " +
		"thread device 1 kernel stream_copy 1 1000 done join device 2 kernel one_warp 1 4 device 1 kernel fma_chain 1 2000 "
	start := func(t *testing.T, then string, flags ...string) (*host, *process) {
		h := newHost(t, "FAKE_GPUS=h100,h100,h100")
		return h, h.startRecord(app("device 0 device 2 device 1 kernel fma_chain 1 5"+at("a")+launches+at("b")+then),
			flags...).reaches("a")
	}
	check := func(h *host, want string) {
		h.Helper()
		equal(h, "calls on each GPU",
			fmt.Sprint([]string{h.profilerCalls(0), strings.ReplaceAll(h.profilerCalls(1), " stop start", ""),
				h.profilerCalls(2)}), "[ "+want+" ]")
	}

	t.Run("kernels, with the hardware given back", func(t *testing.T) {
		h, p := start(t, "until end kernel fma_chain 1 1000000 sync done")
		ctl := p.measuring("--device", "1", "--count", "2")
		h.ctl("profile").exits(1).says("another `ctl profile` is running")
		p.past("a")
		equal(t, "measured", measured(ctl.wait().exits(0).exact()), "fma_chain=1000000 stream_copy=40000")
		check(h, "enable start fma_chain stream_copy stop disable")
		since := h.open().Run.Start + ctl.exact()[1].StartNs
		p.past("b")
		h.eventually("it is sampled again", func() bool {
			f := h.open()
			counts := rows[recording.Count](h, f)
			for _, c := range counts {
				if s := f.Series[c.Series]; f.Devices[s.Device].Index == 1 && s.Source == recording.CountersBursts &&
					c.Start > since {
					return true
				}
			}
			return false
		})
		h.write("end", "")
		p.wait().exits(0)
		equal(t, "in the recording", len(h.report().clean().Exact), 2)
	})
	t.Run("as a range, on a dormant job", func(t *testing.T) {
		h, p := start(t, "", "--paused")
		h.ctl("profile", "--as-range", "-e", threePasses).exits(1).says("these metrics take 3 passes")
		ctl := p.measuring("--device", "1", "--count", "2", "--as-range")
		p.past("a")
		equal(t, "measured", measured(ctl.wait().exits(0).exact()), "=1040000")
		p.past("b").wait().exits(0)
		check(h, "enable start push fma_chain stream_copy pop stop disable")
	})
	t.Run("for longer than a flight recorder keeps", func(t *testing.T) {
		h := newHost(t)
		p := h.startRecord(app("kernel fma_chain 1 5"+at("a")+
			"kernel fma_chain 40 1000 sync sleep 7000 kernel fma_chain 1 1000"+at("b")), "--keep-last", "1s",
			"--no-counters").reaches("a")
		ctl := p.measuring("--count", "41") // That is more than one batch.
		p.past("a")
		equal(t, "kernels measured", len(ctl.wait().exits(0).exact()), 41)
		p.past("b").wait().exits(0)
	})
	const counted = "enable start push fma_chain stream_copy fma_chain"
	for name, then := range map[string]string{
		"the next launch": "kernel fma_chain 1 9 ", "the context's end": "reset ", "the process's end": "",
	} {
		t.Run("stopped at "+name, func(t *testing.T) {
			h, p := start(t, then+at("c"), "--no-counters")
			ctl := p.measuring("--device", "1", "--count", "100", "--as-range")
			p.past("a").reaches("b")
			ctl.signal(syscall.SIGINT)
			ctl.wait().exits(1).says("the measurement stops at the program's next launch")
			check(h, counted)
			p.past("b").reaches("c")
			if then != "" {
				check(h, counted+" pop stop disable")
			}
			p.past("c").wait().exits(0)
			check(h, counted+" pop stop disable")
			equal(t, "measured", measured(h.report().Exact), "=3040000")
		})
	}
	t.Run("kernels, stopped", func(t *testing.T) {
		h, p := start(t, "kernel fma_chain 1 9", "--no-counters")
		for _, verb := range strings.Fields("stop start stop start") {
			h.ctl(verb).exits(0)
		}
		ctl := p.measuring("--device", "1", "--count", "100")
		p.past("a").reaches("b")
		ctl.signal(syscall.SIGINT)
		equal(t, "measured", measured(ctl.wait().exits(0).exact()), "fma_chain=1000000 stream_copy=40000 fma_chain=2000000")
		p.past("b").wait().exits(0)
		check(h, "enable start fma_chain stream_copy fma_chain stop disable")
	})
}
