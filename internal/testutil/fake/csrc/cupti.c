// The fake CUPTI, built once for each VERSION. It copies these behaviours of the real library:
//
// - A record gets its place in a buffer at the launch, and has the top bit of its kind set until it is complete.
// - A buffer's records complete in order. The first buffer with an incomplete record is held back, with all later ones.
// - A graph that is launched while kernels are not traced overwrites the end times of its incomplete records.
// - Before 13.0 Update 1, disabling kernel records never returns. Disabling whole-graph records crashes.
// - Once there is a context, calls cannot be enabled one by one for the first time.
// - Once any call has been disabled, all graph launches have the same correlation ID.
// - Work in the body of a conditional node has no correlation ID.
// - After kernel records have been enabled three times, runtime launches have no driver callbacks while they are on.
// - Enabling anything after a fatal error crashes.
// - cuptiSubscribe and cuptiFinalize wait for the GPU. Correlation IDs start again after cuptiFinalize, which leaks memory.
// - The program crashes if a graph is launched during cuptiFinalize, or if a thread is then in an entry's callback.
// - It also crashes if a callback returns while a later attachment is tracing, and at cuptiFinalize if a graph launch that
//   began before cuptiSubscribe was traced.
//
// It also has the faults in NVIDIA's release notes. Graphs that are launched from the device give no records, nor do
// conditional nodes before 12.8 and driver 565. Tracing a cooperative kernel under MPS before 13.0 or Hopper ends the
// program with status 95, in place of a hang. Before 13.3, a state that would leak memory leaves the mark "leak".
//
//   FAKE_CUPTI_DROP=N      drop every Nth record, and count it
//   FAKE_CUPTI_OWN_CLOCK=N refuse the timestamp callback, and use a clock that runs
//                          N parts per million fast
//   FAKE_CUPTI_STEP_MS=N   that clock, or else the wall clock, steps by N ms when the program says so
//   FAKE_CUPTI_ZEROES=1    from 12.6 until 13.1, a timestamp callback zeroes the times of every third launch
//   FAKE_WSL=1             from 13.0 on, the default clock is CLOCK_MONOTONIC_RAW
//   FAKE_CUPTI_STUCK=N     every call after the correlation ID N gets the ID N
//   FAKE_CUPTI_HOST_NODE=1 every graph starts on the host
//   FAKE_CUPTI_BROKEN=N    the version that this names fails to subscribe
//   FAKE_PREEMPTED_MS=N    the thread that is held during cuptiFinalize does not run for so long
//   FAKE_SLOW_SWITCH_US=N  switching records or a domain's callbacks takes so long, and the program crashes if it goes on
//                          making calls meanwhile
#include "profiler.h"

#include <signal.h>

enum { NO_MORE = 12, INVALID_KIND = 21 };

static const char *const functions[] = {
    "",
    "cudaLaunchKernel_v7000",
    "cudaGraphLaunch_v10000",
    "cudaMemcpy_v3020",
    "cudaMemsetAsync_ptsz_v7000",
    "cudaDeviceSynchronize_v3020",
    "cudaMalloc_v3020",
    "cudaGetDevice_v3020",
    "cudaStreamBeginCapture_v10000",
    "cudaStreamEndCapture_v10000",
    "cuLaunchKernel",
    "cuCtxSynchronize",
    "cuMemAlloc_v2",
    "cuMemcpyHtoD_v2",
    "cuMemcpyDtoH_v2",
    "cuLaunchKernelEx",
    "cuGraphLaunch",
    "cuProfilerStart",
    "cuProfilerStop",
    "cuStreamBeginCapture_v2",
    "cuStreamEndCapture",
    "cuCtxCreate_v4",
    "cuIpcOpenMemHandle_v2",
    "cudaStreamSynchronize_v3020",
    "cuGreenCtxCreate",
    "cuGraphConditionalHandleCreate",
    "cudaGraphConditionalHandleCreate_v12030",
    "cuGraphInstantiateWithFlags",
    "cuGraphInstantiateWithParams_ptsz",
    "cudaGraphInstantiate_v10000",
    "cudaGraphInstantiate_v12000",
    "cudaMallocAsync_v11020",
    "cudaFree_v3020",
    "cudaFreeAsync_v11020",
    "cuMemAllocAsync",
    "cuMemFree_v2",
    "cuMemFreeAsync",
    "cuMemCreate",
    "cuMemRelease",
    "cuMemMap",
    "cuMemUnmap",
};
enum { FUNCTIONS = sizeof functions / sizeof functions[0] };

