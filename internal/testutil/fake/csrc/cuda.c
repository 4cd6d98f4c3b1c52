// The fake driver. Work takes the time that it is told to, on the real clock.
//
//   FAKE_DRIVER=N           the CUDA version that it supports
//   FAKE_DRIVER_ERROR=N     cuInit fails with that code
//   FAKE_GRAPH_LAUNCH_US=N  a graph launch takes so long to submit its work
#include "legacy.h"

enum { NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, STREAMS = 16, LAUNCH_LATENCY_NS = 1000 };

static const struct fake_hooks *hooks;
static int visible[MAX_GPUS], visible_count;
static atomic_bool initialized;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, context_lock = PTHREAD_MUTEX_INITIALIZER;
static struct fake_context contexts[MAX_GPUS][4]; // the primary one first
static uint64_t busy_until[MAX_GPUS][STREAMS];
static _Atomic uint32_t last_correlation, last_context;
static __thread int device;
static __thread uint32_t stream, context_number;
static __thread struct fake_context *pushed;
static __thread bool capturing, has_current;
static _Atomic int retained[MAX_GPUS];
static void (*_Atomic context_watcher)(struct fake_context *, bool);
static _Atomic uint32_t captured_graph = 1 << 16, captured_nodes;

static __thread enum fake_feature feature;
static __thread bool on_green_context;

static atomic_bool had_context, had_green_context;

bool fake_has_context(void) { return had_context; }
bool fake_has_green_context(void) { return had_green_context; }
void fake_set_feature(enum fake_feature f) { feature = f; }
void fake_set_hooks(const struct fake_hooks *h) { hooks = h; }
void fake_watch_contexts(void (*watcher)(struct fake_context *, bool)) { context_watcher = watcher; }
int fake_gpu_of(int d) { return visible[d]; }
void fake_set_stream(uint32_t s) { stream = s % STREAMS; }

static void find_visible(void) {
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  if (!list)
    for (; visible_count < gpu_count(); visible_count++) visible[visible_count] = visible_count;
  for (size_t n; list && (n = strcspn(list, ",")); list += n + (list[n] == ',')) {
    int found = *list >= '0' && *list <= '9' ? atoi(list) : -1;
    for (int gpu = 0; gpu < gpu_count(); gpu++) {
      char uuid[48];
      gpu_uuid(gpu, gpu_is(gpu, "mig"), uuid);
      if (!strncmp(uuid, list, n)) found = gpu;
    }
    if (found < 0 || found >= gpu_count()) break;
    visible[visible_count++] = found;
  }
}

// As in the real driver, the injection starts before the driver can be used, and a library that cannot be loaded is
// silently ignored.
static void initialize(void) {
  find_visible();
  const char *path = getenv("CUDA_INJECTION64_PATH");
  void *library = path && visible_count ? dlopen(path, RTLD_NOW) : NULL;
  int (*inject)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
  if (inject) inject();
  initialized = true;
}

int cuInit(unsigned flags) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialize);
  return flags ? 1 : visible_count ? (int)setting("FAKE_DRIVER_ERROR", 0) : NO_DEVICE;
}

static int check(int d) { return !initialized ? NOT_INITIALIZED : d < 0 || d >= visible_count ? INVALID_DEVICE : 0; }

int cuDriverGetVersion(int *version) {
  *version = (int)setting("FAKE_DRIVER", 13000);
  return 0;
}
int cuDeviceGetCount(int *count) {
  *count = visible_count;
  return initialized ? 0 : NOT_INITIALIZED;
}

int cuGetErrorString(int code, const char **text) {
  *text = code == NO_DEVICE ? "no CUDA-capable device is detected" : "unknown error";
  return 0;
}

int cuDeviceGetUuid_v2(uint8_t uuid[16], int d) {
  if (check(d)) return check(d);
  memset(uuid, 0, 16);
  uuid[0] = gpu_is(visible[d], "mig") ? 0xbb : 0xaa;
  uuid[1] = (uint8_t)visible[d];
  for (int i = 0; i < 4; i++) uuid[15 - i] = (uint8_t)(host_number() >> 8 * i);
  return 0;
}

