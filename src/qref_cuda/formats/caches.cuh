// The formats that only KV caches have; see spec/caches.md.
//
// Their scales are an array apart from the codes, and their values are no scale times a code. So
// each has its own way to eight values, which `decode_eight` takes:
//
//   Pack<float, 8> eight<regular>(row, column, width)     `row` points into the codes
//
// ExLlama's are rotated. Neighbouring lanes must ask for the eights of one block, in order, and a
// whole warp must ask together.
#pragma once
#include "formats/decoder.cuh"
#include "numerics/butterflies.cuh"
#include "numerics/halves.cuh"

constexpr float EXL3_CACHE_NORM = 0.17677669529663689f; // 1 / sqrt(32)

struct CacheParts {
  static constexpr bool is_cache = true;
  const u8 *codes;
  const void *scales;

  // The scales of a block of `code_bytes`. Both arrays are contiguous.
  template <int code_bytes, int count> DEVICE const f16 *scales_of(const u8 *block) const {
    return static_cast<const f16 *>(scales) + u64(block - codes) / code_bytes * count;
  }
};

// `bytes` of them, from an address that is a multiple of as many.
template <int bytes> DEVICE u64 little_endian(const u8 *start) {
  if constexpr (bytes == 8) return *reinterpret_cast<const u64 *>(start);
  else if constexpr (bytes == 4) return *reinterpret_cast<const u32 *>(start);
  else if constexpr (bytes == 2) return *reinterpret_cast<const u16 *>(start);
  else return *start;
}

DEVICE float e4m3_value(u32 byte) { return widen(e4m3{u8(byte)}); }
DEVICE float e5m2_value(u32 byte) { return widen(f16{u16(byte << 8)}); }
DEVICE float e4m3fnuz_value(u32 byte) {
  return byte == 128 ? missing<float>() : e4m3_magnitude_over_256(byte) * (byte < 128 ? 128 : -128);
}

enum class CacheByte { e4m3, e5m2, e4m3fnuz };

template <CacheByte type, bool has_scale> struct ByteCache : CacheParts {
  template <bool regular> DEVICE Pack<float, 8> eight(const u8 *row, u32 column, u32 width) const {
    u64 bytes = regular ? little_endian<8>(row + column) : 0;
    float scale = has_scale ? *static_cast<const float *>(scales) : 1;
    Pack<float, 8> values;
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      u32 byte = regular ? bytes >> 8 * n & 255 : column + n < width ? row[column + n] : 0;
      float value = type == CacheByte::e4m3   ? e4m3_value(byte)
                    : type == CacheByte::e5m2 ? e5m2_value(byte)
                                              : e4m3fnuz_value(byte);
      values.at[n] = regular || column + n < width ? value * scale : 0;
    }
    return values;
  }
};

using KV_E4M3 = ByteCache<CacheByte::e4m3, true>;
using KV_E5M2 = ByteCache<CacheByte::e5m2, true>;
using KV_E4M3FNUZ = ByteCache<CacheByte::e4m3fnuz, true>;
using KV_EXL2_FP8 = ByteCache<CacheByte::e5m2, false>;

// All the butterflies of a block whose eights are in `lanes` lanes. This one has number `own`.
template <int lanes, class T, int count> DEVICE void rotate_block(T (&values)[count], u32 own) {
  butterflies<1, count / 2>(values);
#pragma unroll
  for (u32 distance = 1; distance < lanes; distance *= 2)
#pragma unroll
    for (T &value : values) {
      T other = reinterpret<T>(__shfl_xor_sync(~0u, reinterpret<u32>(value), distance));
      value = own & distance ? other - value : value + other;
    }
}

// Every step is rounded to float16. The even and the odd values are rotated apart.
template <int bits> struct Exl2Cache : CacheParts {
  template <bool> DEVICE Pack<float, 8> eight(const u8 *row, u32 column, u32) const {
    constexpr int reach = 1 << (bits - 1), mask = (1 << bits) - 1;
    const u8 *block = row + column / 64 * 8 * bits;
    u32 own = column % 64 / 8;
    u64 stream = little_endian<bits>(block + own * bits);
    HalfPair scale{scales_of<8 * bits, 2>(block)[own / 4].bits * 0x10001u}, pairs[4];
    auto code = [&](int n) { return byte_as_float<reach>(stream >> bits * n & mask, 0); };
#pragma unroll
    for (int n = 0; n < 4; ++n) pairs[n] = HalfPair::of(code(2 * n), code(2 * n + 1)) * scale;
    rotate_block<8>(pairs, own);
    Pack<float, 8> values;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      HalfPair pair = pairs[n] * HalfPair::of(1.0f / 32, 1.0f / 32);
      values.at[2 * n] = pair.first(), values.at[2 * n + 1] = pair.second();
    }
    return values;
  }
};

using KV_EXL2_Q4 = Exl2Cache<4>;
using KV_EXL2_Q8 = Exl2Cache<8>;

// ExLlamaV3's cubic, which draws levels in toward 0. `compander` is its slope there, in hundredths.
template <int compander> DEVICE float expanded(float even) {
  constexpr float slope = compander / 100.0f;
  if constexpr (compander == 0) return even;
  else return even * fmaf(even * even, 1 - slope, slope);
}

// In float32, and rounded to float16 at the end.
template <int bits, int compander = 0> struct Exl3Cache : CacheParts {
  // A block has a plane of each width that `bits` is the sum of, from the top of a code down.
  template <int width> static DEVICE u32 code(const u8 *block, u32 own, int n) {
    constexpr int below = bits % width, above = bits - width - below;
    u32 piece = 0;
    if constexpr (bits & width)
      piece = little_endian<width>(block + 4 * above + own * width) >> width * n & (1 << width) - 1;
    if constexpr (width == 1) return piece;
    else return piece << below | code<width / 2>(block, own, n);
  }

  template <bool> DEVICE Pack<float, 8> eight(const u8 *row, u32 column, u32) const {
    constexpr int reach = 1 << (bits - 1);
    const u8 *block = row + column / 32 * 4 * bits;
    u32 own = column % 32 / 8;
    float scale = widen(*scales_of<4 * bits, 1>(block)) * EXL3_CACHE_NORM;
    Pack<float, 8> values;
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      float even = (byte_as_float<reach>(code<8>(block, own, n), 0) + 0.5f) / reach;
      values.at[n] = expanded<compander>(even) * scale;
    }
    rotate_block<4>(values.at, own);
#pragma unroll
    for (float &value : values.at) value = through<f16>(value);
    return values;
  }
};

using KV_EXL3_Q2 = Exl3Cache<2>;
using KV_EXL3_Q3 = Exl3Cache<3>;
using KV_EXL3_Q4 = Exl3Cache<4>;
using KV_EXL3_Q5 = Exl3Cache<5>;
using KV_EXL3_Q6 = Exl3Cache<6>;
using KV_EXL3_Q7 = Exl3Cache<7>;
using KV_EXL3_Q8 = Exl3Cache<8>;

template <class Out, bool regular, class Format>
DEVICE Pack<Out, 8> decode_eight(Format format, const u8 *row, u32 column, u32 width)
  requires Format::is_cache
{
  Pack<float, 8> values = format.template eight<regular>(row, column, width);
  Pack<Pack<Out, 2>, 4> pairs;
#pragma unroll
  for (int n = 0; n < 4; ++n) pairs.at[n] = narrow<Out>(values.at[2 * n], values.at[2 * n + 1]);
  return reinterpret<Pack<Out, 8>>(pairs);
}
