// The fake NVML, with the real sensors' periods: samples every 20 ms that are kept
// for 2.4 s, and a counter that advances every 100 ms.
//
//   FAKE_NVML_BROKEN=1  the driver is not loaded
//
// GPU i draws 100 × (i + 1) W. Its limit is 700 W, or its draw if that is over 1,400 W. A GPU with the trait "lively"
// has no energy counter, and its samples show 400 W more during stream_copy, 500 W more during fma_chain and 30 W more
// while the counter hardware is held.
//
// The energy counter of a GPU with the trait "grace" includes a CPU, as on a GH200. One in fifty power samples of a
// GPU with the trait "glitchy" reads 3.7 MW, and its temperature reads 4,000 °C.
//
// A GPU with the trait "fenced" or "blocked" is another job's, and cannot be opened.
//
// RELEASE is the driver release. The first 535 drivers have their own layout of the process list, and 999 has removed
// the functions that 580 deprecates.
//
// These files in FAKE_STATE cause a fault for as long as they exist:
//
//   outage.GPU   its power and temperature cannot be read
//   lost.GPU     it has fallen off the bus, which also fails every search by UUID and every wait for events
//   hang.GPU     a call for its temperature does not return
//   xid.GPU      it has had Xid 79, and the first wait for events that sees it removes the file
//   hanginit.0   its initialization does not return
//   nodriver.0   the driver is not loaded. An NVML that saw that fails until it is initialized again
#include "fake.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>

#ifndef RELEASE
#define RELEASE 580
#endif

enum {
  NOT_SUPPORTED = 3,
  NO_PERMISSION = 4,
  NOT_FOUND = 6,
  INSUFFICIENT_SIZE = 7,
  NOT_LOADED = 9,
  TIMEOUT = 10,
  LOST = 15,
  BLOCKED = 17,
  DEPRECATED = 26,
  UNKNOWN = 999
};
enum { INSTANCE = 1000, INSTANCE_ID = 7 };

// A handle is a GPU's number plus 1, or plus INSTANCE for its MIG instance.
typedef uintptr_t handle;

static int gpu(handle h) { return (int)(h - (h >= INSTANCE ? INSTANCE : 1)); }
static uint32_t milliwatts(handle h) { return 100000 * (uint32_t)h; }

static bool marked(const char *kind, int gpu) {
  char path[4096];
  state_path(path, kind, gpu);
  return !access(path, F_OK);
}

static bool out(handle h) { return marked("outage", gpu(h)); }
static bool under_mig(handle h) { return h < INSTANCE && gpu_is(gpu(h), "mig"); }

static _Atomic bool orphaned;

static int fault(handle h) {
  if (marked("nodriver", 0)) orphaned = true;
  return orphaned ? UNKNOWN : marked("lost", gpu(h)) ? LOST : 0;
}

static bool any_lost(void) {
  int i = 0;
  while (i < gpu_count() && !marked("lost", i)) i++;
  return i < gpu_count();
}

static bool lacks(handle h, const char *trait) {
  return h >= INSTANCE || out(h) || gpu_is(gpu(h), "nopower") || gpu_is(gpu(h), trait);
}
static int text(char *to, unsigned size, const char *from) {
  return snprintf(to, size, "%s", from) < (int)size ? 0 : INSUFFICIENT_SIZE;
}

int nvmlInit_v2(void) {
  while (marked("hanginit", 0)) usleep(20000);
  return getenv("FAKE_NVML_BROKEN") || !gpu_count() || marked("nodriver", 0) ? NOT_LOADED : 0;
}
int nvmlShutdown(void) { return orphaned = false; }
int nvmlSystemGetNVMLVersion(char *to, unsigned size) { return text(to, size, "13.580.0"); }
int nvmlSystemGetDriverVersion(char *to, unsigned size) { return text(to, size, "580.0"); }
int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = (unsigned)gpu_count();
  return 0;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *h) {
  return gpu_is((int)index, "fenced")    ? NO_PERMISSION
         : gpu_is((int)index, "blocked") ? BLOCKED
                                          : fault(*h = index + 1);
}
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle instance, handle *h) {
  *h = instance - INSTANCE + 1;
  return 0;
}

int nvmlDeviceGetUUID(handle h, char *to, unsigned size) {
  char uuid[48];
  gpu_uuid(gpu(h), h >= INSTANCE, uuid);
  return text(to, size, uuid);
}

int nvmlDeviceGetName(handle h, char *to, unsigned size) {
  snprintf(to, size, "NVIDIA Fake %s%s",
           gpu_is(gpu(h), "old")    ? "P100"
           : gpu_is(gpu(h), "v100") ? "V100"
           : gpu_is(gpu(h), "a100") ? "A100"
                                      : "H100",
           h >= INSTANCE ? " MIG 1g.10gb" : "");
  return 0;
}

