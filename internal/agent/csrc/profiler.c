// CUPTI's range profiler on one context.
#include "agent.h"

enum { NO_MEMORY = 8, NOT_INITIALIZED = 15, MISSING = -1 };

// An image has room for one range more than it should receive, so that the collector can detect an unexpected range.
static uint32_t range_capacity(const struct ww_profiler *p) { return p->batch + 1; }

static void call(struct ww_profiler *p, const char *name, void *parameters) {
  if (p->error) return;
  int (*function)(void *) = ww_cupti_function(name);
  size_t size = *(size_t *)parameters, padded[NV_PADDED_BYTES / sizeof(size_t)] = {0};
  memcpy(padded, parameters, size);
  bool entered = ww_enter_context(p->context);
  p->error = ww_cupti.detached ? NOT_INITIALIZED : function ? function(padded) : MISSING;
  if (p->error) p->failed = name;
  if (entered) ww_leave_context();
  memcpy(parameters, padded, size);
}

#define ON_OBJECT(type, last) .size = NV_SIZE(type, last), .object = p->object
static void call_plain(struct ww_profiler *p, const char *name) {
  call(p, name, &(struct nv_range_object){ON_OBJECT(nv_range_object, object)});
}

static void *allocate(struct ww_profiler *p, size_t count, size_t size) {
  void *memory = p->error ? NULL : calloc(count, size);
  if (!memory && !p->error) {
    p->error = NO_MEMORY;
    p->failed = "calloc";
  }
  return memory;
}

static void make_image(struct ww_profiler *p, const char *names, const char *end) {
  struct nv_range_size size = {ON_OBJECT(nv_range_size, image_bytes), .ranges = range_capacity(p),
                               .nodes = range_capacity(p)};
  size.metrics = allocate(p, (size_t)(end - names), sizeof *size.metrics);
  for (; size.metrics && names < end; names += strlen(names) + 1) size.metrics[size.metric_count++] = names;
  call(p, "cuptiRangeProfilerGetCounterDataSize", &size);
  free(size.metrics);
  p->image_bytes = size.image_bytes;
  p->image = allocate(p, p->image_bytes, 1);
  ww_profiler_empty(p);
}

static void load_perfworks(void) {
  ww_cupti_load_helper("libnvperf_host.so");
  ww_cupti_load_helper("libnvperf_target.so");
}

void ww_profiler_open(struct ww_profiler *p, void *context, bool user_range, const struct ww_message *answer,
                      uint8_t *setup) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static _Atomic uint32_t initialized; // 1 + the number of detachments before the last initialization
  pthread_once(&once, load_perfworks);
  *p = (struct ww_profiler){
      .context = context, .setup = setup, .user_range = user_range, .batch = (uint32_t)answer->code};
  if (initialized != 1 + ww_shared->detachments)
    call(p, "cuptiProfilerInitialize", &(struct nv_profiler){.size = NV_SIZE(nv_profiler, reserved)});
  if (!p->error) initialized = 1 + ww_shared->detachments;
  struct nv_range_enable enable = {.size = NV_SIZE(nv_range_enable, object), .context = context};
  call(p, "cuptiRangeProfilerEnable", &enable);
  if (!p->error) p->object = enable.object;
  make_image(p, (char *)setup + answer->value, (char *)setup + answer->bytes);
  call(p, "cuptiRangeProfilerSetConfig",
       &(struct nv_range_config){ON_OBJECT(nv_range_config, level), .config_bytes = answer->value, .config = setup,
                                 .image_bytes = p->image_bytes, .image = p->image,
                                 .range = user_range ? NV_USER_RANGE : NV_AUTO_RANGE,
                                 .replay = user_range || p->batch > 1 ? NV_USER_REPLAY : NV_KERNEL_REPLAY,
                                 .ranges = range_capacity(p), .levels = 1, .least_level = 1, .level = 1});
}

void ww_profiler_start(struct ww_profiler *p) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  call_plain(p, "cuptiRangeProfilerStart");
  p->started = !p->error;
  if (p->user_range)
    call(p, "cuptiRangeProfilerPushRange", &(struct nv_range_push){ON_OBJECT(nv_range_push, name), .name = "wattwarp"});
  p->pushed = p->user_range && !p->error;
  pthread_once(&once, ww_stop_profilers_at_exit); // The profiler's own exit handlers are registered by now.
}

// Makes a clean-up call even after an earlier error, and keeps the first error.
static void undo(struct ww_profiler *p, const char *name, void *parameters) {
  struct ww_profiler fresh = {.context = p->context};
  call(&fresh, name, parameters);
  if (!p->error) {
    p->error = fresh.error;
    p->failed = fresh.failed;
  }
}

bool ww_profiler_stop(struct ww_profiler *p) {
  struct nv_range_stop stop = {ON_OBJECT(nv_range_stop, all_passes)};
  if (p->pushed) undo(p, "cuptiRangeProfilerPopRange", &(struct nv_range_object){ON_OBJECT(nv_range_object, object)});
  if (p->started) undo(p, "cuptiRangeProfilerStop", &stop);
  p->pushed = p->started = false;
  return stop.all_passes;
}

void ww_profiler_describe(struct ww_profiler *p, struct ww_measurement m, const char *symbol) {
  m.symbol_bytes = (uint32_t)strlen(symbol);
  size_t bytes = sizeof m + (m.symbol_bytes + 7) / 8 * 8;
  uint8_t *grown = allocate(p, p->entry_bytes + bytes, 1);
  if (!grown) return;
  if (p->entries) memcpy(grown, p->entries, p->entry_bytes);
  memcpy(grown + p->entry_bytes, &m, sizeof m);
  memcpy(grown + p->entry_bytes + sizeof m, symbol, m.symbol_bytes);
  free(p->entries);
  p->entries = grown;
  p->entry_bytes += bytes;
  p->entry_count++;
}

void ww_profiler_decode(struct ww_profiler *p) {
  call(p, "cuptiRangeProfilerDecodeData", &(struct nv_range_decode){ON_OBJECT(nv_range_decode, dropped)});
}

void ww_profiler_empty(struct ww_profiler *p) {
  p->entry_bytes = p->entry_count = 0;
  call(p, "cuptiRangeProfilerCounterDataImageInitialize",
       &(struct nv_range_image){ON_OBJECT(nv_range_image, image), .image_bytes = p->image_bytes, .image = p->image});
}

void ww_profiler_close(struct ww_profiler *p) {
  if (p->object) undo(p, "cuptiRangeProfilerDisable", &(struct nv_range_object){ON_OBJECT(nv_range_object, object)});
  free(p->setup);
  free(p->image);
  free(p->entries);
  *p = (struct ww_profiler){.error = p->error, .failed = p->failed};
}
