// The origins of the nodes of CUDA graphs. The agent reports when captures start and end, the stack that creates each
// node, and which nodes are copies of others. The collector joins these to the nodes' work.
//
// This goes on while tracing is paused, because a graph that is captured then can be launched at any later time.
#include "agent.h"

static _Atomic uint64_t captures;
static _Atomic bool has_duty, has_conditional_nodes;

void ww_graphs_setup(bool stacks, bool duty) {
  has_duty = duty;
  ww_cupti_watch(WW_WATCH_CAPTURES,
                 "cuStreamBeginCapture\ncuStreamEndCapture\ncudaStreamBeginCapture\ncudaStreamEndCapture\n", true);
  if (!stacks || !ww_cupti.GetGraphNodeId) return;
  ww_cupti.EnableCallback(1, ww_cupti.subscriber, NV_DOMAIN_RESOURCE, NV_NODE_CREATED);
  ww_cupti.EnableCallback(1, ww_cupti.subscriber, NV_DOMAIN_RESOURCE, NV_NODE_CLONED);
  ww_cupti_watch(WW_WATCH_INSTANTIATIONS, "cuGraphInstantiate\ncudaGraphInstantiate\n", true);
}

uint64_t ww_graphs_captures(void) { return captures; }

void ww_graphs_note_capture(const struct nv_api_call *call) {
  bool begins = strstr(call->function, "Begin");
  if (call->site == NV_API_ENTER || (begins && *call->result)) return;
  captures++;
  // Graphs get their origins only while CUPTI is attached, so --duty treats a capture as a part of the start-up.
  if (has_duty) ww_streams_unsettle();
  uintptr_t stream = (uintptr_t)((const struct nv_capture *)call->parameters)->stream;
  // Each thread has its own default stream, under the same few handles.
  if (stream <= (uintptr_t)WW_PER_THREAD_STREAM) stream = (uintptr_t)ww_tid() << 1 | 1;
  struct ww_capture r = {WW_HEAD(WW_CAPTURE, r), .stream = stream, .tid = ww_tid(), .begins = begins};
  ww_put_locked(&ww_program, &r.head);
}

void ww_graphs_note_conditional_node(void) { has_conditional_nodes = true; }

// The collector takes every nested graph for a child graph, which the body of a conditional node is not.
void ww_graphs_note_instantiation(const struct nv_api_call *call) {
  struct ww_instantiation r = {WW_HEAD(WW_INSTANTIATION, r), .tid = ww_tid(), .begins = call->site == NV_API_ENTER};
  if (!r.begins || !has_conditional_nodes) ww_put_locked(&ww_program, &r.head);
}

void ww_graphs_note_node(uint32_t event, const struct nv_graph_event *graph) {
  struct ww_node r = {WW_HEAD(WW_NODE, r), .tid = ww_tid()};
  if (!graph || ww_cupti.GetGraphNodeId(graph->node, &r.node)) return;
  if (event == NV_NODE_CREATED) r.stack = ww_current_stack();
  else if (ww_cupti.GetGraphNodeId(graph->original, &r.original)) return;
  ww_put_locked(&ww_program, &r.head);
}
