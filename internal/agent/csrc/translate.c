// Converting the records of any CUPTI version to wire records.
#include "agent.h"

// The fields that every sort of GPU work has under the same names.
#define WORK(from, work_kind)                                                                                 \
  WW_HEAD(WW_WORK, struct ww_work), .kind = work_kind, .start = from->start, .end = from->end,                \
      .ordinal = from->device, .context = from->context, .stream = from->stream, .graph = from->graph,        \
      .correlation = from->correlation
#define COPY(from_record)                                                                                     \
  WORK(from_record, WW_COPY), .node = from_record->node, .bytes = from_record->bytes,                         \
      .copy_kind = from_record->copy_kind, .from = from_record->from, .to = from_record->to

_Atomic uint64_t ww_launch_records;

// The lane's lock allows one writer at a time, so this needs no atomic addition.
static void count_launch(void) {
  uint64_t count = atomic_load_explicit(&ww_launch_records, memory_order_relaxed);
  atomic_store_explicit(&ww_launch_records, count + 1, memory_order_relaxed);
}

static uint32_t unique(uint32_t correlation) { return correlation ? correlation + ww_cupti.correlation_base : 0; }

static void put_work(struct ww_work *r, const char *name, uint8_t state) {
  count_launch();
  r->correlation = unique(r->correlation);
  r->state = state;
  ww_streams_note(r, name);
  bool notice = state == WW_PENDING; // a pending record is sent again later, so dropping it loses nothing
  if (ww_describe_device(&ww_activity, r->ordinal) && ww_intern(&ww_activity, name, &r->name, NULL, NULL) &&
      ww_reserve(&ww_activity, sizeof *r))
    ww_put(&ww_activity, &r->head);
  else if (!notice)
    ww_drop(&ww_activity, sizeof *r);
}

static void put_kernel(const struct nv_kernel *k, uint8_t state) {
  struct ww_work r = {WORK(k, WW_KERNEL), .node = k->node, .registers = k->registers,
                      .static_shared = k->static_shared, .dynamic_shared = k->dynamic_shared, .local = k->local};
  memcpy(r.grid, k->grid, sizeof r.grid);
  memcpy(r.block, k->block, sizeof r.block);
  memcpy(r.cluster, k->cluster, sizeof r.cluster);
  put_work(&r, k->name, state);
}

static void put_graph(const struct nv_graph *g, uint8_t state) {
  struct ww_work r = {WORK(g, WW_GRAPH)};
  const struct nv_graph_end *end = (const void *)g;
  if (g->device == INT32_MAX && ww_cupti.version >= WW_CUPTI_12_6) {
    r.ordinal = end->device;
    r.context = end->context;
  }
  put_work(&r, NULL, state);
}

static void put_call(const struct nv_call *c, uint32_t kind) {
  const char *name = ww_traced_call(kind, c->function);
  if (name) count_launch();
  if (!name || !ww_span_touches(c->start, c->end)) return;
  struct ww_call r = {WW_HEAD(WW_CALL, r), c->start, c->end, .tid = c->tid, .correlation = unique(c->correlation),
                      .result = c->result, .stack = ww_stack_of_call(unique(c->correlation))};
  if (ww_intern(&ww_activity, name, &r.name, NULL, NULL)) ww_put(&ww_activity, &r.head);
  else ww_drop(&ww_activity, sizeof r);
}

static void put_overhead(const struct nv_overhead *o) {
  struct ww_overhead r = {WW_HEAD(WW_OVERHEAD, r), .start = o->start, .end = o->end, .source = WW_FROM_CUPTI,
                          .tid = o->object_kind == NV_OBJECT_THREAD ? o->tid : 0, .cupti_kind = o->overhead_kind};
  ww_put(&ww_activity, &r.head);
}

void ww_translate(const uint8_t *record, uint32_t kind, uint8_t state) {
  const struct nv_copy *copy = (const void *)record;
  const struct nv_peer_copy *peer = (const void *)record;
  const struct nv_memset *set = (const void *)record;
  switch (kind) {
  case NV_KIND_KERNEL:
    put_kernel((const void *)record, state);
    break;
  case NV_KIND_MEMCPY:
    put_work(&(struct ww_work){COPY(copy)}, NULL, state);
    break;
  case NV_KIND_PEER_COPY:
    put_work(&(struct ww_work){COPY(peer)}, NULL, state);
    break;
  case NV_KIND_MEMSET:
    put_work(&(struct ww_work){WORK(set, WW_MEMSET), .node = set->node, .bytes = set->bytes, .to = (uint8_t)set->to},
             NULL, state);
    break;
  case NV_KIND_GRAPH:
    put_graph((const void *)record, state);
    break;
  case NV_KIND_DRIVER:
  case NV_KIND_RUNTIME:
    put_call((const void *)record, kind);
    break;
  case NV_KIND_OVERHEAD:
    put_overhead((const void *)record);
    break;
  }
}

// A program that runs far ahead of its GPU can get a "command buffer full" record for every launch, and would leak that
// record's data.
void ww_release(const uint8_t *record, uint32_t kind) {
  if (kind == NV_KIND_OVERHEAD && ((const struct nv_overhead *)record)->overhead_kind == NV_OVERHEAD_QUEUE_FULL)
    free(((const struct nv_overhead_more *)record)->data);
}

bool ww_has_times(const uint8_t *record, uint32_t kind) {
  _Static_assert(offsetof(struct nv_kernel, start) == offsetof(struct nv_copy, start), "kernel and copy times differ");
  _Static_assert(offsetof(struct nv_graph, start) == offsetof(struct nv_call, start), "graph and call times differ");
  size_t at = offsetof(struct nv_kernel, start);
  if (kind == NV_KIND_OVERHEAD) at = offsetof(struct nv_overhead, start);
  if (kind == NV_KIND_GRAPH || kind == NV_KIND_DRIVER || kind == NV_KIND_RUNTIME) at = offsetof(struct nv_call, start);
  const uint64_t *times = (const void *)(record + at);
  return times[0] && times[1];
}
