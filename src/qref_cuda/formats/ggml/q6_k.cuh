// Q6_K: 16 groups of 16 six-bit codes, each with a signed byte for its scale.
#pragma once
#include "formats/runs.cuh"

struct Q6_K : Scaled<256, 210, 16> {
  enum { ql = 0, qh = 128, scales = 192, d = 208 };

  DEVICE u32 codes(auto block, Index i) const {
    u32 low = moved<4, 2>(block.word(ql + i / 128 * 64 + i % 64), i / 64 % 2);
    return centred_at_top(two_bit_runs<6>(block, qh, i) | low);
  }
  DEVICE float scale(auto block, Index i) const {
    u32 pair = block.half_word(scales + i / 32 * 2);
    return float16_at(block, d) / 4 * code_as_float(pair, i / 16 % 2);
  }
};
