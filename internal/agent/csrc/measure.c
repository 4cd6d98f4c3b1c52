// Serving a profile request. A device's counters can have only one owner, so on each device the request applies to one
// context: the context of the first launch to be measured.
//
// While the profiler is started, it counts everything that its context launches. So launches on a device are
// serialized, and the profiler is started only for selected kernels. Consecutive selected kernels form a batch that
// shares one start and one stop, up to the batch size that the collector allows.
#include "agent.h"

#include <stdio.h>

#define LAUNCHES "cuLaunchKernel\ncuLaunchCooperativeKernel\ncuGraphLaunch\ncuStreamBeginCapture\ncuStreamEndCapture\n"
// A batch is ended after this long without a new kernel, so that its results survive if the process is killed.
#define BATCH_IDLE_NS (50 * WW_MS)

struct job {
  pthread_mutex_t lock;
  uint32_t request, kind;
  uint64_t skip, count, seen, done;
  bool finished; // nothing remains to be done for this request
  _Atomic(void *) context; // set while the profiler is open
  struct ww_profiler profiler;
  bool batched;
  // The number of graph captures in progress. Starting or stopping the profiler waits for the GPU, which would
  // invalidate a capture.
  _Atomic int captures;

  bool counting;       // a kernel or a pass is being measured
  uint64_t occurrence; // the latest occurrence of the named range that had a launch on this device
  uint32_t launches; // the number of launches in this pass or batch
  struct ww_measurement m;
};

