// The agent is the library that the CUDA driver and NVTX load into a profiled process. It is mechanism only: the
// collector decides what it does.
//
// The agent must never harm its host. It prints nothing, never exits, handles no signal, and does nothing in a child
// forked from a CUDA process. It waits for the collector only at start-up, at a device's first context and while it
// serves a profile request.
//
// The sections of this header give the order of the source files, from the lowest layer up. A file may use only the
// files whose sections come before its own. TestFilesUseOnlyLowerLayers checks that in the compiled objects.
#ifndef WW_AGENT_H
#define WW_AGENT_H

#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "nvidia.h"
#include "nvtx_payload.h"
#include "wire.h"

#define WW_EXPORT __attribute__((visibility("default")))
#define WW_HEAD(type, record) {type, sizeof(record)}
#define WW_MS 1000000ull
#define WW_PER_THREAD_STREAM ((void *)2)
// The longest that the program waits for the collector at start-up, and again at a device's first context.
#define WW_STARTUP_TIMEOUT_NS (2000 * WW_MS)

static inline uint64_t ww_read_clock(clockid_t clock) {
  struct timespec t;
  clock_gettime(clock, &t);
  return (uint64_t)t.tv_sec * 1000 * WW_MS + (uint64_t)t.tv_nsec;
}

static inline uint64_t ww_now(void) { return ww_read_clock(CLOCK_MONOTONIC); }

