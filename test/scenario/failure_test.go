package scenario

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/wattwarp/wattwarp/internal/report"
	"github.com/wattwarp/wattwarp/recording"
)

func TestAnAbruptEndKeepsItsStatusAndItsKernels(t *testing.T) {
	for ending, status := range map[string]int{"_exit 3": 3, "raise 6": 134, "raise 9": 137, "exec /bin/true": 0} {
		for _, release := range []string{"12.1", "13.0"} {
			t.Run(ending+" "+release, func(t *testing.T) {
				h := newHost(t)
				h.record(app("push open kernel k 1000 1000 sync sleep 600 "+ending), "--cupti", fakes.CUPTI(release)).
					exits(status).says("last 250 ms")
				r := h.report().launches("k", 1000).warns("without handing over")
				equal(t, "complete", r.Complete, false)
				equal(t, "kernels in the range that never closed", *r.nvtx("open").Kernels, 1000)
			})
		}
	}
}

const hang = "capture 7 kernel tick 1000 1000 kernel stall 1 60000000000 "

func TestAHungKernelIsNamed(t *testing.T) {
	h := newHost(t)
	h.record(app(hang + "stream 1 kernel side 500 1000 sleep 900 raise 9")).exits(137)
	r := h.report().launches("tick", 1000).launches("side", 500).launches("stall", 0).
		warns("1 launch was still queued or running", "stall", "other streams has no times")
	equal(t, "lost", r.Lost, report.Lost{UnfinishedLaunches: 1, UntimedLaunches: r.kernel("side").Untimed})
	between(t, "kernels that shared the hung one's buffer", r.kernel("side").Untimed, 1, 130)
	equal(t, "unfinished", r.kernel("stall").Unfinished, 1)
	d := r.Devices[0]
	between(t, "time that is not called idle", d.UnfinishedNs, 800e6, r.WallNs)
	equal(t, "all the time", *d.BusyNs+*d.IdleNs+d.UnfinishedNs+d.UntracedNs, r.WallNs)
	equal(t, "lost, in a window", h.report("--until", "1ms").Lost, r.Lost)
	h.record(app(hang), "-q").exits(0).says("still queued or running", "stall")
}

func TestAHungKernelHoldsBackLittleWithoutPeeking(t *testing.T) {
	h := newHost(t)
	h.record(app(hang+"sleep 900 raise 9"), "--peek=off").exits(137)
	r := h.report().warns("CUPTI had been holding records back")
	between(t, "ticks", r.kernel("tick").Launches, 870, 1000)
	equal(t, "lost", r.Lost, report.Lost{UnfinishedLaunches: 1})
}

func TestAKernelStillRunningAtExitIsUnfinished(t *testing.T) {
	r := newHost(t).trace("kernel tick 1000 1000 sync kernel stall 1 60000000000").launches("tick", 1000).warns("stall")
	equal(t, "lost", r.Lost, report.Lost{UnfinishedLaunches: 1})
	equal(t, "busy", *r.Devices[0].BusyNs, 1_000_000)
}

// written waits until the file, as it stands, has that many kernels.
func (h *host) written(kernels int) {
	h.Helper()
	h.eventuallyInFile("the kernels reach the file", func(f *recording.File) bool {
		return len(rows[recording.Work](h, f)) == kernels
	})
}

// killable returns a host and its temporary folder. The test removes the folder, because a killed wattwarp cannot.
func killable(t *testing.T) (h *host, temporary string) {
	temporary, err := os.MkdirTemp("", "ww")
	h = newHost(t, "TMPDIR="+temporary)
	h.must(err)
	t.Cleanup(func() { _ = os.RemoveAll(temporary) })
	return h, temporary
}

func TestKillingEverythingLeavesAFileThatOpens(t *testing.T) {
	h, _ := killable(t)
	p := h.startRecord(app("push open kernel k 1000 1000 sync sleep 1500 say ready await never")).awaitOutput("ready")
	p.signalGroup(syscall.SIGKILL)
	p.wait().exits(137)
	r := h.report().launches("k", 1000).warns("unfinished: wattwarp was killed")
	equal(t, "complete", r.Complete, false)
	equal(t, "status", r.Run.ExitStatus, nil)
	equal(t, "range", *r.nvtx("open").Kernels, 1000)
	equal(t, "watts", *r.Devices[0].PeakPowerW, 100)
}

func TestTheProgramOutlivesTheCollector(t *testing.T) {
	h, _ := killable(t)
	p := h.startRecord(shell("$APP kernel k 10 1000 await go repeat 6 kernel k 10000 100 numbered 100 sleep 50 "+
		"done sync say first; $APP kernel k 1 1 say second"),
		"--buffer-size", "1MiB", "-q")
	h.written(10)
	p.signal(syscall.SIGKILL)
	h.write("go", "")
	p.wait().prints("first second")
	equal(t, "stderr", p.stderr.String(), "")
}

func (p *process) stall() {
	p.signal(syscall.SIGSTOP)
	p.eventually("wattwarp stops", func() bool {
		return strings.Contains(p.read(fmt.Sprintf("/proc/%d/stat", p.cmd.Process.Pid)), ") T")
	})
}

// recordCount returns the number of rows that came from records of the fake CUPTI or NVTX.
func (h *host) recordCount() uint64 {
	f := h.open()
	return uint64(len(rows[recording.Work](h, f)) + len(rows[recording.Call](h, f)) + len(rows[recording.Marker](h, f)))
}

