// NVTX ranges and marks. The agent takes them from NVTX itself, not through
// CUPTI: they then work before CUDA starts and while another tool has CUPTI, and
// each is in shared memory before its call returns.
#include "agent.h"

#include <search.h>

enum { MAX_DOMAINS = 64 };

// A domain's handle points at its slot, and the default domain's is NULL. Names
// beyond the last slot share that slot.
static _Atomic(const char *) domains[MAX_DOMAINS];
static __thread uint32_t depths[MAX_DOMAINS];
static _Atomic uint64_t last_range;
static _Atomic size_t xla_domain = MAX_DOMAINS;

static size_t domain_index(const void *handle) {
  size_t index = ((uintptr_t)handle - (uintptr_t)domains) / sizeof domains[0];
  return index < MAX_DOMAINS ? index : 0;
}

struct message {
  int type;
  const void *text;
  // A message in one of these payloads replaces text.
  const struct nv_nvtx_payload *payloads;
  size_t payload_count;
};

static struct message ascii(const char *text) { return (struct message){.type = NV_NVTX_ASCII, .text = text}; }
static struct message wide(const wchar_t *text) { return (struct message){.type = NV_NVTX_UNICODE, .text = text}; }

static struct message of_payloads(const struct nv_nvtx_payload *payloads, size_t count) {
  return (struct message){.payloads = payloads, .payload_count = count};
}

static struct message of_event(const struct nv_nvtx_event *e) {
  if (!e || e->size < sizeof *e) return ascii(NULL);
  bool has_payloads = e->payload_type == NV_NVTX_PAYLOAD_EXTENDED && e->payload_count > 0;
  return (struct message){e->message_type, e->message, e->payloads, has_payloads ? (size_t)e->payload_count : 0};
}

// The caller holds the program lane's lock.
static void send_marker(struct ww_marker *r, const char *name, const char *domain, const struct ww_arguments *arguments) {
  r->head.size += arguments->used;
  bool named = ww_intern(&ww_program, name, &r->name, domain, &r->domain);
  uint8_t *to = named ? ww_reserve(&ww_program, r->head.size) : NULL;
  if (!to) {
    ww_drop(&ww_program, r->head.size);
    return;
  }
  memcpy(to, r, sizeof *r);
  if (arguments->used) memcpy(to + sizeof *r, arguments->bytes, arguments->used);
  ww_commit(&ww_program, r->head.size);
}

static void put(uint32_t kind, uint32_t tid, size_t domain, uint64_t id, struct message m) {
  if (!ww_connect()) return;
  int saved = errno;
  struct ww_arguments arguments;
  arguments.used = 0;
  // XLA's payloads are source locations and program text, which xla.c turns into stacks.
  struct ww_arguments *wanted = domain == xla_domain ? NULL : &arguments;
  char *converted = m.payload_count ? ww_payload_decode(domain, m.payloads, m.payload_count, wanted) : NULL;
  if (!converted && m.type == NV_NVTX_UNICODE) converted = ww_from_wide(m.text);
  const char *name = !converted && (m.type == NV_NVTX_ASCII || m.type == NV_NVTX_REGISTERED) ? m.text : converted;
  if (kind == WW_POP || kind == WW_END) name = NULL; // A range keeps the name that it began with.
  // The key uses the address of a thread-local variable, which a forked child inherits along with the open ranges.
  uint64_t key = kind == WW_PUSH || kind == WW_POP ? (uintptr_t)&depths[domain] ^ id << 48 : ~id;
  if (kind == WW_PUSH || kind == WW_START) ww_range_opens(domains[domain], name, key);
  struct ww_marker r = {WW_HEAD(WW_MARKER, r), .time = ww_now(), .id = id, .tid = tid, .kind = kind};
  pthread_mutex_lock(&ww_program.lock);
  send_marker(&r, name, domains[domain], &arguments);
  pthread_mutex_unlock(&ww_program.lock);
  if (kind == WW_POP || kind == WW_END) ww_range_closed(key);
  free(converted);
  errno = saved;
}

static void mark(size_t domain, struct message m) { put(WW_MARK, ww_tid(), domain, 0, m); }

static uint64_t start(size_t domain, struct message m) {
  uint64_t id = ++last_range;
  put(WW_START, ww_tid(), domain, id, m);
  ww_torch_update();
  return id;
}

static int push(size_t domain, struct message m) {
  put(WW_PUSH, ww_tid(), domain, depths[domain], m);
  ww_torch_update(); // The range may have started tracing.
  if (domain == xla_domain) {
    ww_xla_push(m.type == NV_NVTX_REGISTERED ? m.text : NULL, m.payload_count ? m.payloads : NULL);
    if (ww_connected() && (m.type == NV_NVTX_REGISTERED || m.type == NV_NVTX_ASCII))
      ww_origins_xla_push(m.text, depths[domain]);
  }
  return (int)depths[domain]++;
}

static int pop(size_t domain, struct message m) {
  if (!depths[domain]) return -1;
  if (domain == xla_domain) {
    ww_xla_pop();
    ww_origins_xla_pop(depths[domain] - 1);
  }
  put(WW_POP, ww_tid(), domain, --depths[domain], m);
  return (int)depths[domain];
}

