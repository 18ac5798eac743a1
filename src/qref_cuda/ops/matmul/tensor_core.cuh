// A tensor-core arithmetic by mma.sync, with weights decoded straight into its A operand.
#pragma once
#include "ops/matmul/engines.cuh"
#include "ops/mma.cuh"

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