int cuDeviceGetName(char *name, int size, int d) {
  if (!check(d)) {
    snprintf(name, (size_t)size, "NVIDIA Fake %s",
             gpu_is(visible[d], "old")    ? "P100"
             : gpu_is(visible[d], "v100") ? "V100"
             : gpu_is(visible[d], "a100") ? "A100"
                                           : "H100");
  }
  return check(d);
}

int cuDeviceGetAttribute(int *value, int attribute, int d) {
  if (check(d)) return check(d);
  *value = attribute == NV_DEVICE_MAJOR ? gpu_major(visible[d]) : 0;
  if (attribute == NV_DEVICE_MULTIPROCESSORS) *value = sms_of(visible[d]);
  if (attribute == NV_DEVICE_MPS) *value = under_mps();
  return 0;
}

static void announce(struct fake_context *c, bool destroying) {
  if (hooks) hooks->context(c, destroying);
  else if (context_watcher) context_watcher(c, destroying);
}

static struct fake_context *current(void) {
  struct fake_context *c = &contexts[device][context_number];
  has_current = true;
  pthread_mutex_lock(&context_lock);
  if (!c->id) {
    *c = (struct fake_context){device, ++last_context};
    leave_mark("context", visible[device], getpid());
    had_context = true;
    announce(c, false);
  }
  pthread_mutex_unlock(&context_lock);
  return c;
}

int fake_set_device(int d) {
  if (cuInit(0) || check(d)) return INVALID_DEVICE;
  device = d;
  current();
  return 0;
}

static void drain_device(int d) {
  uint64_t end = 0;
  pthread_mutex_lock(&lock);
  for (int s = 0; s < STREAMS; s++)
    if (busy_until[d][s] > end) end = busy_until[d][s];
  pthread_mutex_unlock(&lock);
  sleep_until(end);
}

static void drain(void) { drain_device(device); }

void fake_drain_devices(void) {
  for (int d = 0; d < visible_count; d++) drain_device(d);
}

void fake_reset_device(void) {
  drain();
  announce(current(), true);
  contexts[device][context_number].id = 0;
}

// Retaining and releasing leave the thread's current context alone.
int cuDevicePrimaryCtxRetain(void **context, int d) {
  int before = device;
  bool had_current = has_current;
  if (fake_set_device(d)) return INVALID_DEVICE;
  retained[d]++;
  *context = current();
  device = before;
  has_current = had_current;
  return 0;
}
int cuDevicePrimaryCtxRelease_v2(int d) {
  int before = device;
  bool had_current = has_current;
  device = d;
  if (--retained[d] <= 0) fake_reset_device();
  device = before;
  has_current = had_current;
  return 0;
}
int cuCtxSetCurrent(struct fake_context *c) {
  has_current = c;
  device = c ? c->device : device;
  return 0;
}
int cuCtxGetCurrent(void **c) {
  *c = pushed ? pushed : has_current ? &contexts[device][context_number] : NULL;
  return 0;
}
int cuCtxPushCurrent_v2(struct fake_context *c) {
  if (pushed) return 1;
  pushed = c;
  return 0;
}
int cuCtxPopCurrent_v2(void **c) {
  *c = pushed;
  pushed = NULL;
  return 0;
}
int cuStreamIsCapturing(void *s, int *status) {
  (void)s;
  *status = capturing;
  return 0;
}

int cuStreamGetGreenCtx(void *s, void **green) {
  (void)s;
  *green = on_green_context ? &contexts[device][0] : NULL;
  return 0;
}

int cuDevicePrimaryCtxGetState(int d, unsigned *flags, int *active) {
  pthread_mutex_lock(&context_lock);
  *flags = 0;
  *active = !check(d) && contexts[d][0].id;
  pthread_mutex_unlock(&context_lock);
  return check(d);
}

struct call {
  uint32_t correlation;
  void *entered;
  const char *function;
  const void *parameters;
};

// A driver call within a runtime call has callbacks too, with the same correlation ID.
static void call_back(const char *function, uint32_t site, struct call c, const char *symbol, const void *parameters) {
  if (hooks) {
    hooks->driver(&(struct nv_api_call){site, function, parameters, &(int){0}, symbol,
                                        &contexts[device][context_number], .correlation = c.correlation});
  }
}

