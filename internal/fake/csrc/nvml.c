// The fake NVML, with the real sensors' periods: samples every 20 ms that are kept
// for 2.4 s, and a counter that advances every 100 ms.
//
//   FAKE_NVML_BROKEN=1  the driver is not loaded
//
// A card draws 100 W times its place. The samples of one with the trait "lively" show 400 W more for
// stream_copy, 500 W for fma_chain and 30 W while the counter hardware is held; it has no energy counter.
//
// While FAKE_STATE has a file outage.CARD, that card's power and temperature cannot be read.
#include "fake.h"

#include <dirent.h>
#include <signal.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, NOT_LOADED = 9, INSTANCE = 1000 };

// A handle is a card's number plus 1, or plus INSTANCE for its MIG instance.
typedef uintptr_t handle;

static int card(handle h) { return (int)(h - 1); }
static uint32_t milliwatts(handle h) { return 100000 * (uint32_t)h; }

static bool out(handle h) {
  char path[4096];
  state_path(path, "outage", card(h));
  return !access(path, F_OK);
}

static bool lacks(handle h, const char *trait) { return h >= INSTANCE || out(h) || card_is(card(h), "nopower") || card_is(card(h), trait); }
static int text(char *to, unsigned size, const char *from) { return snprintf(to, size, "%s", from) < (int)size ? 0 : INSUFFICIENT_SIZE; }

int nvmlInit_v2(void) { return getenv("FAKE_NVML_BROKEN") || !card_count() ? NOT_LOADED : 0; }
int nvmlSystemGetNVMLVersion(char *to, unsigned size) { return text(to, size, "13.580.0"); }
int nvmlSystemGetDriverVersion(char *to, unsigned size) { return text(to, size, "580.0"); }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = (unsigned)card_count(), 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *h) { return *h = index + 1, 0; }
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle instance, handle *h) { return *h = instance - INSTANCE + 1, 0; }

int nvmlDeviceGetUUID(handle h, char *to, unsigned size) {
  char uuid[48];
  card_uuid(card(h), false, uuid);
  return text(to, size, uuid);
}

int nvmlDeviceGetHandleByUUID(const char *wanted, handle *h) {
  for (int i = 0; i < card_count(); i++)
    for (int instance = 0; instance <= card_is(i, "mig"); instance++) {
      char uuid[48];
      card_uuid(i, instance, uuid);
      if (!strcmp(uuid, wanted)) return *h = (handle)(i + (instance ? INSTANCE : 1)), 0;
    }
  return NOT_FOUND;
}

int nvmlDeviceGetEnforcedPowerLimit(handle h, uint32_t *mw) { return lacks(h, "nopower") ? NOT_SUPPORTED : (*mw = 700000, 0); }
int nvmlDeviceGetPowerManagementDefaultLimit(handle h, uint32_t *mw) { return nvmlDeviceGetEnforcedPowerLimit(h, mw); }
int nvmlDeviceGetMaxClockInfo(handle h, int type, uint32_t *mhz) { return h >= INSTANCE ? NOT_SUPPORTED : (*mhz = type == 2 ? 2600 : 1980, 0); }
int nvmlDeviceGetPowerUsage(handle h, uint32_t *mw) { return lacks(h, "nopower") ? NOT_SUPPORTED : (*mw = milliwatts(h), 0); }
int nvmlDeviceGetClockInfo(handle h, int type, uint32_t *mhz) { return *mhz = type == 2 ? 2600 : card_is(card(h), "capped") ? 1400 : 1980, 0; }
int nvmlDeviceGetTemperature(handle h, int sensor, uint32_t *celsius) { return sensor || out(h) || card_is(card(h), "old") ? NOT_SUPPORTED : (*celsius = 55, 0); }
int nvmlDeviceGetCurrentClocksThrottleReasons(handle h, uint64_t *mask) { return *mask = card_is(card(h), "capped") ? 4 : 1, 0; }
int nvmlDeviceGetMemoryInfo(handle h, uint64_t bytes[3]) { return bytes[0] = 80ull << 30, bytes[2] = (uint64_t)h << 30, 0; }

