// When the process is traced. The collector, the program's own ranges and calls, and
// measurements all have a say.
#include "agent.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool begun, by_api, captured, calls_on, work_on, ever_on;
static int measuring, replaying, batching;
static uint32_t announced = WW_UNPAUSED;

static uint32_t reason(void) {
  const struct ww_wishes *w = &ww_shared->wishes;
  uint32_t wished = w->pause;
  if (wished == WW_STOPPED) return wished;
  if ((by_api || *w->capture_range) && !captured) return WW_UNCAPTURED;
  return measuring || wished == WW_MEASURING ? WW_MEASURING : wished ? WW_OFF_DUTY : replaying || batching ? WW_REPLAYING : WW_UNPAUSED;
}

// One that finds no room is tried again at the next tick.
static void announce(uint32_t pause, uint32_t replayed) {
  if (pause == announced && !replayed) return;
  pthread_mutex_lock(&ww_activity.lock);
  struct ww_switch r = {WW_HEAD(WW_SWITCH, r), ever_on || announced ? ww_now() : 0, pause, replayed};
  if (ww_reserve(&ww_activity, sizeof r)) {
    ww_put(&ww_activity, &r.head);
    announced = pause;
  }
  pthread_mutex_unlock(&ww_activity.lock);
}

// Needs the lock. The time that is announced as traced lies within the time that is.
static void follow(uint32_t replayed) {
  if (!begun) return;
  uint32_t pause = reason();
  bool on = pause == WW_UNPAUSED || pause == WW_REPLAYING, work = on && !batching;
  int change = on + work - calls_on - work_on;
  if (change > 0) ww_cupti_switch(on, work), ever_on = true;
  announce(pause, replayed);
  if (change < 0) ww_cupti_switch(on, work);
  calls_on = on, work_on = work;
}

#define CHANGE(statement, replayed) \
  pthread_mutex_lock(&lock);        \
  statement;                        \
  follow(replayed);                 \
  pthread_mutex_unlock(&lock)

void ww_steer_await(void) { CHANGE(announce(WW_STOPPED, 0), 0); }
void ww_steer_begin(bool capture_api, bool on) { CHANGE((begun = true, by_api = capture_api, ever_on = calls_on = work_on = on), 0); }
void ww_steer(void) { CHANGE(, 0); }
void ww_steer_capture(bool on) { CHANGE(captured = on, 0); }
void ww_steer_peers(void) { CHANGE(ww_cupti_expect_peers(), 0); }
void ww_steer_measuring(int change) { CHANGE(measuring += change, 0); }
void ww_steer_replaying(int change, uint32_t correlation) { CHANGE(replaying += change, correlation); }
void ww_steer_batching(int change) { CHANGE(batching += change, 0); }
