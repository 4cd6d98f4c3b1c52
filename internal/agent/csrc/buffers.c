// The activity buffers that CUPTI fills, and getting records out of them promptly.
//
// CUPTI returns buffers in order, and only when every record in them is complete, so one unfinished kernel holds back
// thousands of finished kernels. A forced flush would deliver them, but would lose the timestamps of whatever is still
// running. Instead the agent reads the buffers that CUPTI still holds (see peek.c). It keeps buffers small, because
// records that follow unfinished work in the same buffer have no timestamps yet. It uses large buffers only while
// launches come so fast that changing buffers would slow them, and a large buffer then covers just as short a time.
#include "agent.h"

#include <sys/mman.h>

enum { SMALL = 32 << 10, LARGE = 512 << 10, SPARES = 8 };
enum { FAST_BYTES_A_TICK = 1 << 20 }; // about 40,000 launches a second
#define COOKIE 0x7077617277747477ull

static bool peeking;
static _Atomic bool forcing;
static bool taken_over;
static _Atomic size_t wanted_size = SMALL, delivered_bytes;

// CUPTI requests buffers on the program's threads, which must not wait while another buffer is being translated. So
// these two variables are lock-free.
static _Atomic(struct ww_buffer *) spares[SPARES];
static _Atomic(struct ww_buffer *) newly_held;

// The activity lane's lock guards these two variables. The list has the buffers that CUPTI holds.
static struct ww_buffer *held;
static uint64_t last_delivery_ns;

void ww_buffers_setup(bool peek) {
  peeking = peek;
  forcing = false;
  if (peek) ww_peek_setup();
}

// The data is a separate heap allocation, because a tool that takes over CUPTI's callbacks will receive it and free it.
static struct ww_buffer *new_buffer(void) {
  size_t size = wanted_size;
  struct ww_buffer *b = calloc(1, sizeof *b + size / 64);
  if (!b) return NULL;
  b->size = size;
  b->data = calloc(1, size + sizeof(uint64_t));
  if (!b->data) {
    free(b);
    return NULL;
  }
  *(uint64_t *)(b->data + size) = COOKIE;
  return b;
}

static void discard(struct ww_buffer *b) {
  if (b) free(b->data);
  free(b);
}

// Buffers are zeroed here, off the program's threads, and CUPTI is told so.
static void recycle(struct ww_buffer *b, size_t used) {
  memset(b->data, 0, used < b->size ? used : b->size);
  memset(b->sent, 0, b->size / 64);
  *b = (struct ww_buffer){.data = b->data, .size = b->size};
  for (int i = 0; i < SPARES && b && b->size == wanted_size; i++) b = atomic_exchange(&spares[i], b);
  discard(b);
}

static void choose_size(void) {
  size_t size = atomic_exchange(&delivered_bytes, 0) > FAST_BYTES_A_TICK ? LARGE : SMALL;
  if (atomic_exchange(&wanted_size, size) != size)
    for (int i = 0; i < SPARES; i++) discard(atomic_exchange(&spares[i], NULL));
}

// A buffer is refused only when there is no memory: before 12.9 a refusal can crash CUPTI.
void ww_buffer_request(uint8_t **data, size_t *size, size_t *max_records) {
  struct ww_buffer *b = NULL;
  for (int i = 0; i < SPARES && !b; i++) b = atomic_exchange(&spares[i], NULL);
  if (!b) b = new_buffer();
  *data = b ? b->data : NULL;
  *size = b ? b->size : 0;
  *max_records = 0;
  if (!b) return;
  b->next = newly_held;
  while (!atomic_compare_exchange_weak(&newly_held, &b->next, b)) {
  }
}

static void gather_held(void) {
  for (struct ww_buffer *b = atomic_exchange(&newly_held, NULL), *next; b; b = next) {
    next = b->next;
    b->next = held;
    held = b;
  }
}

// Returns NULL for a buffer that an earlier tool gave CUPTI.
static struct ww_buffer *take_back(const uint8_t *data) {
  gather_held();
  struct ww_buffer **at = &held;
  while (*at && (*at)->data != data) at = &(*at)->next;
  struct ww_buffer *b = *at;
  if (b) *at = b->next;
  return b;
}

