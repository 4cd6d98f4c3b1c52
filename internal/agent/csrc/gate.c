// Holding the program's threads while CUPTI is detached.
//
// cuptiFinalize frees GPU memory that traced graphs write to, so a graph that is launched meanwhile gives the program a
// fatal CUDA error. A thread can wait for it only at the exit of its outermost CUDA call: if it waits at an entry, CUPTI
// corrupts the heap afterwards. So CUPTI is detached only while the thread that launches graphs waits at an exit, and no
// thread is inside a call that had a callback. With several such threads, holding them all still leaves a fatal error
// every few hundred times.
#include "agent.h"

// The GPU works through its queue while a thread is held. The limit is for work that waits for the host.
#define MAX_HOLD_NS (250 * WW_MS)
#define MAX_FINALIZE_NS (5000 * WW_MS)
// The thread that launches graphs must be held for this long after its last graph launch.
#define GRAPH_THREAD_NS (10000 * WW_MS)
// How long an attachment waits for the held threads to go on, before it is left for a later attempt.
#define MAX_RELEASE_NS (1000 * WW_MS)
// How long to wait for a graph launch that began before the attachment. On a busy host, a launch took up to 11 ms.
#define UNSEEN_LAUNCH_NS (100 * WW_MS)

enum { UNWATCHED, OPEN, ARMED, HOLDING, COMMITTED };
static _Atomic uint32_t state, attachment;
static _Atomic int inside;
static _Atomic uint32_t held_threads;
static _Atomic uint32_t last_correlation;

static struct {
  _Atomic uint32_t tid;
  _Atomic uint64_t launched_ns;
  _Atomic bool held, has_rival;
} graph_thread;

static uint64_t attached_ns;
static _Atomic uint32_t has_ended_graph_launch; // in this attachment

static __thread struct {
  uint32_t attachment;
  uint32_t first_correlation; // of the first call that had a callback in this attachment
  uint32_t domain, function;  // of the outermost call, or 0 outside a call
} self;

void ww_gate_note_graph_launch(const struct nv_api_call *call) {
  if (call->site != NV_API_ENTER) {
    if (!has_ended_graph_launch) ww_futex_signal(&has_ended_graph_launch);
    return;
  }
  uint32_t first = 0;
  if (graph_thread.tid != ww_tid() && !atomic_compare_exchange_strong(&graph_thread.tid, &first, ww_tid()))
    graph_thread.has_rival = true;
  atomic_store_explicit(&graph_thread.launched_ns, ww_now(), memory_order_relaxed);
}

void ww_gate_note_attachment(void) {
  attached_ns = ww_now();
  has_ended_graph_launch = 0;
  if (graph_thread.launched_ns) graph_thread.launched_ns = attached_ns; // Its launches were invisible until now.
}

// If tracing starts during a graph launch that began before cuptiSubscribe, the program gets a fatal CUDA error after the
// next detachment. Such a launch has no callbacks, so the only sign that it is over is the end of a later one.
void ww_gate_await_unseen_launch(void) { ww_futex_wait(&has_ended_graph_launch, 0, attached_ns + UNSEEN_LAUNCH_NS); }

bool ww_gate_has_graph_threads(void) { return graph_thread.has_rival; }

static bool change_state(uint32_t from, uint32_t to) {
  bool changed = atomic_compare_exchange_strong(&state, &from, to);
  if (changed) ww_futex_wake(&state);
  return changed;
}

static void hold(void) {
  held_threads++;
  bool launches_graphs = graph_thread.tid == ww_tid();
  if (launches_graphs) graph_thread.held = true;
  if (change_state(ARMED, HOLDING)) ww_futex_signal(&ww_shared->control.sequence);
  ww_futex_wait(&state, HOLDING, ww_now() + MAX_HOLD_NS);
  change_state(HOLDING, OPEN);
  ww_futex_wait(&state, COMMITTED, ww_now() + MAX_FINALIZE_NS);
  if (launches_graphs) graph_thread.held = false;
  held_threads--;
}

static void note_correlation(uint32_t correlation) {
  uint32_t last = last_correlation;
  while ((!last || (int32_t)(correlation - last) > 0) &&
         !atomic_compare_exchange_weak(&last_correlation, &last, correlation)) {
  }
}

void ww_gate_pass(uint32_t domain, uint32_t function, const struct nv_api_call *call) {
  if (atomic_load_explicit(&state, memory_order_relaxed) == UNWATCHED || ww_on_agent_thread) return;
  if (self.attachment != attachment || !self.first_correlation) {
    self.attachment = attachment;
    self.first_correlation = call->correlation;
    self.domain = 0;
  }
  if (call->site == NV_API_ENTER) {
    // The first driver call may be inside a runtime call that began before it had a callback.
    if (self.domain || (domain == NV_DOMAIN_DRIVER && call->correlation == self.first_correlation)) return;
    self.domain = domain;
    self.function = function;
    inside++;
    note_correlation(call->correlation);
  } else if (self.domain == domain && self.function == function) {
    self.domain = 0;
    inside--;
    if (state >= ARMED) hold();
  }
}

bool ww_gate_watch(void) {
  if (state != UNWATCHED) return false;
  attachment++;
  inside = 0;
  last_correlation = 0;
  ww_park_begin();
  ww_cupti.EnableDomain(1, ww_cupti.subscriber, NV_DOMAIN_RUNTIME);
  ww_cupti.EnableDomain(1, ww_cupti.subscriber, NV_DOMAIN_DRIVER);
  state = OPEN;
  ww_park_end();
  return true;
}

void ww_gate_arm(void) { change_state(OPEN, ARMED); }

void ww_gate_await_thread(uint64_t deadline) { ww_futex_wait(&state, ARMED, deadline); }

bool ww_gate_is_open(void) { return state <= OPEN; }

bool ww_gate_is_holding(void) { return state == HOLDING; }

bool ww_gate_has_calls(void) { return inside; }

enum ww_obstacle ww_gate_obstacle(void) {
  uint64_t launched_ns = graph_thread.launched_ns;
  if (launched_ns && launched_ns + GRAPH_THREAD_NS > ww_now() && !graph_thread.held) return WW_GRAPH_THREAD_AWAY;
  return inside || ww_park_has_threads() ? WW_LONG_CALL : WW_NO_OBSTACLE;
}

bool ww_gate_commit(void) { return change_state(HOLDING, COMMITTED); }

uint32_t ww_gate_correlation(void) { return last_correlation; }

void ww_gate_open(void) {
  if (!change_state(ARMED, OPEN)) change_state(HOLDING, OPEN);
}

void ww_gate_remove(void) { change_state(COMMITTED, UNWATCHED); }

// A released thread stays in a callback of the finalized CUPTI until it gets a CPU. If it returns from that callback after
// tracing has started again, CUPTI uses freed memory. This polls instead of waiting on a futex, because the agent's thread
// could preempt the thread that woke it, just before that thread returns.
bool ww_gate_await_release(void) {
  for (uint64_t deadline = ww_now() + MAX_RELEASE_NS; held_threads && ww_now() < deadline;) ww_sleep(WW_MS);
  return !held_threads;
}
