// What an encoder is. The kernel is written against this, and knows no format.
//
// One thread encodes one block, so a sum or a search for the first extreme runs in element order.
// An encoder has a `block_size` and one function:
//
//   Bits<bytes> encode(Pack<In, block_size> x, Site site)
//
// It returns the block's stretch of the first part. Scales that have a part of their own, it
// stores there itself. A block that the reference refuses gets a scale of NaN.
#pragma once
#include "numerics/halves.cuh"
#include "ops/rows.cuh"

namespace encoders {

// A little-endian stream of bits. Once loops are unrolled, every position in it is a constant.
template <int bytes> struct Bits {
  u32 words[(bytes + 3) / 4] = {};

  // `value` must fit in `width` bits.
  template <int width> DEVICE void put(u32 bit, u32 value) {
    words[bit / 32] |= value << bit % 32;
    if (bit % 32 + width > 32) words[bit / 32 + 1] |= value >> (32 - bit % 32);
  }

  // code(0) to code(count - 1), one after another from byte `offset` on.
  template <int width, int count> DEVICE void put_codes(u32 offset, auto code) {
#pragma unroll
    for (int n = 0; n < count; ++n) put<width>(8 * offset + width * n, code(n));
  }
};

// A block: its number in the tensor, and where its first value is.
struct Place {
  i64 index, row, column;
};

// The rectangles that share a peak. A matrix of `outputs` rows has `down` × `across` of them.
struct Tiles {
  i64 outputs, height, width, down, across;

  DEVICE i64 of(Place at) const {
    return (at.row / outputs * down + at.row % outputs / height) * across + at.column / width;
  }
  DEVICE bool starts(Place at) const {
    return at.row % outputs % height == 0 && at.column % width == 0;
  }
};

// The arrays beside the first part. Each encoder uses those that its format has.
struct Others {
  void *scales;
  i64 are_swizzled;
  float *matrix_scales;
  const void *given; // a codebook, or a scale that the caller chose
  float *peaks;      // the largest magnitude in each tile
  Tiles tiles;
};

struct Site : Place, Others {
  i64 blocks_per_row;

  DEVICE float tile_peak() const { return peaks[tiles.of(*this)]; }

  // The block's own scale of one byte. See qref.formats.minifloats.swizzled.
  DEVICE void store_scale(u8 scale) const {
    i64 offset = index;
    if (are_swizzled) {
      i64 n = row % tiles.outputs, block = index - row * blocks_per_row;
      i64 band = row / tiles.outputs * ((tiles.outputs + 127) / 128) + n / 128;
      i64 tile = band * ((blocks_per_row + 3) / 4) + block / 4;
      offset = 512 * tile + n % 32 * 16 + n % 128 / 32 * 4 + block % 4;
    }
    static_cast<u8 *>(scales)[offset] = scale;
  }
};

template <class In, int count> DEVICE Floats<count> floats(Pack<In, count> x) {
  return each<count>([&](int n) { return widen(x.at[n]); });
}

DEVICE bool is_finite(float value) { return (reinterpret<u32>(value) & 0x7FFFFFFF) < 0x7F800000; }

// Of two magnitudes. Their bits have the same order, in which NaN is above infinity.
DEVICE float larger(float a, float b) {
  return reinterpret<float>(max(reinterpret<u32>(a), reinterpret<u32>(b)));
}

// The largest magnitude, which is finite only if every value is.
template <int count> DEVICE float peak_of(const float *x) {
  u32 peak = 0;
#pragma unroll
  for (int n = 0; n < count; ++n) peak = max(peak, reinterpret<u32>(x[n]) & 0x7FFFFFFF);
  return reinterpret<float>(peak);
}

// A scale as it is stored: rounded to T, or NaN if that overflows or the block is not `valid`.
template <class T> DEVICE T stored_scale(float scale, bool valid) {
  return valid && is_finite(through<T>(scale)) ? narrow<T>(scale, 0).at[0] : missing<T>();
}

} // namespace encoders
