// The driver's functions, and which GPUs the program uses. Only the process itself knows what its device ordinals mean,
// so the agent sends each device's UUID.
#include "agent.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

static struct {
  int (*DeviceGetCount)(int *);
  int (*DeviceGetUuid)(uint8_t *, int);
  int (*DeviceGetName)(char *, int, int);
  int (*DeviceGetAttribute)(uint32_t *, int, int);
  int (*DevicePrimaryCtxGetState)(int, unsigned *, int *);
  int (*StreamIsCapturing)(void *, int *);
  int (*StreamGetGreenCtx)(void *, void **); // from CUDA 12.4
  int (*CtxGetCurrent)(void **);
  int (*CtxPushCurrent)(void *);
  int (*CtxPopCurrent)(void **);
} cu;

// An entry is filled at the device's first context, because calling the driver while CUPTI delivers a buffer could
// deadlock.
static struct ww_device devices[WW_MAX_DEVICES];
enum { UNSEEN, ASKING, KNOWN };
static _Atomic int progress[WW_MAX_DEVICES];
static _Atomic bool announced[WW_MAX_DEVICES]; // A device can be identified before it has a context.

uint32_t ww_driver_load(void) {
  int version = 0;
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!driver) return 0;
  int (*get_version)(int *) = dlsym(driver, "cuDriverGetVersion");
  if (get_version) get_version(&version);
  cu.DeviceGetCount = dlsym(driver, "cuDeviceGetCount");
  cu.DeviceGetUuid = dlsym(driver, "cuDeviceGetUuid_v2"); // under MIG, the UUID of the instance and not of the GPU
  cu.DeviceGetName = dlsym(driver, "cuDeviceGetName");
  cu.DeviceGetAttribute = dlsym(driver, "cuDeviceGetAttribute");
  cu.DevicePrimaryCtxGetState = dlsym(driver, "cuDevicePrimaryCtxGetState");
  cu.StreamIsCapturing = dlsym(driver, "cuStreamIsCapturing");
  cu.CtxGetCurrent = dlsym(driver, "cuCtxGetCurrent");
  cu.CtxPushCurrent = dlsym(driver, "cuCtxPushCurrent_v2");
  cu.CtxPopCurrent = dlsym(driver, "cuCtxPopCurrent_v2");
  cu.StreamGetGreenCtx = dlsym(driver, "cuStreamGetGreenCtx");
  dlerror(); // The program's next dlerror must not report our missing symbols.
  return (uint32_t)version;
}

// The driver makes the process an MPS client if a daemon answers on this socket.
bool ww_mps_socket_exists(void) {
  const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/control", folder ? folder : "/tmp/nvidia-mps");
  return access(path, F_OK) == 0;
}

bool ww_on_green_context(void *stream) {
  void *green = NULL;
  return cu.StreamGetGreenCtx && !cu.StreamGetGreenCtx(stream, &green) && green;
}

// An error means that the launch is going to fail, so it is treated like a captured launch and is not measured.
bool ww_capturing(void *stream) {
  int status = 0;
  return !cu.StreamIsCapturing || cu.StreamIsCapturing(stream, &status) || status;
}

bool ww_enter_context(void *context) {
  void *current = NULL;
  return cu.CtxGetCurrent && cu.CtxPushCurrent && cu.CtxPopCurrent && !cu.CtxGetCurrent(&current) &&
         current != context && !cu.CtxPushCurrent(context);
}

void ww_leave_context(void) { cu.CtxPopCurrent(&(void *){NULL}); }

static void identify(uint32_t ordinal) {
  struct ww_device *d = &devices[ordinal];
  *d = (struct ww_device){WW_HEAD(WW_DEVICE, *d), .ordinal = ordinal};
  if (!cu.DeviceGetUuid || !cu.DeviceGetName || !cu.DeviceGetAttribute) return;
  cu.DeviceGetUuid(d->uuid, (int)ordinal);
  cu.DeviceGetName(d->name, sizeof d->name, (int)ordinal);
  cu.DeviceGetAttribute(&d->major, NV_DEVICE_MAJOR, (int)ordinal);
  cu.DeviceGetAttribute(&d->minor, NV_DEVICE_MINOR, (int)ordinal);
  cu.DeviceGetAttribute(&d->multiprocessors, NV_DEVICE_MULTIPROCESSORS, (int)ordinal);
  if (cu.DeviceGetAttribute(&d->mps, NV_DEVICE_MPS, (int)ordinal)) d->mps = ww_mps_socket_exists(); // an older driver
}

bool ww_describe_device(struct ww_lane *lane, uint32_t ordinal) {
  if (ordinal >= WW_MAX_DEVICES || lane->knows_device[ordinal]) return true;
  if (progress[ordinal] != KNOWN) return true; // the collector lists it as unidentified
  struct ww_device *r = ww_reserve(lane, sizeof *r);
  if (!r) return false;
  *r = devices[ordinal];
  ww_commit(lane, sizeof *r);
  lane->knows_device[ordinal] = true;
  return true;
}

static bool identify_once(uint32_t ordinal) {
  int unseen = UNSEEN;
  bool first = atomic_compare_exchange_strong(&progress[ordinal], &unseen, ASKING);
  if (first) {
    identify(ordinal);
    progress[ordinal] = KNOWN;
  }
  return first;
}

void ww_put_on_device(uint32_t ordinal, const struct ww_head *record) {
  pthread_mutex_lock(&ww_program.lock);
  if (ww_describe_device(&ww_program, ordinal)) ww_put(&ww_program, record);
  else ww_drop(&ww_program, record->size);
  pthread_mutex_unlock(&ww_program.lock);
}

// Returns whether this is the device's first context.
static bool announce(uint32_t ordinal, uint32_t context, bool destroyed) {
  bool first = identify_once(ordinal);
  announced[ordinal] = true;
  struct ww_context r = {WW_HEAD(WW_CONTEXT, r), ww_now(), ordinal, context, destroyed, 0};
  ww_put_on_device(ordinal, &r.head);
  return first;
}

void ww_context_changed(uint32_t ordinal, uint32_t context, bool destroyed) {
  if (ordinal >= WW_MAX_DEVICES || !announce(ordinal, context, destroyed) || destroyed) return;
  uint64_t start = ww_now();
  while (!ww_shared->ready[ordinal] && ww_now() - start < WW_STARTUP_TIMEOUT_NS && ww_collector_alive())
    ww_sleep(WW_MS);
  ww_report_wait(start);
}

// Without CUPTI, nothing announces a context. But the driver can be asked about primary contexts, which are the only
// kind that the CUDA runtime uses. A process that sees a single device is assumed to use it.
void ww_poll_contexts(void) {
  int count = 0;
  if (!cu.DeviceGetCount || !cu.DevicePrimaryCtxGetState || cu.DeviceGetCount(&count)) return;
  for (int i = 0; i < count && i < WW_MAX_DEVICES; i++) {
    unsigned flags;
    int active = count == 1;
    if (announced[i]) continue;
    if (!active) cu.DevicePrimaryCtxGetState(i, &flags, &active);
    if (active) announce((uint32_t)i, 0, false);
  }
}

void ww_identify_devices(void) {
  int count = 0;
  ww_poll_contexts();
  if (!cu.DeviceGetCount || cu.DeviceGetCount(&count)) return;
  for (uint32_t i = 0; i < (uint32_t)count && i < WW_MAX_DEVICES; i++) identify_once(i);
}