static bool is_runtime(uint32_t function) { return !strncmp(functions[function], "cuda", 4); }

// The sizes that the real libraries step by.
static size_t record_size(uint32_t kind) {
  switch (kind) {
  case NV_KIND_KERNEL: return VERSION >= 130000 ? 216 : 208;
  case NV_KIND_MEMCPY: return VERSION >= 26 ? 96 : 88;
  case NV_KIND_MEMSET: return 88;
  case NV_KIND_PEER_COPY: return 96;
  case NV_KIND_OVERHEAD: return VERSION >= 22 ? 56 : 40;
  case NV_KIND_GRAPH: return VERSION >= 22 ? 56 : 48;
  case NV_KIND_DRIVER:
  case NV_KIND_RUNTIME: return 40;
  }
  return 0;
}

struct buffer {
  uint8_t *data;
  size_t size, used, incomplete;
  struct buffer *next;
};

// An incomplete record.
struct waiting {
  struct buffer *buffer;
  uint8_t *record;
  uint32_t kind;
  uint64_t node, start, end; // on the host's clock
  int64_t ns;
  struct waiting *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *buffers, *filling;
static struct waiting *work, **work_end = &work;
static nv_buffer_request request;
static nv_buffer_complete complete;
static _Atomic nv_callback subscriber;
static char subscriber_name[64];
static atomic_int kinds[64], calls[FUNCTIONS], callbacks[FUNCTIONS];
static atomic_bool resource_callbacks[32];
static bool zeroed, system_threads;
static bool per_thread = VERSION >= 130000; // with per-thread buffers, records complete in order across buffers too
static _Atomic bool has_callback;
static _Atomic uint64_t callback_lead; // over the monotonic clock
static size_t dropped, offered;
static _Atomic uint64_t stepped_at;
static __thread int last_error;

static void set(atomic_int *flag, bool on) { *flag = on; }
static int fail(int error) { return last_error = error; }

static uint64_t origin, default_lead;

__attribute__((constructor)) static void read_clocks(void) {
  origin = now();
  default_lead = default_clock_lead();
}

static int64_t step_ns(uint64_t host) {
  return stepped_at && host >= stepped_at ? setting("FAKE_CUPTI_STEP_MS", 0) * 1000000 : 0;
}

static uint64_t cupti_time(uint64_t host) {
  static _Atomic long ppm = -1;
  if (ppm < 0) ppm = setting("FAKE_CUPTI_OWN_CLOCK", 0);
  if (has_callback) return host + callback_lead;
  if (!ppm) return host + default_lead + (uint64_t)step_ns(host);
  int64_t since = (int64_t)(host - origin);
  return 1800000000000000000ull + (uint64_t)(since + since * ppm / 1000000 + step_ns(host));
}

// GPU times are interpolated between a reading of the clock at the start and one at the time of the conversion.
static uint64_t gpu_time(uint64_t host, uint64_t converted_at) {
  if (has_callback || !stepped_at || getenv("FAKE_CUPTI_OWN_CLOCK")) return cupti_time(host);
  double share = (double)(host - origin) / (double)(converted_at - origin);
  return host + default_lead + (uint64_t)(int64_t)(share * (double)step_ns(converted_at));
}

void fake_step_clock(void) { stepped_at = now(); }

static void set_times(struct waiting *w, uint64_t start, uint64_t end) {
  size_t at = w->kind == NV_KIND_OVERHEAD                                                           ? 24
              : w->kind == NV_KIND_GRAPH || w->kind == NV_KIND_DRIVER || w->kind == NV_KIND_RUNTIME ? 8
                                                                                                    : 16;
  memcpy(w->record + at, (uint64_t[]){start, end}, 16);
  __atomic_store_n((uint32_t *)w->record, w->kind, __ATOMIC_RELEASE);
  w->buffer->incomplete--;
}

static void finish_work(bool forced) {
  uint64_t t = now();
  struct waiting **at = &work;
  struct buffer *blocked = NULL;
  for (struct waiting *w; (w = *at);) {
    if ((w->end > t || w->buffer == blocked || (blocked && per_thread)) && !forced) {
      blocked = w->buffer;
      at = &w->next;
      continue;
    }
    if (w->end > t || w->ns == FAKE_UNTIMED) set_times(w, 0, 0);
    else set_times(w, gpu_time(w->start, t), w->ns == FAKE_ABSURD ? 1ull << 63 : gpu_time(w->end, t));
    *at = w->next;
    free(w);
  }
  work_end = at;
}

static struct waiting reserve(uint32_t kind) {
  static long drop_every = -1;
  if (drop_every < 0) drop_every = setting("FAKE_CUPTI_DROP", 0);
  if (drop_every && ++offered % (size_t)drop_every == 0) {
    dropped++;
    return (struct waiting){0};
  }
  size_t size = record_size(kind), max_records;
  if (!filling || filling->used + size > filling->size) {
    struct buffer **last = &buffers;
    while (*last) last = &(*last)->next;
    *last = filling = calloc(1, sizeof *filling);
    request(&filling->data, &filling->size, &max_records);
    if (!filling->data && VERSION < 27) abort();
    if (!filling->data) {
      free(filling);
      *last = filling = NULL;
      dropped++;
      return (struct waiting){0};
    }
    if (!zeroed) memset(filling->data, 0, filling->size);
  }
  filling->incomplete++;
  filling->used += size;
  return (struct waiting){.buffer = filling, .record = filling->data + filling->used - size, .kind = kind};
}

static uint32_t number_of(const char *name) {
  uint32_t function = 1;
  while (function < FUNCTIONS && strcmp(functions[function], name)) function++;
  if (function == FUNCTIONS) abort();
  return function;
}

static atomic_int callback_count, kernel_enablings, one_by_one, calls_went_off;
static __thread bool in_runtime;
static atomic_bool all_callbacks[2], finalizing;
static atomic_int in_entry_callback, subscriptions, finalizations;
static __thread int subscriptions_at_entry;
static atomic_bool has_broken_graph;
static _Atomic pid_t in_exit_callback; // the latest thread to start one
static _Atomic uint32_t latest_correlation, forgotten_correlations;

static void on_driver(const struct nv_api_call *call) {
  if (kernel_enablings > 2 && kinds[NV_KIND_KERNEL] && in_runtime && !strncmp(call->function, "cuLaunch", 8) &&
      call->site == NV_API_ENTER) {
    return;
  }
  nv_callback callback = subscriber;
  if (!callback || !(callback_count || all_callbacks[0])) return;
  uint32_t function = number_of(call->function);
  if (!callbacks[function] && !all_callbacks[is_runtime(function)]) return;
  struct nv_api_call renumbered = *call;
  if (call->correlation) renumbered.correlation -= forgotten_correlations;
  int finalizations_before = finalizations;
  in_entry_callback += call->site == NV_API_ENTER;
  if (all_callbacks[0] && call->site != NV_API_ENTER) in_exit_callback = (pid_t)syscall(SYS_gettid);
  callback(NULL, is_runtime(function) ? NV_DOMAIN_RUNTIME : NV_DOMAIN_DRIVER, function, &renumbered);
  in_entry_callback -= call->site == NV_API_ENTER;
  if (finalizations != finalizations_before && kinds[NV_KIND_KERNEL]) abort();
}

static uint32_t as_reported(uint32_t correlation) {
  static _Atomic long stuck = -1;
  if (stuck < 0) stuck = setting("FAKE_CUPTI_STUCK", 0);
  correlation -= forgotten_correlations;
  return stuck && correlation > stuck ? (uint32_t)stuck : correlation;
}

static void *on_enter(const char *name, uint32_t correlation) {
  uint32_t function = number_of(name);
  uint32_t kind = (in_runtime = is_runtime(function)) ? NV_KIND_RUNTIME : NV_KIND_DRIVER;
  latest_correlation = correlation;
  subscriptions_at_entry = subscriptions;
  if (!kinds[kind] && !(calls[function] && one_by_one)) return NULL;
  struct nv_call *call = malloc(sizeof *call);
  uint32_t tid = system_threads ? (uint32_t)syscall(SYS_gettid) : (uint32_t)pthread_self();
  *call = (struct nv_call){kind, function, now(), 0, (uint32_t)getpid(), tid, as_reported(correlation), 0};
  return call;
}

static void on_leave(void *entered, uint32_t result) {
  struct nv_call *call = entered;
  uint64_t end = now();
  call->result = result;
  pthread_mutex_lock(&lock);
  struct waiting w = reserve(call->kind);
  if (w.record) {
    memcpy(w.record + 4, (uint8_t *)call + 4, sizeof *call - 4);
    set_times(&w, cupti_time(call->start), cupti_time(end));
  }
  pthread_mutex_unlock(&lock);
  free(call);
}

static uint32_t correlation_of(const struct fake_work *w) {
  if (w->feature == FAKE_CONDITIONAL && w->node) return 0;
  return w->graph && calls_went_off ? 1 : as_reported(w->correlation);
}

static void describe(uint8_t *record, const struct fake_work *w) {
#define PLACE                                                                                                          \
  .device = (uint32_t)w->context->device, .context = w->context->id, .stream = w->stream,                              \
  .correlation = correlation_of(w), .graph = w->graph
  uint8_t from = w->copy_kind == 1 ? 1 : 3, to = w->copy_kind == 2 ? 2 : 3;
  if (w->kind == NV_KIND_KERNEL) {
    *(struct nv_kernel *)record = (struct nv_kernel){PLACE,
                                                     .name = w->name,
                                                     .node = w->node,
                                                     .grid = {w->blocks, 1, 1},
                                                     .block = {w->threads, 1, 1},
                                                     .registers = 24,
                                                     .static_shared = 1024,
                                                     .dynamic_shared = 2048};
  } else if (w->kind == NV_KIND_MEMCPY) {
    *(struct nv_copy *)record =
        (struct nv_copy){PLACE, .bytes = w->bytes, .copy_kind = w->copy_kind, .from = from, .to = to};
  } else if (w->kind == NV_KIND_PEER_COPY) {
    *(struct nv_peer_copy *)record =
        (struct nv_peer_copy){PLACE, .bytes = w->bytes, .copy_kind = w->copy_kind, .from = from, .to = to};
  } else if (w->kind == NV_KIND_MEMSET) {
    *(struct nv_memset *)record = (struct nv_memset){PLACE, .bytes = w->bytes, .to = 3};
  } else {
    *(struct nv_graph *)record = (struct nv_graph){PLACE};
  }
  if (w->kind == NV_KIND_GRAPH && VERSION >= 22) {
    struct nv_graph *g = (void *)record;
    struct nv_graph_end *end = (void *)record;
    end->device = g->device;
    end->context = g->context;
    if (getenv("FAKE_CUPTI_HOST_NODE")) g->device = g->context = INT32_MAX;
  }
}

static void overwrite(const struct fake_work *w) {
  pthread_mutex_lock(&lock);
  struct waiting *last = NULL;
  for (struct waiting *old = work; old; old = old->next)
    if (old->node == w->node) last = old;
  if (last) {
    last->end = w->end;
    last->node = 0;
  }
  pthread_mutex_unlock(&lock);
}

static int major_of(const struct fake_work *w) {
  static _Atomic int known[MAX_GPUS];
  if (!known[w->context->device]) known[w->context->device] = gpu_major(fake_gpu_of(w->context->device));
  return known[w->context->device];
}

static bool is_hidden(const struct fake_work *w) {
  if (w->feature == FAKE_CONDITIONAL && w->node) return VERSION < 26 || setting("FAKE_DRIVER", 13000) < 12070;
  return w->feature == FAKE_DEVICE_LAUNCHED || (VERSION >= 130000 && major_of(w) < 8);
}

static bool is_zeroed(const struct fake_work *w) {
  return VERSION >= 24 && VERSION < 130100 && has_callback && w->correlation % 3 == 0 && getenv("FAKE_CUPTI_ZEROES");
}

static void on_work(const struct fake_work *w) {
  if (w->node && finalizing) abort();
  if (w->node && kinds[NV_KIND_KERNEL] && subscriptions_at_entry != subscriptions) has_broken_graph = true;
  bool replayed = profile_work(w, kinds[NV_KIND_KERNEL]);
  sample_work(w);
  if (w->node && !kinds[NV_KIND_KERNEL]) overwrite(w);
  if (w->feature == FAKE_COOPERATIVE && kinds[NV_KIND_KERNEL] && under_mps() && (VERSION < 130000 || major_of(w) < 9))
    _exit(95);
  if (!kinds[w->kind] || is_hidden(w) || (w->node && kinds[NV_KIND_GRAPH])) return;
  pthread_mutex_lock(&lock);
  struct waiting reserved = reserve(w->kind);
  if (reserved.record) {
    describe(reserved.record, w);
    __atomic_store_n((uint32_t *)reserved.record, w->kind | 1u << 31, __ATOMIC_RELEASE);
    reserved.node = w->node;
    reserved.start = w->start;
    reserved.end = w->end;
    reserved.ns = replayed || is_zeroed(w) ? FAKE_UNTIMED : w->ns;
    *work_end = memcpy(malloc(sizeof reserved), &reserved, sizeof reserved);
    work_end = &(*work_end)->next;
  }
  pthread_mutex_unlock(&lock);
}

static void add_overhead(uint32_t kind, size_t data_bytes) {
  if (!kinds[NV_KIND_OVERHEAD]) return;
  pthread_mutex_lock(&lock);
  struct waiting w = reserve(NV_KIND_OVERHEAD);
  if (w.record) {
    *(struct nv_overhead *)w.record = (struct nv_overhead){
        .overhead_kind = kind, .object_kind = NV_OBJECT_THREAD, .tid = (uint32_t)syscall(SYS_gettid)};
    if (data_bytes) ((struct nv_overhead_more *)w.record)->data = memset(malloc(data_bytes), 1, data_bytes);
    uint64_t end = cupti_time(now());
    set_times(&w, end - 1000, end);
  }
  pthread_mutex_unlock(&lock);
}

// The real data is 12 bytes. A megabyte makes a leak show quickly.
void fake_queue_full(void) { add_overhead(NV_OVERHEAD_QUEUE_FULL, 1 << 20); }

void on_resource(uint32_t event, const struct nv_resource *resource) {
  if (subscriber && resource_callbacks[event]) subscriber(NULL, NV_DOMAIN_RESOURCE, event, resource);
}

static void on_context(struct fake_context *context, bool destroying) {
  on_resource(destroying ? NV_CONTEXT_DESTROYING : NV_CONTEXT_CREATED, &(struct nv_resource){.context = context});
  if (!destroying) add_overhead(3 << 16, 0);
}

// A node's handle is its ID.
static void on_node(uint64_t node, uint64_t original) {
  struct nv_graph_event event = {.node = (void *)node, .original = (void *)original};
  on_resource(original ? NV_NODE_CLONED : NV_NODE_CREATED, &(struct nv_resource){.descriptor = &event});
}

int cuptiGetGraphNodeId(void *node, uint64_t *id) {
  *id = (uintptr_t)node;
  return node ? 0 : fail(INVALID_PARAMETER);
}

static void deliver(bool forced, bool only_full) {
  static pthread_mutex_t delivering = PTHREAD_MUTEX_INITIALIZER;
  struct buffer *ready = NULL, **ready_end = &ready;
  pthread_mutex_lock(&delivering);
  pthread_mutex_lock(&lock);
  finish_work(forced);
  for (struct buffer *b; (b = buffers) && !b->incomplete && !(only_full && b == filling);) {
    if (b == filling) filling = NULL;
    buffers = b->next;
    b->next = NULL;
    *ready_end = b;
    ready_end = &b->next;
  }
  pthread_mutex_unlock(&lock);
  for (struct buffer *next; ready; ready = next) {
    next = ready->next;
    complete(NULL, 0, ready->data, ready->size, ready->used);
    free(ready);
  }
  pthread_mutex_unlock(&delivering);
}

// CUPTI's own thread delivers full buffers, while the agent's thread reads the other buffers.
static void *worker(void *unused) {
  for (;;) {
    usleep(7000);
    deliver(false, true);
  }
  return unused;
}

static atomic_bool finalized;

void fake_fatal_error(void) {
  subscriber(NULL, NV_DOMAIN_STATE, NV_STATE_FATAL, &(struct nv_state){UNKNOWN, "out of luck"});
  fake_set_hooks(NULL);
  deliver(true, false);
  finalized = true;
}

int cuptiActivityFlushAll(uint32_t flags) {
  if (complete) {
    deliver(flags & NV_FLUSH_FORCED, false);
    return 0;
  }
  return fail(7);
}

int cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, uint8_t **record) {
  uint8_t *next = *record ? *record + record_size(*(uint32_t *)*record) : buffer;
  if (next >= buffer + used) return fail(NO_MORE);
  if (!record_size(__atomic_load_n((uint32_t *)next, __ATOMIC_ACQUIRE))) return fail(INVALID_KIND);
  *record = next;
  return 0;
}