int nvmlDeviceGetPciInfo_v3(handle h, char info[68]) {
  snprintf(info + 36, 32, "00000000:%02X:00.0", 0x3b + gpu(h));
  return 0;
}
int nvmlDeviceGetCudaComputeCapability(handle h, int *major, int *minor) {
  *major = gpu_major(gpu(h));
  return *minor = 0;
}
// Device files are not numbered in the order of NVML's indexes.
int nvmlDeviceGetMinorNumber(handle h, unsigned *minor) {
  *minor = (unsigned)(gpu_count() - 1 - gpu(h));
  return 0;
}

int nvmlDeviceGetMigMode(handle h, unsigned *mode, unsigned *pending) {
  if (gpu_is(gpu(h), "old")) return NOT_SUPPORTED;
  *mode = *pending = under_mig(h);
  return fault(h);
}
int nvmlDeviceGetMaxMigDeviceCount(handle h, unsigned *count) {
  *count = 7;
  return fault(h);
}
int nvmlDeviceGetMigDeviceHandleByIndex(handle h, unsigned slot, handle *instance) {
  if (slot == 2) {
    *instance = h - 1 + INSTANCE;
    return 0;
  }
  return NOT_FOUND;
}
int nvmlDeviceGetGpuInstanceId(handle h, unsigned *id) {
  if (h >= INSTANCE) {
    *id = INSTANCE_ID;
    return 0;
  }
  return NOT_SUPPORTED;
}

int nvmlDeviceGetHandleByUUID(const char *wanted, handle *h) {
  if (any_lost()) return LOST;
  for (int i = 0; i < gpu_count(); i++) {
    for (int instance = 0; instance <= gpu_is(i, "mig"); instance++) {
      char uuid[48];
      gpu_uuid(i, instance, uuid);
      if (!strcmp(uuid, wanted)) {
        *h = (handle)(i + (instance ? INSTANCE : 1));
        return 0;
      }
    }
  }
  return NOT_FOUND;
}

int nvmlDeviceGetEnforcedPowerLimit(handle h, uint32_t *mw) {
  if (lacks(h, "nopower")) return NOT_SUPPORTED;
  *mw = milliwatts(h) > 1400000 ? milliwatts(h) : 700000;
  return fault(h);
}
int nvmlDeviceGetPowerManagementDefaultLimit(handle h, uint32_t *mw) { return nvmlDeviceGetEnforcedPowerLimit(h, mw); }
int nvmlDeviceGetMaxClockInfo(handle h, int type, uint32_t *mhz) {
  if (h >= INSTANCE) return NOT_SUPPORTED;
  *mhz = type == 2 ? 2600 : 1980;
  return 0;
}
int nvmlDeviceGetPowerUsage(handle h, uint32_t *mw) {
  if (lacks(h, "nopower")) return NOT_SUPPORTED;
  *mw = milliwatts(h);
  return fault(h);
}
int nvmlDeviceGetClockInfo(handle h, int type, uint32_t *mhz) {
  *mhz = type == 2 ? 2600 : gpu_is(gpu(h), "capped") ? 1400 : 1980;
  return fault(h);
}
int nvmlDeviceGetCurrentClocksThrottleReasons(handle h, uint64_t *mask) {
  *mask = gpu_is(gpu(h), "capped") ? 4 : 1;
  return fault(h);
}
int nvmlDeviceGetEncoderUtilization(handle h, uint32_t *percent, uint32_t *us) {
  if (under_mig(h)) return NOT_SUPPORTED;
  *percent = 0;
  *us = 167000;
  return fault(h);
}
int nvmlDeviceGetDecoderUtilization(handle h, uint32_t *percent, uint32_t *us) {
  return nvmlDeviceGetEncoderUtilization(h, percent, us);
}

static int temperature(handle h, uint32_t sensor, uint32_t *celsius) {
  while (marked("hang", gpu(h))) usleep(20000);
  if (sensor || out(h) || gpu_is(gpu(h), "old")) return NOT_SUPPORTED;
  *celsius = gpu_is(gpu(h), "glitchy") ? 4000 : 55;
  return fault(h);
}

int nvmlDeviceGetTemperature(handle h, uint32_t sensor, uint32_t *celsius) {
  return RELEASE > 580 ? DEPRECATED : temperature(h, sensor, celsius);
}
#if RELEASE >= 580
int nvmlDeviceGetTemperatureV(handle h, uint32_t t[3]) {
  return t[0] == (1 << 24 | 12) ? temperature(h, t[1], &t[2]) : UNKNOWN;
}
#endif

