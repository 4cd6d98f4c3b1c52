// Reading records out of a buffer that CUPTI still holds.
//
// This rests on behaviour that NVIDIA does not document, so the collector asks
// for it only on versions where it has been tried. CUPTI gives work its record at
// the launch, with all but the times, and sets the top bit of its kind. A flush
// then completes records in order, up to the first whose work is not over: it
// fills in the times and clears the bit.
//
// Nothing here writes to the buffer. Whatever is not sent from here is sent when
// CUPTI hands the buffer back, so a record that is not understood is only late.
#include "agent.h"

enum { KINDS = 64, LARGEST_RECORD = 512 };

static uint16_t sizes[KINDS];

// Records grow from release to release, so CUPTI is asked how far it steps.
void ww_peek_setup(void) {
  static const uint32_t kinds[] = {NV_KIND_KERNEL, NV_KIND_MEMCPY, NV_KIND_PEER_COPY, NV_KIND_MEMSET,
                                   NV_KIND_GRAPH,  NV_KIND_DRIVER, NV_KIND_RUNTIME,   NV_KIND_OVERHEAD};
  for (size_t i = 0; i < sizeof kinds / sizeof kinds[0]; i++) {
    _Alignas(8) uint32_t words[LARGEST_RECORD / 2];
    for (size_t w = 0; w < sizeof words / sizeof words[0]; w++) words[w] = kinds[i];
    uint8_t *start = (uint8_t *)words, *record = start;
    if (!ww_cupti.ActivityGetNextRecord(start, sizeof words, &record) && record - start <= LARGEST_RECORD)
      sizes[kinds[i]] = (uint16_t)(record - start);
  }
}

static void set_bit(uint8_t *bitmap, size_t offset) { bitmap[offset / 64] |= (uint8_t)(1 << offset / 8 % 8); }

// Returns the end of what has been written, to within a record.
static size_t written(const struct ww_buffer *b, size_t from) {
  size_t end = from;
  for (size_t at = from; at < b->size && at < end + LARGEST_RECORD; at += 8)
    if (*(const uint64_t *)(b->data + at)) end = at + 8;
  return end;
}

bool ww_peek(struct ww_buffer *b) {
  // Incomplete records are stepped over only if the first has outlasted a whole
  // tick, and only those that were there then, and so are written in full. A
  // healthy program seldom gets that far.
  size_t stuck_at = b->first_unsent, settled = b->written, at = stuck_at;
  while (at < b->size) {
    const uint8_t *record = b->data + at;
    uint32_t word = __atomic_load_n((const uint32_t *)record, __ATOMIC_ACQUIRE), kind = word & ~WW_INCOMPLETE;
    if (kind >= KINDS || !sizes[kind] || sizes[kind] > b->size - at) break;
    if (word == kind && ww_has_times(record, kind)) {
      if (!ww_bit(b->sent, at)) ww_translate(record, kind, WW_DELIVERED);
      set_bit(b->sent, at);
      if (b->first_unsent == at) b->first_unsent += sizes[kind];
    } else if (b->first_unsent != stuck_at || at >= settled) {
      break;
    } else if (at >= b->announced && kind != NV_KIND_DRIVER && kind != NV_KIND_RUNTIME && kind != NV_KIND_OVERHEAD) {
      ww_translate(record, kind, WW_PENDING);
    }
    at += sizes[kind];
  }
  if (at > b->announced) b->announced = at;
  b->written = written(b, at);
  return b->written > at;
}