static const struct fake_hooks hooks = {on_context, on_enter, on_leave, on_work, on_driver, on_node};

int cuptiActivityRegisterCallbacks(nv_buffer_request r, nv_buffer_complete c) {
  pthread_t thread;
  bool first = !complete;
  request = r;
  complete = c;
  fake_set_hooks(&hooks);
  if (first && !pthread_create(&thread, NULL, worker, NULL)) pthread_detach(thread);
  return 0;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
  pthread_mutex_lock(&lock);
  *count = context || stream ? 0 : dropped;
  dropped -= *count;
  pthread_mutex_unlock(&lock);
  return 0;
}

int cuptiSubscribe(void **handle, nv_callback callback, void *user) {
  if (setting("FAKE_CUPTI_BROKEN", 0) == VERSION || user) return fail(NOT_INITIALIZED);
  if (subscriber) return NV_MULTIPLE_SUBSCRIBERS; // and leaves no last error
  fake_drain_devices();
  if (!finalized && forgotten_correlations) forgotten_correlations = latest_correlation;
  subscriptions++;
  subscriber = callback;
  fake_set_hooks(&hooks);
  *handle = &subscriber;
  return 0;
}

#if VERSION >= 130000
int cuptiSubscribe_v2(void **handle, nv_callback callback, void *user, struct nv_subscriber *p) {
  if (p[1].size) return fail(INVALID_PARAMETER); // It needs zero padding, as the profiler's structs do.
  int error = cuptiSubscribe(handle, callback, user);
  if (error) snprintf(p->holder, p->holder_size, "%s", subscriber_name);
  else snprintf(subscriber_name, sizeof subscriber_name, "%s", p->name);
  return error;
}
#endif

