// The int8 arithmetic, by dp4a and by integer tensor cores. Integer dots are exact in any order,
// so the two need only agree on `Run::add_to`.
#pragma once
#include "ops/matmul/engines.cuh"

// Integer dots start here, at the bits of 1.5 * 2^23. They stay within 2^22 of it, where floats
// are whole numbers, so a subtraction converts them.
constexpr int DOT_ORIGIN = 0x4B400000;
constexpr float ORIGIN_VALUE = 0x1.8p23f;

// The scales under 32 consecutive weights: one group, or two of 16.
template <class Format> struct Run {
  static constexpr int groups = Format::group_size == 16 ? 2 : 1;
  static constexpr int sums = Format::has_offsets ? groups : 0;
  float scales_then_offsets[groups + sums];

  Run() = default;
  DEVICE Run(Format format, auto span, u32 first) {
    auto block = block_of<Format>(span, first);
    for (int g = 0; g < groups; ++g) {
      u32 i = (first + 16 * g) % Format::block_size / Format::group_size * Format::group_size;
      scales_then_offsets[g] = format.scale(block, i);
      if constexpr (Format::has_offsets) scales_then_offsets[groups + g] = format.offset(block, i);
    }
  }

  // If scale * origin is finite and exact, one fma both converts a dot and scales it. Only the
  // sign of a zero can differ, and no total shows that.
  DEVICE float scaled_origin() const { return scales_then_offsets[0] * ORIGIN_VALUE; }
  DEVICE bool can_fuse() const {
    return fmaf(scales_then_offsets[0], ORIGIN_VALUE, -scaled_origin()) == 0;
  }

  // `code_sums` are those of the activation codes over each group.
  DEVICE float add_to(float chain, const int *dots, const float *code_sums, float activation_scale,
                      bool fuse = false) const {
    auto as_float = [](int dot) { return reinterpret<float>(dot) - ORIGIN_VALUE; };
    const float *scales = scales_then_offsets, *offsets = scales + groups;
    float term = fuse ? fmaf(scales[0], reinterpret<float>(dots[0]), -scaled_origin())
                      : scales[0] * as_float(dots[0]);
    if constexpr (groups == 2) term = fmaf(scales[1], as_float(dots[1]), term);
    if constexpr (Format::has_offsets)
      for (int g = 0; g < groups; ++g) term = fmaf(offsets[g], code_sums[g], term);
    return fmaf(activation_scale, term, chain);
  }
};

template <class Format> DEVICE u32 four_codes(Format format, auto span, u32 i) {
  return format.codes(block_of<Format>(span, i), i % Format::block_size);
}

DEVICE int dp4a(u32 a, u32 b, int sum) {
#ifdef __CUDA_ARCH__
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
  for (int shift = 0; shift < 32; shift += 8) sum += i8(a >> shift) * i8(b >> shift);
#endif
  return sum;
}

template <class Format, int row_tiles, int tokens> struct Dp4a : RowPerLane<row_tiles, tokens> {
  static constexpr int segment = 256, sums = Run<Format>::sums;
  using Tile = CodeTile<tokens, sums>;

  static DEVICE void add_run(float *chain, Format format, auto span, u32 first, const Tile &tile) {
    Run<Format> run(format, span, first);
    u32 r = first % Tile::values / 32;
#pragma unroll
    for (int token = 0; token < tokens; ++token) {
      auto &x = tile.of[token];
      int dots[2] = {DOT_ORIGIN, DOT_ORIGIN};
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        Pack<u32, 4> codes = x.codes[2 * r + half];
        int &dot = dots[half % run.groups];
#pragma unroll
        for (u32 n = 0; n < 4; ++n)
          dot = dp4a(four_codes(format, span, first + 16 * half + 4 * n), codes.at[n], dot);
      }
      Pack<float, 4> scales = x.scales_then_sums[0];
      Pack<float, 4> code_sums = x.scales_then_sums[sums ? 1 + r * sums / 4 : 0];
      chain[token] = run.add_to(chain[token], dots, code_sums.at + r * sums % 4, scales.at[r]);
    }
  }

  static DEVICE void extend(float *chain, auto format, auto stage, const Tile *x, u8 *) {
#pragma unroll
    for (int tile = 0; tile < row_tiles; ++tile) {
      auto words = stage.row_in_registers(32 * tile + lane());
#pragma unroll
      for (u32 first = 0; first < 256; first += 32)
        add_run(chain + tile * tokens, format, RegisterBytes{words.at}, first,
                x[first / Tile::values]);
    }
  }
};

// A 16 x 8 tile of dots over 16 codes. `upper` and `lower` are a lane's codes of rows g and g + 8.
DEVICE void mma_16_codes(int (&dots)[4], u32 upper, u32 lower, u32 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+r"(dots[0]), "+r"(dots[1]), "+r"(dots[2]), "+r"(dots[3])
      : "r"(upper), "r"(lower), "r"(b));
