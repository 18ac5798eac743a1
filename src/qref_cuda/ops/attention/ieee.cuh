// The ieee engine: chains of float32 fused multiply-adds. attend.cu says what an engine is.
//
// Every lane has all the rows of its warp, with one key in 32 and a few neighbouring channels.
#pragma once
#include "ops/attention/tiles.cuh"
#include "ops/rows.cuh"

template <class T, Tiling tiling> struct FmaEngine {
  using Stored = T;
  using Operand = float;
  static constexpr int warp_rows = tiling.rows / tiling.warps, team = 32, rows = warp_rows;
  static constexpr int keys = tiling.keys / team, channels = tiling.width / team;

  static DEVICE int row(int r) { return r; }
  static DEVICE int key(int n) { return 32 * n + lane(); }
  static DEVICE int channel(int n) { return channels * lane() + n; }

  static DEVICE void add_products(auto &chains, const auto *queries, int column, const auto &tile,
                                  int first) {
#pragma unroll 2
    for (int eight = 0; eight < 64; eight += 8)
#pragma unroll
      for (int n = 0; n < keys; ++n) {
        auto k = widened(*reinterpret_cast<const Pack<T, 8> *>(&tile.at[key(n)][first + eight]));
#pragma unroll
        for (int r = 0; r < rows; ++r) {
          auto q = *reinterpret_cast<const Pack<float, 8> *>(&queries[r][column + first + eight]);
          for (int c = 0; c < 8; ++c) chains[r][n] = fmaf(q.at[c], k.at[c], chains[r][n]);
        }
      }
  }

  static DEVICE void add_values(auto &sums, const auto &weights, const auto &tile) {
#pragma unroll
    for (int n = 0; n < keys; ++n)
#pragma unroll 8
      for (int owner = 0; owner < 32; ++owner) {
        const T *stored = &tile.at[32 * n + owner][channel(0)];
        auto v = widened(*reinterpret_cast<const Pack<T, channels> *>(stored));
#pragma unroll
        for (int r = 0; r < rows; ++r) {
          float weight = __shfl_sync(~0u, weights[r][n], owner);
          for (int c = 0; c < channels; ++c) sums[r][c] = fmaf(weight, v.at[c], sums[r][c]);
          sums[r][channels] += weight;
        }
      }
  }
};