int cuptiUnsubscribe(void *handle) {
  if (handle) {
    subscriber = NULL;
    return *subscriber_name = 0;
  }
  return fail(INVALID_PARAMETER);
}

static useconds_t preempted_us;

static void stay_preempted(int unused) {
  (void)unused;
  usleep(preempted_us);
}

static void preempt_held_thread(void) {
  preempted_us = (useconds_t)setting("FAKE_PREEMPTED_MS", 0) * 1000;
  if (!preempted_us || !in_exit_callback) return;
  signal(SIGUSR2, stay_preempted);
  syscall(SYS_tgkill, getpid(), in_exit_callback, SIGUSR2);
}

int cuptiFinalize(void) {
  static void *volatile leaked;
  finalizing = true;
  if (in_entry_callback || has_broken_graph) abort();
  preempt_held_thread();
  fake_drain_devices();
  deliver(true, false);
  if (getenv("FAKE_FINALIZE_MARK")) close(open(getenv("FAKE_FINALIZE_MARK"), O_CREAT | O_WRONLY, 0600));
  usleep((useconds_t)setting("FAKE_FINALIZE_US", 2000));
  subscriber = NULL;
  for (int kind = 0; kind < 64; kind++) kinds[kind] = 0;
  for (int function = 0; function < FUNCTIONS; function++) calls[function] = callbacks[function] = 0;
  for (int event = 0; event < 32; event++) resource_callbacks[event] = false;
  all_callbacks[0] = all_callbacks[1] = has_callback = false;
  callback_count = kernel_enablings = one_by_one = calls_went_off = 0;
  forgotten_correlations = latest_correlation;
  leaked = memcpy(memset(malloc(76 << 10), 1, 76 << 10), &(void *){leaked}, sizeof leaked);
  finalizations++;
  finalizing = false;
  return 0;
}