static void mark_ex(const struct nv_nvtx_event *e) { mark(0, of_event(e)); }
static void mark_a(const char *text) { mark(0, ascii(text)); }
static void mark_w(const wchar_t *text) { mark(0, wide(text)); }
static uint64_t start_ex(const struct nv_nvtx_event *e) { return start(0, of_event(e)); }
static uint64_t start_a(const char *text) { return start(0, ascii(text)); }
static uint64_t start_w(const wchar_t *text) { return start(0, wide(text)); }
static void end(uint64_t id) { put(WW_END, ww_tid(), 0, id, ascii(NULL)); }
static int push_ex(const struct nv_nvtx_event *e) { return push(0, of_event(e)); }
static int push_w(const wchar_t *text) { return push(0, wide(text)); }
static void name_thread_a(uint32_t tid, const char *name) { put(WW_THREAD_NAME, tid, 0, 0, ascii(name)); }
static void name_thread_w(uint32_t tid, const wchar_t *name) { put(WW_THREAD_NAME, tid, 0, 0, wide(name)); }
static void domain_mark(void *d, const struct nv_nvtx_event *e) { mark(domain_index(d), of_event(e)); }
static uint64_t domain_start(void *d, const struct nv_nvtx_event *e) { return start(domain_index(d), of_event(e)); }
static void domain_end(void *d, uint64_t id) { put(WW_END, ww_tid(), domain_index(d), id, ascii(NULL)); }
static int domain_push(void *d, const struct nv_nvtx_event *e) { return push(domain_index(d), of_event(e)); }
static int domain_pop(void *d) { return pop(domain_index(d), ascii(NULL)); }

// These two are also how wattwarp's built-in workload, which is in Go and so
// cannot include NVTX's headers, makes its ranges.
WW_EXPORT int wattwarp_range_push(const char *text) { return push(0, ascii(text)); }
WW_EXPORT int wattwarp_range_pop(void) { return pop(0, ascii(NULL)); }

// A registered string's handle is our copy of the string, which NVTX never releases. Equal strings share one copy,
// because some libraries register a string again for every range.
static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static void *registry;

static void lock_registry(void) { pthread_mutex_lock(&registry_lock); }
static void unlock_registry(void) { pthread_mutex_unlock(&registry_lock); }
static int compare(const void *a, const void *b) { return strcmp(a, b); }

__attribute__((constructor)) static void guard_registry(void) {
  pthread_atfork(lock_registry, unlock_registry, unlock_registry);
}

// Returns the registered copy of text. It takes ownership of text, which may be NULL.
static const char *keep(char *text) {
  if (!text) return NULL;
  lock_registry();
  char **node = tsearch(text, &registry, compare), *kept = node ? *node : NULL;
  unlock_registry();
  if (kept != text) free(text);
  return kept;
}

static const char *register_a(void *d, const char *text) {
  if (text && domain_index(d) == xla_domain && ww_xla_is_program_text(text)) return "(HLO)";
  return keep(text ? strdup(text) : NULL);
}

static const char *register_w(void *d, const wchar_t *text) {
  (void)d;
  return keep(ww_from_wide(text));
}

static void *find_domain(const char *kept) {
  if (!kept) return NULL;
  for (size_t i = 1; i < MAX_DOMAINS - 1; i++) {
    const char *found = NULL;
    if (atomic_compare_exchange_strong(&domains[i], &found, kept) || found == kept) return &domains[i];
  }
  domains[MAX_DOMAINS - 1] = "(other domains)";
  return &domains[MAX_DOMAINS - 1];
}

static void *domain_create_a(const char *name) {
  void *domain = find_domain(register_a(NULL, name));
  if (domain && !strcmp(domains[domain_index(domain)], WW_XLA_DOMAIN)) xla_domain = domain_index(domain);
  return domain;
}

static void *domain_create_w(const wchar_t *name) { return find_domain(register_w(NULL, name)); }

#define AS(function) ((nv_nvtx_function)(function))
static const nv_nvtx_function core[] = {
    [NV_NVTX_MARK_EX] = AS(mark_ex),
    [NV_NVTX_MARK_A] = AS(mark_a),
    [NV_NVTX_MARK_W] = AS(mark_w),
    [NV_NVTX_START_EX] = AS(start_ex),
    [NV_NVTX_START_A] = AS(start_a),
    [NV_NVTX_START_W] = AS(start_w),
    [NV_NVTX_END] = AS(end),
    [NV_NVTX_PUSH_EX] = AS(push_ex),
    [NV_NVTX_PUSH_A] = AS(wattwarp_range_push),
    [NV_NVTX_PUSH_W] = AS(push_w),
    [NV_NVTX_POP] = AS(wattwarp_range_pop),
    [NV_NVTX_NAME_THREAD_A] = AS(name_thread_a),
    [NV_NVTX_NAME_THREAD_W] = AS(name_thread_w),
};
static const nv_nvtx_function core2[] = {
    [NV_NVTX_DOMAIN_MARK] = AS(domain_mark),
    [NV_NVTX_DOMAIN_START] = AS(domain_start),
    [NV_NVTX_DOMAIN_END] = AS(domain_end),
    [NV_NVTX_DOMAIN_PUSH] = AS(domain_push),
    [NV_NVTX_DOMAIN_POP] = AS(domain_pop),
    [NV_NVTX_REGISTER_A] = AS(register_a),
    [NV_NVTX_REGISTER_W] = AS(register_w),
    [NV_NVTX_DOMAIN_CREATE_A] = AS(domain_create_a),
    [NV_NVTX_DOMAIN_CREATE_W] = AS(domain_create_w),
};

