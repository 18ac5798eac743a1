// Q6_K: 16 groups of 16 six-bit codes, each with a signed byte for its scale.
#pragma once
#include "formats/ggml/q2_k.cuh"

struct Q6_K : Scaled<256, 210, 16> {
  enum { ql = 0, qh = 128, scales = 192, d = 208 };

  DEVICE u32 codes(auto block, u32 i) const {
    u32 low = pieces<4>(block.word(ql + i / 128 * 64 + i % 64), i / 64 % 2);
    return centred<32>(low | two_bit_runs(block, qh, i) << 4);
  }
  DEVICE float scale(auto block, u32 i) const {
    return float16_at(block, d) * code_as_float(block.word(scales + i / 64 * 4), i / 16 % 4);
  }
};