// The calls that are allowed are those of a thread on its way to its next callback.
static void race_with_calls(void) {
  useconds_t us = (useconds_t)setting("FAKE_SLOW_SWITCH_US", 0);
  if (!us) return;
  uint32_t before = latest_correlation;
  usleep(us);
  if (latest_correlation - before > 2) abort();
}

int cuptiEnableCallback(uint32_t on, void *handle, uint32_t domain, uint32_t id) {
  if (handle && id < FUNCTIONS && domain == (is_runtime(id) ? NV_DOMAIN_RUNTIME : NV_DOMAIN_DRIVER)) {
    atomic_fetch_add(&callback_count, (int)on - atomic_exchange(&callbacks[id], on));
    return 0;
  }
  if (handle && id && id < 32 && domain == NV_DOMAIN_RESOURCE) {
    resource_callbacks[id] = on;
    return 0;
  }
  return fail(INVALID_PARAMETER);
}
int cuptiEnableDomain(uint32_t on, void *handle, uint32_t domain) {
  race_with_calls();
  if (domain == NV_DOMAIN_DRIVER || domain == NV_DOMAIN_RUNTIME) all_callbacks[domain == NV_DOMAIN_RUNTIME] = on;
  return on && handle && domain && VERSION >= 21 ? 0 : fail(INVALID_PARAMETER);
}

