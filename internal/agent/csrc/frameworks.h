// The sections of agent.h for Python and the frameworks.
#ifndef WW_FRAMEWORKS_H
#define WW_FRAMEWORKS_H

// loaded.c: finding a library that the program has loaded, even with RTLD_LOCAL.
struct ww_search {
  const char *prefixes;     // of the library's file name, as for ww_has_prefix
  unsigned long long loads; // the loader's count of loaded libraries at the last search
  atomic_bool busy;
};
// If libraries were loaded since the last search and one of them matches, this passes its handle to examine and returns
// the result. The library then stays loaded. While one thread searches, the others return false at once.
bool ww_search_libraries(struct ww_search *search, bool (*examine)(void *library));

// python_reader.c: reading memory that may have been freed, without the risk of a fault.
enum { WW_READER_BLOCKS = 512, WW_READER_BLOCK_BYTES = 512 };
// A reader keeps copies of the blocks that it has read. It starts zeroed, and only one thread may use it at a time.
struct ww_reader {
  bool failed; // a read has failed since the last restart
  uint32_t count;
  uintptr_t addresses[WW_READER_BLOCKS];
  bool used[WW_READER_BLOCKS];
  uint16_t slots[2 * WW_READER_BLOCKS]; // a hash table of indexes, which count from 1
  uint8_t blocks[WW_READER_BLOCKS][WW_READER_BLOCK_BYTES];
  uint8_t text[WW_MAX_SYMBOL_PART]; // is scratch space for the reader's user
};
// The blocks that one pass of a reader used. The next pass over the same objects will probably need them again.
struct ww_read_plan {
  uint32_t count;
  uintptr_t addresses[WW_READER_BLOCKS];
};
bool ww_safe_read(void *to, uintptr_t from, size_t size);
int ww_safe_read_refusal(void); // returns the error with which process_vm_readv was refused, or 0
// Forgets every copy. If plan is not NULL, its blocks are then read in one system call.
void ww_reader_restart(struct ww_reader *r, const struct ww_read_plan *plan);
void ww_reader_save_plan(const struct ww_reader *r, struct ww_read_plan *plan);
void ww_reader_copy(struct ww_reader *r, void *to, uintptr_t from, size_t size); // gives zeros if it fails
// These three functions use plain loads if r is NULL.
static inline uintptr_t ww_load_word(struct ww_reader *r, uintptr_t at) {
  if (!r) return __atomic_load_n((const uintptr_t *)at, __ATOMIC_RELAXED);
  uintptr_t value;
  ww_reader_copy(r, &value, at, sizeof value);
  return value;
}
static inline int32_t ww_load_int(struct ww_reader *r, uintptr_t at) {
  if (!r) return *(const int32_t *)at;
  int32_t value;
  ww_reader_copy(r, &value, at, sizeof value);
  return value;
}
static inline uint8_t ww_load_byte(struct ww_reader *r, uintptr_t at) {
  if (!r) return *(const uint8_t *)at;
  uint8_t value;
  ww_reader_copy(r, &value, at, sizeof value);
  return value;
}

// python_layouts.c: where each version of CPython keeps what the agent reads.
// The fields are offsets in bytes, unless a comment says otherwise. A field that a version does not need is 0.
struct ww_python_layout {
  uint32_t minor; // the version
  bool free_threaded;
  struct {
    uint32_t type, size, basic_size, members; // the last two are in type objects
  } object;
  struct {
    uint32_t finalizing;
  } runtime;
  struct {
    uint32_t threads, gc, collecting; // collecting is within gc
  } interpreter;
  struct {
    uint32_t next, interpreter, id, native_id, status;
    uint32_t frame, c_frame; // if there is a c_frame, frame is within what it points to
  } thread;
  struct {
    uint32_t previous, code, instruction, owner, bytecode_index;
    uint32_t state, executing; // executing is a value of state
  } frame;
  struct {
    uint32_t size; // the type's basic size, which from 3.11 is also the offset of the bytecode
    uint32_t file, name, qualified_name, line_table, first_line, version, first_traceable, bytecodes;
  } code;
  struct {
    uint32_t hash, state, ascii_data, compact_data;
    uint32_t kind_bit; // the position in state of 3 bits of kind, which the bits "compact" and "ascii" follow
  } string;
  struct {
    uint32_t hash, data;
  } bytes;
};
// The positions, within _Py_DebugOffsets, of the offsets that have the same names in ww_python_layout.
struct ww_python_debug_offsets {
  uint32_t finalizing, threads, gc, collecting;
  uint32_t next, interpreter, id, native_id, status, frame;
  uint32_t previous, code, instruction, owner, bytecode_index;
};
enum {
  WW_PYTHON_OWNED_BY_GENERATOR = 1,
  WW_PYTHON_FIRST_SHIM_OWNER = 3, // a frame with this or a higher owner marks a call from C
  WW_PYTHON_ACTIVE = 0x10,        // the bit of a thread's status that is set while the thread may run Python code
  WW_PYTHON_BYTECODE_ENTRIES = 8, // the offset of the pointers in a code object's array of per-thread bytecode
  WW_PYTHON_DEBUG_FREE_THREADED = 16,
  // Before 3.13, the garbage collector's state has a pointer to its own youngest generation.
  WW_PYTHON_GC_YOUNGEST = 24,
  WW_PYTHON_GC_YOUNGEST_POINTER = 96,
};
bool ww_python_layout_of(uint32_t minor, bool free_threaded, struct ww_python_layout *layout);
const struct ww_python_debug_offsets *ww_python_debug_offsets_of(uint32_t minor); // returns NULL before 3.13