func TestAStalledCollectorCountsWhatItLoses(t *testing.T) {
	h := newHost(t)
	stalled := func(flags ...string) *result {
		_ = os.Remove(h.path("go"))
		// The program ends while wattwarp is stopped, so it cannot have waited.
		p := h.startRecord(shell("$APP device 0 say ready await go kernel k 40000 100 numbered 5000 sync; echo ended"),
			flags...).awaitOutput("ready")
		p.stall()
		h.write("go", "")
		p.awaitOutput("ended").signal(syscall.SIGCONT)
		p.wait().exits(0)
		return h.report()
	}
	r := stalled("--buffer-size", "1MiB").warns("records were lost between", "--buffer-size")
	// The agent's own flushes are records too, a few a second.
	const offered = 2*40000 + 2*5000 + 1
	between(t, "received and lost", int64(h.recordCount()+r.Lost.Records), offered, offered+1+r.WallNs/100e6)

	// A long stall drops counter samples whatever the buffer size. TestDroppedSamplesAreFoundStoredAndReported covers
	// that.
	advised := regexp.MustCompile(`--buffer-size (\w+)`).FindStringSubmatch(r.Warnings[0])[1]
	stalled("--buffer-size", advised, "--no-counters").clean().launches("k", 40000)
	equal(t, "received with the size that it advised", h.recordCount(), offered)
}

func TestAProgramDoesNotWaitForeverAtStartUp(t *testing.T) {
	h := newHost(t)
	p := h.startRecord(app("say ready await go kernel k 1 1000 sync say ended await exit")).awaitOutput("ready")
	p.stall()
	h.write("go", "")
	p.awaitOutput("ended").signal(syscall.SIGCONT)
	h.eventually("a warning", func() bool { return p.stderr.String() != "" })
	h.write("exit", "")
	p.wait().exits(0).says("a process was not recorded", "stalled")
}

func TestCUPTIsOwnDropsAreCounted(t *testing.T) {
	h := newHost(t, "FAKE_CUPTI_DROP=7")
	h.record(app("kernel k 7000 100 sync"), "-q").exits(0).says("2,000 records were lost", "CUPTI")
	equal(t, "received and lost", h.recordCount()+h.report().Lost.Records, 14001)
}

func TestAFullDiskDoesNotHarmTheProgram(t *testing.T) {
	t.Run("from the start", func(t *testing.T) {
		newHost(t).wattwarp(append([]string{"record", "-o", "/dev/full"}, app("kernel k 100 1000 sync exit 5")...)...).
			exits(5).
			says("no space left", "the program runs on", "records could not be written")
	})
	t.Run("midway", func(t *testing.T) {
		h := newHost(t)
		limited := slices.Concat(shell(`ulimit -f 1100; exec "$@"`), []string{"sh", binary, "record", "-o", "run.ww"},
			app("until full kernel k 1000 100 sleep 8 done sync say unharmed"))
		p := h.command(limited[0], limited[1:]...).start()
		h.eventually("the file is full", func() bool { return strings.Contains(p.stderr.String(), "file too large") })
		h.ctl("snapshot").exits(1).says("the job's recording cannot be written", "file too large")
		h.write("full", "")
		p.wait().exits(0).prints("unharmed").says("records could not be written")
		r := h.report().warns("file too large")
		equal(t, "whether the loss is in the file", r.Lost.Records > 0, true)
		equal(t, "complete", r.Complete, false)
		between(t, "kernels", r.kernel("k").Launches, 1, 1e9)
	})
}

// The output is a pipe that stays full for longer than the hardware and the driver keep their samples.
func TestAStalledDiskLosesNoSamples(t *testing.T) {
	h := newHost(t)
	h.must(syscall.Mkfifo(h.path("disk"), 0o600))
	disk, err := os.OpenFile(h.path("disk"), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	h.must(err)
	defer disk.Close()
	room, err := unix.FcntlInt(disk.Fd(), unix.F_SETPIPE_SZ, 4096)
	h.must(err)
	keptOpen, err := os.OpenFile(h.path("disk"), os.O_WRONLY, 0)
	h.must(err)
	var content output
	copied := make(chan error, 1)
	go func() {
		_, err := io.Copy(&content, disk)
		copied <- err
	}()

	p := h.startRecord(app("device 0 say ready await go numbered 20000 sync sleep 2000 "+copying+"sleep 3500 say ended"),
		"-o", "disk", "--counter-interval", "10ms").awaitOutput("ready")
	content.mu.Lock()
	before := content.b.Len()
	h.write("go", "")
	p.awaitOutput("ended")
	content.mu.Unlock()
	p.wait().exits(0)
	h.must(errors.Join(keptOpen.Close(), <-copied))
	equal(t, "more came than the pipe holds", len(content.String())-before > 3*room, true)

	h.write("run.ww", content.String())
	equal(t, "bytes", h.report().clean().counter(0, "dram_read"), 400e9)
	power, longest := rows[recording.Power](h, h.open()), int64(0)
	for i := 1; i < len(power); i++ {
		longest = max(longest, power[i].Time-power[i-1].Time)
	}
	between(t, "the longest gap between power samples", longest, 10e6, 30e6)
}