// A call has its own callbacks only if it has parameters.
static struct call enter_with(const char *function, const void *parameters) {
  if (cuInit(0)) {
    fprintf(stderr, "%s: no CUDA-capable device is detected\n", function);
    exit(1);
  }
  current();
  uint32_t correlation = ++last_correlation;
  struct call c = {correlation, hooks ? hooks->enter(function, correlation) : NULL, function, parameters};
  if (parameters) call_back(function, 0, c, NULL, parameters);
  return c;
}

static const uint64_t zero_parameters[8];

static struct call enter(const char *function) { return enter_with(function, zero_parameters); }

static int leave(struct call c, uint32_t result) {
  if (c.parameters && hooks) {
    hooks->driver(&(struct nv_api_call){1, c.function, c.parameters, &(int){(int)result}, NULL,
                                        &contexts[device][context_number], .correlation = c.correlation});
  }
  if (c.entered) hooks->leave(c.entered, result);
  return (int)result;
}

static struct fake_work schedule(struct call c, struct fake_work w) {
  w.context = &contexts[device][context_number];
  w.stream = 7 + stream;
  w.correlation = c.correlation;
  w.feature = feature;
  pthread_mutex_lock(&lock);
  uint64_t *busy = &busy_until[device][stream], earliest = now() + LAUNCH_LATENCY_NS;
  w.start = *busy > earliest ? *busy : earliest;
  w.end = *busy = w.start + (uint64_t)(w.ns > 0 ? w.ns : 0);
  pthread_mutex_unlock(&lock);
  return w;
}

// The kernels that the Events API sees, which it counts only on their own context.
static struct counted {
  uint32_t context;
  int load;
  uint64_t start, end, instructions;
} counted[4096];
static size_t counted_count;
static __thread uint64_t known_instructions;

static void keep_for_events(const struct fake_work *w) {
  if (load_of(w->name) < 0 && strcmp(w->name, "known_count")) return;
  pthread_mutex_lock(&lock);
  if (counted_count < sizeof counted / sizeof *counted)
    counted[counted_count++] = (struct counted){w->context->id, load_of(w->name), w->start, w->end, known_instructions};
  pthread_mutex_unlock(&lock);
}

struct fake_done fake_done_until(const struct fake_context *context, uint64_t time) {
  struct fake_done done = {0};
  pthread_mutex_lock(&lock);
  for (const struct counted *k = counted; k < counted + counted_count; k++) {
    if (k->context != context->id || k->start >= time) continue;
    uint64_t ns = (k->end < time ? k->end : time) - k->start;
    if (k->load >= 0) done.ns[k->load] += ns;
    else done.known_ns += ns;
    if (k->load < 0 && k->end <= time) done.known_instructions += k->instructions;
  }
  pthread_mutex_unlock(&lock);
  return done;
}

static void submit(struct call c, struct fake_work w) {
  w = schedule(c, w);
  if (w.name) keep_for_events(&w);
  if (w.name) log_load(visible[device], w.name, w.start, w.end);
  if (hooks) hooks->work(&w);
}

void fake_driver_call(const char *function) {
  cuInit(0);
  for (uint32_t site = 0; site < 2; site++) call_back(function, site, (struct call){0}, NULL, zero_parameters);
}

void fake_create_green_context(void) {
  fake_driver_call("cuGreenCtxCreate");
  had_green_context = on_green_context = true;
}

// The parameters of the oldest form have a pointer where the others have their flags.
void fake_instantiate(const char *function, uint64_t flags) {
  cuInit(0);
  const void *parameters = &(struct nv_instantiate){.flags = flags};
  struct nv_instantiate_with with = {.options = &(struct nv_instantiate_options){flags}};
  if (strstr(function, "WithParams")) parameters = &with;
  for (uint32_t site = 0; site < 2; site++) call_back(function, site, (struct call){0}, NULL, parameters);
}

void fake_use_context(uint32_t number) {
  if (number % 4) fake_driver_call("cuCtxCreate_v4");
  context_number = number % 4;
}