// python_runtime.c: finding the process's interpreter, and checking its layout.
enum ww_python_trust {
  WW_PYTHON_ABSENT,
  WW_PYTHON_UNKNOWN,
  WW_PYTHON_TYPES_CHECKED, // from here on, ww_python is filled in, and a ww_reader may be used with it
  WW_PYTHON_THREAD_CHECKED,
  WW_PYTHON_FRAMES_CHECKED,
};
struct ww_python {
  _Atomic int trust;
  struct ww_python_layout layout;
  uintptr_t runtime, code_type, string_type, bytes_type;
  // None of these functions needs the GIL. The last two are NULL from 3.12 on.
  uintptr_t (*this_thread_state)(void);
  uintptr_t (*main_interpreter)(void);
  int (*is_finalizing)(void);
  uintptr_t (*gil_holder)(void);
  intptr_t (*hash_bytes)(const void *bytes, intptr_t length);
  char version[32];
};
extern struct ww_python ww_python;
void ww_python_find(void);
bool ww_python_find_loaded(void); // looks among the libraries that were loaded since, and returns whether it found one
void ww_python_distrust(const char *what); // reports, once, that this part of the interpreter is not as expected

// python_code.c: the identity and the contents of code objects.
uint64_t ww_python_hash_code(struct ww_reader *r, uintptr_t code); // is the slow path of ww_python_code_key
static inline uint64_t ww_python_content_key(struct ww_reader *r, uintptr_t code, uint64_t file_hash, uint64_t name_hash,
                                             uint64_t table_hash) {
  uint32_t first_line = (uint32_t)ww_load_int(r, code + ww_python.layout.code.first_line);
  return ww_hash(ww_hash(first_line, file_hash), table_hash + name_hash * WW_GOLDEN_RATIO);
}
// Returns a key that no code object with other contents has. If r is NULL, the calling thread must be running the code.
//
// The address is no identity, because it is reused at once. The key comes from the hashes that Python caches in the
// code's file name, name and line table. From 3.12 on, a serial number makes up for hashes that are not cached.
static inline uint64_t ww_python_code_key(struct ww_reader *r, uintptr_t code) {
  const struct ww_python_layout *l = &ww_python.layout;
  uint64_t file = ww_load_word(r, ww_load_word(r, code + l->code.file) + l->string.hash);
  uint64_t table = ww_load_word(r, ww_load_word(r, code + l->code.line_table) + l->bytes.hash);
  uint32_t version = l->code.version ? (uint32_t)ww_load_int(r, code + l->code.version) : 0;
  if (version) return ww_hash(ww_hash(code, file), table + version * WW_GOLDEN_RATIO);
  uint64_t name = ww_load_word(r, ww_load_word(r, code + l->code.qualified_name) + l->string.hash);
  if (file == UINT64_MAX || table == UINT64_MAX || name == UINT64_MAX) return ww_python_hash_code(r, code);
  return ww_python_content_key(r, code, file, name, table);
}
// These two functions describe a frame whose source is a code object. The second allows for the code to be gone.
bool ww_python_describe(const struct ww_stack_frame *frame, struct ww_description *d);
bool ww_python_describe_if_alive(const struct ww_stack_frame *frame, struct ww_description *d);

