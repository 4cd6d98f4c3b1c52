// What the fake libraries share. They stand in for libcuda, libcupti and
// libnvidia-ml under those names, so that the real agent and bindings run on a
// machine with no GPU.
//
// FAKE_GPUS lists the GPUs, separated by commas. Each is a set of traits joined
// by "+", or "h100" for none:
//
//   old         Pascal: no counters, and of the power sensors only plain usage
//   v100        Volta, which like Pascal gives no records with CUPTI 13
//   limited     CUPTI has limited support for it, and no DRAM metrics
//   a100        a GA100: less room in a pass, no time trigger, and no GPM metrics
//   nolink      it has no NVLink counters, though its chip has
//   mig         CUDA sees one MIG instance of it
//   nosamples   the driver keeps no power samples
//   nocounter   it has no energy counter
//   noinstant   its driver does not give instant power
//   nopower     it has no power sensor at all
//   lying       its energy counter runs 20% fast
//   lively      its power follows its work
//   capped      it is held at its power cap
//   shared      a process outside the test uses it too
//   hidden      the process IDs are those of another namespace
//   forbidden   counters are for administrators only
//   virtual     its hypervisor has profiling switched off
//   held        another profiler has the counters
//
// GPU i draws 100 × (i + 1) W. FAKE_STATE is a folder in which the libraries leave marker files for each other and for
// the test. A checksum of its name ends each UUID, so that tests that run side by side have different GPUs.
//
// The counters see only the kernels stream_copy, fma_chain and one_warp.
#ifndef FAKE_H
#define FAKE_H

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "nvidia.h"

enum { MAX_GPUS = 64, FAKE_UNTIMED = -1, FAKE_ABSURD = -2 };

static inline uint64_t clock_ns(clockid_t clock) {
  struct timespec t;
  clock_gettime(clock, &t);
  return (uint64_t)t.tv_sec * 1000000000 + (uint64_t)t.tv_nsec;
}

static inline uint64_t now(void) { return clock_ns(CLOCK_MONOTONIC); }

static inline void sleep_until(uint64_t ns) {
  struct timespec t = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
  while (now() < ns) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL);
}

static inline long setting(const char *name, long otherwise) {
  const char *text = getenv(name);
  return text ? atol(text) : otherwise;
}

static inline const char *gpu_traits(int gpu) {
  const char *at = getenv("FAKE_GPUS");
  if (!at) at = "h100";
  for (; at && gpu > 0; gpu--)
    if ((at = strchr(at, ','))) at++;
  return at && *at ? at : NULL;
}

static inline int gpu_count(void) {
  int n = 0;
  while (n < MAX_GPUS && gpu_traits(n)) n++;
  return n;
}

static inline bool gpu_is(int gpu, const char *trait) {
  const char *traits = gpu_traits(gpu), *found = traits ? strstr(traits, trait) : NULL;
  return found && found < traits + strcspn(traits, ",");
}

static inline int gpu_major(int gpu) {
  return gpu_is(gpu, "old") ? 6 : gpu_is(gpu, "v100") ? 7 : gpu_is(gpu, "a100") ? 8 : 9;
}

// The process is an MPS client if CUDA_MPS_PIPE_DIRECTORY has a file named control.
static inline bool under_mps(void) {
  char path[4096];
  snprintf(path, sizeof path, "%s/control",
           getenv("CUDA_MPS_PIPE_DIRECTORY") ? getenv("CUDA_MPS_PIPE_DIRECTORY") : "/nowhere");
  return !access(path, F_OK);
}

