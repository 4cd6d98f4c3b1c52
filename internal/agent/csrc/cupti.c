// Loading CUPTI and switching it on.
#include "agent.h"

#include <dlfcn.h>
#include <stdio.h>

struct ww_cupti ww_cupti;

// Function numbers are CUPTI's and grow with each release, so calls are chosen
// by name. NULL means not traced.
enum { MAX_FUNCTIONS = 2048 };
static const char *traced[2][MAX_FUNCTIONS];

void ww_cupti_load(const char *path) {
  // NODELETE: a library that turns out not to suit may have started threads.
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) {
    ww_send(WW_RESULT, -1, 0, dlerror());
    return;
  }
  const char *missing = NULL;
#define OPTIONAL(name) (ww_cupti.name = dlsym(library, "cupti" #name))
#define NEEDED(name) \
  if (!OPTIONAL(name)) missing = "it has no cupti" #name
  NEEDED(GetVersion);
  NEEDED(GetLastError);
  NEEDED(GetResultString);
  NEEDED(GetTimestamp);
  NEEDED(GetCallbackName);
  NEEDED(GetDeviceId);
  NEEDED(GetContextId);
  NEEDED(SetThreadIdType);
  NEEDED(Subscribe);
  NEEDED(Unsubscribe);
  NEEDED(EnableCallback);
  NEEDED(EnableDomain);
  NEEDED(ActivityRegisterCallbacks);
  NEEDED(ActivitySetAttribute);
  NEEDED(ActivityEnable);
  NEEDED(ActivityFlushAll);
  NEEDED(ActivityGetNextRecord);
  NEEDED(ActivityGetNumDroppedRecords);
  OPTIONAL(ActivityRegisterTimestampCallback);
  OPTIONAL(ActivityEnableDriverApi);
  OPTIONAL(ActivityEnableRuntimeApi);
  OPTIONAL(Subscribe_v2);
  dlerror(); // The program's next dlerror must not report our missing symbols.
  uint32_t version = 0;
  if (!missing) ww_cupti.GetVersion(&version);
  Dl_info found = {0};
  if (!missing) dladdr((void *)ww_cupti.GetVersion, &found);
  ww_send(WW_RESULT, missing ? -1 : 0, version, missing ? missing : found.dli_fname);
}

static void on_event(void *user, uint32_t domain, uint32_t id, const void *data) {
  (void)user;
  if (!ww_connected()) return;
  int saved = errno;
  if (domain == NV_DOMAIN_RESOURCE) {
    void *context = ((const struct nv_resource *)data)->context;
    uint32_t ordinal, number = 0;
    ww_cupti.GetContextId(context, &number);
    if (!ww_cupti.GetDeviceId(context, &ordinal)) ww_context_changed(ordinal, number, id == NV_CONTEXT_DESTROYING);
  } else if (domain == NV_DOMAIN_STATE) {
    const struct nv_state *state = data;
    pthread_mutex_lock(&ww_program.lock);
    ww_put_problem(&ww_program, WW_CUPTI_SAYS, state->result, state->message);
    pthread_mutex_unlock(&ww_program.lock);
  }
  errno = saved;
}

// Each line of prefixes is one prefix; an empty line matches everything.
static bool wanted(const char *name, const char *prefixes) {
  for (const char *end; (end = strchr(prefixes, '\n')); prefixes = end + 1)
    if (!strncmp(name, prefixes, (size_t)(end - prefixes))) return true;
  return false;
}

// Before 12.5 calls cannot be enabled one by one. All are then recorded, and
// ww_traced_call filters them.
static int trace_calls(uint32_t domain, uint32_t kind, int (*enable_one)(uint32_t, uint8_t), const char *prefixes) {
  bool enabled = false;
  for (uint32_t function = 1; function < MAX_FUNCTIONS; function++) {
    const char *name = NULL;
    if (ww_cupti.GetCallbackName(domain, function, &name) || !name || !wanted(name, prefixes)) continue;
    traced[kind == NV_KIND_RUNTIME][function] = name;
    if (enable_one && !enable_one(function, 1)) enabled = true;
  }
  return enabled ? 0 : ww_cupti.ActivityEnable(kind);
}

const char *ww_traced_call(uint32_t kind, uint32_t function) {
  return function < MAX_FUNCTIONS ? traced[kind == NV_KIND_RUNTIME][function] : NULL;
}

