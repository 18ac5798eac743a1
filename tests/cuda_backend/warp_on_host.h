// Just enough of CUDA for a host compiler to run a kernel whose warps never meet each other.
// Each lane is a coroutine, and the 32 take turns at every warp-wide instruction.
#include <algorithm>
#include <cstring>
#include <functional>
#include <tuple>
#include <ucontext.h>
using std::max, std::min;

#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
static struct {
  unsigned x, y;
} threadIdx, blockIdx, blockDim;
unsigned __cvta_generic_to_shared(const void *);
void __syncthreads();

static ucontext_t scheduler, contexts[32];
static void __syncwarp() { swapcontext(&contexts[threadIdx.x], &scheduler); }

template <class T> T __shfl_sync(unsigned, T value, unsigned source) {
  static T offered[32];
  offered[threadIdx.x] = value;
  __syncwarp();
  value = offered[source];
  __syncwarp();
  return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance);
}
static bool __any_sync(unsigned mask, bool flag) {
  for (unsigned distance = 1; distance < 32; distance *= 2)
    flag |= __shfl_xor_sync(mask, flag, distance);
  return flag;
}

static void run_warp(std::function<void()> kernel) {
  static char stacks[32][1 << 16];
  static std::function<void()> body;
  static int finished;
  body = kernel, finished = 0;
  for (int lane = 0; lane < 32; ++lane) {
    getcontext(&contexts[lane]);
    contexts[lane].uc_stack = {.ss_sp = stacks[lane], .ss_size = sizeof stacks[lane]};
    contexts[lane].uc_link = &scheduler;
    makecontext(&contexts[lane], +[] { body(), ++finished; }, 0);
  }
  while (!finished)
    for (threadIdx.x = 0; threadIdx.x < 32; ++threadIdx.x)
      swapcontext(&scheduler, &contexts[threadIdx.x]);
}

template <class T> T take(const char *&words) {
  T value;
  memcpy(&value, words, sizeof value);
  words += sizeof value;
  return value;
}

// A grid of `blocks` along x, each 32 by `warps` threads. `words` are the packed arguments.
template <class... Parameters>
void run_grid(void (*kernel)(Parameters...), unsigned blocks, unsigned warps, const char *words) {
  std::tuple<Parameters...> arguments{take<Parameters>(words)...};
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    for (threadIdx.y = 0; threadIdx.y < warps; ++threadIdx.y)
      run_warp([&] { std::apply(kernel, arguments); });
}
