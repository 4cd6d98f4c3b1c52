// The thread that reads PC samples, and the end of sampling. The thread is not the one that flushes the trace, so a call
// that hangs in CUPTI loses only samples.
//
// Stopping PC sampling can hang while the program launches kernels. So sampling is never paused, and it is disabled only
// when a context or the process ends, and only once there have been no samples and no launches for a while.
// Otherwise it is left for CUPTI to end with the context.
#include "agent.h"

#include <signal.h>

#define READ_PERIOD_NS (250 * WW_MS)
#define ENDING_READ_PERIOD_NS (50 * WW_MS)
// CUPTI's threads pass samples on every 100 ms, so a GPU that gives none for QUIET_NS is idle.
#define QUIET_NS (250 * WW_MS)
#define BUSY_TIMEOUT_NS (1000 * WW_MS)
#define ENDING_TIMEOUT_NS (5000 * WW_MS)

// The program's threads own a device while it is FREE or OPENING, and the reading thread owns it otherwise.
enum { FREE, OPENING, LIVE, ENDING };

static struct device {
  _Atomic uint32_t state;
  _Atomic(void *) context;
  _Atomic uint64_t ending_since_ns;
  struct ww_pc_sampler sampler;
} devices[WW_MAX_DEVICES];

static _Atomic uint32_t requests; // wakes the thread
static _Atomic bool abandoned;    // the process is exiting or the thread is stuck, so no more calls may be made
static pid_t owner;

static void finish(struct device *d, bool quiet) {
  if (quiet && !abandoned) ww_pc_disable(&d->sampler);
  d->context = NULL;
  d->state = FREE;
  ww_futex_wake(&d->state);
}

// Reads every device, ends those that can be ended, and returns whether any is still waiting to end.
static bool read_devices(void) {
  static uint64_t active_ns, launch_records; // when there were last any samples or launches
  if (launch_records != ww_launch_records) active_ns = ww_now();
  launch_records = ww_launch_records;
  for (struct device *d = devices; d < devices + WW_MAX_DEVICES; d++)
    if (d->state >= LIVE && !abandoned && ww_pc_read(&d->sampler)) active_ns = ww_now();
  bool waiting = false;
  for (struct device *d = devices; d < devices + WW_MAX_DEVICES; d++) {
    if (d->state != ENDING) continue;
    uint64_t since = d->ending_since_ns;
    uint64_t now = ww_now();
    bool quiet = now - since >= QUIET_NS && now - active_ns >= QUIET_NS;
    if (quiet || now - since >= BUSY_TIMEOUT_NS) finish(d, quiet);
    else waiting = true;
  }
  return waiting;
}

// Reading goes on after the collector has gone, or the samples would pile up in CUPTI.
static void *read_samples(void *unused) {
  while (!abandoned) {
    uint32_t seen = requests;
    bool waiting = read_devices();
    ww_futex_wait(&requests, seen, ww_now() + (waiting ? ENDING_READ_PERIOD_NS : READ_PERIOD_NS));
  }
  return unused;
}

static void ask_to_end(struct device *d) {
  if (d->state != LIVE) return;
  d->ending_since_ns = ww_now();
  atomic_compare_exchange_strong(&d->state, &(uint32_t){LIVE}, ENDING);
  ww_futex_signal(&requests);
}

// The wait is recorded as a flush, so that the GPU's idle time is not blamed on the program.
static void await_end(struct device *d, uint64_t deadline) {
  if (abandoned || d->state != ENDING) return;
  uint64_t start = ww_now();
  ww_futex_wait(&d->state, ENDING, deadline);
  if (ww_connected()) {
    pthread_mutex_lock(&ww_program.lock);
    ww_put_overhead(&ww_program, WW_FROM_FLUSH, start);
    pthread_mutex_unlock(&ww_program.lock);
  }
  if (d->state == ENDING && !atomic_exchange(&abandoned, true) && ww_connected()) ww_report(WW_STALLS_STUCK, 0, NULL);
}

static void end_at_exit(void) {
  if (getpid() != owner) return;
  uint64_t deadline = ww_now() + ENDING_TIMEOUT_NS;
  for (int i = 0; i < WW_MAX_DEVICES; i++) ask_to_end(&devices[i]);
  for (int i = 0; i < WW_MAX_DEVICES; i++) await_end(&devices[i], deadline);
  abandoned = true;
}

static void start_thread(void) {
  ww_cupti_load_helper("libnvperf_host.so"); // libnvperf_target.so is not needed, and would take 100 MiB.
  owner = getpid();
  // The thread inherits this mask, so none of the program's signals lands on it.
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  abandoned = pthread_create(&thread, NULL, read_samples, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (abandoned) return;
  pthread_setname_np(thread, "wattwarp-stalls");
  pthread_detach(thread);
}

// This runs after the first context has been enabled, so that the handler runs before those of CUPTI's sampler.
static void end_before_cupti(void) { atexit(end_at_exit); }

void ww_stalls_setup(void) { ww_cupti.EnableCallback(1, ww_cupti.subscriber, NV_DOMAIN_RESOURCE, NV_MODULE_LOADED); }

void ww_stalls_context_begins(uint32_t ordinal, void *context) {
  static pthread_once_t thread_once = PTHREAD_ONCE_INIT, exit_once = PTHREAD_ONCE_INIT;
  if (ordinal >= WW_MAX_DEVICES || ww_shared->ready[ordinal] != WW_READY_FOR_STALLS) return;
  uint64_t start = ww_now();
  pthread_once(&thread_once, start_thread);
  if (abandoned) return;
  struct device *d = &devices[ordinal];
  if (!atomic_compare_exchange_strong(&d->state, &(uint32_t){FREE}, OPENING)) {
    ww_report(WW_SECOND_CONTEXT, (int32_t)ordinal, NULL);
    return;
  }
  ww_pc_open(&d->sampler, ordinal, context);
  bool enabled = d->sampler.enabled;
  bool configured = d->sampler.configured;
  if (enabled) pthread_once(&exit_once, end_before_cupti);
  d->context = enabled ? context : NULL;
  d->state = enabled ? LIVE : FREE;
  if (enabled && !configured) ww_stalls_context_ends(ordinal, context);
  ww_report_wait(start);
}

void ww_stalls_context_ends(uint32_t ordinal, void *context) {
  if (ordinal >= WW_MAX_DEVICES || devices[ordinal].context != context) return;
  ask_to_end(&devices[ordinal]);
  await_end(&devices[ordinal], ww_now() + ENDING_TIMEOUT_NS);
}
