// Q2_K: 16 groups of 16, each with a 4-bit scale and a 4-bit minimum.
#pragma once
#include "formats/decoder.cuh"

// A run of 32 bytes holds 128 elements, 32 in each pair of bits. Several formats do this.
template <int to = 0> DEVICE u32 two_bit_runs(auto block, u32 field, Index i) {
  return moved<2, to>(block.word(field + i / 128 * 32 + i % 32), i / 32 % 4);
}

struct Q2_K : Scaled<256, 84, 16, true> {
  enum { scales = 0, qs = 16, d = 80, dmin = 82 };

  DEVICE float four_bits(auto block, u32 nibble, u32 group) const {
    return byte_as_float(pieces<4>(block.word(scales + group / 4 * 4), nibble), group % 4);
  }
  DEVICE u32 codes(auto block, Index i) const { return two_bit_runs(block, qs, i); }
  DEVICE float scale(auto block, Index i) const {
    return float16_at(block, d) * four_bits(block, 0, i / 16);
  }
  DEVICE float offset(auto block, Index i) const {
    return -(float16_at(block, dmin) * four_bits(block, 1, i / 16));
  }
};
