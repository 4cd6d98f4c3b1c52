// Counting launch calls. Tracing slows a program that is bound by launches, so each window of --duty follows a span in
// which launches are only counted. A report corrects its estimates by the ratio of the two rates.
#include "agent.h"

static _Atomic uint64_t launches;
// The lock of control.c guards these variables. until is 0 while the count goes on.
static uint64_t first, last, from, until;

void ww_launches_watch(bool runtime) {
  ww_cupti_watch(WW_WATCH_LAUNCHES, runtime ? "cudaLaunch\n__cudaLaunch\n" : "cuLaunch\n", true);
}

void ww_launches_note(const struct nv_api_call *call) {
  static __thread uint32_t counted; // A driver call has the correlation ID of the runtime call that made it.
  if (call->site != NV_API_ENTER || call->correlation == counted) return;
  counted = call->correlation;
  atomic_fetch_add_explicit(&launches, 1, memory_order_relaxed);
}

void ww_launches_start(void) {
  first = launches;
  from = ww_now();
  until = 0;
}

void ww_launches_stop(void) {
  if (until) return;
  last = launches;
  until = ww_now();
}

void ww_launches_take(struct ww_switch *r) {
  ww_launches_stop();
  r->launches = from ? last - first : 0;
  r->counted_ns = from ? until - from : 0;
  from = 0;
}
