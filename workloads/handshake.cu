// handshake runs kernels that cannot end until the host has launched another kernel, as communication libraries do. A
// profiler that waits for the GPU while it blocks launches would hang it.
//
//   handshake [SECONDS=5]
//
// Truth: it prints the number of rounds, and fails if a "receive" kernel gave up, which it does after two seconds.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#define CHECK(call) do { cudaError_t e = (call); if (e) { \
  fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(e)); exit(1); } } while (0)

__device__ volatile int sent;
__device__ int abandoned;

__device__ unsigned long long now_ns() {
  unsigned long long ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

__global__ void send(int round) { sent = round; }
__global__ void tick() {}
__global__ void receive(int round) {
  for (unsigned long long deadline = now_ns() + 2000000000; sent < round;) {
    if (now_ns() < deadline) continue;
    abandoned++;
    return;
  }
}

using Clock = std::chrono::steady_clock;

int main(int argc, char **argv) {
  cudaStream_t receiving, sending;
  CHECK(cudaStreamCreateWithFlags(&receiving, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&sending, cudaStreamNonBlocking));
  // Loading a kernel can wait for the GPU, so each one runs once beforehand.
  send<<<1, 1>>>(0);
  receive<<<1, 1>>>(0);
  tick<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
  int rounds = 0, failures;
  for (auto end = Clock::now() + std::chrono::seconds(argc > 1 ? atoi(argv[1]) : 5); Clock::now() < end;) {
    receive<<<1, 1, 0, receiving>>>(++rounds);
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    send<<<1, 1, 0, sending>>>(rounds);
    CHECK(cudaStreamSynchronize(receiving));
    for (int i = 0; i < 500; i++) tick<<<1, 1, 0, sending>>>();
    CHECK(cudaStreamSynchronize(sending));
  }
  CHECK(cudaMemcpyFromSymbol(&failures, abandoned, sizeof failures));
  printf("rounds=%d abandoned=%d %s\n", rounds, failures, failures ? "WRONG" : "right");
  return failures != 0;
}
