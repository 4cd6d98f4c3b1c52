// The protocol between the agent and the collector. This header defines it. Package wire mirrors the header, and a test
// compares every size, offset and value.
//
// The two ends always come from one build, so nothing here is kept compatible.
#ifndef WW_WIRE_H
#define WW_WIRE_H

#include <stdatomic.h>
#include <stdint.h>

// The socket carries the start-up handshake, with one message in each packet. After that it carries the messages of
// profile requests, and lets each end see that the other has exited.
enum ww_message_type {
  // From the agent.
  WW_HELLO = 1, // answered by WELCOME
  WW_CUDA = 2,  // CUDA is starting; value is the driver's version, and code is 1 if MPS seems to be on. Commands follow
  WW_RESULT = 3, // answers LOAD and TRACE; code is 0 or an error, which text describes
  // From the collector.
  WW_WELCOME = 4, // carries the shared memory's descriptor; value is its number of chunks
  WW_LOAD = 5,    // load the CUPTI whose path is text; RESULT's value is its version
  WW_TRACE = 6,   // start tracing; value is ww_trace_flags, text the prefixes of the calls to trace
  WW_CHAIN = 7,   // start the other tool's injection library whose path is text
  WW_GO = 8,      // let the program go on
  WW_STACKS = 13, // once tracing starts, capture the stacks of the calls whose prefixes are text
  // From the agent, during a profile request. The value is the device's ordinal.
  WW_CHOOSE = 9,    // the bytes are a kernel's symbol, and none means a graph. RESULT's code is 1 to measure it
  WW_SETUP = 10,    // RESULT's bytes are the config image, whose size is RESULT's value, and then the
                    // NUL-terminated metric names. No bytes means a refusal. RESULT's code is the number
                    // of kernels that may share a counter data image. If it is over 1, kernels are not replayed
  WW_MEASURED = 11, // the bytes are code entries and then CUPTI's counter data image. An entry is a ww_measurement
                    // and its symbol, padded to a multiple of 8 bytes
  WW_ENDED = 12,    // the hardware is free again; code is 0, or CUPTI's error in the function named by text
};

enum ww_trace_flags {
  WW_TRACE_WHOLE_GRAPHS = 1,
  WW_TRACE_PEEK = 2,           // read finished records from buffers that CUPTI still holds
  WW_TRACE_KEEP_KERNELS = 4,   // never switch the records of kernels, copies and memsets off again
  WW_TRACE_CAPTURE_API = 8,    // trace only between cuProfilerStart and cuProfilerStop
  WW_TRACE_LATE = 16,          // attach CUPTI only when it is needed, since even an idle CUPTI slows launches
  WW_TRACE_ONE_GPU = 32,       // the host has no second GPU
  WW_TRACE_DEFAULT_CLOCK = 64, // register no timestamp callback unless the wall clock steps
  WW_TRACE_STALLS = 128,       // keep the line tables of cubins, for the devices that become WW_READY_FOR_STALLS
  WW_TRACE_COUNT = 256,        // count launches, for the windows of --duty
};

enum { WW_MAX_TEXT = 4096, WW_PACKET_BYTES = 32768, WW_MAX_RANGE_NAME = 1024 };

struct ww_message {
  uint32_t type;
  int32_t code;
  uint32_t value;
  uint32_t bytes;         // the number of bytes that follow, in separate packets
  char text[WW_MAX_TEXT]; // ends with a NUL
};

struct ww_measurement {
  uint64_t start;
  uint64_t end;
  uint32_t grid[3];
  uint32_t block[3];
  uint32_t passes; // the passes that ran; a range lacks some passes unless complete is 1
  uint32_t complete;
  uint32_t fewest_launches; // the fewest and the most launches in any one pass
  uint32_t most_launches;
  uint32_t symbol_bytes;
  uint32_t correlation; // the correlation ID of a kernel's launch
};

