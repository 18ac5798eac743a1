// A tensor-core arithmetic by mma.sync, with weights decoded straight into its A operand.
#pragma once
#include "ops/matmul/engines.cuh"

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

template <class Half, int step, int row_tiles, int tokens>
struct HalfMma : RowPerQuad<row_tiles, tokens> {
  static constexpr int segment = 1024;
  using Tile = HalfTile<Half, step, tokens>;

  // A lane's two pairs of 16 weights. Order inside a step is free, but no value may change step.
  static DEVICE Pack<u32, 2> fragment(auto format, auto span, u32 first) {
    u32 t = lane() % 4;
    if constexpr (step == 16) return four_half_weights<Half>(format, span, first | 4 * t);
    // Even lanes decode from the first step and odd lanes from the second; then they trade.
    Pack<u32, 2> own = four_half_weights<Half>(format, span, first | t % 2 * 8 | t / 2 * 4);
    u32 traded = __shfl_xor_sync(~0u, t % 2 ? own.at[0] : own.at[1], 1);
    return {{t % 2 ? traded : own.at[0], t % 2 ? own.at[1] : traded}};
  }

  template <class Stage>
  static DEVICE void extend(float *chain, auto format, Stage stage, const Tile *x, u8 *) {
#pragma unroll
    for (u32 first = 0; first < Stage::span; first += 16)
#pragma unroll
      for (int tile = 0; tile < row_tiles; ++tile) {
        u32 row = 16 * tile + lane() / 4;
        Pack<u32, 2> upper = fragment(format, stage.row(row), first);
        Pack<u32, 2> lower = fragment(format, stage.row(row + 8), first);
#pragma unroll
        for (int eight = 0; eight < tokens / 8; ++eight) {
          Pack<u32, 4> b = x[first / Tile::values].fragments[eight][lane()];
          float *tile_chain = chain + tile * tokens / 2 + 4 * eight;
          mma_16_values<Half, step>(tile_chain, upper, lower, b.at + first / 16 % 2 * 2);
        }
      }
  }
};
