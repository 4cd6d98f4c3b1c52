package collect

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/timeline"
)

// periodsPerAge bounds the detachments, each of which leaks memory, by the logarithm of a job's age.
const periodsPerAge = 48

// dutyPeriod is one period of --duty. Its parts follow each other in this order.
type dutyPeriod struct{ before, counting, window, after time.Duration }

func (p dutyPeriod) length() time.Duration { return p.before + p.counting + p.window + p.after }

// nextDutyPeriod puts the window at a random place in its period, so that the windows cannot synchronize with the
// program's iterations. age is how long CUPTI has been detached between windows.
func (s *Schedule) nextDutyPeriod(age time.Duration) (p dutyPeriod) {
	period := age / periodsPerAge
	if s.LongestPeriod > 0 {
		period = min(period, s.LongestPeriod)
	}
	p.window = max(timeline.DutyWindow, time.Duration(s.Duty*float64(period)))
	rest := time.Duration(float64(p.window) * (1/s.Duty - 1))
	p.counting = min(p.window, rest)
	p.before = rand.N(rest - p.counting + 1)
	p.after = rest - p.counting - p.before
	return p
}

// attachTimes holds how long the last few attachments took.
type attachTimes []time.Duration

// delayAfter returns how long to wait after an attachment that took so long. Attaching ends when the GPU runs out of
// work, which is often at the end of a step. A window that followed at once would always see the same part of a step, so
// it starts at a time that was fixed beforehand. If attaching ran past that time, the delay is the time that it took,
// which at least varies from window to window.
func (a *attachTimes) delayAfter(took time.Duration) time.Duration {
	const remembered = 8
	allowed := slices.Max(append(attachTimes{0}, *a...)) * 3 / 2
	*a = append((*a)[max(len(*a)-remembered+1, 0):], took)
	if took > allowed {
		return took
	}
	return allowed - took
}

func (c *Collector) runDutyCycle() {
	// Each part is timed from when the agents have started it.
	enter := func(pause uint32, length time.Duration) bool {
		c.locked(func() {
			c.dutyPause = pause
			c.writeControlBlocks()
		})
		c.awaitLocked(acknowledgeTimeout, c.acknowledged)
		return c.sleep(length)
	}
	var recent attachTimes
	attach := func() bool {
		wasDetached, asked := false, time.Now()
		c.locked(func() { wasDetached = slices.ContainsFunc(c.sessions, (*session).isDetached) })
		return !wasDetached || enter(wire.Attaching, 0) && c.sleep(recent.delayAfter(time.Since(asked)))
	}
	for age := time.Duration(0); ; {
		p, began := c.opts.nextDutyPeriod(age), time.Now()
		if !c.sleep(p.before) || !attach() || !enter(wire.Counting, p.counting) || !enter(wire.Unpaused, p.window) ||
			!enter(wire.OffDuty, 0) || !c.sleep(p.length()-time.Since(began)) {
			return
		}
		c.locked(func() {
			detaches := func(s *session) bool { return s.ring != nil && s.mayDetach() }
			if !slices.ContainsFunc(c.sessions, detaches) {
				age = 0
			} else if !c.paused {
				age += p.length()
			}
		})
	}
}