// Why a process is not being traced.
enum ww_pause {
  WW_UNPAUSED = 0,
  WW_STOPPED = 1,
  WW_OFF_DUTY = 2,
  WW_UNCAPTURED = 3,
  WW_MEASURING = 4, // measuring a range, whose counts tracing would raise, or anything in a running job
  WW_REPLAYING = 5, // replaying a kernel, for which CUPTI gives a record with no timestamps
  WW_COUNTING = 6,  // counting launches before a window; it is announced as WW_OFF_DUTY
  WW_ATTACHING = 7, // subscribed to CUPTI, ahead of counting; it is announced in the same way
};

enum ww_request_kind {
  WW_EACH_KERNEL = 1,  // measure count kernels after skip kernels, replaying each kernel for its passes
  WW_NAMED_RANGE = 2,  // measure the range count times after skip occurrences; each occurrence is one pass
  WW_NEXT_KERNELS = 3, // measure count launches after skip launches, as one range and one pass
};

// The control block, through which the collector controls the agent. After each change, the collector increments
// sequence and wakes the agent's thread, which waits on sequence as a futex.
struct ww_control {
  _Atomic uint32_t sequence;
  _Atomic uint32_t acknowledged; // written by the agent: the last sequence number that it has applied
  _Atomic uint32_t pause;
  _Atomic uint32_t request; // a unique number for each profile request, or 0. The next three fields describe it
  _Atomic uint64_t skip;
  _Atomic uint64_t count; // 0 is no limit
  _Atomic uint32_t kind;
  _Atomic uint32_t may_detach; // whether CUPTI is to be detached in WW_STOPPED and WW_OFF_DUTY. It never returns to 1
  // The collector sets these NVTX range names before it passes the memory to the agent, and never changes them.
  char capture_range[WW_MAX_RANGE_NAME];
  char measured_range[WW_MAX_RANGE_NAME];
};

// The shared memory is a ww_shared, then the chunks. A lane is a linked list of
// chunks with one writer at a time; lane i starts in chunk i.
enum {
  WW_LANE_ACTIVITY = 0, // records that CUPTI delivers, written in long batches
  WW_LANE_PROGRAM = 1,  // records from the program's own threads, which must not wait for those batches
  WW_LANES = 2,
  WW_MAX_DEVICES = 256,
  WW_MAX_NAMES = 16384,
  WW_MAX_SYMBOLS = 32768,
  WW_MAX_SYMBOL_PART = 40000, // bytes; a longer name, path or line table is cut short
  WW_MAX_STACKS = 4194304,
  WW_MAX_FRAMES = 320,
  WW_MAX_ARGUMENT_BYTES = 1024, // of one marker; the arguments that do not fit are left out
  WW_SHARED_BYTES = 4096,
  WW_CHUNK_BYTES = 131072,
};

struct ww_drops {
  _Atomic uint64_t records;
  _Atomic uint64_t bytes;
  _Atomic uint64_t first_ns; // the start of the latest unbroken run of drops
  _Atomic uint64_t last_ns;
};

enum ww_readiness { WW_READY = 1, WW_READY_FOR_STALLS = 2 };

struct ww_shared {
  struct ww_drops drops[WW_LANES];
  _Atomic uint64_t cupti_dropped;
  _Atomic uint64_t held_since_ns;         // CUPTI has kept unsent records since then, or 0
  _Atomic uint32_t finished;              // the agent has handed over everything
  _Atomic uint32_t detachments;           // how many times the agent has detached CUPTI
  _Atomic uint32_t ready[WW_MAX_DEVICES]; // a ww_readiness, once the collector's samplers are live on the device
  struct ww_control control;
};

struct ww_chunk {
  _Atomic uint32_t committed; // bytes of whole records in data
  _Atomic uint32_t next;      // 1 + the index of the lane's next chunk, once this one is closed
  _Atomic uint32_t taken;     // set by the agent, cleared by the collector
  uint32_t unused;
  uint8_t data[WW_CHUNK_BYTES - 16];
};

