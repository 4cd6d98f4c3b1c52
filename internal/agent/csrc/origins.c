// The stacks of CUDA calls. A callback captures the stack when the call starts, and leaves the stack's ID under the
// call's correlation ID. The call's record picks it up when CUPTI delivers that record.
//
// CUPTI can stop calling back for the driver calls inside runtime calls once tracing has been switched off and on. So the
// runtime's functions have callbacks too, but its kernel launches only from then on, because a second callback takes
// 3% of an empty launch. The callbacks are never disabled, since CUPTI can then give all of a thread's later launches the
// same correlation ID.
#include "agent.h"

// A call loses its stack if about this many other calls start before CUPTI delivers its record.
enum { SLOTS = 1 << 19 };

// A slot holds a correlation ID in its high half. Its low half has the ID of that call's stack, and this bit if it was a
// runtime call.
#define BY_RUNTIME ((uint64_t)WW_MAX_STACKS)
static _Atomic uint64_t by_correlation[SLOTS];
static char prefixes[WW_MAX_TEXT];
static _Atomic bool enabled, watches_runtime_launches;

void ww_origins_request(const char *function_prefixes) { strcpy(prefixes, function_prefixes); }

#define RUNTIME_LAUNCHES "cudaLaunchKernel\n__cudaLaunchKernel\n"

void ww_origins_watch_runtime_launches(void) {
  if (enabled && !atomic_exchange(&watches_runtime_launches, true)) ww_cupti_watch(WW_WATCH_STACKS, RUNTIME_LAUNCHES, true);
}

bool ww_origins_setup(bool at_once) {
  if (!*prefixes) return false;
  if (!enabled) {
    ww_threads_setup();
    ww_python_find();
    ww_torch_find();
    enabled = true;
  }
  watches_runtime_launches = false;
  ww_cupti_watch_except(WW_WATCH_STACKS, prefixes, RUNTIME_LAUNCHES, true);
  if (!at_once) ww_origins_watch_runtime_launches();
  // PyTorch's callbacks must be on before the first operator that follows one of these calls.
  ww_cupti_watch(WW_WATCH_STACKS, "cuProfilerStart\ncuStreamBeginCapture\ncudaStreamBeginCapture\n", true);
  return true;
}

// The first CUDA call from an interpreter or a framework that was loaded late has a stack that was never seen before.
static bool is_new(uint32_t stack) {
  static _Atomic uint32_t newest;
  if (stack <= atomic_load_explicit(&newest, memory_order_relaxed)) return false;
  newest = stack;
  return true;
}

// Builds the thread's stack, and returns false if it needs native frames.
static bool build_without_native_frames(struct ww_thread *thread, struct ww_stack_builder *b) {
  ww_stack_clear(b);
  bool in_xla = ww_xla_frame(b);
  if (ww_torch_frames(thread, b)) return true;
  if (in_xla) b->frames[0].offset = 1; // tells the collector that the outer frames must come from XLA too
  return in_xla;
}

static uint32_t native_stack(struct ww_thread *thread, const struct nv_api_call *call) {
  struct ww_stack_builder *b = &thread->stack;
  if (!b->count) return ww_native_stack(thread, call ? (uintptr_t)call->symbol : 0);
  ww_native_frames(thread, b);
  return ww_stack_id(b);
}

// XLA autotunes on the threads of its compiler, whose work gets the stack of the Python thread that is waiting for them.
static _Atomic uint32_t compiling_stack;
static __thread struct {
  bool is_worker;
  uint32_t stack; // of the compilation that this thread has asked for, or 0
  uint64_t depth; // of that compilation's range
} compiler;

