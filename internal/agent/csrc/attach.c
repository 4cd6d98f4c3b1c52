// Subscribing to CUPTI, and dispatching its callbacks.
#include "agent.h"

#include <stdio.h>

static void on_call(uint32_t domain, uint32_t id, const struct nv_api_call *call) {
  uint32_t watchers = ww_cupti_watchers(domain, id);
  struct nv_api_call shifted;
  if (ww_cupti.correlation_base) {
    shifted = *call;
    shifted.correlation += ww_cupti.correlation_base;
    call = &shifted;
  }
  if (watchers & (WW_WATCH_LAUNCHES | WW_WATCH_GRAPH_LAUNCHES)) ww_launches_note(call);
  if (watchers & WW_WATCH_GRAPH_LAUNCHES) ww_gate_note_graph_launch(call);
  if (ww_connected()) {
    if (watchers & WW_WATCH_STACKS) ww_origins_note(domain, call);
    if (watchers & WW_WATCH_MEMORY) ww_memory_note(domain, id, call);
    if (watchers & WW_WATCH_CAPTURES) ww_graphs_note_capture(call);
    if (watchers & WW_WATCH_INSTANTIATIONS) ww_graphs_note_instantiation(call);
  }
  if (watchers & WW_WATCH_FEATURES) ww_features_note(call);
  if (watchers & WW_WATCH_PEERS && ww_tracing_lacks_peers()) ww_control_peers();
  if (watchers & WW_WATCH_PROFILER && call->site == NV_API_ENTER)
    ww_control_capture(!strcmp(call->function, "cuProfilerStart"));
  if (watchers & WW_WATCH_MEASURED) ww_measure_launch(call);
  ww_park_pass(call);
  ww_gate_pass(domain, id, call);
}

static void on_event(void *user, uint32_t domain, uint32_t id, const void *data) {
  (void)user;
  // This does not return early when the collector has gone, because a measurement must still be ended then.
  if (ww_forked()) return;
  int saved = errno;
  if (domain == NV_DOMAIN_DRIVER || domain == NV_DOMAIN_RUNTIME) {
    on_call(domain, id, data);
  } else if (domain == NV_DOMAIN_RESOURCE && (id == NV_NODE_CREATED || id == NV_NODE_CLONED)) {
    if (ww_connected()) ww_graphs_note_node(id, ((const struct nv_resource *)data)->descriptor);
  } else if (domain == NV_DOMAIN_RESOURCE && id == NV_MODULE_LOADED) {
    if (ww_connected()) ww_cubin_loaded(((const struct nv_resource *)data)->descriptor);
  } else if (domain == NV_DOMAIN_RESOURCE) {
    void *context = ((const struct nv_resource *)data)->context;
    uint32_t ordinal, number = 0;
    ww_cupti.GetContextId(context, &number);
    if (!ww_cupti.GetDeviceId(context, &ordinal)) {
      if (id == NV_CONTEXT_DESTROYING) ww_measure_context_ends(ordinal, context);
      if (id == NV_CONTEXT_DESTROYING) ww_stalls_context_ends(ordinal, context);
      if (ww_connected()) ww_context_changed(ordinal, number, id == NV_CONTEXT_DESTROYING);
      if (ww_connected() && id == NV_CONTEXT_CREATED) ww_stalls_context_begins(ordinal, context);
    }
  } else if (domain == NV_DOMAIN_STATE) {
    const struct nv_state *state = data;
    if (id == NV_STATE_FATAL) ww_cupti.detached = true;
    if (ww_connected()) ww_report(id == NV_STATE_FATAL ? WW_GAVE_UP : WW_CUPTI_SAYS, state->result, state->message);
  }
  errno = saved;
}

static int explain(int error, const char *step, char *why) {
  const char *name = NULL;
  ww_cupti.GetResultString(error, &name);
  snprintf(why, WW_WHY_BYTES, "%s gave %s", step, name ? name : "an unknown error");
  return error;
}

static bool watches_graph_launches(uint32_t flags) {
  return flags & (WW_TRACE_COUNT | WW_TRACE_LATE) || ww_shared->control.may_detach;
}

