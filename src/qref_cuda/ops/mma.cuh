// The 16-bit mma.sync instructions, which matmul and attention share.
#pragma once
#include "numerics/casts.cuh"

#define MMA_RESULT(c) "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define MMA_K8(type)                                                                               \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 "                                \
      "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"                                               \
      : MMA_RESULT(chain)                                                                          \
      : "r"(upper.at[n]), "r"(lower.at[n]), "r"(b[n]))
#define MMA_K16(type)                                                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                               \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                      \
      : MMA_RESULT(chain)                                                                          \
      : "r"(upper.at[0]), "r"(lower.at[0]), "r"(upper.at[1]), "r"(lower.at[1]), "r"(b[0]),         \
        "r"(b[1]))

// Carry a 16 x 8 tile through 16 columns, as one step or as Turing's and Ampere's two.
template <class Half, int step>
DEVICE void mma_16_values(float *chain, Pack<u32, 2> upper, Pack<u32, 2> lower, const u32 *b) {
  if constexpr (step == 16) {
    if constexpr (is_same<Half, f16>) MMA_K16("f16");
    else MMA_K16("bf16");
  } else {
    for (int n = 0; n < 2; ++n)
      if constexpr (is_same<Half, f16>) MMA_K8("f16");
      else MMA_K8("bf16");
  }
}