// The call may be NULL.
static uint32_t capture(struct ww_thread *thread, const struct nv_api_call *call) {
  uint32_t waiting = compiler.is_worker && !ww_xla_has_locations() ? compiling_stack : 0;
  if (waiting) return waiting;
  struct ww_stack_builder *b = &thread->stack;
  bool is_native = !build_without_native_frames(thread, b);
  uint32_t stack = is_native ? native_stack(thread, call) : ww_stack_id(b);
  if (!is_new(stack)) return stack;
  if (is_native) ww_memo_interrupt(); // Native code may be about to call operators.
  // Other native calls can come from exit handlers that run after PyTorch's destructors.
  if (!is_native || (call && strstr(call->function, "Launch"))) ww_torch_find_loaded();
  return is_native && ww_python_find_loaded() && build_without_native_frames(thread, b) ? ww_stack_id(b) : stack;
}

static void follow_operators(void) {
  ww_torch_wake();
  ww_memo_interrupt();
}

uint32_t ww_current_stack(void) {
  struct ww_thread *thread = enabled ? ww_this_thread() : NULL;
  if (!thread) return 0;
  // A graph's capture can last longer than the callbacks would stay on.
  if (ww_torch_followed() != WW_FOLLOW_NOTHING) follow_operators();
  return capture(thread, NULL);
}

void ww_origins_xla_push(const char *title, uint64_t depth) {
  if (!title || compiler.stack || strncmp(title, "XlaCompile", strlen("XlaCompile"))) return;
  struct ww_thread *thread = enabled ? ww_this_thread() : NULL;
  if (!thread) return;
  ww_stack_clear(&thread->stack);
  compiler.is_worker = !ww_torch_frames(thread, &thread->stack);
  if (compiler.is_worker) return;
  compiler.stack = ww_stack_id(&thread->stack);
  compiler.depth = depth;
  compiling_stack = compiler.stack;
}

void ww_origins_xla_pop(uint64_t depth) {
  if (!compiler.stack || depth != compiler.depth) return;
  atomic_compare_exchange_strong(&compiling_stack, &compiler.stack, 0);
  compiler.stack = 0;
}

static uint32_t stack_of(struct ww_thread *thread, const struct nv_api_call *call) {
  // A call that switches the operators' callbacks on lacks its own operator, so its stack must not be remembered.
  bool has_operators = ww_torch.name && ww_torch_followed() == WW_FOLLOW_ALL;
  uint32_t stack = ww_torch_recall(thread, call);
  if (stack) return stack;
  stack = capture(thread, call);
  if (has_operators) ww_memo_learn(thread, call, stack);
  return stack;
}

void ww_origins_note(uint32_t domain, const struct nv_api_call *call) {
  _Atomic uint64_t *slot = &by_correlation[call->correlation % SLOTS];
  uint64_t found = atomic_load_explicit(slot, memory_order_relaxed);
  bool is_known = found >> 32 == call->correlation;
  // A driver call has the correlation ID of the runtime call that made it.
  if (is_known && found & BY_RUNTIME && domain == NV_DOMAIN_DRIVER) return;
  struct ww_thread *thread = ww_this_thread();
  if (!thread) return;
  ww_sampler_note_call(thread, call->site == NV_API_ENTER);
  bool is_traced = ww_span_is_open();
  if (is_traced) ww_torch_wake();
  if (call->site != NV_API_ENTER) return;
  bool may_lack_operators = !is_traced || ww_torch_followed() != WW_FOLLOW_ALL;
  if (may_lack_operators && strstr(call->function, "BeginCapture")) follow_operators();
  if (!is_traced || is_known) return;
  uint64_t entry = (uint64_t)call->correlation << 32 | stack_of(thread, call);
  atomic_store_explicit(slot, domain == NV_DOMAIN_RUNTIME ? entry | BY_RUNTIME : entry, memory_order_release);
}

uint32_t ww_stack_of_call(uint32_t correlation) {
  if (!enabled) return 0;
  uint64_t slot = atomic_load_explicit(&by_correlation[correlation % SLOTS], memory_order_acquire);
  return slot >> 32 == correlation ? slot % WW_MAX_STACKS : 0;
}
