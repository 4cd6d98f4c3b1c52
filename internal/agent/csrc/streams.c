// Watching the order in which GPU work runs, to decide whether CUPTI can be attached again once it has been detached.
//
// cuptiSubscribe waits for all queued work, and blocks the program's CUDA calls meanwhile. If a kernel cannot end until the
// program has made another launch, the program hangs. Such a kernel is always overtaken: work that was launched later, on
// another stream, starts before the kernel ends. The records cannot tell that from ordinary concurrency, so any overtaking
// counts.
#include "agent.h"

// A program has shown how it uses its streams once this much work has run since it last used a new stream.
enum { SETTLING_WORK = 5000, MAX_STREAMS = 64 };

// The activity lane's lock guards the streams.
static struct stream {
  uint32_t id;
  // The stream's latest kernel. end is 0 if there is none.
  uint32_t correlation;
  uint64_t end;
  bool is_nccl;
} streams[MAX_STREAMS];
static int stream_count;
static _Atomic uint32_t settled_work;
static _Atomic bool overtaken;

// Once the table is full, a new stream replaces the stream whose kernel ended first.
static struct stream *find_stream(uint32_t id) {
  struct stream *oldest = streams;
  for (struct stream *s = streams; s < streams + stream_count; s++) {
    if (s->id == id) return s;
    if (s->end < oldest->end) oldest = s;
  }
  if (stream_count < MAX_STREAMS) {
    oldest = &streams[stream_count++];
    settled_work = 0;
  }
  *oldest = (struct stream){.id = id};
  return oldest;
}

// The name is mangled, as in _Z40ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE.
static bool is_nccl_kernel(const char *name) { return name && !strncmp(name + strspn(name, "_Z0123456789"), "nccl", 4); }

void ww_streams_note(const struct ww_work *work, const char *name) {
  if (!ww_shared->control.may_detach || overtaken || !work->correlation) return;
  bool is_pending = work->state == WW_PENDING;
  if (!is_pending && !work->end) return;
  struct stream *own = find_stream(work->stream);
  bool is_nccl = is_nccl_kernel(name);
  for (const struct stream *s = streams; s < streams + stream_count && !is_pending; s++) {
    bool overtakes = s != own && (int32_t)(work->correlation - s->correlation) > 0 && work->start < s->end;
    // NCCL's kernels wait only for other ranks' NCCL kernels, so they can safely overlap with computation.
    if (overtakes && is_nccl == s->is_nccl) overtaken = true;
  }
  if (work->kind == WW_KERNEL) *own = (struct stream){own->id, work->correlation, is_pending ? UINT64_MAX : work->end, is_nccl};
  if (settled_work < SETTLING_WORK) settled_work++;
}

bool ww_streams_overtook(void) { return overtaken; }

bool ww_streams_are_settled(void) { return settled_work >= SETTLING_WORK; }

void ww_streams_unsettle(void) { settled_work = 0; }

void ww_streams_forget_times(void) {
  pthread_mutex_lock(&ww_activity.lock);
  for (int i = 0; i < stream_count; i++) streams[i].end = 0;
  pthread_mutex_unlock(&ww_activity.lock);
}
