// The ieee arithmetic: a chain of float32 fused multiply-adds.
#pragma once
#include "ops/matmul/engines.cuh"

template <class Compute, int row_tiles, int tokens> struct Fma : RowPerLane<row_tiles, tokens> {
  static constexpr int segment = 256;
  using Tile = FloatTile<tokens>;

  static DEVICE void add_four(float *chain, auto format, auto span, u32 i, const Tile &x) {
    Pack<float, 4> w = four_weights<Compute>(format, span, i);
    if constexpr (!is_same<Compute, float>)
      for (float &weight : w.at) weight = widen(Compute{u16(round_pair<Compute>(weight, 0))});
#pragma unroll
    for (int token = 0; token < tokens; ++token) {
      Pack<float, 4> activations = x.of[token];
      for (int n = 0; n < 4; ++n) chain[token] = fmaf(activations.at[n], w.at[n], chain[token]);
    }
  }

  template <class Stage>
  static DEVICE void extend(float *chain, auto format, Stage stage, const Tile *x, u8 *) {
    if constexpr (row_tiles * tokens == 1) { // decoding is most of the work, so unroll it all
      auto words = stage.row_in_registers(lane());
#pragma unroll
      for (u32 i = 0; i < Stage::span; i += 4)
        add_four(chain, format, RegisterBytes{words.at}, i, x[i / 4]);
    } else {
#pragma unroll 1
      for (u32 sixteen = 0; sixteen < Stage::span / 16; ++sixteen)
#pragma unroll
        for (u32 four = 0; four < 4; ++four)
#pragma unroll
          for (int tile = 0; tile < row_tiles; ++tile)
            add_four(chain + tile * tokens, format, stage.row(32 * tile + lane()),
                     16 * sixteen + 4 * four, x[4 * sixteen + four]);
    }
  }
};
