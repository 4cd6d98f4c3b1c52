// The agent's life cycle. The driver starts the agent. One thread then flushes CUPTI on a timer, applies the
// collector's control block, and hands over the remaining records at exit.
#include "agent.h"

#include <dlfcn.h>

// A process that is killed loses what CUPTI gathered since the last tick.
#define TICK_NS (100 * WW_MS)

// What the agent has of CUPTI. While it is only subscribed, it counts launches.
static enum { DETACHED, SUBSCRIBED, TRACING } stage;
// The TRACE message, once that has succeeded. It has WW_TRACE_LATE, since any further attachment is late.
static struct ww_message *settings;

// Tries to attach CUPTI once for each change of the control block that needs it.
static void attach_late(uint32_t sequence_seen) {
  static uint32_t tried;
  const struct ww_control *control = &ww_shared->control;
  uint32_t pause = control->pause;
  bool resting = pause == WW_STOPPED || pause == WW_OFF_DUTY;
  if ((stage == DETACHED && resting && !control->request) || sequence_seen == tried) return;
  if (stage == DETACHED && !ww_gate_await_release()) return;
  tried = sequence_seen;
  char why[WW_WHY_BYTES] = "";
  int error = 0;
  if (stage == DETACHED) {
    ww_identify_devices();
    error = ww_subscribe(settings->value, why);
    if (!error) stage = SUBSCRIBED;
    if (!error) ww_flush_at_exit(); // CUPTI may have registered exit handlers, which must run after the agent's.
  }
  if (!error && pause != WW_ATTACHING && pause != WW_COUNTING) {
    if (control->may_detach) ww_gate_await_unseen_launch();
    ww_park_begin();
    error = ww_start_tracing(settings->value, settings->text, why);
    ww_park_end();
    stage = error ? DETACHED : TRACING;
  }
  if (error) ww_report(WW_REFUSED, error, why);
}

static void apply_control_block(uint32_t sequence_seen) {
  bool counting = ww_shared->control.pause == WW_COUNTING;
  if (!counting) ww_control_count(false);
  if (stage != TRACING && settings) attach_late(sequence_seen);
  if (counting && stage != DETACHED) ww_control_count(true);
  ww_control_update();
  if (stage == TRACING) ww_measure_update();
  ww_sampler_update();
  ww_torch_update();
  if (stage == TRACING && ww_detach_update()) stage = DETACHED;
}

static void *collect(void *unused) {
  struct ww_control *control = &ww_shared->control;
  ww_on_agent_thread = true;
  for (bool last = false; !last && ww_collector_alive();) {
    uint32_t sequence_seen = control->sequence;
    apply_control_block(sequence_seen);
    control->acknowledged = sequence_seen;
    if (!ww_exit.exiting && ww_exit.profilers_stopping == ww_exit.profilers_stopped)
      ww_futex_wait(&control->sequence, sequence_seen, ww_now() + TICK_NS);
    if (!ww_collector_alive()) break;
    if (ww_exit.profilers_stopping != ww_exit.profilers_stopped) {
      ww_measure_exit();
      ww_futex_signal(&ww_exit.profilers_stopped);
    }
    last = ww_exit.exiting;
    if (last) ww_sampler_finish();
    if (stage == TRACING) {
      ww_flush(last);
    } else {
      ww_poll_contexts();
    }
    if (last) ww_shared->finished = 1;
  }
  ww_detach_cancel();
  // glibc keeps a buffer after a failed dlsym until dlerror returns NULL. A leak checker in the program would report it.
  while (dlerror()) {
  }
  ww_futex_signal(&ww_exit.profilers_stopped);
  ww_futex_signal(&ww_exit.thread_ended);
  return unused;
}

static void chain(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
  if (initialize) initialize();
  ww_send(WW_RESULT, initialize ? 0 : -1, 0, initialize ? NULL : dlerror());
}

static void trace(const struct ww_message *m) {
  char why[WW_WHY_BYTES] = "";
  int error = 0;
  if (m->value & WW_TRACE_LATE) {
    if (ww_shared->control.may_detach) ww_initialize_cupti();
    ww_control_start_paused();
  } else {
    error = ww_subscribe(m->value, why);
    if (!error) error = ww_start_tracing(m->value, m->text, why);
    if (!error) stage = TRACING;
  }
  if (!error) {
    static struct ww_message kept;
    kept = *m;
    kept.value |= WW_TRACE_LATE;
    settings = &kept;
  }
  ww_send(WW_RESULT, error, 0, why);
}

static bool run_startup_commands(void) {
  struct ww_message m;
  if (!ww_send(WW_CUDA, ww_mps_socket_exists(), ww_driver_load(), NULL)) return false;
  while (ww_receive(&m)) {
    if (m.type == WW_GO) return true;
    if (m.type == WW_LOAD) ww_cupti_load(m.text);
    if (m.type == WW_STACKS) ww_origins_request(m.text);
    if (m.type == WW_TRACE) trace(&m);
    if (m.type == WW_CHAIN) chain(m.text);
  }
  return false;
}

static void start_recording(uint64_t start) {
  if (ww_connect() && run_startup_commands()) {
    if (!ww_spawn(collect, "wattwarp")) ww_flush_at_exit();
    ww_report_wait(start);
  } else {
    ww_disconnect();
  }
}

// The driver calls this from within cuInit. It always reports success, so that the program runs on. The collector
// reports whatever went wrong.
WW_EXPORT int InitializeInjection(void) {
  static atomic_flag called = ATOMIC_FLAG_INIT;
  if (atomic_flag_test_and_set(&called)) return 1;
  int saved = errno;
  uint64_t start = ww_now();
  ww_note_cuda_started();
  if (!ww_events_start()) start_recording(start);
  errno = saved;
  return 1;
}