#define WW_GOLDEN_RATIO 0x9e3779b97f4a7c15ull
static inline uint64_t ww_hash(uint64_t hash, uint64_t value) {
  __uint128_t product = (__uint128_t)(hash ^ value ^ 0x2545f4914f6cdd1dull) * WW_GOLDEN_RATIO;
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t ww_hash_bytes(uint64_t hash, const void *bytes, size_t length) {
  const uint8_t *at = bytes;
  uint64_t word = 0;
  hash = ww_hash(hash, length);
  for (; length >= sizeof word; at += sizeof word, length -= sizeof word) {
    memcpy(&word, at, sizeof word);
    hash = ww_hash(hash, word);
  }
  for (word = 0; length; length--) word = word << 8 | *at++;
  return ww_hash(hash, word);
}

// lane.c: writing records to shared memory. A function that takes a lane needs that lane's lock.
struct ww_names;
struct ww_lane {
  pthread_mutex_t lock;
  struct ww_chunk *chunk;
  uint32_t used;
  bool dropping;
  struct ww_drops *drops;
  struct ww_names *names;
  bool knows_device[WW_MAX_DEVICES];
};
extern struct ww_shared *ww_shared;
extern struct ww_lane ww_activity, ww_program;
void ww_lanes_reset(void *memory, uint32_t chunks);
void *ww_reserve(struct ww_lane *lane, uint32_t size); // returns NULL if the shared memory is full
void ww_commit(struct ww_lane *lane, uint32_t size);
void ww_drop(struct ww_lane *lane, uint32_t size);
void ww_put(struct ww_lane *lane, const struct ww_head *record); // counts the record as dropped if it does not fit
void ww_put_locked(struct ww_lane *lane, const struct ww_head *record); // is ww_put, but takes the lock itself

// names.c: sending each name once. The caller holds the lane's lock.
bool ww_intern(struct ww_lane *lane, const char *first, uint32_t *first_id, const char *second, uint32_t *second_id);

// link.c: the connection to the collector.
bool ww_connect(void); // connects on first use, and returns whether the collector is listening
bool ww_connected(void);
bool ww_forked(void); // returns whether this is a child of a process that had started CUDA
bool ww_send(uint32_t type, int32_t code, uint32_t value, const char *text);
bool ww_receive(struct ww_message *m);
// Sends a message after start-up, followed by the bytes of its parts. If answer is not NULL, it receives the reply,
// and *bytes receives the reply's data, which the caller frees. After one failure, every later exchange fails.
bool ww_exchange(struct ww_message *m, const struct iovec *parts, int count, struct ww_message *answer,
                 uint8_t **bytes);
bool ww_collector_alive(void);
void ww_disconnect(void);
void ww_note_cuda_started(void);
uint32_t ww_tid(void);
extern __thread bool ww_on_agent_thread;

// report.c: records of the agent's own overhead and problems.
void ww_put_overhead(struct ww_lane *lane, uint32_t source, uint64_t start);
void ww_put_problem(struct ww_lane *lane, uint32_t kind, int32_t code, const char *text);
// The next three functions lock the program lane themselves.
void ww_report(uint32_t problem, int32_t code, const char *text);
void ww_report_wait(uint64_t start);      // records a wait for the collector as start-up overhead
void ww_report_feature(uint32_t feature); // the feature is a ww_problem_kind

// spawn.c: starting the agent's own threads.
int ww_spawn(void *(*run)(void *), const char *name); // returns 0 or the error of pthread_create

// exit.c: the exit handlers, which hand their work to the agent's thread and wait for it.
struct ww_exit {
  _Atomic uint32_t profilers_stopping, profilers_stopped; // the request to call ww_measure_exit, and its completion
  _Atomic uint32_t exiting, thread_ended;                 // the request for the last flush, and its completion
};
extern struct ww_exit ww_exit;
void ww_sleep(uint64_t ns); // ns must be less than a second
// Returns once *word differs from was, or at the deadline.
void ww_futex_wait(_Atomic uint32_t *word, uint32_t was, uint64_t deadline);
void ww_futex_wake(_Atomic uint32_t *word);   // wakes every waiter
void ww_futex_signal(_Atomic uint32_t *word); // increments *word and wakes every waiter
// These two functions each register a handler, which will run before the exit handlers registered so far.
void ww_flush_at_exit(void);
void ww_stop_profilers_at_exit(void);

// devices.c: the driver's functions, and which GPUs the program uses.
uint32_t ww_driver_load(void);                                   // returns the driver's version
bool ww_describe_device(struct ww_lane *lane, uint32_t ordinal); // needs the lane's lock
// Puts a record that names a device into the program lane, and takes that lane's lock itself.
void ww_put_on_device(uint32_t ordinal, const struct ww_head *record);
void ww_context_changed(uint32_t ordinal, uint32_t context, bool destroyed);
void ww_poll_contexts(void);
void ww_identify_devices(void);  // covers contexts that were created before CUPTI could announce them
bool ww_capturing(void *stream); // returns whether the stream's launches are being captured into a graph
bool ww_on_green_context(void *stream);
bool ww_mps_socket_exists(void);      // the driver itself can be asked about MPS only after cuInit has returned
bool ww_enter_context(void *context); // returns true if it pushed the context, and ww_leave_context must follow
void ww_leave_context(void);

// cupti.c: loading CUPTI, and selecting CUDA functions by name.
struct ww_cupti {
  int (*GetVersion)(uint32_t *);
  int (*GetLastError)(void);
  int (*GetResultString)(int, const char **);
  int (*GetTimestamp)(uint64_t *);
  int (*GetCallbackName)(uint32_t, uint32_t, const char **);
  int (*GetDeviceId)(void *, uint32_t *);
  int (*GetContextId)(void *, uint32_t *);
  int (*SetThreadIdType)(uint32_t);
  int (*Subscribe)(void **, nv_callback, void *);
  int (*Unsubscribe)(void *);
  int (*EnableCallback)(uint32_t, void *, uint32_t, uint32_t);
  int (*EnableDomain)(uint32_t, void *, uint32_t);
  int (*ActivityRegisterCallbacks)(nv_buffer_request, nv_buffer_complete);
  int (*ActivitySetAttribute)(uint32_t, size_t *, void *);
  int (*ActivityEnable)(uint32_t);
  int (*ActivityDisable)(uint32_t);
  int (*ActivityFlushAll)(uint32_t);
  int (*ActivityGetNextRecord)(uint8_t *, size_t, uint8_t **);
  int (*ActivityGetNumDroppedRecords)(void *, uint32_t, size_t *);
  int (*Finalize)(void);
  // The next six functions are NULL in releases that lack them.
  int (*GetCubinCrc)(void *);
  int (*GetGraphNodeId)(void *, uint64_t *);
  int (*ActivityRegisterTimestampCallback)(uint64_t (*)(void));
  int (*ActivityEnableDriverApi)(uint32_t, uint8_t);
  int (*ActivityEnableRuntimeApi)(uint32_t, uint8_t);
  int (*Subscribe_v2)(void **, nv_callback, void *, struct nv_subscriber *);
  uint32_t version;
  void *subscriber;
  // CUPTI has freed all of its resources, after a fatal error or cuptiFinalize. Any call would initialize it again.
  _Atomic bool detached;
  // This is added to CUPTI's correlation IDs, which start again with each attachment.
  _Atomic uint32_t correlation_base;
};
enum { WW_CUPTI_12_6 = 24, WW_MAX_FUNCTIONS = 2048, WW_WHY_BYTES = 256 };
extern struct ww_cupti ww_cupti;
void ww_cupti_load(const char *path); // sends the RESULT message
void *ww_cupti_function(const char *name);
void ww_cupti_load_helper(const char *name);
void ww_cupti_finalize(uint32_t next_correlation_base);
// A list of prefixes has one prefix on each line. An empty line matches every name.
bool ww_has_prefix(const char *name, const char *prefixes);
const char *ww_cupti_name_if_listed(uint32_t domain, uint32_t function, const char *prefixes); // otherwise NULL
// A function's callback is enabled while any part of the agent watches the function.
enum ww_watcher {
  WW_WATCH_STACKS = 1,
  WW_WATCH_MEMORY = 2,
  WW_WATCH_CAPTURES = 4,
  WW_WATCH_FEATURES = 8,
  WW_WATCH_PEERS = 16,
  WW_WATCH_PROFILER = 32,
  WW_WATCH_MEASURED = 64,
  WW_WATCH_LAUNCHES = 128,
  WW_WATCH_GRAPH_LAUNCHES = 256,
  WW_WATCH_INSTANTIATIONS = 512,
};
uint32_t ww_cupti_watchers(uint32_t domain, uint32_t function);
// These three functions start or stop watching, and return true on success.
bool ww_cupti_watch_except(enum ww_watcher watcher, const char *prefixes, const char *exceptions, bool on);
bool ww_cupti_watch(enum ww_watcher watcher, const char *prefixes, bool on);
bool ww_cupti_watch_one(enum ww_watcher watcher, uint32_t domain, uint32_t function, bool on);

// park.c: parking the program's threads while CUPTI's settings change. Begin and end may nest. They do nothing on the
// program's threads.
void ww_park_begin(void);
void ww_park_end(void);
void ww_park_pass(const struct nv_api_call *call);
bool ww_park_has_threads(void); // whether a parked thread has not gone on yet

// clock.c: CUPTI's clock. Every function but ww_clock_put may call CUPTI, so its caller must not hold a lane's lock.
void ww_clock_setup(bool default_clock);
struct ww_clock ww_clock_pair(void);
void ww_clock_put(const struct ww_clock *pair); // needs the activity lane's lock
uint64_t ww_clock_now(void);
void ww_clock_undo_step(void); // runs on the agent's thread

// spans.c: the time spans in which the process was traced.
void ww_span_edge(bool on, bool from_start);
bool ww_span_touches(uint64_t start, uint64_t end); // needs the activity lane's lock
bool ww_span_is_open(void);
void ww_spans_forget(void); // CUPTI has no more records, and its clock may be another after the next attachment

// launches.c: counting launch calls.
void ww_launches_watch(bool runtime); // watches the kernel launches of the runtime or of the driver
void ww_launches_note(const struct nv_api_call *call);
void ww_launches_start(void);
void ww_launches_stop(void);
void ww_launches_take(struct ww_switch *r); // stops and reports the count, if one was started

// streams.c: the order in which GPU work runs.
void ww_streams_note(const struct ww_work *work, const char *name); // needs the activity lane's lock
bool ww_streams_overtook(void); // whether a kernel may have been waiting for a later launch
bool ww_streams_are_settled(void);
void ww_streams_unsettle(void);
void ww_streams_forget_times(void);

// stacks.c: sending each call stack once.
struct ww_bytes {
  const void *at;
  size_t length;
};
// The contents of a ww_symbol record.
struct ww_description {
  uint32_t kind, format;
  uint64_t value;
  struct ww_bytes name, file, data;
};
struct ww_stack_frame {
  uint64_t key; // identifies the frame's symbol, and is never used for another symbol
  uint32_t offset;
  const void *source; // is for describe
  // This is called only for a new symbol, and returns false if the symbol cannot be read. It runs under the program
  // lane's lock, so it must take no lock, not even the dynamic loader's. The bytes must stay valid until its next call.
  bool (*describe)(const struct ww_stack_frame *frame, struct ww_description *d);
};
struct ww_stack_builder {
  uint32_t caller; // the ID of the stack from which the outermost frame was called, or 0
  uint32_t count;
  bool truncated; // outer frames are missing
  struct ww_stack_frame frames[WW_MAX_FRAMES]; // from the innermost
};
static inline void ww_stack_clear(struct ww_stack_builder *b) {
  b->caller = 0;
  b->count = 0;
  b->truncated = false;
}
// Adds the next outer frame. If there is no room, it marks the stack as truncated and returns false.
static inline bool ww_stack_add(struct ww_stack_builder *b, struct ww_stack_frame frame) {
  if (b->count < WW_MAX_FRAMES) b->frames[b->count++] = frame;
  else b->truncated = true;
  return !b->truncated;
}
uint32_t ww_stack_id(const struct ww_stack_builder *b); // returns 0 if the stack is empty or could not be sent

// threads.c: the state of each thread whose stacks are captured.
// This leaves room in a stack for the operators between the Python frames.
enum { WW_MAX_PYTHON_FRAMES = WW_MAX_FRAMES - 64 };
// What the sampler knows about a thread.
struct ww_sampling {
  struct ww_sample sample; // the open span, if its stack is not 0
  uint64_t hash;           // of the open span's frames
  uint64_t calls;          // the thread's calls at the last visit
  uint64_t sampled_ns;     // the time of the last sample since then, or 0
  uint64_t changed_ns;     // the time of the last call or change of stack
  struct ww_read_plan *plan;
};
struct ww_thread {
  uint32_t tid;
  pthread_t handle;
  // The thread writes these fields, and other threads may read them.
  _Atomic uintptr_t python_state; // its PyThreadState at the last capture, which may have been freed since, or 0
  _Atomic uint64_t calls;         // changes at each start and end of a CUDA call, and is odd during a call
  _Atomic uint64_t returned_ns;   // the end of the last CUDA call
  _Atomic uint64_t next_call_ns;  // the start of the first CUDA call since the sampler cleared this field
  // Only the thread itself uses these fields.
  struct ww_stack_builder stack;
  uintptr_t python_frames[WW_MAX_PYTHON_FRAMES]; // the identities of the frames that ww_python_frames last added
  struct ww_trail *trails;                       // is NULL until the thread calls ww_native_stack
  // The lock of ww_threads protects these fields.
  struct ww_thread *next;
  struct ww_torch_thread *torch; // is NULL until the thread runs an operator; the thread itself reads it without the lock
  struct ww_sampling sampling;
};
// The list of threads. A thread is not freed while the lock is held. The lock comes before a lane's lock.
struct ww_threads {
  pthread_mutex_t lock;
  struct ww_thread *first;
};
extern struct ww_threads ww_threads;
void ww_thread_end_sample(struct ww_thread *thread); // writes the open span; needs the lock of ww_threads
void ww_threads_setup(void);
extern __thread struct ww_thread *ww_self; // is NULL until the thread calls ww_this_thread
struct ww_thread *ww_this_thread(void); // returns NULL if there is no memory for it

#include "native.h"

#include "frameworks.h"

// origins.c: the stacks of CUDA calls.
void ww_origins_request(const char *function_prefixes);
bool ww_origins_setup(bool at_once); // returns whether the collector has requested stacks
void ww_origins_watch_runtime_launches(void); // must be called before tracing is first switched off
uint32_t ww_current_stack(void); // returns the ID of the calling thread's stack, or 0
void ww_origins_note(uint32_t domain, const struct nv_api_call *call);
uint32_t ww_stack_of_call(uint32_t correlation);
void ww_origins_xla_push(const char *title, uint64_t depth); // follows the ranges in XLA's domain
void ww_origins_xla_pop(uint64_t depth);

// graphs.c: the origins of the nodes of CUDA graphs.
void ww_graphs_setup(bool stacks, bool duty);
uint64_t ww_graphs_captures(void); // returns the number of starts and ends of captures so far
void ww_graphs_note_capture(const struct nv_api_call *call);
void ww_graphs_note_instantiation(const struct nv_api_call *call);
void ww_graphs_note_conditional_node(void);
void ww_graphs_note_node(uint32_t event, const struct nv_graph_event *graph);

// memory.c: allocations of GPU memory.
void ww_memory_setup(void);
void ww_memory_note(uint32_t domain, uint32_t id, const struct nv_api_call *call);

// tracing.c: switching CUPTI's activity kinds on and off.
int ww_tracing_enable_kernels(void); // returns 0 or CUPTI's error
void ww_tracing_setup(uint32_t flags, const char *prefixes, bool at_once);
// With keep, CUPTI goes on recording GPU work during a pause, and the collector drops those records.
void ww_tracing_switch(bool calls, bool work, bool keep);
void ww_tracing_end(void); // switches everything off, before CUPTI is detached
bool ww_tracing_lacks_peers(void); // returns whether peer-to-peer copy records are off until ww_tracing_add_peers
void ww_tracing_add_peers(void);
const char *ww_traced_call(uint32_t kind, uint32_t function); // returns the call's name, or NULL if it is not traced

// translate.c: converting CUPTI's records to wire records. The caller holds the activity lane's lock.
extern _Atomic uint64_t ww_launch_records; // counts the records of GPU work and of traced calls, even in a pause
void ww_translate(const uint8_t *record, uint32_t kind, uint8_t state);
void ww_release(const uint8_t *record, uint32_t kind); // frees a record's extra data, once CUPTI has returned it
bool ww_has_times(const uint8_t *record, uint32_t kind);

// peek.c: reading buffers that CUPTI still holds. The caller of ww_peek holds the activity lane's lock.
#define WW_INCOMPLETE 0x80000000u // CUPTI sets this bit in a record's kind until the record is complete
struct ww_buffer {
  uint8_t *data;
  size_t size;
  struct ww_buffer *next;
  uint64_t unsent_since; // the time of the first flush that left records in the buffer, or 0
  uint32_t first_kind;   // the kind of the first record, once it has been seen
  bool lost;             // another tool appears to have freed the data
  // The state of ww_peek: three offsets into data, and a bitmap with one bit for every 8 bytes of data.
  size_t first_unsent, announced, written;
  uint8_t sent[];
};
void ww_peek_setup(void);
bool ww_peek(struct ww_buffer *b); // returns whether records remain that it could not read
static inline bool ww_bit(const uint8_t *bitmap, size_t offset) { return bitmap[offset / 64] >> offset / 8 % 8 & 1; }

// buffers.c: the activity buffers that CUPTI fills.
void ww_buffers_setup(bool peek);
void ww_buffer_request(uint8_t **buffer, size_t *size, size_t *max_records);
void ww_buffer_complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);
void ww_flush(bool last);
bool ww_buffers_drain(void); // flushes, and returns whether all the work that has records is over
bool ww_buffers_taken_over(void);