void ww_buffer_complete(void *context, uint32_t stream, uint8_t *data, size_t size, size_t used) {
  (void)context;
  (void)stream;
  (void)size;
  if (ww_forked()) return;
  struct ww_clock clock = ww_clock_pair();
  pthread_mutex_lock(&ww_activity.lock);
  struct ww_buffer *b = take_back(data);
  last_delivery_ns = clock.after;
  if (used) {
    bool connected = ww_connected();
    if (connected) ww_clock_put(&clock);
    int end;
    for (uint8_t *record = NULL; !(end = ww_cupti.ActivityGetNextRecord(data, used, &record));) {
      uint32_t kind = *(uint32_t *)record;
      if (connected && (!b || !ww_bit(b->sent, (size_t)(record - data))))
        ww_translate(record, kind, forcing ? WW_FORCED : WW_DELIVERED);
      ww_release(record, kind);
    }
    // a lower bound, since the remaining records cannot be counted
    if (end != NV_NO_MORE_RECORDS) ww_shared->cupti_dropped++;
  }
  pthread_mutex_unlock(&ww_activity.lock);
  delivered_bytes += used;
  if (b) recycle(b, used);
}

// Freeing memory unmaps it, or puts the allocator's own data where the first
// record's kind was.
__attribute__((no_sanitize("address"))) static bool looks_freed(struct ww_buffer *b) {
  uintptr_t start = (uintptr_t)b->data & -(uintptr_t)sysconf(_SC_PAGESIZE);
  if (msync((void *)start, (uintptr_t)b->data - start + b->size + sizeof(uint64_t), MS_ASYNC) && errno == ENOMEM)
    return true;
  uint32_t kind = __atomic_load_n((uint32_t *)b->data, __ATOMIC_RELAXED) & ~WW_INCOMPLETE;
  if (!b->first_kind) b->first_kind = kind;
  return kind != b->first_kind || kind > UINT8_MAX || *(uint64_t *)(b->data + b->size) != COOKIE;
}

static bool has_records(const struct ww_buffer *b) {
  static const uint8_t zeros[64];
  return memcmp(b->data, zeros, sizeof zeros) != 0;
}

// Examines the buffers that CUPTI still holds after a flush, and returns whether any of them appears to be freed.
static bool review_held(uint64_t now) {
  uint64_t oldest = 0;
  bool any_lost = false;
  for (struct ww_buffer *b = held; b; b = b->next) {
    b->lost = b->lost || looks_freed(b);
    if (b->lost) {
      any_lost = true;
      continue;
    }
    size_t before = b->first_unsent;
    bool unsent = peeking ? ww_peek(b) : has_records(b);
    if (!unsent || b->first_unsent != before) b->unsent_since = 0;
    if (unsent && !b->unsent_since) b->unsent_since = now;
    if (unsent && (!oldest || b->unsent_since < oldest)) oldest = b->unsent_since;
  }
  ww_shared->held_since_ns = oldest;
  return any_lost;
}

void ww_flush(bool last) {
  if (taken_over || ww_cupti.detached) return;
  uint64_t start = ww_now();
  forcing = last;
  ww_clock_undo_step();
  ww_cupti.ActivityFlushAll(last ? NV_FLUSH_FORCED : 0);
  choose_size();
  size_t dropped = 0;
  if (!ww_cupti.ActivityGetNumDroppedRecords(NULL, 0, &dropped)) ww_shared->cupti_dropped += dropped;
  struct ww_clock clock = ww_clock_pair();

  pthread_mutex_lock(&ww_activity.lock);
  ww_clock_put(&clock);
  gather_held();
  // Reporting a takeover ends tracing for good. So it needs a freed buffer, and also either the last flush or a second
  // without deliveries.
  if (review_held(start) && (last || start - last_delivery_ns > 1000 * WW_MS)) {
    taken_over = true;
    ww_put_problem(&ww_activity, WW_TAKEN_OVER, 0, NULL);
  }
  ww_put_overhead(&ww_activity, WW_FROM_FLUSH, start);
  pthread_mutex_unlock(&ww_activity.lock);
}

bool ww_buffers_drain(void) {
  forcing = false;
  ww_cupti.ActivityFlushAll(0);
  pthread_mutex_lock(&ww_activity.lock);
  gather_held();
  bool drained = true;
  for (const struct ww_buffer *b = held; b; b = b->next) drained = drained && !b->lost && !has_records(b);
  pthread_mutex_unlock(&ww_activity.lock);
  return drained;
}

bool ww_buffers_taken_over(void) { return taken_over; }
