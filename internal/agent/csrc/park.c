// Parking the program's threads while the agent's thread switches CUPTI's callbacks or records on or off.
//
// Switching them for a CUDA function races with calls of that function on other threads. A call at that instant can crash
// the program, at once or after the next detachment. So a thread waits in the exit callback of its call until the switch
// is done. A thread that calls no function with a callback cannot be parked.
#include "agent.h"

// How long to wait for the first thread. A program that takes longer makes few calls, so it is unlikely to hit the race.
#define FIRST_THREAD_NS (2 * WW_MS)
#define OTHER_THREADS_NS (WW_MS / 5)
// The limit is for a change that waits for a lock that a parked thread holds.
#define MAX_PARK_NS (250 * WW_MS)

static _Atomic uint32_t is_parking, parked;
static _Atomic uint64_t deadline_ns;
static int depth;

void ww_park_begin(void) {
  if (!ww_on_agent_thread || depth++) return;
  deadline_ns = ww_now() + MAX_PARK_NS;
  is_parking = true;
  ww_futex_wait(&parked, 0, ww_now() + FIRST_THREAD_NS);
  if (parked) ww_sleep(OTHER_THREADS_NS);
}

void ww_park_end(void) {
  if (!ww_on_agent_thread || --depth) return;
  is_parking = false;
  ww_futex_wake(&is_parking);
}

void ww_park_pass(const struct nv_api_call *call) {
  if (!atomic_load_explicit(&is_parking, memory_order_relaxed) || call->site == NV_API_ENTER || ww_on_agent_thread) return;
  ww_futex_signal(&parked);
  ww_futex_wait(&is_parking, true, deadline_ns);
  parked--;
}

bool ww_park_has_threads(void) { return parked; }
