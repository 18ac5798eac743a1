// Q3_K: 16 groups of 16 three-bit codes, each with a 6-bit scale.
#pragma once
#include "formats/runs.cuh"

struct Q3_K : Scaled<256, 110, 16> {
  enum { hmask = 0, qs = 32, scales_low = 96, scales_high = 104, d = 108 };

  DEVICE u32 codes(auto block, Index i) const {
    u32 high = one_bit_runs<7>(block, hmask, i);
    return centred_at_top(high | two_bit_runs<5>(block, qs, i));
  }
  DEVICE float scale(auto block, Index i) const {
    u32 group = i / 16;
    u32 low = block.byte(scales_low + group % 8) >> group / 8 * 4 & 15;
    u32 high = block.byte(scales_high + group % 4) >> group / 4 * 2 & 3;
    return float16_at(block, d) / 32 * byte_as_float<32>(low | high << 4, 0);
  }
};