static struct job jobs[WW_MAX_DEVICES] = {[0 ... WW_MAX_DEVICES - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};
static _Atomic int open_jobs;
static _Atomic uint64_t occurrences; // twice the named range's occurrences, less 1 while it is open

// The launch callbacks stay on while any launch is admitted, because a launch needs its exit callback to unlock its
// job.
static _Atomic bool armed, ending;
static _Atomic int admitted;
static __thread int depth;
static __thread struct job *held;

// Before 13.3, CUPTI cannot profile a process that has a green context. From 13.3 on, it needs the context's partition
// to scale the metrics. So measurements end in such a process, and the collector refuses new ones.
static _Atomic bool has_green_context;

static struct ww_message message(const struct job *j, uint32_t type) {
  return (struct ww_message){.type = type, .value = (uint32_t)(j - jobs)};
}

// Returns whether a kernel is selected. The collector's answers are cached, so it is normally asked once for each
// symbol.
static bool chosen(struct job *j, const char *symbol) {
  static _Atomic uint64_t verdicts[4096];
  uint64_t hash = j->request;
  for (const char *c = symbol; *c; c++) hash = (hash ^ (uint8_t)*c) * 0x100000001b3ull;
  hash = (hash * 0x9e3779b97f4a7c15ull & ~1ull) | 2;
  _Atomic uint64_t *slot = &verdicts[hash >> 52];
  uint64_t known = *slot;
  if ((known & ~1ull) == hash) return known & 1;
  struct ww_message m = message(j, WW_CHOOSE), answer;
  if (!ww_exchange(&m, &(struct iovec){(void *)symbol, strlen(symbol)}, 1, &answer, NULL)) {
    j->finished = true;
    return false;
  }
  *slot = hash | (answer.code == 1);
  return answer.code == 1;
}

static void send_results(struct job *j) {
  struct ww_profiler *p = &j->profiler;
  ww_profiler_decode(p);
  struct ww_message m = message(j, WW_MEASURED);
  m.code = (int32_t)p->entry_count;
  struct iovec parts[] = {{p->entries, p->entry_bytes}, {p->image, p->image_bytes}};
  if (!p->error && m.code && !ww_exchange(&m, parts, 2, NULL, NULL)) j->finished = true;
  ww_profiler_empty(p);
  j->m = (struct ww_measurement){0};
}

static void send_range(struct job *j, bool complete) {
  j->m.complete = complete;
  ww_profiler_describe(&j->profiler, j->m, "");
  send_results(j);
}

static void end_batch(struct job *j) {
  if (j->kind != WW_EACH_KERNEL || !j->launches) return;
  ww_profiler_stop(&j->profiler);
  send_results(j);
  j->launches = 0;
  if (!j->batched) ww_control_replaying(-1, 0);
}

static void end_pass(struct job *j) {
  bool all = ww_profiler_stop(&j->profiler);
  j->counting = false;
  j->m.end = ww_now();
  if (!j->m.passes++ || j->launches < j->m.fewest_launches) j->m.fewest_launches = j->launches;
  if (j->launches > j->m.most_launches) j->m.most_launches = j->launches;
  if (all) {
    send_range(j, true);
    j->done++;
  }
  if (j->kind == WW_NEXT_KERNELS || (j->count && j->done == j->count)) j->finished = true;
}

static void finish(struct job *j) {
  if (!j->context) return;
  end_batch(j);
  if (j->counting) end_pass(j);
  if (j->m.passes) send_range(j, false);
  ww_profiler_close(&j->profiler);
  if (j->kind != WW_EACH_KERNEL) ww_control_measuring(-1);
  if (j->batched) ww_control_batching(-1);
  j->context = NULL;
  j->launches = 0;
  open_jobs--;
  j->finished |= j->profiler.error != 0;
  struct ww_message m = message(j, WW_ENDED);
  m.code = j->profiler.error;
  if (m.code) snprintf(m.text, sizeof m.text, "%s", j->profiler.failed);
  ww_exchange(&m, NULL, 0, NULL, NULL);
}

static void advance(struct job *j) {
  if (j->counting && j->kind == WW_NAMED_RANGE && occurrences != j->occurrence && !j->captures) end_pass(j);
  if ((j->finished && !j->captures) || j->profiler.error) finish(j);
}

static bool set_up(struct job *j, void *context) {
  if (j->context) return true;
  if (has_green_context) ww_report_feature(WW_GREEN_CONTEXT); // again, in case that record was dropped
  struct ww_message m = message(j, WW_SETUP), answer;
  uint8_t *setup = NULL;
  if (!ww_exchange(&m, NULL, 0, &answer, &setup) || !setup) {
    j->finished = true;
    return false;
  }
  j->context = context;
  open_jobs++;
  // Tracing adds instructions to every kernel that CUPTI does not replay, so it is switched off. It stays off between
  // passes and batches too, because CUPTI may stop calling back for the runtime's launches once it is on again.
  if (j->kind != WW_EACH_KERNEL) ww_control_measuring(+1);
  ww_profiler_open(&j->profiler, context, j->kind != WW_EACH_KERNEL, &answer, setup);
  j->batched = answer.code > 1 && !j->profiler.error;
  if (j->batched) ww_control_batching(+1);
  return !j->profiler.error;
}

static void begin_pass(struct job *j, void *context) {
  if (!set_up(j, context)) return;
  if (!j->m.passes) j->m.start = ww_now();
  j->counting = true;
  j->launches = 0;
  ww_profiler_start(&j->profiler);
}

static void begin_kernel(struct job *j, const struct nv_api_call *call, const struct nv_launch_config *config) {
  if (!set_up(j, call->context)) return;
  bool first = !j->launches++;
  if (!j->batched) ww_control_replaying(+1, call->correlation);
  j->counting = true;
  j->m.start = ww_now();
  j->m.correlation = call->correlation;
  memcpy(j->m.grid, config->grid, sizeof j->m.grid);
  memcpy(j->m.block, config->block, sizeof j->m.block);
  if (first) ww_profiler_start(&j->profiler);
}

static const char *symbol_of(const struct nv_api_call *call) {
  return call->symbol && *call->symbol ? call->symbol : "(unnamed kernel)";
}

static void end_kernel(struct job *j, const struct nv_api_call *call) {
  j->counting = false;
  j->m.end = ww_now();
  j->m.complete = j->m.passes = j->m.fewest_launches = j->m.most_launches = 1;
  if (!*call->result) {
    ww_profiler_describe(&j->profiler, j->m, symbol_of(call));
    j->done++;
  }
  if (j->count && j->done == j->count) j->finished = true;
  if (j->launches == j->profiler.batch || *call->result) end_batch(j);
}

// Returns NULL for a graph.
static const struct nv_launch_config *config_of(const struct nv_api_call *call) {
  if (strstr(call->function, "Graph") || strstr(call->function, "MultiDevice")) return NULL;
  if (strstr(call->function, "KernelEx")) return ((const struct nv_launch_ex *)call->parameters)->config;
  return &((const struct nv_launch *)call->parameters)->config;
}

static void *stream_of(const struct nv_api_call *call, const struct nv_launch_config *config) {
  void *stream = config ? config->stream : NULL;
  if (strstr(call->function, "Graph")) stream = ((const struct nv_graph_launch *)call->parameters)->stream;
  return !stream && strstr(call->function, "_ptsz") ? WW_PER_THREAD_STREAM : stream;
}

static void note_green_context(void) {
  if (!atomic_exchange(&has_green_context, true)) ww_report_feature(WW_GREEN_CONTEXT);
}

static void adopt_request(struct job *j) {
  const struct ww_control *control = &ww_shared->control;
  uint32_t request = ww_connected() && !ending ? control->request : 0;
  if (request == j->request) return;
  finish(j);
  j->request = request;
  j->kind = control->kind;
  j->skip = control->skip;
  j->count = control->count;
  j->seen = j->done = j->occurrence = 0;
  j->finished = !request;
  j->profiler.error = 0;
}

static void before_launch(struct job *j, const struct nv_api_call *call) {
  const struct nv_launch_config *config = config_of(call);
  void *stream = stream_of(call, config);
  // A graph capture or a green context may have begun before the callbacks were enabled, so the driver is asked too.
  if (j->captures || (config && ww_capturing(stream))) return;
  adopt_request(j);
  if (!j->finished && ww_on_green_context(stream)) note_green_context();
  if (has_green_context && j->context) j->finished = true;
  advance(j);
  if (j->finished || !j->request || (j->context && j->context != call->context)) return;
  uint64_t occurrence = occurrences;
  if (j->kind == WW_EACH_KERNEL) {
    if (chosen(j, config ? symbol_of(call) : "") && config && j->seen++ >= j->skip) begin_kernel(j, call, config);
    else end_batch(j);
    return;
  }
  if (!j->counting && (j->kind == WW_NEXT_KERNELS || (occurrence % 2 && occurrence != j->occurrence))) {
    j->occurrence = occurrence;
    if (j->seen++ >= j->skip) begin_pass(j, call->context);
  }
  j->launches += j->counting;
}

static void after_launch(struct job *j, const struct nv_api_call *call) {
  if (j->counting && j->kind == WW_EACH_KERNEL) end_kernel(j, call);
  else if (j->counting && j->kind == WW_NEXT_KERNELS && j->launches == j->count && !j->captures) end_pass(j);
  advance(j);
}

static struct job *job_of(const struct nv_api_call *call) {
  uint32_t ordinal;
  return call->context && !ww_cupti.GetDeviceId(call->context, &ordinal) && ordinal < WW_MAX_DEVICES ? &jobs[ordinal]
                                                                                                     : NULL;
}

// Runs act on a job outside any launch. The depth is raised meanwhile, so that CUPTI's own launches count as nested. If
// CUPTI detaches itself during a launch, the launch gets no exit callback and its job stays locked for good.
static void with_job(struct job *j, bool wait, void (*act)(struct job *)) {
  if (depth || ww_cupti.detached || (wait ? pthread_mutex_lock(&j->lock) : pthread_mutex_trylock(&j->lock))) return;
  depth = 2;
  act(j);
  depth = 0;
  pthread_mutex_unlock(&j->lock);
}

static void begin_capture(struct job *j) {
  end_batch(j);
  j->captures++;
}

static void end_capture(struct job *j) { j->captures -= j->captures > 0; }

static void note_capture(struct job *j, const struct nv_api_call *call) {
  bool begins = strstr(call->function, "Begin");
  if (call->site == NV_API_ENTER && begins) with_job(j, true, begin_capture);
  else if (call->site != NV_API_ENTER && (!begins || *call->result)) with_job(j, true, end_capture);
}

static void release_job(void) {
  pthread_mutex_unlock(&held->lock);
  depth = 0;
  admitted--;
}

void ww_measure_launch(const struct nv_api_call *call) {
  if (depth) { // CUPTI's own launches nest within the program's.
    if (call->site == NV_API_ENTER) {
      depth++;
    } else if (depth > 1) {
      depth--;
    } else {
      after_launch(held, call);
      release_job();
    }
  } else if (strstr(call->function, "Capture")) {
    struct job *j = job_of(call);
    if (j) note_capture(j, call);
  } else if (call->site == NV_API_ENTER) {
    admitted++;
    if (!armed || !(held = job_of(call))) {
      admitted--;
      return;
    }
    depth = 1;
    pthread_mutex_lock(&held->lock);
    before_launch(held, call);
    if (held->finished && !held->context) release_job(); // Launches no longer need to be serialized.
  }
}

static void end_idle_batch(struct job *j) {
  if (j->kind == WW_EACH_KERNEL && ww_now() - j->m.end > BATCH_IDLE_NS) {
    end_batch(j);
    advance(j);
  }
}

static bool watching;

bool ww_measure_is_idle(void) { return !watching; }

void ww_measure_update(void) {
  for (int i = 0; open_jobs && i < WW_MAX_DEVICES; i++)
    if (jobs[i].context) with_job(&jobs[i], false, end_idle_batch);
  bool wanted = ww_shared->control.request || open_jobs;
  armed = wanted;
  if (wanted == watching || (!wanted && admitted)) return;
  for (int i = 0; i < WW_MAX_DEVICES; i++) jobs[i].captures = 0;
  watching = wanted;
  if (wanted) ww_control_serving_request(true);
  ww_cupti_watch(WW_WATCH_MEASURED, LAUNCHES, wanted);
  if (!wanted) ww_control_serving_request(false);
}

void ww_measure_range(bool open) {
  occurrences++;
  for (int i = 0; !open && open_jobs && i < WW_MAX_DEVICES; i++)
    if (jobs[i].context) with_job(&jobs[i], true, advance);
}

// The rest of the request passes to the device's next context.
void ww_measure_context_ends(uint32_t ordinal, void *context) {
  if (ordinal < WW_MAX_DEVICES && jobs[ordinal].context == context) with_job(&jobs[ordinal], true, finish);
}

static void stop(struct job *j) {
  j->finished = true;
  advance(j);
}

void ww_measure_green_context(void) {
  note_green_context();
  for (int i = 0; open_jobs && i < WW_MAX_DEVICES; i++)
    if (jobs[i].context) with_job(&jobs[i], true, stop);
}

// This does not wait for a job's lock, because the thread that called exit may hold it and will never release it.
void ww_measure_exit(void) {
  ending = true;
  for (int i = 0; i < WW_MAX_DEVICES; i++)
    if (jobs[i].context) with_job(&jobs[i], false, finish);
}
