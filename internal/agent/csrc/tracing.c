// Switching CUPTI's activity kinds on and off.
#include "agent.h"

// A process that sees one GPU has to call one of these functions before it can make a peer-to-peer copy.
#define PEER_FUNCTIONS \
  "cuCtxCreate\ncuGreenCtxCreate\ncudaGreenCtxCreate\ncuIpcOpenMemHandle\ncuMemImport\ncuMemPoolImport\n"

// CUPTI's callback IDs grow with each release, so calls are selected by name. NULL means that a call is not traced.
static const char *traced[2][WW_MAX_FUNCTIONS];

static uint32_t trace_flags;

// Enabling peer-to-peer copy records adds over 0.1 us to each node of a graph. A process that sees one GPU cannot make
// such a copy until it creates another context or imports another process's memory.
static _Atomic bool no_peers;

static void report_if_error(int error, const char *what) {
  if (error) ww_report(WW_CUPTI_SAYS, error, what);
}

static bool enabled[64]; // by activity kind

static int switch_kind(uint32_t kind, bool on) {
  int error = enabled[kind] == on ? 0 : on ? ww_cupti.ActivityEnable(kind) : ww_cupti.ActivityDisable(kind);
  if (!error) enabled[kind] = on;
  return error;
}

// Calls cannot be enabled one by one before 12.5, or once there is a context. All are then
// recorded, and ww_traced_call filters them.
//
// Call records stay on while tracing is paused. If they are switched off while a thread is inside a call, CUPTI tends
// to give all of that thread's later launches the same correlation ID.
static void trace_calls(uint32_t domain, uint32_t kind, int (*enable_one)(uint32_t, uint8_t), const char *prefixes,
                        const char *failure) {
  bool done = false;
  if (trace_flags & WW_TRACE_LATE) enable_one = NULL;
  for (uint32_t function = 1; function < WW_MAX_FUNCTIONS; function++) {
    const char *name = ww_cupti_name_if_listed(domain, function, prefixes);
    traced[kind == NV_KIND_RUNTIME][function] = name;
    if (name && enable_one && !enable_one(function, 1)) done = true;
  }
  if (!done) report_if_error(switch_kind(kind, true), failure);
}

const char *ww_traced_call(uint32_t kind, uint32_t function) {
  return function < WW_MAX_FUNCTIONS ? traced[kind == NV_KIND_RUNTIME][function] : NULL;
}

static void switch_peer_copies(bool on) {
  report_if_error(switch_kind(NV_KIND_PEER_COPY, on), "copies between GPUs cannot be traced");
}

void ww_tracing_add_peers(void) {
  if (no_peers && !ww_cupti.detached) switch_peer_copies(true);
  no_peers = false;
}

static bool sees_one_gpu(uint32_t flags) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  return flags & WW_TRACE_ONE_GPU || (visible && !strchr(visible, ','));
}

void ww_tracing_switch(bool calls, bool work, bool keep) {
  if (ww_cupti.detached) return;
  // Once tracing is switched on again, CUPTI may stop calling back for the runtime's calls.
  if (!work) {
    no_peers = false;
    ww_origins_watch_runtime_launches();
  }
  // Before 13.3, CUPTI leaks memory for a graph's copy and memset nodes while it traces kernels without them.
  // So kernels go on last and off first, and where kernels have to stay on, copies and memsets do too.
  bool on = work || keep || (trace_flags & WW_TRACE_KEEP_KERNELS && enabled[NV_KIND_KERNEL]);
  bool peers = on && !no_peers;
  bool changes = on != enabled[NV_KIND_KERNEL] || peers != enabled[NV_KIND_PEER_COPY];
  if (changes) ww_park_begin();
  if (calls) ww_span_edge(true, false);
  if (!on) report_if_error(switch_kind(NV_KIND_KERNEL, false), "kernel tracing cannot be paused");
  report_if_error(switch_kind(NV_KIND_MEMCPY, on), "copies cannot be traced");
  switch_peer_copies(peers);
  report_if_error(switch_kind(NV_KIND_MEMSET, on), "memsets cannot be traced");
  if (on) report_if_error(switch_kind(NV_KIND_KERNEL, true), "kernels cannot be traced");
  report_if_error(switch_kind(NV_KIND_OVERHEAD, work), "overhead cannot be traced");
  if (!calls) ww_span_edge(false, false);
  if (changes) ww_park_end();
}

void ww_tracing_end(void) {
  switch_kind(NV_KIND_KERNEL, false);
  for (uint32_t kind = 0; kind < sizeof enabled / sizeof *enabled; kind++) switch_kind(kind, false);
}

bool ww_tracing_lacks_peers(void) { return no_peers; }

int ww_tracing_enable_kernels(void) { return switch_kind(NV_KIND_KERNEL, true); }

void ww_tracing_setup(uint32_t flags, const char *prefixes, bool at_once) {
  trace_flags = flags;
  no_peers = at_once && sees_one_gpu(flags) && ww_cupti_watch(WW_WATCH_PEERS, PEER_FUNCTIONS, true);
  if (at_once) {
    ww_span_edge(true, true);
    ww_tracing_switch(true, true, false);
  }
  trace_calls(NV_DOMAIN_DRIVER, NV_KIND_DRIVER, ww_cupti.ActivityEnableDriverApi, prefixes,
              "driver calls cannot be traced");
  trace_calls(NV_DOMAIN_RUNTIME, NV_KIND_RUNTIME, ww_cupti.ActivityEnableRuntimeApi, prefixes,
              "runtime calls cannot be traced");
  // Whole-graph records stay on too, because switching them during a graph launch crashes the program.
  if (flags & WW_TRACE_WHOLE_GRAPHS) report_if_error(switch_kind(NV_KIND_GRAPH, true), "whole graphs cannot be traced");
}
