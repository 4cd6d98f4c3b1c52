// Allocations of GPU memory, from callbacks on the functions that make and release them. The collector keeps track of
// the live blocks, and ignores the second report when a runtime call makes a driver call.
//
// An allocation is reported when its call has succeeded. A release is reported when its call starts, because another
// thread can get the same address before that call returns. Both go on while tracing is paused, but end for
// good when CUPTI is first detached, because a release that was missed would look like a leak.
#include "agent.h"

enum layout { ALLOCATE, ALLOCATE_PITCHED, ALLOCATE_ASYNC, ALLOCATE_FROM_POOL, CREATE, MAP, RETAIN, FREE, FREE_ASYNC, UNMAP };

static const struct function {
  const char *prefixes;
  enum layout layout;
  uint32_t change;
} functions[] = {
    {"cuMemAlloc_v2\ncudaMalloc_v\n", ALLOCATE, WW_ALLOCATE},
    {"cuMemAllocPitch_v2\ncudaMallocPitch_v\n", ALLOCATE_PITCHED, WW_ALLOCATE},
    {"cuMemAllocManaged\ncudaMallocManaged\n", ALLOCATE, WW_ALLOCATE_MANAGED},
    {"cuMemAllocAsync\ncudaMallocAsync\n", ALLOCATE_ASYNC, WW_ALLOCATE_POOLED},
    {"cuMemAllocFromPoolAsync\ncudaMallocFromPoolAsync\n", ALLOCATE_FROM_POOL, WW_ALLOCATE_POOLED},
    {"cuMemFree_v2\ncudaFree_v\n", FREE, WW_FREE},
    {"cuMemFreeAsync\ncudaFreeAsync\n", FREE_ASYNC, WW_FREE},
    {"cuMemCreate\n", CREATE, WW_CREATE_HANDLE},
    {"cuMemRetainAllocationHandle\n", RETAIN, WW_RETAIN_HANDLE},
    {"cuMemRelease\n", FREE, WW_RELEASE_HANDLE},
    {"cuMemMap\n", MAP, WW_MAP},
    {"cuMemUnmap\n", UNMAP, WW_UNMAP},
};

// These are indexed by domain and callback ID.
static const struct function *by_id[2][WW_MAX_FUNCTIONS];
static bool has_per_thread_stream[2][WW_MAX_FUNCTIONS];

void ww_memory_setup(void) {
  for (uint32_t domain = NV_DOMAIN_DRIVER; domain <= NV_DOMAIN_RUNTIME; domain++) {
    for (uint32_t id = 1; id < WW_MAX_FUNCTIONS; id++) {
      const char *name = ww_cupti_name_if_listed(domain, id, "cuMem\ncudaMalloc\ncudaFree\n");
      if (!name || strstr(name, "Array")) continue; // cuMemMapArrayAsync has other parameters than cuMemMap.
      for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        if (!ww_has_prefix(name, functions[i].prefixes)) continue;
        by_id[domain == NV_DOMAIN_RUNTIME][id] = &functions[i];
        has_per_thread_stream[domain == NV_DOMAIN_RUNTIME][id] = strstr(name, "_ptsz");
        ww_cupti_watch_one(WW_WATCH_MEMORY, domain, id, true);
      }
    }
  }
}

// A call on a stream that is being captured allocates or frees nothing. It adds a node to the graph.
static bool is_captured(void *stream, bool per_thread) {
  return ww_graphs_captures() && ww_capturing(!stream && per_thread ? WW_PER_THREAD_STREAM : stream);
}

// Fills in the record from a call's parameters, and returns whether the call concerns GPU memory.
static bool read_parameters(enum layout layout, const void *parameters, bool per_thread, struct ww_memory *r) {
  const struct nv_allocate *allocate = parameters;
  const struct nv_allocate_pitched *pitched = parameters;
  const struct nv_create *create = parameters;
  const struct nv_map *map = parameters;
  const struct nv_free *release = parameters;
  switch (layout) {
  case ALLOCATE:
  case ALLOCATE_ASYNC:
  case ALLOCATE_FROM_POOL:
    r->address = *allocate->address;
    r->bytes = allocate->bytes;
    if (layout == ALLOCATE) return true;
    return !is_captured(layout == ALLOCATE_ASYNC ? ((const struct nv_allocate_async *)parameters)->stream
                                                 : ((const struct nv_allocate_from_pool *)parameters)->stream,
                        per_thread);
  case ALLOCATE_PITCHED:
    r->address = *pitched->address;
    r->bytes = r->address ? *pitched->pitch * pitched->height : 0;
    return true;
  case CREATE:
    r->handle = *create->handle;
    r->bytes = create->bytes;
    r->ordinal = (uint32_t)create->properties->device;
    return create->properties->location == NV_LOCATION_DEVICE;
  case RETAIN:
    r->handle = *((const struct nv_retain *)parameters)->handle;
    return true;
  case MAP:
    r->address = map->address;
    r->bytes = map->bytes;
    r->handle = map->handle;
    return true;
  case UNMAP:
    r->address = ((const struct nv_unmap *)parameters)->address;
    r->bytes = ((const struct nv_unmap *)parameters)->bytes;
    return true;
  case FREE:
  case FREE_ASYNC:
    *(r->change == WW_RELEASE_HANDLE ? &r->handle : &r->address) = release->address;
    if (!release->address) return false;
    return layout == FREE || !is_captured(((const struct nv_free_async *)parameters)->stream, per_thread);
  }
  return false;
}

void ww_memory_note(uint32_t domain, uint32_t id, const struct nv_api_call *call) {
  const struct function *f = by_id[domain == NV_DOMAIN_RUNTIME][id];
  bool releases = f->layout >= FREE;
  if (releases != (call->site == NV_API_ENTER) || (!releases && *call->result)) return;
  struct ww_memory r = {WW_HEAD(WW_MEMORY, r), .time = ww_now(), .change = f->change, .correlation = call->correlation};
  if (!read_parameters(f->layout, call->parameters, has_per_thread_stream[domain == NV_DOMAIN_RUNTIME][id], &r)) return;
  if (f->layout < CREATE) {
    if (!r.bytes || ww_cupti.GetDeviceId(call->context, &r.ordinal)) return;
    ww_cupti.GetContextId(call->context, &r.context);
  }
  if (f->layout > CREATE) {
    ww_put_locked(&ww_program, &r.head);
    return;
  }
  r.stack = ww_current_stack();
  ww_put_on_device(r.ordinal, &r.head);
}
