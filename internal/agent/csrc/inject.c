// The agent's life: the driver starts it, one thread collects on a timer, and
// the same thread hands over the rest at exit.
#include "agent.h"

#include <dlfcn.h>
#include <signal.h>

// A process that is killed loses what CUPTI gathered since the last tick.
#define TICK_NS (100 * WW_MS)
#define EXIT_PATIENCE_NS (5000 * WW_MS)

static bool tracing;
static pid_t owner;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static bool exiting, stopped;

static void await(const bool *condition, uint64_t timeout_ns) {
  uint64_t end = ww_now() + timeout_ns;
  struct timespec deadline = {(time_t)(end / (1000 * WW_MS)), (long)(end % (1000 * WW_MS))};
  while (!*condition && pthread_cond_timedwait(&changed, &lock, &deadline) == 0) {
  }
}

static void *collect(void *unused) {
  for (bool last = false; !last;) {
    pthread_mutex_lock(&lock);
    await(&exiting, TICK_NS);
    last = exiting;
    pthread_mutex_unlock(&lock);
    if (!ww_collector_alive()) break;
    if (tracing) ww_flush(last);
    else ww_poll_contexts();
    if (last) ww_shared->finished = 1;
  }
  pthread_mutex_lock(&lock);
  stopped = true;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return unused;
}

// The last flush is left to the agent's thread because exit may be called from
// a signal handler, on a thread that holds CUPTI's locks. Flushing here would
// then hang the program for good; waiting can time out.
static void at_exit(void) {
  if (getpid() != owner) return;
  pthread_mutex_lock(&lock);
  exiting = true;
  pthread_cond_broadcast(&changed);
  await(&stopped, EXIT_PATIENCE_NS);
  pthread_mutex_unlock(&lock);
}

static void start_thread(void) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&changed, &attributes);
  pthread_condattr_destroy(&attributes);

  // The thread inherits this mask, so none of the program's signals lands on it.
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(&thread, NULL, collect, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) return;
  pthread_setname_np(thread, "wattwarp");
  pthread_detach(thread);
  owner = getpid();
  atexit(at_exit);
}

static void chain(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
  if (initialize) initialize();
  ww_send(WW_RESULT, initialize ? 0 : -1, 0, initialize ? NULL : dlerror());
}

static bool obey(void) {
  struct ww_message m;
  if (!ww_send(WW_CUDA, 0, ww_driver_load(), NULL)) return false;
  while (ww_receive(&m)) {
    if (m.type == WW_GO) return true;
    if (m.type == WW_LOAD) ww_cupti_load(m.text);
    if (m.type == WW_TRACE) tracing = ww_cupti_trace(m.value, m.text);
    if (m.type == WW_CHAIN) chain(m.text);
  }
  return false;
}

// The driver calls this from within cuInit. It always reports success: whatever
// went wrong is for the collector to say, and the program runs on.
WW_EXPORT int InitializeInjection(void) {
  static atomic_flag called = ATOMIC_FLAG_INIT;
  if (atomic_flag_test_and_set(&called)) return 1;
  int saved = errno;
  uint64_t start = ww_now();
  ww_note_cuda_started();
  if (ww_connect() && obey()) {
    start_thread();
    pthread_mutex_lock(&ww_program.lock);
    ww_put_overhead(&ww_program, WW_FROM_STARTUP, start);
    pthread_mutex_unlock(&ww_program.lock);
  } else {
    ww_disconnect();
  }
  errno = saved;
  return 1;
}
