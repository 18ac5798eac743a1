// Q2_K: 16 groups of 16, each with a 4-bit scale and a 4-bit minimum.
#pragma once
#include "formats/runs.cuh"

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
