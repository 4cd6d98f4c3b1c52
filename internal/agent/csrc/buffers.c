// The buffers that CUPTI fills, and getting records out of them in good time.
#include "agent.h"

#include <sys/mman.h>

enum { LARGE = 1 << 20, SMALL = 16 << 10, SPARES = 8 };

struct buffer {
  uint8_t *data;
  size_t sent;
  struct buffer *next;
};

static bool peeking;
static size_t buffer_size;
static _Atomic(struct buffer *) spares[SPARES];
static _Atomic(struct buffer *) lent;
static struct buffer *held;
static _Atomic bool forcing;

void ww_buffers_setup(bool peek) {
  peeking = peek;
  buffer_size = peek ? LARGE : SMALL;
}

void ww_buffer_request(uint8_t **data, size_t *size, size_t *max_records) {
  struct buffer *b = NULL;
  for (int i = 0; i < SPARES && !b; i++) b = atomic_exchange(&spares[i], NULL);
  if (!b) {
    b = calloc(1, sizeof *b);
    b->data = calloc(1, buffer_size);
  }
  b->next = lent;
  while (!atomic_compare_exchange_weak(&lent, &b->next, b)) {
  }
  *data = b->data;
  *size = buffer_size;
  *max_records = 0;
}

static void adopt(void) {
  for (struct buffer *b = atomic_exchange(&lent, NULL), *next; b; b = next) {
    next = b->next;
    b->next = held;
    held = b;
  }
}

static void put_clock(void) {
  struct ww_clock r = {WW_HEAD(WW_CLOCK, r), .before = ww_now()};
  ww_cupti.GetTimestamp(&r.cupti);
  r.after = ww_now();
  ww_put(&ww_activity, &r.head);
}

static size_t walk(uint8_t *data, size_t used, size_t sent, uint8_t state) {
  uint8_t *record = NULL;
  while (!ww_cupti.ActivityGetNextRecord(data, used, &record))
    if ((size_t)(record - data) >= sent) {
      ww_translate(record, *(uint32_t *)record, state);
      sent = (size_t)(record - data) + 1;
    }
  return sent;
}

void ww_buffer_complete(void *context, uint32_t stream, uint8_t *data, size_t size, size_t used) {
  (void)context, (void)stream, (void)size;
  pthread_mutex_lock(&ww_activity.lock);
  adopt();
  struct buffer **at = &held;
  while (*at && (*at)->data != data) at = &(*at)->next;
  struct buffer *b = *at;
  if (b) *at = b->next;
  put_clock();
  walk(data, used, b ? b->sent : 0, forcing);
  pthread_mutex_unlock(&ww_activity.lock);
  if (!b) return;
  memset(data, 0, used);
  b->sent = 0;
  for (int i = 0; i < SPARES && b; i++) b = atomic_exchange(&spares[i], b);
  if (b) free(b->data), free(b);
}

void ww_flush(bool last) {
  uint64_t start = ww_now();
  forcing = last;
  ww_cupti.ActivityFlushAll(last);
  pthread_mutex_lock(&ww_activity.lock);
  adopt();
  if (peeking)
    for (struct buffer *b = held; b; b = b->next) b->sent = walk(b->data, buffer_size, b->sent, 0);
  ww_put_overhead(&ww_activity, WW_FROM_FLUSH, start);
  pthread_mutex_unlock(&ww_activity.lock);
}