// The CRC-32 of FAKE_STATE.
static inline uint32_t host_number(void) {
  uint32_t crc = ~0u;
  for (const char *c = getenv("FAKE_STATE"); c && *c; c++) {
    crc ^= (uint8_t)*c;
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc;
}

static inline void gpu_uuid(int gpu, bool instance, char text[48]) {
  snprintf(text, 48, "%s-%02x%02x0000-0000-0000-0000-0000%08x", instance ? "MIG" : "GPU", instance ? 0xbb : 0xaa,
           gpu & 0xff, host_number());
}

static inline void state_path(char path[4096], const char *kind, int gpu) {
  snprintf(path, 4096, "%s/%s.%d", getenv("FAKE_STATE") ? getenv("FAKE_STATE") : "/nowhere", kind, gpu);
}

// The kernels that the counters see are logged as they are launched, for any process to read.
enum { SMS = 132, LOADS = 3 };

struct load {
  uint64_t kernel, start, end;
};

static inline int load_of(const char *name) {
  static const char *const kernels[LOADS] = {"stream_copy", "fma_chain", "one_warp"};
  int i = LOADS - 1;
  while (i >= 0 && strcmp(name, kernels[i])) i--;
  return i;
}

static inline void log_load(int gpu, const char *name, uint64_t start, uint64_t end) {
  if (load_of(name) < 0) return;
  char path[4096];
  state_path(path, "loads", gpu);
  int fd = open(path, O_CREAT | O_WRONLY | O_APPEND | O_CLOEXEC, 0600);
  if (fd >= 0 && (write(fd, &(struct load){(uint64_t)load_of(name), start, end}, sizeof(struct load)) < 0 || close(fd)))
    abort();
}

// Fills ns with the nanoseconds for which each kernel ran between two times.
static inline void read_loads(int gpu, uint64_t from, uint64_t until, double ns[LOADS]) {
  char path[4096];
  state_path(path, "loads", gpu);
  memset(ns, 0, LOADS * sizeof *ns);
  FILE *file = fopen(path, "re");
  for (struct load l; file && fread(&l, sizeof l, 1, file);)
    if (l.start < until && l.end > from)
      ns[l.kernel] += (double)((l.end < until ? l.end : until) - (l.start > from ? l.start : from));
  if (file) fclose(file);
}

// A GPU draws more while its counter hardware is held, so that is logged too.
static inline void log_hold(int gpu, bool held) {
  char path[4096];
  state_path(path, "holds", gpu);
  int fd = open(path, O_CREAT | O_WRONLY | O_APPEND | O_CLOEXEC, 0600);
  if (fd >= 0 && (write(fd, &(struct load){held, now(), 0}, sizeof(struct load)) < 0 || close(fd))) abort();
}

static inline bool was_held(int gpu, uint64_t at) {
  char path[4096];
  state_path(path, "holds", gpu);
  bool held = false;
  FILE *file = fopen(path, "re");
  for (struct load l; file && fread(&l, sizeof l, 1, file) && l.start <= at;) held = l.kernel;
  if (file) fclose(file);
  return held;
}

static inline void leave_mark(const char *kind, int gpu, int pid) {
  char path[4096];
  if (!getenv("FAKE_STATE")) return;
  snprintf(path, sizeof path, "%s/%s.%d.%d", getenv("FAKE_STATE"), kind, gpu, pid);
  int fd = open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0600);
  if (fd >= 0) close(fd);
}

struct fake_context {
  int device;
  uint32_t id;
};

// Work that the fake driver has put on a stream. It is over once the clock
// reaches its end.
struct fake_work {
  uint32_t kind; // NV_KIND_*
  const char *name;
  struct fake_context *context;
  uint32_t stream, correlation, graph, blocks, threads;
  uint64_t node, bytes, start, end;
  int64_t ns; // as asked for, or FAKE_UNTIMED or FAKE_ABSURD
  uint8_t copy_kind;
  enum fake_feature { FAKE_PLAIN, FAKE_COOPERATIVE, FAKE_CONDITIONAL, FAKE_DEVICE_LAUNCHED } feature;
};

// The hooks through which the fake driver notifies the fake CUPTI.
struct fake_hooks {
  void (*context)(struct fake_context *, bool destroying);
  void *(*enter)(const char *function, uint32_t correlation);
  void (*leave)(void *entered, uint32_t result);
  void (*work)(const struct fake_work *);
  void (*driver)(const struct nv_api_call *); // for callbacks
  void (*node)(uint64_t node, uint64_t original); // the creation of a graph node, which is a copy unless original is 0
};

// The fake driver's own entry points, which the test program calls in place of
// the CUDA runtime.
void fake_set_hooks(const struct fake_hooks *hooks);
bool fake_has_context(void);
void fake_drain_devices(void); // waits for the work of every device
int fake_gpu_of(int device);
int fake_set_device(int device);
void fake_reset_device(void);
void fake_use_context(uint32_t number); // selects another context of the device, or with 0 the primary context
void fake_set_stream(uint32_t stream);
void fake_driver_call(const char *function); // a call that has callbacks and no activity record
int cuCtxGetCurrent(void **context);
void fake_launch(const char *name, int64_t ns, uint32_t blocks);
void fake_launch_graph(uint32_t graph, const char *name, uint32_t nodes, int64_t ns);
void fake_set_feature(enum fake_feature feature); // applies to the thread's later kernels and graphs
void fake_instantiate(const char *function, uint64_t flags);
void fake_create_green_context(void); // the thread's streams then belong to it
bool fake_has_green_context(void);
void fake_set_capturing(bool on);
void fake_instantiate_capture(uint32_t graph); // copies the nodes of the latest capture into a graph that can be launched
uint64_t fake_allocate(const char *function, uint64_t bytes); // takes the name of a runtime function
void fake_free(const char *function, uint64_t address);
uint64_t fake_create_and_map(uint64_t bytes); // also releases the handle, so that fake_unmap frees the memory
void fake_unmap(uint64_t address, uint64_t bytes);
void fake_copy(uint64_t bytes, uint8_t copy_kind);
void fake_memset(uint64_t bytes);
void fake_call(const char *function, uint64_t ns, uint32_t result);
void fake_synchronize(void);

#endif
