// replay is a server with many CUDA graphs on a busy host. It builds its graphs once and launches them in turn, so a graph
// that is launched while a profiler attaches is not launched again for a while. Its thread often loses the CPU for tens of
// milliseconds, and other threads make a CUDA call now and then.
//
//   replay SECONDS [OTHER_THREADS=0]
//
// It prints "right" if every call succeeded and every kernel ran.
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <pthread.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define CHECK(call) do { cudaError_t e = (call); if (e) { \
  fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(e)); _Exit(1); } } while (0)

__device__ unsigned long long counted;
__global__ void bump() { atomicAdd(&counted, 1); }

using Clock = std::chrono::steady_clock;
const int kGraphs = 512, kNodes = 20, kPreemptedUs = 60000;
static std::atomic<bool> done;

static cudaGraphExec_t build(cudaStream_t s) {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(s, cudaStreamCaptureModeThreadLocal));
  for (int i = 0; i < kNodes; i++) bump<<<1, 1, 0, s>>>();
  CHECK(cudaStreamEndCapture(s, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph, 0));
  CHECK(cudaGraphDestroy(graph));
  return exec;
}

// A signal handler that sleeps stops a thread at any instruction, as the scheduler does.
static void preempt(pthread_t thread) {
  signal(SIGUSR2, [](int) { usleep(kPreemptedUs); });
  for (; !done; usleep(kPreemptedUs + rand() % (4 * kPreemptedUs))) pthread_kill(thread, SIGUSR2);
}

static void call_now_and_then() {
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  for (; !done; usleep(rand() % 200000)) CHECK(cudaEventQuery(event));
}

int main(int argc, char **argv) {
  auto end = Clock::now() + std::chrono::seconds(argc > 1 ? atoi(argv[1]) : 10);
  cudaStream_t s;
  CHECK(cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking));
  std::vector<cudaGraphExec_t> graphs(kGraphs);
  for (auto &graph : graphs) graph = build(s);
  std::vector<std::thread> others;
  others.emplace_back(preempt, pthread_self());
  for (int i = 0; i < (argc > 2 ? atoi(argv[2]) : 0); i++) others.emplace_back(call_now_and_then);
  unsigned long long launches = 0, n;
  while (Clock::now() < end) {
    CHECK(cudaGraphLaunch(graphs[launches++ % kGraphs], s));
    if (launches % 256 == 0) CHECK(cudaStreamSynchronize(s));
    int device; // Frameworks make such short calls between their launches.
    for (auto next = Clock::now() + std::chrono::microseconds(300); Clock::now() < next;) CHECK(cudaGetDevice(&device));
  }
  done = true;
  for (auto &thread : others) thread.join();
  CHECK(cudaStreamSynchronize(s));
  CHECK(cudaMemcpyFromSymbol(&n, counted, sizeof n));
  printf("kernels=%llu %s\n", n, n == launches * kNodes ? "right" : "WRONG");
  return n != launches * kNodes;
}