// control.c: deciding when the process is traced.
void ww_control_start_paused(void); // announces that the process is paused, ahead of ww_control_begin
void ww_control_begin(bool capture_api, bool on);
void ww_control_end(void); // CUPTI is about to be detached
bool ww_control_can_detach(void);
void ww_control_stay_attached(void);
void ww_control_count(bool on); // starts or stops counting the launches before a window
void ww_control_update(void); // applies the collector's control block
void ww_control_capture(bool on);
void ww_control_peers(void); // the process is about to become able to make peer-to-peer copies
void ww_control_serving_request(bool on);
void ww_control_measuring(int change);
void ww_control_replaying(int change, uint32_t correlation);
void ww_control_batching(int change); // only API calls are traced during a batch

// profiler.c: CUPTI's range profiler on one context. After an error, these functions only end what was begun.
struct ww_profiler {
  void *context, *object;
  uint8_t *setup, *image, *entries; // each entry describes one range of the counter data image
  size_t image_bytes, entry_bytes;
  uint32_t batch, entry_count;
  bool user_range, started, pushed;
  int error;
  const char *failed; // the name of the function that returned the error
};
// Takes ownership of setup, which is the data of the answer to SETUP.
void ww_profiler_open(struct ww_profiler *p, void *context, bool user_range, const struct ww_message *answer,
                      uint8_t *setup);
