// Activations as each engine wants to read them.
//
// A tile is `values` columns of `tokens` rows, laid out so that a warp takes its share with
// 16-byte loads at constant offsets. Tiles of the same tokens follow each other along K. `put`
// files the four values of one thread, and is called by whole warps working along a row.
#pragma once
#include "numerics/casts.cuh"
#include "runtime/launch.cuh"

template <int token_count> struct FloatTile {
  static constexpr int tokens = token_count, values = 4;
  Pack<float, 4> of[tokens];

  DEVICE void put(u32 token, u32, Pack<float, 4> x) { of[token] = x; }
};

// In mma's B operand, lane 4 * token + t holds two pairs of every 16 values. Where a step is all
// 16, any two will do, and t takes neighbours. Where it is 8, t needs a pair from each step.
template <class Half, int step, int token_count> struct HalfTile {
  static constexpr int tokens = token_count, values = 32;
  Pack<u32, 4> fragments[tokens / 8][32];

  DEVICE void put(u32 token, u32 i, Pack<float, 4> x) {
    for (u32 n = 0; n < 2; ++n) {
      u32 pair = i % 16 / 2 + n;
      u32 t = step == 16 ? pair / 2 : pair % 4, which = step == 16 ? pair % 2 : pair / 4;
      fragments[token / 8][token % 8 * 4 + t].at[i / 16 * 2 + which] =
          round_pair<Half>(x.at[2 * n], x.at[2 * n + 1]);
    }
  }
};

// For wgmma: a token's 64 values are 128 bytes, whose 16-byte chunks are swizzled. Of a step's two
// chunks, the first has the first pair of each four values and the second the other, because
// that is where a lane's four neighbouring weights stand in the A operand.
template <class Half, int token_count> struct SwizzledTile {
  static constexpr int tokens = token_count, values = 64;
  Pack<u32, 2> of[tokens][8][2];

  DEVICE void put(u32 token, u32 i, Pack<float, 4> x) {
    u32 first = round_pair<Half>(x.at[0], x.at[1]), second = round_pair<Half>(x.at[2], x.at[3]);
    u32 odd = i / 4 % 2, traded = __shfl_xor_sync(~0u, odd ? first : second, 1);
    of[token][(i / 16 * 2 + odd) ^ token % 8][i / 8 % 2] = {
        {odd ? traded : first, odd ? second : traded}};
  }
};

template <class Tile> constexpr bool is_swizzled = false;
template <class Half, int tokens> constexpr bool is_swizzled<SwizzledTile<Half, tokens>> = true;

// Several quotients by one scale, without the branch that keeps each division waiting for the last.
// From a correctly rounded reciprocal, one correction gives the correctly rounded quotient
// (Brisebarre, Muller and Raina, 2004) unless the remainder underflows, so tiny scales are raised.
struct Divisor {
  float raise, value, reciprocal;

  DEVICE Divisor(float scale)
      : raise(scale < 0x1p-60f ? 0x1p64f : 1.0f), value(scale * raise), reciprocal(1.0f / value) {}
  DEVICE float into(float x) const {
    float estimate = x * raise * reciprocal;
    return fmaf(fmaf(-estimate, value, x * raise), reciprocal, estimate);
  }
};

// One thread's part of a run of 32 activations in the int8 arithmetic; eight lanes make the run.
struct QuantizedFour {
  u32 codes = 0;
  float scale, sum_of_16, sum_of_32;

  DEVICE QuantizedFour(Pack<float, 4> x) {
    // Compared as integers, magnitudes keep their order and NaN is above them all.
    u32 largest = 0;
    for (float value : x.at) largest = max(largest, reinterpret<u32>(value) & 0x7FFFFFFF);
    for (int reach = 1; reach < 8; reach *= 2)
      largest = max(largest, __shfl_xor_sync(~0u, largest, reach));
    scale = reinterpret<float>(largest < 0x7F800000 ? largest : 0x7FC00000) / 127.0f;

    Divisor divisor(scale);
    int sum = 0;
    for (int n = 0; n < 4; ++n) {
      int nearest = __float2int_rn(divisor.into(x.at[n]));
      int code = scale > 0 ? max(-127, min(127, nearest)) : 0;
      codes |= u32(u8(code)) << 8 * n;
      sum += code;
    }
    sum += __shfl_xor_sync(~0u, sum, 1);
    sum += __shfl_xor_sync(~0u, sum, 2);
    sum_of_16 = sum;
    sum_of_32 = sum + __shfl_xor_sync(~0u, sum, 4);
  }
};

// The int8 tiles. With each run of 32 codes go its scale and, if the weights have offsets, the
// sums of the codes under each of their groups: `sums` is 0, 1 or 2.

// For dp4a, where every lane reads the same activations.
template <int token_count, int sums> struct CodeTile {
  static constexpr int tokens = token_count, values = 128;
  struct {
    Pack<u32, 4> codes[8];
    Pack<float, 4> scales_then_sums[1 + sums];
  } of[tokens];

  DEVICE void put(u32 token, u32 i, Pack<float, 4> x) {
    QuantizedFour four(x);
    auto &own = of[token];
    own.codes[i / 16].at[i / 4 % 4] = four.codes;
    if (i % 32 == 0) own.scales_then_sums[0].at[i / 32] = four.scale;
    if (u32 group = i * sums / 32; sums && i * sums % 32 == 0)
      own.scales_then_sums[1 + group / 4].at[group % 4] =
          sums == 1 ? four.sum_of_32 : four.sum_of_16;
  }
};

// For the integer mma. Lane 4 * token + t supplies word t of every 16 codes, and lanes with the
// same t receive the results of tokens 2t and 2t + 1, so the floats are filed by t.
template <int token_count, int sums> struct CodeFragmentTile {
  static constexpr int tokens = token_count, values = 64;
  struct {
    Pack<u32, 4> codes[32];
    Pack<float, 4> scales_then_sums[1 + sums][4];
  } of_eight[tokens / 8];

  DEVICE void put(u32 token, u32 i, Pack<float, 4> x) {
    QuantizedFour four(x);
    auto &eight = of_eight[token / 8];
    u32 t = token % 8 / 2, odd = token % 2;
    eight.codes[token % 8 * 4 + i / 4 % 4].at[i / 16] = four.codes;
    if (i % 32 == 0) eight.scales_then_sums[0][t].at[i / 32 * 2 + odd] = four.scale;
    if (u32 group = i * sums / 32; sums && i * sums % 32 == 0)
      eight.scales_then_sums[1 + group / 2][t].at[group % 2 * 2 + odd] =
          sums == 1 ? four.sum_of_32 : four.sum_of_16;
  }
};

// Activations are padded with zeros to a multiple of this along K.
constexpr int PADDED_TO = 256;

template <class Tile> DEVICE Tile *tiles_of(Tile *tiles, u64 token_block, u64 width) {
  return tiles + token_block * ((width + PADDED_TO - 1) / PADDED_TO * (PADDED_TO / Tile::values));
}
