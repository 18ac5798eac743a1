// Just enough of CUDA for a host compiler to run a kernel, if it needs no tensor core.
// A block's threads run one after another, and one that must wait becomes a coroutine.
#include <cstdlib>
#include <cstring>
#include <ucontext.h>

#include "numerics/platform.cuh"

#define __global__
#define __grid_constant__
#define __shared__ thread_local // static in a function, and yet it may be extern
#define __align__(bytes)
#define __launch_bounds__(...)

alignas(1024) __shared__ u8 shared[1 << 16];
static struct {
  u32 x, y;
} threadIdx, blockIdx, blockDim;
struct alignas(16) uint4 {
  u32 at[4];
};

template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T __ldg(const T *source) { return *source; }
inline u32 __funnelshift_r(u32 low, u32 high, u32 n) { return (u64(high) << 32 | low) >> n % 32; }
inline int __float2int_rn(float value) { return lrintf(value); }
inline int atomicAdd(int *sum, int term) { return (*sum += term) - term; }
inline void atomicMax(u32 *largest, u32 value) { *largest = max(*largest, value); }
u32 __cvta_generic_to_shared(const void *);

// Where a coroutine goes on from. swapcontext would do, but it makes a system call each time.
using Resumption = void *[5];
static Resumption scheduler, coroutines[1024];
static bool is_waiting[1024];
static u32 running, started, finished;

[[gnu::noinline]] static void jump(Resumption to) { __builtin_longjmp(to, 1); }
[[gnu::noinline]] static void change(Resumption from, Resumption to) {
  if (!__builtin_setjmp(from)) jump(to);
}
static void pause(bool waits) {
  is_waiting[running] = waits;
  change(coroutines[running], scheduler);
}

static u32 own_thread() { return threadIdx.y * blockDim.x + threadIdx.x; }

static struct Meeting {
  u32 arrived, round;

  void attend(u32 threads) {
    auto own = threadIdx;
    if (++arrived == threads) arrived = 0, ++round;
    else
      for (u32 current = round; current == round; threadIdx = own) pause(true);
  }
} of_block, of_warp[32];

static void __syncthreads() { of_block.attend(blockDim.x * blockDim.y); }
static void __syncwarp() { of_warp[own_thread() / 32].attend(32); }

template <class T> T __shfl_sync(u32, T value, u32 source) {
  static T offered[1024];
  offered[own_thread()] = value;
  __syncwarp();
  value = offered[own_thread() / 32 * 32 + source % 32];
  __syncwarp();
  return value;
}
template <class T> T __shfl_xor_sync(u32 mask, T value, u32 distance) {
  return __shfl_sync(mask, value, own_thread() ^ distance);
}
template <class T> T __shfl_up_sync(u32 mask, T value, u32 distance) {
  return __shfl_sync(mask, value, own_thread() - distance);
}
static bool __any_sync(u32 mask, bool flag) {
  for (u32 distance = 1; distance < 32; distance *= 2)
    flag |= __shfl_xor_sync(mask, flag, distance);
  return flag;
}
static bool __all_sync(u32 mask, bool flag) { return !__any_sync(mask, !flag); }

static void (*run_thread)();

static void run_threads() {
  for (;; pause(false))
    for (; started < blockDim.x * blockDim.y; ++finished) {
      threadIdx = {started % blockDim.x, started / blockDim.x};
      ++started, run_thread();
    }
}

static void resume(u32 coroutine) {
  static char stacks[1024][1 << 16];
  running = coroutine;
  if (coroutines[running][0]) return change(scheduler, coroutines[running]);
  ucontext_t first;
  getcontext(&first);
  first.uc_stack = {.ss_sp = stacks[running], .ss_size = sizeof stacks[running]};
  makecontext(&first, run_threads, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&first);
}

static void run_block() {
  u32 threads = blockDim.x * blockDim.y, count = 0;
  memset(shared, 0xFF, sizeof shared);
  for (started = finished = 0; started < threads;) resume(count++);
  while (finished < threads)
    for (u32 coroutine = 0; coroutine < count; ++coroutine)
      if (is_waiting[coroutine]) resume(coroutine);
}

static const char *packed;

template <class T> T take(const char *&words) {
  T value;
  memcpy(static_cast<void *>(&value), words, sizeof value);
  words += sizeof value;
  return value;
}

template <class... Parameters> void call_with_packed(void (*kernel)(Parameters...)) {
  struct InOrder { // braces, unlike a call, take their arguments from left to right
    InOrder(decltype(kernel) kernel, const Parameters &...arguments) { kernel(arguments...); }
  };
  const char *words = packed;
  InOrder{kernel, take<Parameters>(words)...};
}

template <class... Parameters> u32 bytes_of(void (*)(Parameters...)) {
  return (sizeof(Parameters) + ...);
}

// `sizes` are the grid's x and y, then the block's. Gives the bytes that the arguments should take.
template <auto kernel> u32 run_grid(const u32 *sizes, const char *words) {
  blockDim = {sizes[2], sizes[3]}, packed = words, run_thread = [] { call_with_packed(kernel); };
  for (blockIdx.y = 0; blockIdx.y < sizes[1]; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < sizes[0]; ++blockIdx.x) run_block();
  return bytes_of(kernel);
}
