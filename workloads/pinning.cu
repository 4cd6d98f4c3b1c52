// pinning launches kernels on one thread, while another makes CUDA calls that last tens of milliseconds, as a data loader
// does when it pins memory. Such a call can be under way when CUPTI is attached or detached.
//
//   pinning SECONDS
//
// It prints "right" if every call succeeded and every kernel ran.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#define CHECK(call) do { cudaError_t e = (call); if (e) { \
  fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(e)); exit(1); } } while (0)

__device__ unsigned long long ran;
__global__ void count() { ran++; }

int main(int argc, char **argv) {
  using Clock = std::chrono::steady_clock;
  auto end = Clock::now() + std::chrono::seconds(argc > 1 ? atoi(argv[1]) : 10);
  std::atomic<bool> done{false};
  std::thread loader([&] {
    while (!done) {
      void *batch;
      CHECK(cudaHostAlloc(&batch, 64 << 20, cudaHostAllocDefault));
      CHECK(cudaFreeHost(batch));
      std::this_thread::sleep_for(std::chrono::milliseconds(rand() % 60));
    }
  });
  unsigned long long launched = 0, counted;
  for (; Clock::now() < end; launched += 100) {
    for (int i = 0; i < 100; i++) count<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
  }
  done = true;
  loader.join();
  CHECK(cudaMemcpyFromSymbol(&counted, ran, sizeof counted));
  printf("kernels=%llu %s\n", launched, counted == launched ? "right" : "wrong");
  return counted != launched;
}