// python.c: the Python frames of a thread.
// A frame's identity is its address. Two frames that exist at the same time have different identities.
//
// Adds the calling thread's frames, up to WW_MAX_PYTHON_FRAMES, and returns whether there were any. It also sets the
// thread's python_state and python_frames.
bool ww_python_frames(struct ww_thread *thread, struct ww_stack_builder *b);
// Returns the identity of the calling thread's innermost frame, or 0. It also sets the thread's python_state.
uintptr_t ww_python_current_frame(struct ww_thread *thread);
// Is a faster test of whether a frame is still the innermost. The frame must not have returned.
bool ww_python_is_current_frame(const struct ww_thread *thread, uintptr_t frame);
struct ww_python_place {
  uintptr_t identity, code;
  uint64_t key;
  uint32_t offset;
};
struct ww_python_stack {
  uint32_t count;
  bool truncated;
  bool collecting; // the thread is running the cyclic garbage collector
  struct ww_python_place places[WW_MAX_PYTHON_FRAMES]; // from the innermost
};
// Reads the stack of any thread, given its python_state and its pthread_t, and returns false if the result is visibly
// torn. The thread may be running or gone. The caller restarts the reader first.
bool ww_python_read_stack(struct ww_reader *r, uintptr_t state, pthread_t thread, struct ww_python_stack *stack);
// A thread that runs while it is read can leave a stack that never existed. This keeps only the outer frames that a
// later reading agrees with, and returns false if there are none.
bool ww_python_keep_common(struct ww_python_stack *stack, const struct ww_python_stack *second);
void ww_python_add_stack(const struct ww_python_stack *stack, struct ww_stack_builder *b);
uintptr_t ww_python_main_state(struct ww_reader *r, pthread_t *thread); // is for the process's first thread, or 0

// sampler.c: sampling the Python stacks of threads that are between CUDA calls.
void ww_sampler_note_call(struct ww_thread *thread, bool entering); // runs on the calling thread
// These two functions run on the agent's thread. The first starts or wakes the sampler if it has work to do.
void ww_sampler_update(void);
void ww_sampler_finish(void);

// torch_library.c: checking the layout of PyTorch's RecordFunction, and registering callbacks for it.
// A record is a RecordFunction, which PyTorch creates for each operator, autograd node and record_function scope.
enum { WW_TORCH_FUNCTION = 0, WW_TORCH_BACKWARD_FUNCTION = 1, WW_TORCH_USER_SCOPE = 7 }; // values of at::RecordScope
struct ww_torch {
  const char *(*name)(const void *record);
  bool (*is_async)(const void *record);
  uint64_t (*thread_number)(void); // PyTorch's own number for the calling thread
  uint64_t (*next_sequence)(void); // the sequence number of the next autograd node that the calling thread creates
  int (*backward_pass)(void);      // the ID of the pass that the calling thread works on, or -1
  struct {
    uint32_t scope, thread, sequence, forward_thread;
  } offsets; // within a record
  _Atomic enum { WW_LINKS_UNKNOWN, WW_LINKS_PROBED, WW_LINKS_CONFIRMED } links; // the trust in the last two offsets
};
extern struct ww_torch ww_torch;
static inline uint64_t ww_torch_word(const void *record, uint32_t offset) {
  return ww_load_word(NULL, (uintptr_t)record + offset);
}
// These have the C++ types RecordFunctionCallback::StartCallback and EndCallback.
struct ww_torch_callbacks {
  void (*start)(void);
  void (*end)(const void *record, void *context);
};
enum ww_registration { WW_TRY_LATER, WW_REGISTERED, WW_UNSUPPORTED };
enum ww_registration ww_torch_register(void *library, struct ww_torch_callbacks callbacks);
void ww_torch_distrust_links(void);
// Which records get callbacks. Records that have started still get their end callback after a switch.
enum ww_followed { WW_FOLLOW_ALL, WW_FOLLOW_SCOPES_AND_NODES, WW_FOLLOW_NOTHING };
void ww_torch_follow(enum ww_followed followed);
enum ww_followed ww_torch_followed(void);

// torch_autograd.c: the stacks outside autograd nodes.
// A node is identified by PyTorch's number for the thread that created it, and by its sequence number.
void ww_autograd_remember(uint64_t thread, uint64_t first_sequence, uint64_t end_sequence, uint32_t stack);
uint32_t ww_autograd_forward_stack(uint64_t thread, uint64_t sequence); // returns 0 if it is unknown
// Returns the stack of the only other thread that is waiting in backward() or grad(), or 0.
uint32_t ww_autograd_waiting_stack(const struct ww_thread *self);

