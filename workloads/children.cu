// children launches a graph with nested child graphs, some of which run in another order than they were added in.
//
// Truth: every kernel has a name of its own, which is in a comment on the line that captures it.
#include <cstdio>
#include <cstdlib>

#define CHECK(call) do { cudaError_t e = (call); if (e) { \
  fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(e)); exit(1); } } while (0)

__global__ void outer() {}
__global__ void added_first() {}
__global__ void added_second() {}
__global__ void after_child() {}
__global__ void left() {}
__global__ void right() {}

static cudaStream_t stream;

static void begin() { CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)); }

static cudaGraph_t end() {
  cudaGraph_t graph;
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

static cudaGraphNode_t add_child(cudaGraph_t parent, cudaGraph_t child) {
  cudaGraphNode_t node;
  CHECK(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, child));
  return node;
}

// Makes a child graph the next step of the capture.
static void capture_child(cudaGraph_t child) {
  cudaStreamCaptureStatus status;
  cudaGraph_t parent;
  CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &parent));
  cudaGraphNode_t node = add_child(parent, child);
#if CUDART_VERSION >= 13000
  CHECK(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1));
#else
  CHECK(cudaStreamUpdateCaptureDependencies(stream, &node, 1));
#endif
}

int main() {
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  begin();
  left<<<1, 1, 0, stream>>>(); // kernel: left
  cudaGraph_t left_graph = end();
  begin();
  right<<<1, 1, 0, stream>>>(); // kernel: right
  cudaGraph_t right_graph = end();

  begin();
  capture_child(left_graph);
  after_child<<<1, 1, 0, stream>>>(); // kernel: after_child
  capture_child(right_graph);
  added_first<<<1, 1, 0, stream>>>(); // kernel: added_first
  cudaGraph_t first = end();
  begin();
  added_second<<<1, 1, 0, stream>>>(); // kernel: added_second
  cudaGraph_t second = end();
  begin();
  outer<<<1, 1, 0, stream>>>(); // kernel: outer
  cudaGraph_t top = end();

  cudaGraphNode_t later = add_child(top, first), earlier = add_child(top, second);
#if CUDART_VERSION >= 13000
  CHECK(cudaGraphAddDependencies(top, &earlier, &later, nullptr, 1));
#else
  CHECK(cudaGraphAddDependencies(top, &earlier, &later, 1));
#endif
  cudaGraphExec_t exec;
  CHECK(cudaGraphInstantiate(&exec, top, 0));
  for (int i = 0; i < 10; i++) CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
}