enum ww_record_type {
  WW_NAME = 1,
  WW_DEVICE = 2,
  WW_CONTEXT = 3,
  WW_WORK = 4,
  WW_CALL = 5,
  WW_MARKER = 6,
  WW_OVERHEAD = 7,
  WW_CLOCK = 8,
  WW_PROBLEM = 9,
  WW_SWITCH = 10,
  WW_SYMBOL = 11,
  WW_STACK = 12,
  WW_SAMPLE = 13,
  WW_CAPTURE = 14,
  WW_NODE = 15,
  WW_MEMORY = 16,
  WW_STALL_REASON = 17,
  WW_LINE_TABLE = 18,
  WW_STALLS = 19,
  WW_STALL_READ = 20,
  WW_INSTANTIATION = 21,
};

// Every record starts with this. Sizes are multiples of 8. Times are on
// CLOCK_MONOTONIC unless said otherwise.
struct ww_head {
  uint32_t type;
  uint32_t size;
};

// Defines or redefines a name for the rest of the lane. The bytes follow.
struct ww_name {
  struct ww_head head;
  uint32_t id; // below WW_MAX_NAMES; 0 is always the empty name
  uint32_t length;
};

// Identifies a device ordinal. It comes before the lane's first use of that ordinal.
struct ww_device {
  struct ww_head head;
  uint32_t ordinal;
  uint32_t major;
  uint32_t minor;
  uint32_t multiprocessors;
  uint32_t mps; // 1 if its contexts are shared through MPS
  uint32_t unused;
  uint8_t uuid[16];
  char name[128];
};

struct ww_context {
  struct ww_head head;
  uint64_t time;
  uint32_t ordinal;
  uint32_t context;
  uint32_t destroyed;
  uint32_t unused;
};

enum ww_work_kind { WW_KERNEL = 1, WW_COPY = 2, WW_MEMSET = 3, WW_GRAPH = 4 };

enum ww_work_state {
  WW_DELIVERED = 0,
  WW_FORCED = 1,  // delivered by the last flush, so zero times mean that it had not ended
  WW_PENDING = 2, // seen without timestamps in a buffer that CUPTI holds; it is sent again when it has them
};

struct ww_work {
  struct ww_head head;
  uint64_t start; // CUPTI's clock
  uint64_t end;
  uint64_t bytes;
  uint64_t node;
  uint32_t graph;
  uint32_t correlation;
  uint32_t ordinal;
  uint32_t context;
  uint32_t stream;
  uint32_t name;
  uint32_t grid[3];
  uint32_t block[3];
  uint32_t cluster[3];
  uint32_t static_shared;
  uint32_t dynamic_shared;
  uint32_t local;
  uint16_t registers;
  uint8_t kind;
  uint8_t state;
  uint8_t copy_kind; // these three fields hold CUPTI's enum values
  uint8_t from;
  uint8_t to;
  uint8_t unused;
};

struct ww_call {
  struct ww_head head;
  uint64_t start; // CUPTI's clock
  uint64_t end;
  uint32_t name;
  uint32_t tid;
  uint32_t correlation;
  uint32_t result;
  uint32_t stack;
  uint32_t unused;
};

enum ww_marker_kind { WW_PUSH = 1, WW_POP = 2, WW_START = 3, WW_END = 4, WW_MARK = 5, WW_THREAD_NAME = 6 };

// An NVTX call. The arguments from its payloads follow.
struct ww_marker {
  struct ww_head head;
  uint64_t time;
  uint64_t id; // the depth of a push or pop
  uint32_t tid;
  uint32_t name;
  uint32_t domain;
  uint32_t kind;
};

enum ww_argument_type { WW_SIGNED = 1, WW_UNSIGNED = 2, WW_FLOAT = 3, WW_ADDRESS = 4, WW_STRING = 5 };

// The bytes of its name and of its string follow, padded with zeros to a multiple of 8.
struct ww_argument {
  uint64_t bits; // a number, widened to 64 bits
  uint32_t type;
  uint16_t lengths[2];
};

enum ww_overhead_source { WW_FROM_CUPTI = 0, WW_FROM_STARTUP = 1, WW_FROM_FLUSH = 2 };