int ww_subscribe(uint32_t flags, char *why) {
  // Subscribing comes first, because it is the only step that detects another tool. Every later step would silently
  // overwrite that tool's settings.
  struct nv_subscriber self[NV_PADDED_BYTES / sizeof(struct nv_subscriber)] = {
      {sizeof *self, "wattwarp", why, WW_WHY_BYTES - 1}};
  int error = ww_cupti.Subscribe_v2 ? ww_cupti.Subscribe_v2(&ww_cupti.subscriber, on_event, NULL, self)
                                    : ww_cupti.Subscribe(&ww_cupti.subscriber, on_event, NULL);
  if (error) return error == NV_MULTIPLE_SUBSCRIBERS ? error : explain(error, "cuptiSubscribe", why);
  ww_cupti.detached = false;
  ww_gate_note_attachment();
  // No thread can be parked before it has a callback, so as few functions as possible get one here.
  if (flags & (WW_TRACE_COUNT | WW_TRACE_LATE)) ww_launches_watch(false);
  if (watches_graph_launches(flags)) ww_cupti_watch(WW_WATCH_GRAPH_LAUNCHES, "cuGraphLaunch\n", true);
  return 0;
}

// CUPTI's first initialization can crash a program whose threads are building graphs, and its later ones do not.
void ww_initialize_cupti(void) {
  char why[WW_WHY_BYTES];
  if (ww_subscribe(0, why)) return;
  ww_cupti.Unsubscribe(ww_cupti.subscriber);
  ww_cupti_finalize(0);
}

int ww_start_tracing(uint32_t flags, const char *prefixes, char *why) {
  ww_clock_setup(flags & WW_TRACE_DEFAULT_CLOCK);
  ww_cupti.SetThreadIdType(NV_THREAD_ID_SYSTEM);
  ww_cupti.ActivitySetAttribute(NV_ATTRIBUTE_ZEROED_BUFFERS, &(size_t){1}, &(uint8_t){1});
  // Per-thread buffers are the default from 13.0 on. With them, one unfinished kernel withholds the timestamps of
  // everything that its thread launches later, and not only of the records in its own buffer.
  ww_cupti.ActivitySetAttribute(NV_ATTRIBUTE_PER_THREAD_BUFFERS, &(size_t){1}, &(uint8_t){0});
  ww_buffers_setup(flags & WW_TRACE_PEEK);
  const struct ww_control *control = &ww_shared->control;
  bool at_once = !control->pause && !*control->capture_range && !(flags & (WW_TRACE_CAPTURE_API | WW_TRACE_LATE));
  // at_once implies that cuInit has not returned, so no graph can run while kernel records are on and copy records are
  // off.
  int error = ww_cupti.ActivityRegisterCallbacks(ww_buffer_request, ww_buffer_complete);
  if (!error && at_once) error = ww_tracing_enable_kernels();
  if (error) {
    ww_cupti.Unsubscribe(ww_cupti.subscriber);
    return explain(error, "enabling kernel records", why);
  }

  ww_cupti.EnableCallback(1, ww_cupti.subscriber, NV_DOMAIN_RESOURCE, NV_CONTEXT_CREATED);
  ww_cupti.EnableCallback(1, ww_cupti.subscriber, NV_DOMAIN_RESOURCE, NV_CONTEXT_DESTROYING);
  ww_cupti.EnableDomain(1, ww_cupti.subscriber, NV_DOMAIN_STATE); // absent in early 12.x
  ww_tracing_setup(flags, prefixes, at_once);
  if (flags & WW_TRACE_CAPTURE_API) ww_cupti_watch(WW_WATCH_PROFILER, "cuProfilerStart\ncuProfilerStop\n", true);
  ww_features_watch();
  ww_graphs_setup(ww_origins_setup(at_once), flags & WW_TRACE_COUNT);
  if (flags & WW_TRACE_COUNT) ww_launches_watch(true);
  if (watches_graph_launches(flags)) ww_cupti_watch(WW_WATCH_GRAPH_LAUNCHES, "cudaGraphLaunch\n", true);
  if (!ww_shared->detachments) ww_memory_setup();
  if (flags & WW_TRACE_STALLS) ww_stalls_setup();
  ww_control_begin(flags & WW_TRACE_CAPTURE_API, at_once);
  ww_measure_update();
  ww_cupti.GetLastError(); // clears any error that our probing left on the program's thread
  return 0;
}