static int launch(const char *function, const char *name, int64_t ns, uint32_t blocks, uint32_t threads) {
  const void *runtime_parameters[8] = {name}; // The name stands for the kernel's address.
  struct call c = enter_with(function, strncmp(function, "cuda", 4) ? NULL : runtime_parameters);
  struct nv_launch plain = {.function = (void *)name, .config = {{blocks, 1, 1}, {threads, 1, 1}}};
  bool is_plain = strlen(name) % 2;
  const char *variant = is_plain ? "cuLaunchKernel" : "cuLaunchKernelEx";
  const void *parameters = is_plain ? (void *)&plain : &(struct nv_launch_ex){&plain.config, (void *)name};
  call_back(variant, 0, c, name, parameters);
  if (!capturing)
    submit(c, (struct fake_work){.kind = NV_KIND_KERNEL, .name = name, .ns = ns, .blocks = blocks, .threads = threads});
  else if (hooks) hooks->node((uint64_t)captured_graph << 32 | captured_nodes++, 0);
  call_back(variant, 1, c, name, parameters);
  return leave(c, 0);
}

void fake_launch(const char *name, int64_t ns, uint32_t blocks) {
  launch("cudaLaunchKernel_v7000", name, ns, blocks, 32);
}

// The fake CUPTI is offered the nodes and the whole, and keeps what was asked for.
void fake_launch_graph(uint32_t graph, const char *name, uint32_t nodes, int64_t ns) {
  struct call c = enter("cudaGraphLaunch_v10000");
  call_back("cuGraphLaunch", 0, c, NULL, &(struct nv_graph_launch){0});
  static _Atomic long delay_us = -1;
  if (delay_us < 0) delay_us = setting("FAKE_GRAPH_LAUNCH_US", 0);
  if (delay_us) usleep((useconds_t)delay_us);
  struct fake_work whole = schedule(c, (struct fake_work){.kind = NV_KIND_GRAPH, .graph = graph, .ns = ns * nodes});
  for (uint32_t i = 0; hooks && i < nodes; i++) {
    struct fake_work node = whole;
    node.kind = NV_KIND_KERNEL;
    node.name = name;
    node.blocks = 1;
    node.threads = 32;
    node.ns = ns;
    node.node = (uint64_t)graph << 32 | i;
    node.start += i * (uint64_t)ns;
    node.end = node.start + (uint64_t)ns;
    hooks->work(&node);
  }
  if (hooks) hooks->work(&whole);
  call_back("cuGraphLaunch", 1, c, NULL, &(struct nv_graph_launch){0});
  leave(c, 0);
}

// Launch calls during a capture are recorded like any other, and run nothing.
void fake_set_capturing(bool on) {
  fake_call(on ? "cudaStreamBeginCapture_v10000" : "cudaStreamEndCapture_v10000", 0, 0);
  fake_driver_call(on ? "cuStreamBeginCapture_v2" : "cuStreamEndCapture");
  capturing = on;
  if (on) {
    captured_graph++;
    captured_nodes = 0;
  }
}

void fake_instantiate_capture(uint32_t graph) {
  for (uint32_t i = 0; hooks && i < captured_nodes; i++) {
    hooks->node((uint64_t)graph << 32 | i, 0);
    hooks->node((uint64_t)graph << 32 | i, (uint64_t)captured_graph << 32 | i);
  }
}

static uint64_t new_address(uint64_t bytes) {
  static _Atomic uint64_t next = 1ull << 40;
  return atomic_fetch_add(&next, bytes);
}

// The runtime's functions call the driver's.
static void call_memory_function(const char *function, const char *driver, const void *parameters) {
  struct call c = enter_with(function, parameters);
  for (uint32_t site = 0; driver && site < 2; site++) call_back(driver, site, c, NULL, parameters);
  leave(c, 0);
}

uint64_t fake_allocate(const char *function, uint64_t bytes) {
  uint64_t address = new_address(bytes);
  struct {
    struct nv_allocate allocate;
    void *stream;
  } parameters = {{&address, bytes}, NULL};
  call_memory_function(function, strstr(function, "Async") ? "cuMemAllocAsync" : "cuMemAlloc_v2", &parameters);
  return address;
}