#elif !defined(__CUDA_ARCH__)
  for (u32 t = 0; t < 4; ++t)
    for (u32 n = 0; n < 4; ++n)
      dots[n] = dp4a(__shfl_sync(~0u, n / 2 ? lower : upper, lane() / 4 * 4 + t),
                     __shfl_sync(~0u, b, (lane() % 4 * 2 + n % 2) * 4 + t), dots[n]);
#else
  for (int half = 0; half < 2; ++half)
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(dots[2 * half]), "+r"(dots[2 * half + 1])
        : "r"(half ? lower : upper), "r"(b));
#endif
}

DEVICE void mma_32_codes(int (&dots)[4], const u32 *upper, const u32 *lower, const u32 *b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(dots[0]), "+r"(dots[1]), "+r"(dots[2]), "+r"(dots[3])
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(b[0]), "r"(b[1]));
#else
  for (int half = 0; half < 2; ++half) mma_16_codes(dots, upper[half], lower[half], b[half]);
#endif
}

template <class Format, int row_tiles, int tokens>
struct IntegerMma : RowPerQuad<row_tiles, tokens> {
  static constexpr int segment = 256, groups = Run<Format>::groups, sums = Run<Format>::sums;
  using Tile = CodeFragmentTile<tokens, sums>;

  // The four lanes of a quad need the same scales, so each works out a quarter of them and they
  // share through here: [row tile][run][quad], padded so that writes fall in different banks.
  using RunsOfQuad = Pack<Run<Format>, 2>;
  using Scratch = RunsOfQuad[row_tiles][8][10];
  static constexpr int scratch_bytes = sizeof(Scratch);

  // 32 columns of 16 rows, against every token.
  static DEVICE void add_run(float *chain, Format format, auto upper, auto lower, RunsOfQuad runs,
                             u32 first, const Tile &tile, bool fuse) {
    u32 t = lane() % 4, r = first % Tile::values / 32;
    u32 upper_codes[2], lower_codes[2];
    for (u32 half = 0; half < 2; ++half) {
      upper_codes[half] = four_codes(format, upper, first + 16 * half | 4 * t);
      lower_codes[half] = four_codes(format, lower, first + 16 * half | 4 * t);
    }
#pragma unroll
    for (int eight = 0; eight < tokens / 8; ++eight) {
      auto &x = tile.of_eight[eight];
      Pack<u32, 4> codes = x.codes[lane()];
      Pack<float, 4> scales = x.scales_then_sums[0][t];
      Pack<float, 4> code_sums = x.scales_then_sums[sums ? 1 + r * sums / 2 : 0][t];
      int dots[2][4];
      for (int n = 0; n < 4; ++n) dots[0][n] = dots[1][n] = DOT_ORIGIN;
      if constexpr (groups == 1) mma_32_codes(dots[0], upper_codes, lower_codes, codes.at + 2 * r);
      else
        for (int g = 0; g < 2; ++g)
          mma_16_codes(dots[g], upper_codes[g], lower_codes[g], codes.at[2 * r + g]);
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        int own_dots[2] = {dots[0][n], dots[1][n]};
        float own_sums[2] = {code_sums.at[2 * r * sums % 4 + n % 2], code_sums.at[2 + n % 2]};
        float &own = chain[4 * eight + n];
        own = runs.at[n / 2].add_to(own, own_dots, own_sums, scales.at[2 * r + n % 2], fuse);
      }
    }
  }

  static DEVICE void extend(float *chain, Format format, auto stage, const Tile *x, u8 *scratch) {
    Scratch &runs = *reinterpret_cast<Scratch *>(scratch);
    u32 quad = lane() / 4;
    auto upper = [&](int tile) { return stage.row(16 * tile + quad); };
    auto lower = [&](int tile) { return stage.row(16 * tile + quad + 8); };
    bool can_fuse = true;
#pragma unroll
    for (int tile = 0; tile < row_tiles; ++tile)
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        u32 run = 4 * half + lane() % 4;
        RunsOfQuad both{{{format, upper(tile), 32 * run}, {format, lower(tile), 32 * run}}};
        can_fuse &= both.at[0].can_fuse() & both.at[1].can_fuse();
        runs[tile][run][quad] = both;
      }
    __syncwarp();
    auto add_tile = [&](u32 n, bool fuse) __attribute__((always_inline)) {
#pragma unroll
      for (u32 r = 0; r < 2; ++r)
#pragma unroll
        for (int tile = 0; tile < row_tiles; ++tile)
          add_run(chain + tile * tokens / 2, format, upper(tile), lower(tile),
                  runs[tile][2 * n + r][quad], 64 * n + 32 * r, x[n], fuse);
    };
    if (__all_sync(~0u, can_fuse)) {
#pragma unroll
      for (u32 n = 0; n < 4; ++n) add_tile(n, true);
    } else { // no real weight comes here, so it is kept short
#pragma unroll 1
      for (u32 n = 0; n < 4; ++n) add_tile(n, false);
    }
  }
};