struct ww_overhead {
  struct ww_head head;
  uint64_t start; // on CUPTI's clock if the source is WW_FROM_CUPTI
  uint64_t end;
  uint32_t tid;
  uint32_t source;
  uint32_t cupti_kind;
  uint32_t unused;
};

// A reading of CUPTI's clock, taken between two readings of the monotonic clock.
struct ww_clock {
  struct ww_head head;
  uint64_t before;
  uint64_t cupti;
  uint64_t after;
};

// A change in whether the process is traced. It is in the activity lane, before the work that it concerns.
struct ww_switch {
  struct ww_head head;
  uint64_t time; // 0 if the process has been untraced since it started
  uint32_t pause;
  uint32_t replayed; // the correlation ID of a replayed launch, or 0
  uint64_t launches; // the launch calls in counted_ns, which ended at about this time
  uint64_t counted_ns;
};

enum ww_problem_kind {
  WW_CUPTI_SAYS = 1, // a notification from CUPTI; the name is its text
  WW_TAKEN_OVER = 2, // another profiler in the process took CUPTI's buffers
  WW_REFUSED = 3,    // a late start failed; the code and the name are what TRACE's RESULT would have had
  WW_GAVE_UP = 4,    // CUPTI had a fatal error and detached itself; the name is the error's text
  // The process has started to use a feature that CUPTI does not fully support.
  WW_DEVICE_GRAPH = 5, // a graph that can be launched from the device
  WW_CONDITIONAL_NODE = 6,
  WW_GREEN_CONTEXT = 7,
  // Stacks are incomplete. The name gives details.
  WW_TOO_MANY_STACKS = 8,
  WW_UNKNOWN_PYTHON = 9,
  WW_UNKNOWN_TORCH = 10,
  WW_CANNOT_SAMPLE = 11,
  // Stall reasons are incomplete.
  WW_NO_STALLS = 12,      // the code is CUPTI's error, or -1 for a missing function, and the name is the function
  WW_SECOND_CONTEXT = 13, // the code is the device's ordinal
  WW_STALLS_STUCK = 14,
  WW_TOO_MANY_LINES = 15,
  WW_STAYS_ATTACHED = 16, // the agent has stopped trying to detach CUPTI; the code is a ww_obstacle
};

enum ww_obstacle {
  WW_NO_OBSTACLE = 0,
  WW_RUNNING_WORK = 1,
  WW_GRAPH_THREAD_AWAY = 2, // the thread that launches graphs did not come to wait
  WW_LONG_CALL = 3,
  WW_OVERTAKING = 4, // a kernel may have been waiting for a later launch
  WW_GRAPH_THREADS = 5,
};

struct ww_problem {
  struct ww_head head;
  uint32_t kind;
  int32_t code;
  uint32_t name;
  uint32_t unused;
};

enum {
  WW_MAX_REASONS = 256,
  WW_MAX_LINE_BYTES = 8388608, // of all the line tables that the agent has not sent yet
};

// Names one of the counts that a device's PC samples have. It comes before the device's samples.
struct ww_stall_reason {
  struct ww_head head;
  uint32_t ordinal;
  uint32_t index;
  char name[128];
};

// The sections of a cubin that map instructions to lines.
enum { WW_PART_LINES, WW_PART_REL, WW_PART_RELA, WW_PART_SYMBOLS, WW_PART_NAMES, WW_LINE_PARTS };

// A piece of those sections, which are joined end to end. Its bytes follow.
struct ww_line_table {
  struct ww_head head;
  uint64_t crc; // CUPTI's checksum of the cubin
  uint32_t offset;
  uint32_t bytes;
  uint32_t lengths[WW_LINE_PARTS];
  uint32_t unused;
};

// PC samples of one function. Its counts follow.
struct ww_stalls {
  struct ww_head head;
  uint64_t crc;
  uint32_t ordinal;
  uint32_t name;
  uint32_t has_lines; // 1 if the cubin's line table has been sent, and the counts have offsets
  uint32_t unused;
};