int nvmlDeviceGetMemoryInfo(handle h, uint64_t bytes[3]) {
  bytes[0] = (h >= INSTANCE ? 10ull : 80ull) << 30;
  bytes[2] = (uint64_t)(gpu(h) + 1) << 30;
  bytes[1] = bytes[0] - bytes[2];
  return fault(h);
}

// On a GPU with the trait "reserving", the driver reserves 512 MiB, which the first version of the call counts as used.
int nvmlDeviceGetMemoryInfo_v2(handle h, uint64_t bytes[5]) {
  if (!gpu_is(gpu(h), "reserving")) return NOT_SUPPORTED;
  uint64_t v1[3];
  int error = nvmlDeviceGetMemoryInfo(h, v1);
  bytes[1] = v1[0];
  bytes[2] = 512 << 20;
  bytes[3] = v1[1];
  bytes[4] = v1[2] - bytes[2];
  return error;
}

int nvmlDeviceGetUtilizationRates(handle h, uint32_t percent[2]) {
  enum { PERIOD = 166666667 };
  int error = fault(h);
  if (error) return error;
  if (h >= INSTANCE || under_mig(h)) return NOT_SUPPORTED;
  double loads[LOADS];
  uint64_t at = now();
  read_loads(gpu(h), at - PERIOD, at, loads);
  percent[0] = (uint32_t)(100 * (loads[0] + loads[1] + loads[2]) / PERIOD + 0.5);
  percent[1] = (uint32_t)(100 * loads[0] / PERIOD + 0.5);
  return 0;
}

int nvmlDeviceGetTotalEnergyConsumption(handle h, uint64_t *millijoules) {
  int error = fault(h);
  if (error) return error;
  if (lacks(h, "nocounter") || lacks(h, "lively") || lacks(h, "old")) return NOT_SUPPORTED;
  *millijoules = now() / 100000000 * milliwatts(h) / 100 *
                 (gpu_is(gpu(h), "lying")   ? 12
                  : gpu_is(gpu(h), "grace") ? 25
                                              : 10);
  return 0;
}

int nvmlDeviceGetC2cModeInfoV(handle h, uint32_t *enabled) {
  if (!gpu_is(gpu(h), "grace")) return NOT_SUPPORTED;
  *enabled = 1;
  return 0;
}

struct field {
  uint32_t id, scope;
  int64_t time, latency;
  uint32_t type, result;
  uint32_t value, rest;
};

int nvmlDeviceGetFieldValues(handle h, int count, struct field *f) {
  // ECC errors, the memory's temperature, PCIe replays and remapped rows, each plus 1.
  static const uint32_t others[256] = {[3] = 4, [4] = 1, [82] = 62, [94] = 6, [142] = 3, [143] = 2, [145] = 1};
  int error = fault(h);
  if (error) return error;
  for (; count--; f++) {
    bool known =
        f->id == 186 ? !lacks(h, "old") && !lacks(h, "noinstant") : others[f->id % 256] && !gpu_is(gpu(h), "old");
    *f = (struct field){f->id, .type = 1, .result = known ? 0 : NOT_SUPPORTED,
                        .value = f->id == 186 ? milliwatts(h) : others[f->id % 256] - 1, .rest = ~0u};
  }
  return 0;
}

struct event {
  handle device;
  uint64_t type, data;
  uint32_t instances[2];
};

int nvmlEventSetCreate(handle **set) {
  *set = calloc(1, sizeof **set);
  return 0;
}
int nvmlEventSetFree(handle *set) {
  free(set);
  return 0;
}
int nvmlDeviceRegisterEvents(handle h, uint64_t types, handle *set) {
  return types != 8 ? NOT_SUPPORTED : fault(*set = h);
}

int nvmlEventSetWait_v2(handle *set, struct event *e, unsigned ms) {
  char path[4096];
  int error = fault(*set);
  if (error) return error;
  if (any_lost()) return LOST;
  state_path(path, "xid", gpu(*set));
  if (unlink(path)) {
    usleep(ms * 1000);
    return TIMEOUT;
  }
  *e = (struct event){*set, 8, 79, {~0u, ~0u}};
  return 0;
}

struct sample {
  uint64_t unix_micro;
  uint32_t value, rest;
};

static uint32_t drawn(handle h, uint64_t unix_micro) {
  if (gpu_is(gpu(h), "glitchy") && unix_micro % 1000000 == 0) return 3700000000u;
  if (!gpu_is(gpu(h), "lively")) return milliwatts(h);
  uint64_t at = now() - (clock_ns(CLOCK_REALTIME) - unix_micro * 1000);
  double loads[LOADS];
  read_loads(gpu(h), at - 20000000, at, loads);
  return milliwatts(h) + (uint32_t)((400000 * loads[0] + 500000 * loads[1]) / 20000000) +
         30000 * was_held(gpu(h), at - 10000000);
}