void ww_profiler_start(struct ww_profiler *p);
bool ww_profiler_stop(struct ww_profiler *p); // returns whether that was the last pass
void ww_profiler_describe(struct ww_profiler *p, struct ww_measurement m, const char *symbol); // adds an entry
void ww_profiler_decode(struct ww_profiler *p);
void ww_profiler_empty(struct ww_profiler *p);
void ww_profiler_close(struct ww_profiler *p);

// measure.c: serving a profile request.
void ww_measure_update(void); // runs on the agent's thread, and once when CUPTI is attached
bool ww_measure_is_idle(void);
void ww_measure_launch(const struct nv_api_call *call);
void ww_measure_range(bool open);
void ww_measure_context_ends(uint32_t ordinal, void *context);
void ww_measure_green_context(void); // the process is about to create a green context
void ww_measure_exit(void);          // runs on the agent's thread

#include "stalls.h"

// features.c: detecting CUDA features that CUPTI does not fully support.
void ww_features_watch(void);
void ww_features_note(const struct nv_api_call *call);

// gate.c: holding the program's threads at the exits of their CUDA calls. The callbacks use the first two functions, and
// the agent's thread uses the rest.
void ww_gate_note_graph_launch(const struct nv_api_call *call);
void ww_gate_pass(uint32_t domain, uint32_t function, const struct nv_api_call *call); // no CUPTI call may follow this
void ww_gate_note_attachment(void);
void ww_gate_await_unseen_launch(void); // must come between a late subscription and tracing
bool ww_gate_has_graph_threads(void); // whether several threads have launched graphs
bool ww_gate_watch(void); // enables a callback for every function, and returns false if it had done so already
void ww_gate_arm(void);   // from now on, a thread that ends a call is held. The first one wakes the agent's thread
void ww_gate_await_thread(uint64_t deadline);
bool ww_gate_is_holding(void);
bool ww_gate_has_calls(void); // whether a thread has entered a call and has not been seen to leave it
bool ww_gate_is_open(void); // a thread opens the gate by itself when it has been held for too long
enum ww_obstacle ww_gate_obstacle(void);
bool ww_gate_commit(void); // returns false if the gate has opened. Otherwise it stays closed until ww_gate_remove
uint32_t ww_gate_correlation(void); // returns the highest correlation ID since ww_gate_watch
void ww_gate_open(void);
void ww_gate_remove(void);
bool ww_gate_await_release(void); // returns false if a held thread has still not gone on, so that CUPTI must not be attached

