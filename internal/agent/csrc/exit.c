// The exit handlers, which hand their work to the agent's thread and wait for it.
#include "agent.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#define EXIT_TIMEOUT_NS (5000 * WW_MS)

struct ww_exit ww_exit;
static pid_t owner;

void ww_futex_wait(_Atomic uint32_t *word, uint32_t was, uint64_t deadline) {
  for (uint64_t now; *word == was && (now = ww_now()) < deadline;) {
    struct timespec left = {(time_t)((deadline - now) / (1000 * WW_MS)), (long)((deadline - now) % (1000 * WW_MS))};
    syscall(SYS_futex, word, FUTEX_WAIT, was, &left, NULL, 0);
  }
}

void ww_sleep(uint64_t ns) { nanosleep(&(struct timespec){.tv_nsec = (long)ns}, NULL); }

void ww_futex_wake(_Atomic uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0); }

void ww_futex_signal(_Atomic uint32_t *word) {
  ++*word;
  ww_futex_wake(word);
}

// The agent's thread does the last flush, because exit may be called from a signal handler on a thread that holds
// CUPTI's locks. Flushing here would then hang the program for good, whereas waiting can time out.
static void flush_and_end_thread(void) {
  if (getpid() != owner) return;
  ww_exit.exiting = true;
  ww_futex_signal(&ww_shared->control.sequence);
  ww_futex_wait(&ww_exit.thread_ended, 0, ww_now() + EXIT_TIMEOUT_NS);
}

static void stop_profilers(void) {
  if (getpid() != owner) return;
  ww_exit.profilers_stopping = 1;
  ww_futex_signal(&ww_shared->control.sequence);
  ww_futex_wait(&ww_exit.profilers_stopped, 0, ww_now() + EXIT_TIMEOUT_NS);
}

void ww_stop_profilers_at_exit(void) { atexit(stop_profilers); }

void ww_flush_at_exit(void) {
  owner = getpid();
  atexit(flush_and_end_thread);
}
