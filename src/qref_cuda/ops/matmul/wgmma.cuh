// Hopper's warpgroup matrix instruction.
#pragma once
#include "numerics/casts.cuh"
#include "runtime/launch.cuh"

template <int count> DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}
template <int count> DEVICE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

// Describes rows of 128 bytes in the 128-byte swizzle, where each eight rows take 1024 bytes.
DEVICE u64 swizzled_operand(const void *start) {
  return (shared_address(start) & 0x3FFFF) >> 4 | u64(1024 >> 4) << 32 | u64(1) << 62;
}

DEVICE void begin_wgmma_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void end_wgmma_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int still_running> DEVICE void wait_for_wgmma_groups() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(still_running) : "memory");
}

// The compiler takes a wgmma's result to be ready at once. This stops it reading `value` early.
DEVICE void ready_only_now(float &value) { asm volatile("" : "+f"(value)::"memory"); }
// And this stops it putting off an operand until a group has begun, which would stall the group.
DEVICE void ready_by_now(u32 &value) { asm volatile("" : "+r"(value)); }

constexpr int WGMMA_COLUMNS = 176;

#define EIGHT(n)                                                                                   \
  "+f"(d[n]), "+f"(d[n + 1]), "+f"(d[n + 2]), "+f"(d[n + 3]), "+f"(d[n + 4]), "+f"(d[n + 5]),      \
      "+f"(d[n + 6]), "+f"(d[n + 7])
#define TEN(tens)                                                                                  \
  "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens    \
  "7,%" #tens "8,%" #tens "9,"
#define WGMMA(type)                                                                                \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %90, 0;"                                      \
               "wgmma.mma_async.sync.aligned.m64n176k16.f32." type "." type " {" TEN() TEN(1)      \
                   TEN(2) TEN(3) TEN(4) TEN(5) TEN(6)                                              \
                       TEN(7) "%80,%81,%82,%83,%84,%85,%86,%87}, %88, %89, keep, 1, 1, 0, 0; }"    \
               : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24), EIGHT(32), EIGHT(40), EIGHT(48),        \
                 EIGHT(56), EIGHT(64), EIGHT(72), EIGHT(80)                                        \
               : "l"(a), "l"(b), "r"(int(keep)))

// One step of 16 on a warpgroup's 64 x 176 tile, from zero unless `keep`.
template <class Half> DEVICE void wgmma(float (&d)[WGMMA_COLUMNS / 2], u64 a, u64 b, bool keep) {
  if constexpr (is_same<Half, f16>) WGMMA("f16");
  else WGMMA("bf16");
}

#define WGMMA_FROM_REGISTERS(type)                                                                 \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" TEN() TEN(1)       \
                   TEN(2) "%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;"                          \
               : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24)                                          \
               : "r"(upper.at[0]), "r"(lower.at[0]), "r"(upper.at[1]), "r"(lower.at[1]), "l"(b))

// One step on a 64 x 64 tile, with A in registers as mma.sync has it.
template <class Half> DEVICE void wgmma(float *d, Pack<u32, 2> upper, Pack<u32, 2> lower, u64 b) {
  if constexpr (is_same<Half, f16>) WGMMA_FROM_REGISTERS("f16");
  else WGMMA_FROM_REGISTERS("bf16");
}
