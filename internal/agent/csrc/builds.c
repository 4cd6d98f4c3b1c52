// Watching the program build CUDA graphs, to decide when CUPTI may be detached.
//
// A program that kept building graphs had its heap corrupted while CUPTI was being detached and attached again. The cause is
// not known, so this is a precaution. The agent cannot see a build while CUPTI is detached, so it judges by the builds that
// it has seen: the longer they have gone on, the longer the program must go without a build.
#include "agent.h"

// The time without a build must be twice the time from the first build to the last, within these limits.
#define MIN_QUIET_NS (100 * WW_MS)
#define MAX_QUIET_NS (30000 * WW_MS)

#define BUILD_FUNCTIONS WW_CAPTURE_FUNCTIONS WW_INSTANTIATE_FUNCTIONS "cuGraphExecUpdate\ncudaGraphExecUpdate\n"

static _Atomic uint64_t first_ns, last_ns;
static _Atomic bool is_capturing;

void ww_builds_watch(void) { ww_cupti_watch(WW_WATCH_BUILDS, BUILD_FUNCTIONS, true); }

void ww_builds_note(const struct nv_api_call *call) {
  uint64_t now = ww_now();
  uint64_t never = 0;
  atomic_compare_exchange_strong(&first_ns, &never, now);
  last_ns = now;
  if (call->site == NV_API_ENTER) return;
  if (strstr(call->function, "EndCapture")) is_capturing = false;
  if (strstr(call->function, "BeginCapture") && !*call->result) is_capturing = true;
}

uint64_t ww_builds_last_ns(void) { return is_capturing ? ww_now() : last_ns; }

bool ww_builds_are_recent(void) {
  if (is_capturing) return true;
  uint64_t last = last_ns;
  if (!last) return false;
  uint64_t quiet_ns = last > first_ns ? 2 * (last - first_ns) : 0;
  if (quiet_ns < MIN_QUIET_NS) quiet_ns = MIN_QUIET_NS;
  if (quiet_ns > MAX_QUIET_NS) quiet_ns = MAX_QUIET_NS;
  return ww_now() < last + quiet_ns;
}