void fake_free(const char *function, uint64_t address) {
  call_memory_function(function, strstr(function, "Async") ? "cuMemFreeAsync" : "cuMemFree_v2",
                       &(struct nv_free_async){address, NULL});
}

uint64_t fake_create_and_map(uint64_t bytes) {
  uint64_t address = new_address(bytes), handle = ~address;
  struct nv_create_properties properties = {.location = NV_LOCATION_DEVICE, .device = device};
  call_memory_function("cuMemCreate", NULL, &(struct nv_create){&handle, bytes, &properties});
  call_memory_function("cuMemMap", NULL, &(struct nv_map){address, bytes, 0, handle});
  call_memory_function("cuMemRelease", NULL, &(struct nv_free){handle});
  return address;
}

void fake_unmap(uint64_t address, uint64_t bytes) {
  call_memory_function("cuMemUnmap", NULL, &(struct nv_unmap){address, bytes});
}

// Copies move 10 bytes a nanosecond, and return when they are done.
static int copy(const char *function, uint64_t bytes, uint8_t copy_kind) {
  struct call c = enter(function);
  uint32_t kind = copy_kind == 10 ? NV_KIND_PEER_COPY : NV_KIND_MEMCPY;
  submit(c, (struct fake_work){.kind = kind, .bytes = bytes, .ns = (int64_t)bytes / 10, .copy_kind = copy_kind});
  drain();
  return leave(c, 0);
}

void fake_copy(uint64_t bytes, uint8_t copy_kind) { copy("cudaMemcpy_v3020", bytes, copy_kind); }

void fake_memset(uint64_t bytes) {
  struct call c = enter("cudaMemsetAsync_ptsz_v7000");
  submit(c, (struct fake_work){.kind = NV_KIND_MEMSET, .bytes = bytes, .ns = (int64_t)bytes / 100});
  leave(c, 0);
}

void fake_call(const char *function, uint64_t ns, uint32_t result) {
  struct call c = strstr(function, "Malloc") ? enter_with(function, NULL) : enter(function);
  if (ns) sleep_until(now() + ns);
  leave(c, result);
}

static int synchronize(const char *function) {
  struct call c = enter(function);
  drain();
  return leave(c, 0);
}

void fake_synchronize(void) { synchronize("cudaDeviceSynchronize_v3020"); }

// What wattwarp's built-in workload calls. Memory is the host's, and is never freed.
static void *allocations[256];
static _Atomic unsigned allocation_count;
static __thread uint64_t module_fmas;

int cuCtxSynchronize(void) { return synchronize("cuCtxSynchronize"); }
int cuModuleLoadData(const char **module, const char *ptx) {
  *module = allocations[allocation_count++] = strdup(ptx);
  module_fmas = 0;
  for (const char *at = ptx; (at = strstr(at, "fma.")); at++) module_fmas++;
  return 0;
}

int cuModuleGetFunction(const char **function, const char *module, const char *name) {
  if (!strstr(module, name)) return 500;
  *function = allocations[allocation_count++] = strdup(name);
  return 0;
}

int cuMemAlloc_v2(void **address, size_t bytes) {
  *address = allocations[allocation_count++] = calloc(1, bytes);
  call_memory_function("cuMemAlloc_v2", NULL, &(struct nv_allocate){&(uint64_t){(uintptr_t)*address}, bytes});
  return 0;
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) {
  memcpy(to, from, bytes);
  return copy("cuMemcpyHtoD_v2", bytes, 1);
}
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) {
  memcpy(to, from, bytes);
  return copy("cuMemcpyDtoH_v2", bytes, 2);
}

int cuLaunchKernel(const char *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *on_stream, void ***parameters, void **extra) {
  static bool copied;
  if (shared || on_stream || extra) return 1;
  if (!strcmp(function, "stream_copy") && !copied)
    copied = memcpy(*parameters[1], *parameters[0], (size_t)gx * bx * 16);
  // Each round of known_count has three instructions for the loop.
  if (!strcmp(function, "known_count")) known_instructions = gx * bx / 32 * (uintptr_t)*parameters[1] * (module_fmas + 3);
  return launch("cuLaunchKernel", function, 300000, gx * gy * gz, bx * by * bz);
}
