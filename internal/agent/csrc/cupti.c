// Loading CUPTI, and selecting CUDA functions by name.
#include "agent.h"

#include <dlfcn.h>
#include <stdio.h>

struct ww_cupti ww_cupti;

static void *library;
static char library_path[WW_MAX_TEXT];

// Looks up a function that the agent cannot do without. If the library lacks it, *missing receives its name.
static void *require(const char *name, const char **missing) {
  void *function = dlsym(library, name);
  if (!function) *missing = name;
  return function;
}

void ww_cupti_load(const char *path) {
  // RTLD_NODELETE keeps the library mapped. Even a library that turns out to be unusable may have started threads.
  library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) {
    ww_send(WW_RESULT, -1, 0, dlerror());
    return;
  }
  const char *missing = NULL;
  ww_cupti.GetVersion = require("cuptiGetVersion", &missing);
  ww_cupti.GetLastError = require("cuptiGetLastError", &missing);
  ww_cupti.GetResultString = require("cuptiGetResultString", &missing);
  ww_cupti.GetTimestamp = require("cuptiGetTimestamp", &missing);
  ww_cupti.GetCallbackName = require("cuptiGetCallbackName", &missing);
  ww_cupti.GetDeviceId = require("cuptiGetDeviceId", &missing);
  ww_cupti.GetContextId = require("cuptiGetContextId", &missing);
  ww_cupti.SetThreadIdType = require("cuptiSetThreadIdType", &missing);
  ww_cupti.Subscribe = require("cuptiSubscribe", &missing);
  ww_cupti.Unsubscribe = require("cuptiUnsubscribe", &missing);
  ww_cupti.EnableCallback = require("cuptiEnableCallback", &missing);
  ww_cupti.EnableDomain = require("cuptiEnableDomain", &missing);
  ww_cupti.ActivityRegisterCallbacks = require("cuptiActivityRegisterCallbacks", &missing);
  ww_cupti.ActivitySetAttribute = require("cuptiActivitySetAttribute", &missing);
  ww_cupti.ActivityEnable = require("cuptiActivityEnable", &missing);
  ww_cupti.ActivityDisable = require("cuptiActivityDisable", &missing);
  ww_cupti.ActivityFlushAll = require("cuptiActivityFlushAll", &missing);
  ww_cupti.ActivityGetNextRecord = require("cuptiActivityGetNextRecord", &missing);
  ww_cupti.ActivityGetNumDroppedRecords = require("cuptiActivityGetNumDroppedRecords", &missing);
  ww_cupti.Finalize = require("cuptiFinalize", &missing);
  ww_cupti.GetCubinCrc = dlsym(library, "cuptiGetCubinCrc");
  ww_cupti.GetGraphNodeId = dlsym(library, "cuptiGetGraphNodeId");
  ww_cupti.ActivityRegisterTimestampCallback = dlsym(library, "cuptiActivityRegisterTimestampCallback");
  ww_cupti.ActivityEnableDriverApi = dlsym(library, "cuptiActivityEnableDriverApi");
  ww_cupti.ActivityEnableRuntimeApi = dlsym(library, "cuptiActivityEnableRuntimeApi");
  ww_cupti.Subscribe_v2 = dlsym(library, "cuptiSubscribe_v2");
  dlerror(); // The program's next dlerror must not report our missing symbols.
  if (!missing) ww_cupti.GetVersion(&ww_cupti.version);
  Dl_info found = {0};
  if (!missing) dladdr((void *)ww_cupti.GetVersion, &found);
  snprintf(library_path, sizeof library_path, "%s", found.dli_fname ? found.dli_fname : "");
  char why[WW_WHY_BYTES] = "";
  if (missing) snprintf(why, sizeof why, "it has no %s", missing);
  ww_send(WW_RESULT, missing ? -1 : 0, ww_cupti.version, missing ? why : library_path);
}

void *ww_cupti_function(const char *name) {
  void *function = dlsym(library, name);
  dlerror();
  return function;
}

// CUPTI would open its helper libraries by name alone, which does not find them in a Python wheel's folder.
void ww_cupti_load_helper(const char *name) {
  const char *slash = strrchr(library_path, '/');
  if (!slash) return;
  char path[sizeof library_path + 32];
  snprintf(path, sizeof path, "%.*s/%s", (int)(slash - library_path), library_path, name);
  if (!dlopen(path, RTLD_NOW | RTLD_LOCAL)) dlerror();
}

bool ww_has_prefix(const char *name, const char *prefixes) {
  for (const char *end; (end = strchr(prefixes, '\n')); prefixes = end + 1)
    if (!strncmp(name, prefixes, (size_t)(end - prefixes))) return true;
  return false;
}

const char *ww_cupti_name_if_listed(uint32_t domain, uint32_t function, const char *prefixes) {
  const char *name = NULL;
  return !ww_cupti.GetCallbackName(domain, function, &name) && name && ww_has_prefix(name, prefixes) ? name : NULL;
}

static _Atomic uint16_t watchers[2][WW_MAX_FUNCTIONS];

uint32_t ww_cupti_watchers(uint32_t domain, uint32_t function) {
  return function < WW_MAX_FUNCTIONS ? watchers[domain == NV_DOMAIN_RUNTIME][function] : 0;
}

bool ww_cupti_watch_one(enum ww_watcher watcher, uint32_t domain, uint32_t function, bool on) {
  _Atomic uint16_t *bits = &watchers[domain == NV_DOMAIN_RUNTIME][function];
  uint32_t before = on ? atomic_fetch_or(bits, watcher) : atomic_fetch_and(bits, ~watcher);
  return before & ~watcher || !ww_cupti.EnableCallback(on, ww_cupti.subscriber, domain, function);
}

bool ww_cupti_watch_except(enum ww_watcher watcher, const char *prefixes, const char *exceptions, bool on) {
  bool ok = true;
  for (uint32_t domain = NV_DOMAIN_DRIVER; domain <= NV_DOMAIN_RUNTIME; domain++)
    for (uint32_t function = 1; function < WW_MAX_FUNCTIONS && !ww_cupti.detached; function++) {
      const char *name = ww_cupti_name_if_listed(domain, function, prefixes);
      if (name && !ww_has_prefix(name, exceptions)) ok &= ww_cupti_watch_one(watcher, domain, function, on);
    }
  return ok;
}

bool ww_cupti_watch(enum ww_watcher watcher, const char *prefixes, bool on) {
  return ww_cupti_watch_except(watcher, prefixes, "", on);
}

void ww_cupti_finalize(uint32_t next_correlation_base) {
  ww_cupti.detached = true;
  ww_cupti.Finalize();
  ww_cupti.correlation_base = next_correlation_base;
  for (uint32_t function = 0; function < WW_MAX_FUNCTIONS; function++) watchers[0][function] = watchers[1][function] = 0;
}
