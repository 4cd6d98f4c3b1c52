// heapcheck finds writes to freed memory in libraries that cannot be rebuilt with ASan, such as CUPTI and the driver.
// Most such writes go unnoticed, so a fault can be present in every run and still take thousands of runs to crash one.
//
//   cc -O2 -shared -fPIC heapcheck.c -o heapcheck.so
//   LD_PRELOAD=$PWD/heapcheck.so PROGRAM
//
// A freed block is filled with a pattern and kept in quarantine. The pattern is checked when the block leaves the
// quarantine, and when the process exits, crashes or gets SIGTERM. Each fault is a line on stderr that starts with
// "heapcheck: fault". It needs glibc. tcmalloc's debug build does the same, but for only the last 1,024 blocks.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void __libc_free(void *block);

// A pointer that is read from a freed block is not a valid address, so using it crashes the program at once.
enum { PATTERN = 0xdb };
enum { MAX_REPORTS = 20 };

static struct slot {
  _Atomic(unsigned char *) block;
  void *caller; // of free
} small[1 << 20], medium[1 << 14], large[1 << 8];

// The quarantine has a ring for each class of sizes, so that a burst of small blocks does not evict the large ones. It
// holds at most 2 GiB. Blocks of over 2 MiB are not checked.
static struct ring {
  size_t max_bytes;
  struct slot *slots;
  size_t length;
  _Atomic size_t freed;
} rings[] = {
    {1 << 10, small, sizeof small / sizeof *small, 0},
    {1 << 15, medium, sizeof medium / sizeof *medium, 0},
    {1 << 21, large, sizeof large / sizeof *large, 0},
};
enum { RINGS = sizeof rings / sizeof *rings };

static _Atomic size_t faults;

static bool is_filled(const unsigned char *block, size_t size) {
  return block[0] == PATTERN && !memcmp(block, block + 1, size - 1);
}

static void report(const char *fault, size_t size, void *caller) {
  if (++faults > MAX_REPORTS) return;
  Dl_info module = {.dli_fname = "?"};
  dladdr(caller, &module);
  fprintf(stderr, "heapcheck: fault: %s, in a block of %zu bytes that %s+%#tx freed\n", fault, size, module.dli_fname,
          (char *)caller - (char *)module.dli_fbase);
}

static void check(unsigned char *block, void *caller) {
  size_t size = malloc_usable_size(block);
  if (is_filled(block, size)) return;
  size_t offset = 0;
  while (block[offset] == PATTERN) offset++;
  char fault[64];
  snprintf(fault, sizeof fault, "a write of %#x at offset %zu", block[offset], offset);
  report(fault, size, caller);
}

void free(void *block) {
  size_t size = malloc_usable_size(block);
  if (!size || size > rings[RINGS - 1].max_bytes) {
    __libc_free(block);
    return;
  }
  void *caller = __builtin_return_address(0);
  if (is_filled(block, size)) {
    report("a second free", size, caller);
    return;
  }
  memset(block, PATTERN, size);
  struct ring *ring = rings;
  while (size > ring->max_bytes) ring++;
  struct slot *slot = &ring->slots[ring->freed++ % ring->length];
  unsigned char *evicted = atomic_exchange(&slot->block, block);
  if (evicted) {
    check(evicted, slot->caller);
    explicit_bzero(evicted, malloc_usable_size(evicted)); // or a later block that is never written would look freed
    __libc_free(evicted);
  }
  slot->caller = caller;
}

__attribute__((destructor)) static void check_all(void) {
  size_t freed = 0;
  for (struct ring *ring = rings; ring < rings + RINGS; ring++) {
    freed += ring->freed;
    for (struct slot *slot = ring->slots; slot < ring->slots + ring->length; slot++) {
      unsigned char *block = slot->block ? atomic_exchange(&slot->block, NULL) : NULL;
      if (block) check(block, slot->caller);
    }
  }
  fprintf(stderr, "heapcheck: freed=%zu faults=%zu\n", freed, +faults);
}

static void print_stack(void) {
  void *frames[64];
  backtrace_symbols_fd(frames, backtrace(frames, 64), STDERR_FILENO);
}

static void on_signal(int number) {
  if (number != SIGTERM) print_stack();
  check_all();
  signal(number, SIG_DFL);
  raise(number);
}

__attribute__((constructor)) static void start(void) {
  backtrace(&(void *){NULL}, 1); // The first call allocates, which fails once the heap is corrupted.
  signal(SIGTERM, on_signal);
  signal(SIGSEGV, on_signal);
  signal(SIGBUS, on_signal);
  signal(SIGABRT, on_signal);
}
