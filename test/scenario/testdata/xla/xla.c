// Makes the NVTX calls that XLA's GPU runtime makes, through NVIDIA's own headers.
#include <dlfcn.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <stddef.h>

#define STRING NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE
#define FIELD(name) NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_##name

struct module {
  char unregistered[64];
  nvtxStringHandle_t name, locations;
  int32_t id;
};

struct instruction {
  nvtxStringHandle_t hlo, locations, called_hlo;
};

static nvtxDomainHandle_t domain;
static uint64_t module_schema, instruction_schema;

static uint64_t schema(const nvtxPayloadSchemaEntry_t *entries, size_t size) {
  nvtxPayloadSchemaAttr_t attributes = {
      .fieldMask = FIELD(TYPE) | FIELD(ENTRIES) | FIELD(NUM_ENTRIES) | FIELD(STATIC_SIZE),
      .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
      .entries = entries,
      .numEntries = 3,
      .payloadStaticSize = size,
  };
  return nvtxPayloadSchemaRegister(domain, &attributes);
}

void start(void) {
  domain = nvtxDomainCreateA("TSL");
  const nvtxPayloadSchemaEntry_t module[] = {
      {.type = STRING, .name = "Name", .offset = offsetof(struct module, name)},
      {.type = NVTX_PAYLOAD_ENTRY_TYPE_INT32, .name = "Unique ID", .offset = offsetof(struct module, id)},
      {.type = STRING, .name = "Common source locations", .offset = offsetof(struct module, locations)},
  };
  const nvtxPayloadSchemaEntry_t instruction[] = {
      {.type = STRING, .name = "HLO"},
      {.type = STRING, .name = "Source locations", .offset = offsetof(struct instruction, locations)},
      {.type = STRING, .name = "Called HLO", .offset = offsetof(struct instruction, called_hlo)},
  };
  module_schema = schema(module, sizeof(struct module));
  instruction_schema = schema(instruction, sizeof(struct instruction));
}

static nvtxStringHandle_t registered(const char *text) { return text ? nvtxDomainRegisterStringA(domain, text) : NULL; }

static void push(const char *title, uint64_t id, const void *data, size_t size) {
  nvtxPayloadData_t payload = {id, size, data};
  nvtxEventAttributes_t event = {
      .version = NVTX_VERSION,
      .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
      .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
      .message.registered = registered(title),
      .payloadType = (int32_t)NVTX_PAYLOAD_TYPE_EXT,
      .reserved0 = 1,
      .payload.ullValue = (uintptr_t)&payload,
  };
  nvtxDomainRangePushEx(domain, &event);
}

void push_module(const char *title, const char *locations) {
  struct module m = {.name = registered("name"), .locations = registered(locations)};
  push(title, module_schema, &m, sizeof m);
}

void push_thunk(const char *title, const char *locations) {
  struct instruction i = {registered("a = f32[] add(b, c)"), registered(locations), registered("\nf {\n  a = b\n}")};
  push(title, instruction_schema, &i, sizeof i);
}

void push_text(const char *text) {
  nvtxEventAttributes_t event = {
      .version = NVTX_VERSION,
      .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
      .messageType = NVTX_MESSAGE_TYPE_ASCII,
      .message.ascii = text,
  };
  nvtxDomainRangePushEx(domain, &event);
}

void pop(void) { nvtxDomainRangePop(domain); }

static void *run(void *data) {
  const char **texts = data;
  void (*launch)(const char *, int64_t, uint32_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "fake_launch");
  push_module(texts[0], texts[1]);
  push_thunk(texts[2], texts[3]);
  launch("own thread", 1000, 1);
  pop();
  pop();
  return NULL;
}

void launch_on_own_thread(const char *module, const char *common, const char *thunk, const char *locations) {
  const char *texts[] = {module, common, thunk, locations};
  pthread_t thread;
  pthread_create(&thread, NULL, run, texts);
  pthread_join(thread, NULL);
}

static void *autotune(void *kernel) {
  void (*launch)(const char *, int64_t, uint32_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "fake_launch");
  push_text("XlaCompileBackend:#module=gemm_fusion_dot#");
  pop();
  launch(kernel, 1000, 1);
  return NULL;
}

void autotune_on_own_thread(char *kernel) {
  pthread_t thread;
  pthread_create(&thread, NULL, autotune, kernel);
  pthread_join(thread, NULL);
}
