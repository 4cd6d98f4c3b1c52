// Detecting CUDA features that CUPTI does not fully support. The agent has a callback on the function that sets up each
// feature, so launches have no extra overhead. The collector decides what to do about the feature.
#include "agent.h"

// The runtime's functions are watched too, because CUPTI can stop calling back for the driver calls inside them once
// tracing has been switched off and on. The older forms of cuGraphInstantiate take no flags.
#define INSTANTIATE "cuGraphInstantiateWith\ncudaGraphInstantiateWith\ncudaGraphInstantiate_v12\n"
#define CONDITIONAL "cuGraphConditionalHandleCreate\ncudaGraphConditionalHandleCreate\n"
#define GREEN_CONTEXT "cuGreenCtxCreate\ncudaGreenCtxCreate\n"

void ww_features_watch(void) { ww_cupti_watch(WW_WATCH_FEATURES, INSTANTIATE CONDITIONAL GREEN_CONTEXT, true); }

static bool is_for_device_launch(const struct nv_api_call *call) {
  if (strstr(call->function, "WithParams"))
    return ((const struct nv_instantiate_with *)call->parameters)->options->flags & NV_INSTANTIATE_DEVICE_LAUNCH;
  return ((const struct nv_instantiate *)call->parameters)->flags & NV_INSTANTIATE_DEVICE_LAUNCH;
}

void ww_features_note(const struct nv_api_call *call) {
  bool succeeded = call->site != NV_API_ENTER && !*call->result;
  if (strstr(call->function, "GreenCtxCreate")) {
    if (call->site == NV_API_ENTER) ww_measure_green_context();
  } else if (strstr(call->function, "GraphConditional")) {
    ww_graphs_note_conditional_node();
    if (succeeded) ww_report_feature(WW_CONDITIONAL_NODE);
  } else if (succeeded && is_for_device_launch(call)) {
    ww_report_feature(WW_DEVICE_GRAPH);
  }
}