int nvmlDeviceGetSamples(handle h, int type, uint64_t after, int *value_type, unsigned *count, struct sample *samples) {
  leave_mark("sampled", gpu(h), 0);
  int error = fault(h);
  if (error) return error;
  if (type || lacks(h, "nosamples") || lacks(h, "old")) return NOT_SUPPORTED;
  uint64_t newest = clock_ns(CLOCK_REALTIME) / 20000000 * 20000;
  unsigned n = 0;
  for (uint64_t t = newest - 119 * 20000; t <= newest && n < *count; t += 20000)
    if (t > after) samples[n++] = (struct sample){t, drawn(h, t), ~0u};
  *value_type = 1;
  *count = n;
  return n ? 0 : NOT_FOUND;
}

struct process {
  uint32_t pid;
  uint64_t bytes, instances;
};

int nvmlDeviceGetComputeRunningProcesses_v2(handle h, unsigned *count, struct process *list) {
  int error = fault(h);
  if (error) return error;
  unsigned n = 0;
  DIR *folder = getenv("FAKE_STATE") ? opendir(getenv("FAKE_STATE")) : NULL;
  if (gpu_is(gpu(h), "shared")) list[n++] = (struct process){5000000, ~0ull, 0};
  for (struct dirent *e; folder && (e = readdir(folder)) && n < *count;) {
    int on, pid;
    if (sscanf(e->d_name, "context.%d.%d", &on, &pid) == 2 && on == gpu(h) && (!kill(pid, 0) || errno == EPERM))
      list[n++] = (struct process){(uint32_t)pid + (gpu_is(on, "hidden") ? 6000000 : 0), 512 << 20, 0};
  }
  if (folder) closedir(folder);
  *count = n;
  return 0;
}

#if RELEASE == 535
// Each entry has a further word.
int nvmlDeviceGetComputeRunningProcesses_v3(handle h, unsigned *count, uint64_t (*list)[4]) {
  int error = nvmlDeviceGetComputeRunningProcesses_v2(h, count, (struct process *)list);
  for (unsigned i = error ? 0 : *count; i--;) {
    memmove(list[i], (struct process *)list + i, sizeof(struct process));
    list[i][3] = 0;
  }
  return error;
}
#else
int nvmlDeviceGetComputeRunningProcesses_v3(handle h, unsigned *count, struct process *list) {
  return nvmlDeviceGetComputeRunningProcesses_v2(h, count, list);
}
int nvmlDeviceGetRunningProcessDetailList(void) { return NOT_SUPPORTED; }
#endif

struct snapshot {
  int gpu;
  uint64_t time;
};

struct gpm_request {
  uint32_t version, count;
  struct snapshot *before, *after;
  struct {
    uint32_t id, result;
    double value;
    const char *names[3];
  } metrics[];
};

int nvmlGpmQueryDeviceSupport(handle h, uint32_t support[2]) {
  support[1] = gpu_major(gpu(h)) >= 9;
  return support[0] != 1;
}
int nvmlGpmSampleAlloc(struct snapshot **s) {
  *s = calloc(1, sizeof **s);
  return 0;
}
int nvmlGpmSampleFree(struct snapshot *s) {
  free(s);
  return 0;
}
int nvmlGpmSampleGet(handle h, struct snapshot *s) {
  *s = (struct snapshot){gpu(h), now()};
  return fault(h);
}
int nvmlGpmMigSampleGet(handle h, unsigned id, struct snapshot *s) {
  return under_mig(h) && id == INSTANCE_ID ? nvmlGpmSampleGet(h, s) : NOT_FOUND;
}

// These values agree with the sampled counters.
int nvmlGpmMetricsGet(struct gpm_request *r) {
  static const double mib = 1e9 / (1 << 20), full_load[64][LOADS] = {[1] = {100, 100, 100},
                                                                     [12] = {0, 40, 0},
                                                                     [2] = {100, 100, 100.0 / SMS},
                                                                     [3] = {75, 50, 100.0 / SMS / 64},
                                                                     [5] = {0, 50, 0},
                                                                     [10] = {75, 0, 0},
                                                                     [20] = {mib / 2, mib / 2, 0},
                                                                     [21] = {mib, mib, 0}};
  double loads[LOADS];
  read_loads(r->after->gpu, r->before->time, r->after->time, loads);
  for (uint32_t i = 0; i < r->count; i++) {
    r->metrics[i].value = 0;
    r->metrics[i].result = r->metrics[i].id >= 60 && gpu_is(r->after->gpu, "nolink") ? NOT_SUPPORTED : 0;
    for (int k = 0; k < LOADS; k++)
      r->metrics[i].value += full_load[r->metrics[i].id][k] * loads[k] / (double)(r->after->time - r->before->time);
  }
  return r->version != 1;
}
