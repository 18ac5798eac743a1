// Asynchronous copies to shared memory: by threads from Ampere on, and by Hopper's copy engine.
#pragma once
#include "runtime/launch.cuh"

// Copy the first `count` of 16 bytes and zero the rest; in the background, from Ampere on.
DEVICE void copy_chunk(u8 *target, const u8 *source, u32 count = 16) {
  // Given plain loads, NVRTC 13.0 takes `source` for shared memory. __ldg names its space.
  if (count < 16) { // cp.async can zero the rest, but compute-sanitizer counts that as a read
    *reinterpret_cast<uint4 *>(target) = {};
#pragma unroll 1
    for (u32 n = 0; n < count; ++n) target[n] = __ldg(source + n);
    return;
  }
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(target)),
               "l"(source));
#else
  *reinterpret_cast<uint4 *>(target) = __ldg(reinterpret_cast<const uint4 *>(source));
#endif
}

template <int bytes, int threads>
DEVICE void copy_together(void *target, const void *source, u32 thread) {
#pragma unroll
  for (int first = 0; first < bytes; first += 16 * threads)
    if (u32 n = first + 16 * thread; n < bytes)
      copy_chunk(static_cast<u8 *>(target) + n, static_cast<const u8 *>(source) + n);
}

DEVICE void end_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int still_running> DEVICE void wait_for_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(still_running) : "memory");
#endif
}

// Made by cuTensorMapEncodeTiled.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// A barrier in shared memory. Its phase flips when all arrivals and expected bytes are in.
struct Barrier {
  u64 state;

  DEVICE void expect_arrivals(u32 count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(count));
  }
  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  DEVICE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  DEVICE void wait(u32 phase) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
                 "@!done bra again; }" ::"r"(shared_address(this)),
                 "r"(phase)
                 : "memory");
  }
};

// Show what threads have written, such as a new barrier, to the copy engine and to wgmma.
DEVICE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// True in one lane of a converged warp. Unlike a test of the lane, the compiler knows it is one.
DEVICE bool elected() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(chosen));
  return chosen;
}

// L2 policies for a copy.
constexpr u64 EVICT_NORMALLY = 0x1000000000000000, EVICT_FIRST = 0x12F0000000000000;

// Copy the box at (column, row). What lies outside the matrix arrives as zeros.
DEVICE void copy_box(void *target, const TensorMap &map, int column, int row, Barrier &arrived,
                     u64 policy = EVICT_NORMALLY) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(target)),
               "l"(&map), "r"(column), "r"(row), "r"(shared_address(&arrived)), "l"(policy)
               : "memory");
}

DEVICE void copy_bulk(void *target, const void *source, u32 bytes, Barrier &arrived) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(target)),
      "l"(source), "r"(bytes), "r"(shared_address(&arrived))
      : "memory");
}