// Any thread may launch a graph with copy or memset nodes at any moment after the first context.
static int switch_kind(uint32_t kind, bool on) {
  if (!record_size(kind)) return fail(INVALID_KIND);
  if (kind != NV_KIND_OVERHEAD) race_with_calls();
  set(&kinds[kind], on);
  bool leaks = kinds[NV_KIND_KERNEL] && !(kinds[NV_KIND_MEMCPY] && kinds[NV_KIND_MEMSET]);
  if (leaks && VERSION < 130300 && fake_has_context()) leave_mark("leak", 0, 0);
  return 0;
}

int cuptiActivityEnable(uint32_t kind) {
  if (finalized) abort();
  kernel_enablings += kind == NV_KIND_KERNEL;
  return switch_kind(kind, true);
}
int cuptiActivityDisable(uint32_t kind) {
  if (kind == NV_KIND_GRAPH) abort();
  calls_went_off += kind == NV_KIND_RUNTIME || kind == NV_KIND_DRIVER;
  while (kind == NV_KIND_KERNEL && VERSION < 130001) pause();
  return switch_kind(kind, false);
}
int cuptiActivitySetAttribute(uint32_t attribute, size_t *size, uint8_t *value) {
  if (attribute == NV_ATTRIBUTE_PER_THREAD_BUFFERS && VERSION >= 21 && *size == 1) {
    per_thread = *value;
    return 0;
  }
  if (attribute == NV_ATTRIBUTE_ZEROED_BUFFERS && *size == 1) {
    zeroed = *value;
    return 0;
  }
  return fail(INVALID_PARAMETER);
}
int cuptiSetThreadIdType(uint32_t type) {
  system_threads = type == NV_THREAD_ID_SYSTEM;
  return 0;
}
int cuptiGetVersion(uint32_t *version) {
  *version = VERSION;
  return 0;
}
int cuptiGetTimestamp(uint64_t *t) {
  *t = cupti_time(now());
  return 0;
}
int cuptiGetDeviceId(struct fake_context *c, uint32_t *id) {
  *id = (uint32_t)c->device;
  return 0;
}
int cuptiGetContextId(struct fake_context *c, uint32_t *id) {
  *id = c->id;
  return 0;
}
int cuptiGetResultString(int code, const char **name) {
  *name = code == NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : "CUPTI_ERROR_UNKNOWN";
  return 0;
}

