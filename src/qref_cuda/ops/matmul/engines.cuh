// An engine is one warp's way to multiply a staged span of weights by its activations:
//
//   rows, Tile::tokens       the results that it owns, `accumulators` to a lane
//   segment                  how far along K a chain runs
//   scratch_bytes            shared memory of its own
//   extend(chain, ...)       carry every chain through the span
//   place(n)                 the weight row and the token of a lane's accumulator n
//
// Engines of one arithmetic take the same steps in the same order, and differ only in speed.
#pragma once
#include "ops/matmul/activations.cuh"
#include "ops/matmul/staging.cuh"

struct Place {
  u32 row, token;
};

// A lane owns whole rows, `row_tiles` of them, 32 apart.
template <int row_tiles, int tokens> struct RowPerLane {
  static constexpr int rows = 32 * row_tiles, accumulators = row_tiles * tokens, scratch_bytes = 0;
  static DEVICE Place place(u32 n) { return {n / tokens * 32 + lane(), n % tokens}; }
};

// mma's result: of each 16 x 8 tile, lane 4g + t has rows g and g + 8 of tokens 2t and 2t + 1.
template <int row_tiles, int tokens> struct RowPerQuad {
  static constexpr int rows = 16 * row_tiles, accumulators = row_tiles * tokens / 2,
                       scratch_bytes = 0;
  static DEVICE Place place(u32 n) {
    u32 row_tile = n / (tokens / 2), token_tile = n / 4 % (tokens / 8);
    return {16 * row_tile + n / 2 % 2 * 8 + lane() / 4, 8 * token_tile + lane() % 4 * 2 + n % 2};
  }
};