// detach.c: detaching CUPTI.
bool ww_detach_update(void); // makes an attempt if one is due, and returns whether CUPTI has been detached
void ww_detach_cancel(void);

// attach.c: subscribing to CUPTI, and dispatching its callbacks. The first two functions must be called in that order.
// Each returns 0 or CUPTI's error. After an error, why holds a description or the name of the tool that has CUPTI.
int ww_subscribe(uint32_t flags, char *why);
int ww_start_tracing(uint32_t flags, const char *prefixes, char *why);
void ww_initialize_cupti(void); // attaches and detaches it, before the program has a context

// watch.c: tracking the NVTX ranges that the collector named. A key identifies one open range.
void ww_range_opens(const char *domain, const char *name, uint64_t key);
void ww_range_closed(uint64_t key);

// utf8.c: converting NVTX's wide strings.
char *ww_from_wide(const wchar_t *wide); // returns UTF-8 that the caller frees, or NULL

// untrusted.c: reading memory that the program has described through NVTX, without a fault.
struct ww_untrusted {
  uintptr_t stack_from, stack_until, page; // what is known to be readable
};
struct ww_untrusted ww_untrusted_begin(void); // is valid until the NVTX call returns
bool ww_untrusted_copy(struct ww_untrusted *u, void *to, uintptr_t from, size_t bytes); // copies at most a page
uint64_t ww_untrusted_number(struct ww_untrusted *u, uintptr_t from, size_t bytes);     // gives 0 if it fails
// Returns the number of elements before the first that is zero or unreadable, up to limit.
size_t ww_untrusted_length(struct ww_untrusted *u, uintptr_t from, size_t unit, size_t limit);
// Returns UTF-8 that the caller frees, from a string of at most limit code units.
char *ww_untrusted_text(struct ww_untrusted *u, uintptr_t from, size_t unit, size_t limit);