struct ww_stall_count {
  uint64_t samples;
  uint32_t offset; // in the function
  uint32_t reason; // the index of a ww_stall_reason
};

// Ends one read of a device's PC samples, which are in the ww_stalls records since the last read.
struct ww_stall_read {
  struct ww_head head;
  uint64_t start; // the end of the last read
  uint64_t end;
  uint64_t samples; // includes those that the hardware dropped
  uint64_t dropped;
  uint32_t ordinal;
  uint32_t overflowed; // 1 if the hardware's buffer was full
};

// The remaining records are always in the program lane.

enum ww_symbol_kind {
  // A code object. Its data is its line table, value is its first line, and format is the interpreter's minor version.
  // A frame's offset is that of the current instruction in the bytecode, in bytes.
  WW_PYTHON_CODE = 1,
  // An executable or shared library, whose path is the file. A frame's offset is within the call instruction.
  // Its data is its build ID. Without a build ID, value is the file's modification time in nanoseconds, and format is
  // the low half of the file's size. Both are 0 if the file has been deleted.
  WW_LIBRARY = 2,
  // These have a name alone.
  WW_OPERATOR = 3,
  WW_SCOPE = 4,
  WW_BACKWARD = 5,
  WW_GARBAGE_COLLECTION = 6,
  // An operator of XLA, from its NVTX ranges. Its name is the thunk's title, a NUL and the module's title. Its file and
  // its data are the source locations of the module and of the thunk. A frame's offset is 1 if the thread has no
  // Python frames.
  WW_XLA_OPERATOR = 7,
};

// Defines or redefines a symbol for the stacks that follow. The bytes of its name, its file and its data follow.
struct ww_symbol {
  struct ww_head head;
  uint64_t key; // the agent's hash of the symbol
  uint64_t value;
  uint32_t id; // from 1, and below WW_MAX_SYMBOLS
  uint32_t kind;
  uint32_t format;
  uint32_t lengths[3];
};

struct ww_frame {
  uint32_t symbol;
  uint32_t offset;
};

// Defines a call stack. Its frames follow, from the innermost. IDs count up from 1, and ID 0 is no stack.
struct ww_stack {
  struct ww_head head;
  uint32_t id;
  uint32_t caller; // an earlier stack, from which the outermost frame was called
  uint32_t truncated;
  uint32_t unused;
};

// A span in which every sample of a thread found the same stack.
struct ww_sample {
  struct ww_head head;
  uint64_t start;
  uint64_t end;
  uint32_t tid;
  uint32_t stack;
};

// The start or the end of a graph's capture. Either can be reported twice.
struct ww_capture {
  struct ww_head head;
  uint64_t stream;
  uint32_t tid;
  uint32_t begins;
};

// The start or the end of a call that instantiates a graph. Either can be reported twice.
struct ww_instantiation {
  struct ww_head head;
  uint32_t tid;
  uint32_t begins;
};

// The creation of a graph node by a stack or, if original is not 0, as a copy of another node.
struct ww_node {
  struct ww_head head;
  uint64_t node;
  uint64_t original;
  uint32_t tid;
  uint32_t stack;
};

enum ww_memory_change {
  WW_ALLOCATE = 1,
  WW_ALLOCATE_MANAGED = 2,
  WW_ALLOCATE_POOLED = 3,
  WW_FREE = 4,
  // The virtual memory functions, which name a block by its handle.
  WW_CREATE_HANDLE = 5,
  WW_RETAIN_HANDLE = 6,
  WW_RELEASE_HANDLE = 7,
  WW_MAP = 8,
  WW_UNMAP = 9,
};

struct ww_memory {
  struct ww_head head;
  uint64_t time;
  uint64_t address;
  uint64_t handle;
  uint64_t bytes;
  uint32_t change;
  uint32_t correlation;
  uint32_t ordinal; // the last three fields are set only for a new block
  uint32_t context;
  uint32_t stack;
  uint32_t unused;
};

#endif
