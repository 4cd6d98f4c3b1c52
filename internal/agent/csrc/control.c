// Deciding when the process is traced. The decision combines the collector's control block, the program's capture
// ranges and cudaProfilerStart calls, and any measurement in progress.
#include "agent.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool begun, by_api, captured, calls_on, work_on, ever_on;
// Whether GPU work has records during a pause, which a detachment needs, and whether the agent has given that up.
static bool keeping, stays_attached;
static bool counting; // whether launches are being counted ahead of a window
static bool serving_request; // from a profile request until its profilers have closed
static int measuring, replaying, batching;
static uint32_t announced = WW_UNPAUSED;

static uint32_t reason(void) {
  const struct ww_control *control = &ww_shared->control;
  uint32_t requested = control->pause;
  if (requested == WW_STOPPED) return requested;
  if ((by_api || *control->capture_range) && !captured) return WW_UNCAPTURED;
  if (measuring || requested == WW_MEASURING) return WW_MEASURING;
  if (requested) return WW_OFF_DUTY;
  return replaying || batching ? WW_REPLAYING : WW_UNPAUSED;
}

// An announcement that does not fit in the lane is tried again at the next tick.
static void announce(uint32_t pause, uint32_t replayed) {
  if (pause == announced && !replayed) return;
  pthread_mutex_lock(&ww_activity.lock);
  struct ww_switch r = {WW_HEAD(WW_SWITCH, r), ever_on || announced ? ww_now() : 0, pause, replayed, 0, 0};
  ww_launches_take(&r);
  if (pause == WW_UNPAUSED && r.counted_ns) ww_launches_start();
  if (ww_reserve(&ww_activity, sizeof r)) {
    ww_put(&ww_activity, &r.head);
    announced = pause;
  }
  pthread_mutex_unlock(&ww_activity.lock);
}

// The caller holds the lock. Tracing is switched on before it is announced, and off after it is announced, so every
// span that is announced as traced really was traced.
static void apply(uint32_t replayed) {
  uint32_t pause = reason();
  if (!begun) {
    if (announced != WW_UNPAUSED && (pause == WW_STOPPED || pause == WW_OFF_DUTY)) announce(pause, 0);
    return;
  }
  bool on = pause == WW_UNPAUSED || pause == WW_REPLAYING;
  bool work = on && !batching;
  // A stopped job stays WW_STOPPED during ctl profile, so the pause alone does not show a measurement. Recording its kernels
  // would raise the measured counts, and CUPTI would then hold back all later buffers.
  bool is_measured = pause == WW_MEASURING || ww_shared->control.request || serving_request;
  bool keep = !on && !is_measured && ww_shared->control.may_detach && !stays_attached;
  int change = on + work - calls_on - work_on;
  if (change > 0) {
    ww_tracing_switch(on, work, keep);
    ever_on = true;
  }
  announce(pause, replayed);
  if (change < 0 || (!change && keep != keeping)) ww_tracing_switch(on, work, keep);
  keeping = keep;
  calls_on = on;
  work_on = work;
}

void ww_control_start_paused(void) {
  pthread_mutex_lock(&lock);
  announce(WW_STOPPED, 0);
  apply(0);
  pthread_mutex_unlock(&lock);
}

void ww_control_begin(bool capture_api, bool on) {
  pthread_mutex_lock(&lock);
  begun = true;
  by_api = capture_api;
  calls_on = work_on = on;
  ever_on |= on;
  apply(0);
  pthread_mutex_unlock(&lock);
}

void ww_control_end(void) {
  pthread_mutex_lock(&lock);
  begun = keeping = false;
  pthread_mutex_unlock(&lock);
}

bool ww_control_can_detach(void) {
  const struct ww_control *control = &ww_shared->control;
  pthread_mutex_lock(&lock);
  bool can = keeping && (control->pause == WW_STOPPED || control->pause == WW_OFF_DUTY) && !control->request;
  pthread_mutex_unlock(&lock);
  return can;
}

void ww_control_stay_attached(void) {
  pthread_mutex_lock(&lock);
  stays_attached = true;
  apply(0);
  pthread_mutex_unlock(&lock);
}

void ww_control_count(bool on) {
  pthread_mutex_lock(&lock);
  // While work has records, the rate of launches is not the rate between windows.
  if (on && !counting && !keeping) ww_launches_start();
  if (counting && !on) ww_launches_stop();
  counting = on;
  pthread_mutex_unlock(&lock);
}

void ww_control_update(void) {
  pthread_mutex_lock(&lock);
  apply(0);
  pthread_mutex_unlock(&lock);
}

void ww_control_capture(bool on) {
  pthread_mutex_lock(&lock);
  captured = on;
  apply(0);
  pthread_mutex_unlock(&lock);
}

void ww_control_peers(void) {
  pthread_mutex_lock(&lock);
  ww_tracing_add_peers();
  apply(0);
  pthread_mutex_unlock(&lock);
}

void ww_control_serving_request(bool on) {
  pthread_mutex_lock(&lock);
  serving_request = on;
  apply(0);
  pthread_mutex_unlock(&lock);
}

void ww_control_measuring(int change) {
  pthread_mutex_lock(&lock);
  measuring += change;
  apply(0);
  pthread_mutex_unlock(&lock);
}

void ww_control_replaying(int change, uint32_t correlation) {
  pthread_mutex_lock(&lock);
  replaying += change;
  apply(correlation);
  pthread_mutex_unlock(&lock);
}

void ww_control_batching(int change) {
  pthread_mutex_lock(&lock);
  batching += change;
  apply(0);
  pthread_mutex_unlock(&lock);
}
