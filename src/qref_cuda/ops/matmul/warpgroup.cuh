// Hopper's arithmetic by wgmma, with weights decoded straight into its A operand.
//
// Four stacked warps are a warpgroup. Each holds 16 rows just as it would for mma.sync, but the
// tensor core reads the activations from shared memory by itself, and works while they decode.
#pragma once
#include "ops/matmul/engines.cuh"
#include "ops/matmul/wgmma.cuh"

template <class Half, int tokens> struct WarpgroupMma : RowPerQuad<1, tokens> {
  static constexpr int segment = 1024;
  static_assert(tokens == 64, "the width of the instruction");
  using Tile = SwizzledTile<Half, tokens>;
  static constexpr int steps = Tile::values / 16;

  template <class Stage>
  static DEVICE void extend(float *chain, auto format, Stage stage, const Tile *x, u8 *) {
    auto upper_row = stage.row(lane() / 4), lower_row = stage.row(lane() / 4 + 8);
#pragma unroll
    for (u32 tile = 0; tile < Stage::span / Tile::values; ++tile) {
      Pack<u32, 2> upper[steps], lower[steps];
#pragma unroll
      for (u32 step = 0; step < steps; ++step) {
        u32 i = tile * Tile::values + 16 * step | lane() % 4 * 4;
        upper[step] = four_half_weights<Half>(format, upper_row, i);
        lower[step] = four_half_weights<Half>(format, lower_row, i);
        for (int n = 0; n < 2; ++n)
          ready_by_now(upper[step].at[n]), ready_by_now(lower[step].at[n]);
      }
      begin_wgmma_group();
#pragma unroll
      for (u32 step = 0; step < steps; ++step)
        wgmma<Half>(chain, upper[step], lower[step], swizzled_operand(x + tile) + 2 * step);
      end_wgmma_group();
      wait_for_wgmma_groups<1>();
    }
    wait_for_wgmma_groups<0>();
    for (int n = 0; n < tokens / 2; ++n) ready_only_now(chain[n]);
  }
};
