// The engine of the tensor-core arithmetics, by mma.sync. attend.cu says what an engine is.
//
// Of each 16 x 8 result, lane 4g + t has columns 2t and 2t + 1 of rows g and g + 8. That is also
// how the instruction takes its left operand, so scores become weights where they are.
#pragma once
#include "ops/attention/fragments.cuh"
#include "ops/attention/tiles.cuh"
#include "ops/mma.cuh"

template <class Half, int step, Tiling tiling> struct MmaEngine {
  using Stored = Half;
  using Operand = Half;
  static constexpr int warp_rows = 16, team = 4, rows = 2;
  static_assert(tiling.rows <= warp_rows * tiling.warps);
  static constexpr int keys = tiling.keys / team, channels = tiling.width / team;

  static DEVICE int row(int r) { return 8 * r + lane() / 4; }
  static DEVICE int key(int n) { return n / 2 * 8 + lane() % 4 * 2 + n % 2; }
  static DEVICE int channel(int n) { return key(n); }

  // Carry columns `n` and `m` of both rows through 16 products.
  static DEVICE void extend(auto &chains, int n, int m, const Pack<u32, 2> *a, const u32 *b) {
    float four[] = {chains[0][n], chains[0][m], chains[1][n], chains[1][m]};
    mma_16_values<Half, step>(four, a[0], a[1], b);
    chains[0][m] = four[1], chains[1][m] = four[3];
    chains[0][n] = four[0], chains[1][n] = four[2];
  }

  // The same for four columns from `n`, which are 16 across the warp.
  static DEVICE void extend_four(auto &chains, int n, const Pack<u32, 2> *a, Pack<u32, 4> b) {
    extend(chains, n, n + 1, a, b.at);
    extend(chains, n + 2, n + 3, a, b.at + 2);
  }

  static DEVICE void add_products(auto &chains, const auto *queries, int column, const auto &tile,
                                  int first) {
    u32 query_row = lane() % 16, query_offset = column + first + lane() / 16 * 8;
    u32 row = lane() / 16 * 8 + lane() % 8, offset = first + lane() / 8 % 2 * 8;
#pragma unroll
    for (int c = 0; c < 64; c += 16) {
      Pack<u32, 4> both = load_matrices(&queries[query_row][query_offset + c]);
      Pack<u32, 2> q[] = {{{both.at[0], both.at[2]}}, {{both.at[1], both.at[3]}}};
#pragma unroll
      for (int n = 0; n < keys; n += 4)
        extend_four(chains, n, q, load_matrices(&tile.at[4 * n + row][offset + c]));
    }
  }

  static DEVICE void add_values(auto &sums, const auto &weights, const auto &tile) {
    constexpr u32 two_ones = is_same<Half, f16> ? 0x3C003C00 : 0x3F803F80;
    const u32 ones[] = {two_ones, two_ones};
    u32 row = lane() % 16, offset = lane() / 16 * 8;
#pragma unroll
    for (int n = 0; n < keys; n += 4) {
      Pack<u32, 2> rounded[rows];
#pragma unroll
      for (int r = 0; r < rows; ++r)
        rounded[r] = {{round_pair<Half>(weights[r][n], weights[r][n + 1]),
                       round_pair<Half>(weights[r][n + 2], weights[r][n + 3])}};
#pragma unroll
      for (int c = 0; c < channels; c += 4)
        extend_four(sums, c, rounded, load_matrices<true>(&tile.at[4 * n + row][4 * c + offset]));
      extend(sums, channels, channels, rounded, ones); // both columns get the same sum
    }
  }
};
