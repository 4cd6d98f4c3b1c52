// The operator that XLA is running. XLA pushes an NVTX range for each module, and within it for each thunk, both when
// it runs the thunk and when it adds the thunk to a CUDA graph. The ranges' payloads have the Python stacks at which the
// operators were traced, as registered strings. Those strings are the agent's own and are never freed, so their addresses
// identify them.
#include "agent.h"

enum { MAX_SCHEMAS = 16, MAX_DEPTH = 16 };

// Slots are filled in order and never emptied.
static struct schema {
  _Atomic uint64_t id;
  size_t offset; // of the source locations
  bool is_module;
} schemas[MAX_SCHEMAS];
static _Atomic uint32_t schema_count;

struct annotation {
  const char *title, *locations;
};

// Each level has the innermost module and thunk so far. Deeper ranges share the last level.
static __thread struct level {
  struct annotation module, thunk;
} levels[MAX_DEPTH];
static __thread uint32_t depth;

// XLA registers the text of every instruction and computation, which for a large model takes many megabytes.
bool ww_xla_is_program_text(const char *text) {
  if (!strstr(text, " = ")) return false;
  return *text == '\n' ? strstr(text, "{\n") != NULL : text[strlen(text) - 1] != '#';
}

void ww_xla_note_schema(uint64_t id, const struct nv_nvtx_schema *schema) {
  if (!schema->entries || schema->type != NV_NVTX_SCHEMA_STATIC) return;
  for (size_t i = 0; i < schema->entry_count; i++) {
    const struct nv_nvtx_entry *e = &schema->entries[i];
    if (e->type != NV_NVTX_TYPE_REGISTERED_STRING || e->flags || !e->name || (i && !e->offset)) continue;
    bool is_module = !strcmp(e->name, "Common source locations");
    if (!is_module && strcmp(e->name, "Source locations")) continue;
    uint32_t slot = schema_count++;
    if (slot >= MAX_SCHEMAS) return;
    schemas[slot].offset = e->offset;
    schemas[slot].is_module = is_module;
    schemas[slot].id = id;
    return;
  }
}

static const struct schema *schema_of(const struct nv_nvtx_payload *payload) {
  if (!payload || !payload->data || !payload->schema) return NULL;
  for (const struct schema *s = schemas; s < schemas + MAX_SCHEMAS; s++) {
    if (s->id != payload->schema) continue;
    return s->offset < payload->size && payload->size - s->offset >= sizeof(char *) ? s : NULL;
  }
  return NULL;
}

void ww_xla_push(const char *registered_title, const struct nv_nvtx_payload *payload) {
  if (depth++ >= MAX_DEPTH) return;
  struct level *level = &levels[depth - 1];
  *level = depth > 1 ? level[-1] : (struct level){0};
  if (!registered_title) return;
  struct annotation a = {.title = registered_title};
  const struct schema *s = schema_of(payload);
  if (s) memcpy(&a.locations, (const char *)payload->data + s->offset, sizeof a.locations);
  if (s ? s->is_module : !strncmp(a.title, "XlaModule:", strlen("XlaModule:"))) *level = (struct level){.module = a};
  else if (s || !strncmp(a.title, "Thunk:", strlen("Thunk:"))) level->thunk = a;
}

void ww_xla_pop(void) { depth -= depth > 0; }

static struct ww_bytes bytes_of(const char *text) { return (struct ww_bytes){text, text ? strlen(text) : 0}; }

static bool describe(const struct ww_stack_frame *frame, struct ww_description *d) {
  static char titles[2048];
  const struct level *level = frame->source;
  size_t length = strnlen(level->thunk.title, sizeof titles / 2);
  memcpy(titles, level->thunk.title, length);
  titles[length++] = 0;
  size_t module_length = level->module.title ? strnlen(level->module.title, sizeof titles - length) : 0;
  if (module_length) memcpy(titles + length, level->module.title, module_length);
  d->kind = WW_XLA_OPERATOR;
  d->name = (struct ww_bytes){titles, length + module_length};
  d->file = bytes_of(level->module.locations);
  d->data = bytes_of(level->thunk.locations);
  return true;
}

static const struct level *innermost(void) { return &levels[(depth < MAX_DEPTH ? depth : MAX_DEPTH) - 1]; }

bool ww_xla_has_locations(void) {
  const char *locations = depth ? innermost()->thunk.locations : NULL;
  return locations && strchr(locations, ':');
}

bool ww_xla_frame(struct ww_stack_builder *b) {
  if (!depth) return false;
  const struct level *level = innermost();
  if (!level->thunk.title) return false;
  uint64_t key = ww_hash_bytes(WW_XLA_OPERATOR, level, sizeof *level);
  return ww_stack_add(b, (struct ww_stack_frame){key, 0, level, describe});
}
