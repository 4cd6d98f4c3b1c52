// CUPTI's clock. CUPTI maps GPU time onto a host clock, with offset and drift. Its default is the wall clock, whose
// steps would stretch the work that runs across them, so the agent normally gives it CLOCK_MONOTONIC in a callback.
//
// Some releases can zero kernel times when a callback is registered. The agent leaves those on their default clock,
// and registers a callback only after the wall clock has stepped. That callback continues the time from before the step.
#include "agent.h"

// A smaller change of the wall clock does not count as a step.
enum { STEP_NS = 200000 };

// Whether CUPTI started on the wall clock. Under WSL, CUPTI 13 uses CLOCK_MONOTONIC_RAW, which never steps.
static bool on_wall_clock;
// The wall clock's initial lead over CLOCK_MONOTONIC. NTP slews both clocks alike, so only a step changes the lead.
static uint64_t wall_lead_ns;
static bool registered; // A second registration in one attachment corrupts times.

static uint64_t steady_wall_clock(void) { return ww_now() + wall_lead_ns; }

// The best of a few readings is kept, in case the thread was preempted.
static uint64_t measure_wall_lead(void) {
  uint64_t lead = 0, shortest = UINT64_MAX;
  for (int i = 0; i < 8; i++) {
    uint64_t before = ww_now();
    uint64_t wall = ww_read_clock(CLOCK_REALTIME);
    uint64_t took = ww_now() - before;
    if (took >= shortest) continue;
    shortest = took;
    lead = wall - before - took / 2;
  }
  return lead;
}

static struct ww_clock read_both_clocks(void) {
  struct ww_clock r = {WW_HEAD(WW_CLOCK, r), .before = ww_now()};
  ww_cupti.GetTimestamp(&r.cupti);
  r.after = ww_now();
  return r;
}

static bool is_steady_wall_clock(const struct ww_clock *r) {
  return r->cupti + STEP_NS >= r->before + wall_lead_ns && r->cupti <= r->after + wall_lead_ns + STEP_NS;
}

void ww_clock_setup(bool default_clock) {
  if (!default_clock) {
    if (ww_cupti.ActivityRegisterTimestampCallback) ww_cupti.ActivityRegisterTimestampCallback(ww_now);
    return;
  }
  registered = false;
  wall_lead_ns = measure_wall_lead();
  struct ww_clock r = read_both_clocks();
  on_wall_clock = is_steady_wall_clock(&r);
}

struct ww_clock ww_clock_pair(void) {
  struct ww_clock r = read_both_clocks();
  // With the same offset in every pair, the collector's mapping leaves durations exact.
  if (on_wall_clock && is_steady_wall_clock(&r)) r.before = r.after = r.cupti - wall_lead_ns;
  return r;
}

// A clock pair that does not fit is not counted as a loss, because another pair will follow.
void ww_clock_put(const struct ww_clock *r) {
  if (ww_reserve(&ww_activity, sizeof *r)) ww_put(&ww_activity, &r->head);
}

uint64_t ww_clock_now(void) { return on_wall_clock ? steady_wall_clock() : read_both_clocks().cupti; }

void ww_clock_undo_step(void) {
  if (!on_wall_clock || registered || !ww_cupti.ActivityRegisterTimestampCallback) return;
  struct ww_clock r = read_both_clocks();
  if (is_steady_wall_clock(&r)) return;
  pthread_mutex_lock(&ww_activity.lock);
  ww_clock_put(&r); // The calls since the step have their times on the stepped clock.
  pthread_mutex_unlock(&ww_activity.lock);
  ww_cupti.ActivityRegisterTimestampCallback(steady_wall_clock);
  registered = true;
}