// schemas.c: the schemas and enums of NVTX's payload extension.
enum { WW_MAX_SCHEMA_ENTRIES = 128 };
struct ww_schema {
  size_t domain;
  uint64_t id;
  size_t max_alignment;
  size_t enum_bytes; // the size of an enum, each of whose entries has a name, and its value as the detail
  bool has_message;
  size_t entry_count;
  struct nv_nvtx_entry entries[];
};
uint64_t ww_payload_id(uint64_t chosen); // returns the ID that the program chose, or a new ID if chosen is 0
uint64_t ww_schema_register(size_t domain, const struct nv_nvtx_schema *schema); // returns the schema's ID
uint64_t ww_enum_register(size_t domain, const struct nv_nvtx_enum *type);       // returns the enum's ID
const struct ww_schema *ww_schema_find(size_t domain, uint64_t id);
const struct ww_schema *ww_enum_find(size_t domain, uint64_t id);

// payload.c: decoding payloads.
struct ww_arguments {
  uint32_t used;
  uint8_t bytes[WW_MAX_ARGUMENT_BYTES]; // as they follow a ww_marker
};
// Appends the payloads' arguments, unless to is NULL. Returns the event's name as UTF-8 that the caller frees, or NULL
// if the payloads have no name.
char *ww_payload_decode(size_t domain, const struct nv_nvtx_payload *payloads, size_t count, struct ww_arguments *to);

// nvtx.c: the entry points that NVTX calls. No other file uses it.

#include "events.h"

// inject.c: the entry point that the driver calls, and the agent's thread. No other file uses it.

#endif