int nvmlDeviceGetTotalEnergyConsumption(handle h, uint64_t *millijoules) {
  if (lacks(h, "nocounter") || lacks(h, "lively") || lacks(h, "old")) return NOT_SUPPORTED;
  *millijoules = now() / 100000000 * milliwatts(h) / 100 * (card_is(card(h), "lying") ? 12 : 10);
  return 0;
}

struct field {
  uint32_t id, scope;
  int64_t time, latency;
  uint32_t type, result;
  uint32_t value, rest;
};

int nvmlDeviceGetFieldValues(handle h, int count, struct field *f) {
  for (; count--; f++) *f = (struct field){f->id, .type = 1, .result = f->id != 186 || lacks(h, "old") ? NOT_SUPPORTED : 0, .value = milliwatts(h), .rest = ~0u};
  return 0;
}

struct sample {
  uint64_t unix_micro;
  uint32_t value, rest;
};

static uint32_t drawn(handle h, uint64_t unix_micro) {
  if (!card_is(card(h), "lively")) return milliwatts(h);
  uint64_t at = now() - (clock_ns(CLOCK_REALTIME) - unix_micro * 1000);
  double loads[LOADS];
  read_loads(card(h), at - 20000000, at, loads);
  return milliwatts(h) + (uint32_t)((400000 * loads[0] + 500000 * loads[1]) / 20000000) + 30000 * was_held(card(h), at - 10000000);
}

int nvmlDeviceGetSamples(handle h, int type, uint64_t after, int *value_type, unsigned *count, struct sample *samples) {
  leave_mark("sampled", card(h), 0);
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
  uint64_t rest[2];
};

int nvmlDeviceGetComputeRunningProcesses_v3(handle h, unsigned *count, struct process *list) {
  unsigned n = 0;
  DIR *folder = getenv("FAKE_STATE") ? opendir(getenv("FAKE_STATE")) : NULL;
  if (card_is(card(h), "shared")) list[n++].pid = 5000000;
  for (struct dirent *e; folder && (e = readdir(folder)) && n < *count;) {
    int on, pid;
    if (sscanf(e->d_name, "context.%d.%d", &on, &pid) == 2 && on == card(h) && !kill(pid, 0))
      list[n++].pid = (uint32_t)pid + (card_is(on, "hidden") ? 6000000 : 0);
  }
  if (folder) closedir(folder);
  *count = n;
  return 0;
}

struct snapshot {
  int card;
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

int nvmlGpmQueryDeviceSupport(handle h, uint32_t support[2]) { return support[1] = !card_is(card(h), "old") && !card_is(card(h), "a100"), support[0] != 1; }
int nvmlGpmSampleAlloc(struct snapshot **s) { return *s = calloc(1, sizeof **s), 0; }
int nvmlGpmSampleFree(struct snapshot *s) { return free(s), 0; }
int nvmlGpmSampleGet(handle h, struct snapshot *s) { return *s = (struct snapshot){card(h), now()}, 0; }

// Its figures agree with the sampled counters'.
int nvmlGpmMetricsGet(struct gpm_request *r) {
  static const double mib = 1e9 / (1 << 20), full_load[64][LOADS] = {
      [2] = {100, 100, 100.0 / SMS}, [3] = {75, 50, 100.0 / SMS / 64}, [5] = {0, 50, 0}, [10] = {75, 0, 0}, [20] = {mib / 2, mib / 2, 0}, [21] = {mib, mib, 0}};
  double loads[LOADS];
  read_loads(r->after->card, r->before->time, r->after->time, loads);
  for (uint32_t i = 0; i < r->count; i++) {
    r->metrics[i].value = 0;
    r->metrics[i].result = r->metrics[i].id >= 60 && card_is(r->after->card, "nolink") ? NOT_SUPPORTED : 0;
    for (int k = 0; k < LOADS; k++) r->metrics[i].value += full_load[r->metrics[i].id][k] * loads[k] / (double)(r->after->time - r->before->time);
  }
  return r->version != 1;
}
