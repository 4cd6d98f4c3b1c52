// Detaching CUPTI, so that a process that is not being traced runs at full speed. This runs on the agent's thread.
//
// cuptiFinalize waits for the GPU, which would never end if a kernel were waiting for a held thread. So GPU work has records
// for as long as a detachment is pending, and CUPTI is finalized only once it has returned all of them.
#include "agent.h"

// The time for the calls that began without a callback to end.
#define SETTLE_NS (2 * WW_MS)
// How long a stop waits for a CUDA call before it is acknowledged.
#define FIRST_THREAD_NS (100 * WW_MS)
// How long the other threads get to arrive once the GPU is idle.
#define ARRIVAL_NS (20 * WW_MS)
// A thread can begin a call after the others have been held. It gets this long to leave the callback, even on a busy host.
#define LATE_CALL_NS (50 * WW_MS)
// The wait before the second attempt. It doubles with each attempt.
#define RETRY_NS (200 * WW_MS)
enum { MAX_ATTEMPTS = 7 };
// Correlation IDs start again from 1. This exceeds the calls that can start after the last thread has been held.
enum { CORRELATION_MARGIN = 4096 };

static int attempts;
static bool armed;
static uint64_t next_attempt_ns;

static bool is_starting_up(void) { return !ww_shared->detachments && !ww_streams_are_settled(); }

// Returns an obstacle that no further attempt can overcome, if there is one.
static enum ww_obstacle lasting_obstacle(void) {
  if (ww_gate_has_graph_threads()) return WW_GRAPH_THREADS;
  return ww_streams_overtook() ? WW_OVERTAKING : WW_NO_OBSTACLE;
}

// Returns WW_NO_OBSTACLE once the GPU is idle and the threads are committed to waiting.
static enum ww_obstacle await_quiet(void) {
  enum ww_obstacle obstacle = WW_RUNNING_WORK;
  for (uint64_t busy_ns = ww_now(); ww_gate_is_holding() && ww_now() - busy_ns < ARRIVAL_NS; ww_sleep(WW_MS / 5)) {
    // The threads are examined before the buffers too, so that none of them has launched anything in between.
    obstacle = ww_gate_obstacle();
    if (!ww_buffers_drain()) {
      obstacle = WW_RUNNING_WORK;
      busy_ns = ww_now();
    } else if (lasting_obstacle()) {
      return lasting_obstacle();
    } else if (!obstacle && !(obstacle = ww_gate_obstacle())) {
      return ww_gate_commit() ? WW_NO_OBSTACLE : WW_RUNNING_WORK;
    }
  }
  return obstacle;
}

static void finalize(void) {
  ww_control_end();
  ww_tracing_end();
  // A thread that starts a call from here on finds nothing left to do in CUPTI, and is out again before it frees anything.
  ww_cupti.Unsubscribe(ww_cupti.subscriber);
  ww_sleep(WW_MS);
  if (ww_gate_has_calls()) ww_sleep(LATE_CALL_NS);
  ww_flush(true);
  ww_cupti_finalize(ww_gate_correlation() + CORRELATION_MARGIN);
  ww_spans_forget();
  ww_streams_forget_times();
  ww_shared->detachments++;
  ww_gate_remove();
}

static void note_failure(enum ww_obstacle obstacle) {
  next_attempt_ns = ww_now() + (RETRY_NS << attempts);
  if (++attempts < MAX_ATTEMPTS && !lasting_obstacle()) return;
  ww_control_stay_attached();
  ww_report(WW_STAYS_ATTACHED, (int32_t)obstacle, NULL);
}

void ww_detach_cancel(void) {
  ww_gate_open();
  armed = false;
}

bool ww_detach_update(void) {
  if (!ww_control_can_detach() || !ww_measure_is_idle() || ww_buffers_taken_over() || ww_cupti.detached ||
      (is_starting_up() && !lasting_obstacle())) {
    ww_detach_cancel();
    return false;
  }
  if (lasting_obstacle()) {
    ww_detach_cancel();
    note_failure(lasting_obstacle());
    return false;
  }
  if (!armed && ww_now() >= next_attempt_ns) {
    if (ww_gate_watch()) ww_sleep(SETTLE_NS);
    ww_gate_arm();
    armed = true;
    ww_gate_await_thread(ww_now() + FIRST_THREAD_NS);
  }
  if (!armed || !(ww_gate_is_holding() || ww_gate_is_open())) return false; // The next CUDA call wakes this thread.
  enum ww_obstacle obstacle = await_quiet();
  if (obstacle) {
    ww_detach_cancel();
    note_failure(obstacle);
    return false;
  }
  finalize();
  armed = false;
  attempts = 0;
  return true;
}