static void send_failure(int error, const char *step) {
  const char *name = NULL;
  char text[256];
  ww_cupti.GetResultString(error, &name);
  snprintf(text, sizeof text, "%s gave %s", step, name ? name : "an unknown error");
  ww_send(WW_RESULT, error, 0, text);
}

static void enable_optional(int error, const char *what) {
  if (!error) return;
  pthread_mutex_lock(&ww_program.lock);
  ww_put_problem(&ww_program, WW_CUPTI_SAYS, error, what);
  pthread_mutex_unlock(&ww_program.lock);
}

bool ww_cupti_trace(uint32_t flags, const char *prefixes) {
  // Subscribing comes first. It is the only step that tells two tools of each
  // other; every later one would silently take over the other's settings.
  void *subscriber;
  char holder[256] = "";
  struct nv_subscriber self = {sizeof self, "wattwarp", holder, sizeof holder - 1};
  int error = ww_cupti.Subscribe_v2 ? ww_cupti.Subscribe_v2(&subscriber, on_event, NULL, &self)
                                    : ww_cupti.Subscribe(&subscriber, on_event, NULL);
  if (error) {
    if (error == NV_MULTIPLE_SUBSCRIBERS) ww_send(WW_RESULT, error, 0, holder);
    else send_failure(error, "cuptiSubscribe");
    return false;
  }

  // CUPTI maps GPU time onto this clock, with offset and drift. Its default is
  // the wall clock, whose steps would stretch whatever ran across them.
  if (ww_cupti.ActivityRegisterTimestampCallback) ww_cupti.ActivityRegisterTimestampCallback(ww_now);
  ww_cupti.SetThreadIdType(NV_THREAD_ID_SYSTEM);
  ww_cupti.ActivitySetAttribute(NV_ATTRIBUTE_ZEROED_BUFFERS, &(size_t){1}, &(uint8_t){1});
  // With buffers for each thread, the default from 13.0 on, one unfinished kernel keeps
  // the times from all that its thread launches later, and not just from its own buffer.
  ww_cupti.ActivitySetAttribute(NV_ATTRIBUTE_PER_THREAD_BUFFERS, &(size_t){1}, &(uint8_t){0});
  ww_buffers_setup(flags & WW_TRACE_PEEK);
  if ((error = ww_cupti.ActivityRegisterCallbacks(ww_buffer_request, ww_buffer_complete)) ||
      (error = ww_cupti.ActivityEnable(NV_KIND_KERNEL))) {
    ww_cupti.Unsubscribe(subscriber);
    send_failure(error, "enabling kernel records");
    return false;
  }

  ww_cupti.EnableCallback(1, subscriber, NV_DOMAIN_RESOURCE, NV_CONTEXT_CREATED);
  ww_cupti.EnableCallback(1, subscriber, NV_DOMAIN_RESOURCE, NV_CONTEXT_DESTROYING);
  ww_cupti.EnableDomain(1, subscriber, NV_DOMAIN_STATE); // absent in early 12.x
  enable_optional(ww_cupti.ActivityEnable(NV_KIND_MEMCPY), "copies cannot be traced");
  enable_optional(ww_cupti.ActivityEnable(NV_KIND_PEER_COPY), "copies between GPUs cannot be traced");
  enable_optional(ww_cupti.ActivityEnable(NV_KIND_MEMSET), "memsets cannot be traced");
  enable_optional(ww_cupti.ActivityEnable(NV_KIND_OVERHEAD), "overhead cannot be traced");
  if (flags & WW_TRACE_WHOLE_GRAPHS) enable_optional(ww_cupti.ActivityEnable(NV_KIND_GRAPH), "whole graphs cannot be traced");
  enable_optional(trace_calls(NV_DOMAIN_DRIVER, NV_KIND_DRIVER, ww_cupti.ActivityEnableDriverApi, prefixes),
                  "driver calls cannot be traced");
  enable_optional(trace_calls(NV_DOMAIN_RUNTIME, NV_KIND_RUNTIME, ww_cupti.ActivityEnableRuntimeApi, prefixes),
                  "runtime calls cannot be traced");
  ww_cupti.GetLastError(); // clears what our probing left on the program's thread
  ww_send(WW_RESULT, 0, 0, NULL);
  return true;
}