static void fill(const struct nv_nvtx_callbacks *nvtx, uint32_t module, const nv_nvtx_function *ours, size_t count) {
  nv_nvtx_function **table;
  unsigned size;
  if (!nvtx->get_table(module, &table, &size)) return;
  for (size_t i = 0; i < count && i < size; i++)
    if (ours[i] && table[i]) *table[i] = ours[i];
}

// NVTX is header-only, so every library that uses it calls this with its own tables.
WW_EXPORT int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t)) {
  const struct nv_nvtx_callbacks *nvtx = get_export_table(NV_NVTX_CALLBACKS);
  if (!nvtx || nvtx->size < sizeof *nvtx) return 0;
  fill(nvtx, NV_NVTX_CORE, core, sizeof core / sizeof core[0]);
  fill(nvtx, NV_NVTX_CORE2, core2, sizeof core2 / sizeof core2[0]);
  return 1;
}

// The payload extension. NCCL 2.25 and later push their start-up ranges through the core API and pop them through this.

static uint64_t payload_schema(void *d, const struct nv_nvtx_schema *s) {
  uint64_t id = ww_schema_register(domain_index(d), s);
  if (s && domain_index(d) == xla_domain) ww_xla_note_schema(id, s);
  return id;
}

static uint64_t payload_enum(void *d, const struct nv_nvtx_enum *e) { return ww_enum_register(domain_index(d), e); }

static uint64_t payload_scope(void *d, const struct nv_nvtx_scope *s) {
  (void)d;
  return s ? ww_payload_id(s->size >= sizeof *s ? s->id : 0) : 0;
}

static void payload_mark(void *d, const struct nv_nvtx_payload *p, size_t n) {
  mark(domain_index(d), of_payloads(p, n));
}
static int payload_push(void *d, const struct nv_nvtx_payload *p, size_t n) {
  return push(domain_index(d), of_payloads(p, n));
}

static uint64_t payload_start(void *d, const struct nv_nvtx_payload *p, size_t n) {
  return start(domain_index(d), of_payloads(p, n));
}

static int payload_pop(void *d, const struct nv_nvtx_payload *p, size_t n) {
  return pop(domain_index(d), of_payloads(p, n));
}

static void payload_end(void *d, uint64_t id, const struct nv_nvtx_payload *p, size_t n) {
  put(WW_END, ww_tid(), domain_index(d), id, of_payloads(p, n));
}

// Libraries skip their annotations when this is 0. The answer must not change between a range's push and its pop.
static uint8_t domain_is_enabled(void *d) {
  (void)d;
  return 1;
}

static const nv_nvtx_function payload_functions[] = {
    [NV_NVTX_PAYLOAD_SCHEMA] = AS(payload_schema),
    [NV_NVTX_PAYLOAD_ENUM] = AS(payload_enum),
    [NV_NVTX_PAYLOAD_MARK] = AS(payload_mark),
    [NV_NVTX_PAYLOAD_PUSH] = AS(payload_push),
    [NV_NVTX_PAYLOAD_POP] = AS(payload_pop),
    [NV_NVTX_PAYLOAD_START] = AS(payload_start),
    [NV_NVTX_PAYLOAD_END] = AS(payload_end),
    [NV_NVTX_DOMAIN_IS_ENABLED] = AS(domain_is_enabled),
    [NV_NVTX_PAYLOAD_SCOPE] = AS(payload_scope),
};

// NVTX calls this once for each extension module of each library, and turns the slots that stay empty into no-ops.
// Revisions 0x0103 and 0x0104 of the payload module number their slots alike, but NCCL 2.16 has only the first two.
// Another high byte in the compatibility ID is taken to mean another numbering.
WW_EXPORT int InitializeInjectionNvtxExtension(const struct nv_nvtx_module *module) {
  if (!module || module->size < sizeof *module) return 0;
  bool known = module->id == NV_NVTX_PAYLOAD_MODULE && module->compatibility >> 8 == NV_NVTX_PAYLOAD_MAJOR;
  if (!known || !module->segment_count) return 1;
  const struct nv_nvtx_segment *segment = &module->segments[0];
  for (size_t i = 0; i < sizeof payload_functions / sizeof payload_functions[0] && i < segment->slot_count; i++)
    if (payload_functions[i]) segment->slots[i] = (intptr_t)payload_functions[i];
  return 1;
}