int cuptiGetLastError(void) {
  int error = last_error;
  last_error = 0;
  return error;
}

int cuptiActivityRegisterTimestampCallback(uint64_t (*callback)(void)) {
  if (getenv("FAKE_CUPTI_OWN_CLOCK")) return fail(NOT_INITIALIZED);
  if (has_callback) abort(); // A second registration corrupts times.
  uint64_t lead = lead_of(callback);
  callback_lead = lead + 1000000 < 2000000 ? 0 : lead; // exact for the monotonic clock itself
  has_callback = true;
  return 0;
}

int cuptiGetCallbackName(uint32_t domain, uint32_t function, const char **name) {
  if (!function || function >= FUNCTIONS || is_runtime(function) != (domain == NV_DOMAIN_RUNTIME))
    return fail(INVALID_PARAMETER);
  *name = functions[function];
  return 0;
}

#if VERSION >= 23
static void switch_call(uint32_t function, bool on) {
  set(&one_by_one, one_by_one || !fake_has_context());
  set(&calls[function], on);
  calls_went_off += !on;
}
int cuptiActivityEnableRuntimeApi(uint32_t function, uint8_t on) {
  switch_call(function, on);
  return !is_runtime(function);
}
int cuptiActivityEnableDriverApi(uint32_t function, uint8_t on) {
  switch_call(function, on);
  return is_runtime(function);
}
#endif
