// Adding up segments left to right, when `split` warps compute them side by side.
#pragma once
#include "runtime/launch.cuh"

// In each round every warp finishes one segment and posts its chains. Warp k keeps the totals of
// accumulators k, k + split, and so on, so that the additions are shared out too.
template <int accumulators, int split> struct Totals {
  static constexpr int count = (accumulators + split - 1) / split;
  // Even and odd rounds post apart, so that a quick warp can write while a slow one still reads.
  using Board = float[2][split][accumulators][32];

  Board &board;
  int k;
  float at[count] = {};

  DEVICE bool keeps(int n) const {
    return accumulators % split == 0 || k + n * split < accumulators;
  }

  DEVICE void add(const float *chain, u32 round) {
    if constexpr (split == 1) {
      for (int n = 0; n < count; ++n) at[n] += chain[n];
    } else {
      float *own = &board[round % 2][k][0][lane()], *kept = &board[round % 2][0][k][lane()];
      for (int n = 0; n < accumulators; ++n) own[32 * n] = chain[n];
      __syncthreads();
      for (int n = 0; n < count; ++n)
        if (keeps(n))
          for (int segment = 0; segment < split; ++segment)
            at[n] += kept[32 * (segment * accumulators + n * split)];
    }
  }
};
