// Reading finished records out of a buffer that CUPTI still holds.
//
// This rests on behaviour that NVIDIA does not document, so the collector asks
// for it only on versions where it has been tried: CUPTI gives a record its place
// at the launch, fills in what it knows, and sets the times and then the kind
// when the work is over. Until then the kind is zero.
//
// Nothing here writes to the buffer. Whatever is not sent from here is sent when
// CUPTI hands the buffer back, so a record that is not understood is only late.
#include "agent.h"

#include <sys/syscall.h>
#include <sys/uio.h>

enum { KINDS = 64, LARGEST_RECORD = 512, MAX_NAME = 16384 };

static uint16_t sizes[KINDS];

// Records grow from release to release, so CUPTI is asked how far it steps.
void ww_peek_setup(void) {
  static const uint32_t kinds[] = {NV_KIND_KERNEL, NV_KIND_MEMCPY,  NV_KIND_PEER_COPY, NV_KIND_MEMSET,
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

static bool is_placed(uint32_t device, uint32_t context, uint32_t correlation) {
  return device < WW_MAX_DEVICES && context > 0 && context < 1 << 16 && correlation > 0;
}

// An unfinished record does not say what it is, so that is told from its fields.
// Zero means none, or more than one, of the kinds that can be told.
static uint32_t guess_kind(const uint8_t *record, size_t room) {
  const struct nv_kernel *k = (const void *)record;
  const struct nv_copy *c = (const void *)record;
  const struct nv_memset *m = (const void *)record;
  if (room >= sizes[NV_KIND_KERNEL] && is_placed(k->device, k->context, k->correlation) && k->name && k->registers &&
      k->registers <= 256 && k->grid[0] && k->grid[1] && k->grid[2] && k->block[0] && k->block[1] && k->block[2] &&
      k->block[0] <= 1024 && k->block[1] <= 1024 && k->block[2] <= 64)
    return NV_KIND_KERNEL;
  if (room < sizes[NV_KIND_MEMCPY] || !c->bytes || !is_placed(c->device, c->context, c->correlation)) return 0;
  bool copy = c->copy_kind >= 1 && c->copy_kind <= 9 && c->from >= 1 && c->from <= 7 && c->to >= 1 && c->to <= 7;
  bool set = m->to >= 1 && m->to <= 7 && m->flags <= 1;
  return copy == set ? 0 : copy ? NV_KIND_MEMCPY : NV_KIND_MEMSET;
}

// The name's address comes from a guess, so the kernel reads it for us, and
// fails where we would crash.
static void announce_kernel(const struct nv_kernel *record) {
  static char name[MAX_NAME + 1];
  struct nv_kernel k = *record;
  struct iovec from[MAX_NAME / 4096 + 1];
  size_t parts = 0, size = 0;
  for (; size + 4096 <= MAX_NAME; size += from[parts++].iov_len)
    from[parts] = (struct iovec){(char *)k.name + size, 4096 - ((uintptr_t)k.name + size) % 4096};
  long got = syscall(SYS_process_vm_readv, getpid(), &(struct iovec){name, size}, 1ul, from, parts, 0ul);
  name[got > 0 ? got : 0] = 0;
  k.name = name;
  ww_translate((const uint8_t *)&k, NV_KIND_KERNEL, WW_PENDING);
}

// Returns the end of what has been written, to within a record.
static size_t written(const struct ww_buffer *b, size_t from) {
  size_t end = from;
  for (size_t at = from; at < b->size && at < end + LARGEST_RECORD; at += 8)
    if (*(const uint64_t *)(b->data + at)) end = at + 8;
  return end;
}

bool ww_peek(struct ww_buffer *b) {
  // Unfinished records are stepped over only if the first has outlasted a whole
  // tick, and only those that were there then, and so are written in full. A
  // healthy program seldom gets that far.
  size_t stuck_at = b->first_unsent, settled = b->written, at = stuck_at;
  while (at < b->size) {
    const uint8_t *record = b->data + at;
    uint32_t kind = __atomic_load_n((const uint32_t *)record, __ATOMIC_ACQUIRE);
    if (kind >= KINDS || (kind && (!sizes[kind] || sizes[kind] > b->size - at))) break;
    if (kind && ww_has_times(record, kind)) {
      if (!ww_bit(b->sent, at)) ww_translate(record, kind, WW_DELIVERED);
      set_bit(b->sent, at);
      if (b->first_unsent == at) b->first_unsent += sizes[kind];
    } else if (!kind) {
      if (b->first_unsent != stuck_at || at >= settled || !sizes[kind = guess_kind(record, b->size - at)]) break;
      if (!ww_bit(b->announced, at) && kind == NV_KIND_KERNEL) announce_kernel((const void *)record);
      else if (!ww_bit(b->announced, at)) ww_translate(record, kind, WW_PENDING);
      set_bit(b->announced, at);
    }
    at += sizes[kind];
  }
  b->written = written(b, at);
  return b->written > at;
}