// torch_stack.c: placing a thread's open records between its Python frames.
enum { WW_MAX_RECORDS = WW_MAX_FRAMES - WW_MAX_PYTHON_FRAMES, WW_SCOPE_ANCHORS = 8, WW_RECORD_NAME_BYTES = 160 };
#define WW_NODE_PREFIX "autograd::engine::evaluate_function: "
struct ww_record {
  const void *address; // is only an identity, because another thread can end and free the record
  uintptr_t frame;     // the identity of the innermost Python frame at the start, or 0
  uint64_t key;        // of the symbol, or 0 until the record is first needed
  uint32_t kind;       // WW_OPERATOR, WW_SCOPE or WW_BACKWARD, or 0 if stacks leave the record out
  uint32_t forward;    // the stack that created an autograd node, or 0
  const char *builtin; // the name of a built-in operator, which is never freed and is copied only if it is needed
  char name[WW_RECORD_NAME_BYTES];
  // The frames that open a scope return before it ends. So a scope keeps the number of Python frames at its start, and
  // hashes that identify the innermost of those calls.
  uint32_t depth;
  uint64_t anchors[WW_SCOPE_ANCHORS];
};
static inline void ww_record_set_name(struct ww_record *r, const char *name) {
  size_t length = strnlen(name, sizeof r->name - 1);
  memcpy(r->name, name, length);
  r->name[length] = 0;
}
struct ww_torch_thread {
  uint64_t number;        // PyTorch's own
  uint64_t next_sequence; // at the last callback
  _Atomic bool is_worker; // the thread has run an autograd node outside any Python frame
  int pass;               // the backward pass for which waiting_stack was read, or -1
  uint32_t waiting_stack;
  uint32_t starts;
  uint32_t calls_without_autograd; // CUDA calls since the thread last created or ran an autograd node
  // The records that have ended on other threads. The lock of ww_threads protects changes. The count can exceed the
  // array's length.
  _Atomic uint32_t ended_count;
  const void *ended[WW_MAX_RECORDS];
  uint32_t count;
  struct ww_record records[WW_MAX_RECORDS]; // in the order of their starts
  // This is scratch space.
  struct ww_stack_builder python;
  uint64_t call_hashes[WW_MAX_PYTHON_FRAMES];
};
void ww_torch_anchor_scope(struct ww_thread *thread, struct ww_record *scope);
// Adds the calling thread's Python frames and records, and sets the caller in a backward pass. It returns false if there
// are neither Python frames nor a caller.
bool ww_torch_add_stack(struct ww_thread *thread, struct ww_stack_builder *b);
uint32_t ww_torch_operator_stack(struct ww_thread *thread); // is the stack up to the innermost operator or node, or 0
uint64_t ww_torch_hash_scopes(struct ww_torch_thread *t); // identifies the open scopes

// torch_memo.c: remembering the operators of CUDA calls, so that steady inference needs no callback for each operator.
// Returns the stack of a call while operators have no callbacks, or 0. If the thread has Python frames, it leaves them in
// the thread's builder, and switches those callbacks on again for an unknown call.
uint32_t ww_memo_recall(struct ww_thread *thread, const struct nv_api_call *call);
// Takes the stack of a call while operators have callbacks, and may switch the operators' callbacks off.
void ww_memo_learn(struct ww_thread *thread, const struct nv_api_call *call, uint32_t stack);
void ww_memo_interrupt(void); // switches the operators' callbacks on, and starts the wait for a steady state again

// torch.c: following PyTorch's operators, scopes and autograd nodes.
void ww_torch_find(void);
void ww_torch_find_loaded(void); // looks among the libraries that were loaded since
// The callbacks switch themselves off during a long pause in tracing. The first function switches them on if tracing is
// on. The second does so in any case, and starts the pause's count again.
void ww_torch_update(void);
void ww_torch_wake(void);
bool ww_torch_frames(struct ww_thread *thread, struct ww_stack_builder *b); // is ww_torch_add_stack for any thread
uint32_t ww_torch_recall(struct ww_thread *thread, const struct nv_api_call *call); // is ww_memo_recall for any state

// xla.c: the operator that XLA is running, from its NVTX ranges. The caller passes only what is in XLA's domain.
#define WW_XLA_DOMAIN "TSL"
bool ww_xla_is_program_text(const char *text); // returns whether a registered string is HLO, which nothing reads
void ww_xla_note_schema(uint64_t id, const struct nv_nvtx_schema *schema);
void ww_xla_push(const char *registered_title, const struct nv_nvtx_payload *payload); // either may be NULL
void ww_xla_pop(void);
bool ww_xla_has_locations(void); // whether the calling thread's thunk says where it was traced
bool ww_xla_frame(struct ww_stack_builder *b); // adds the calling thread's operator, and returns whether it has one

#endif
