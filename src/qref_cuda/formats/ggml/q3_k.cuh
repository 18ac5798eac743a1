// Q3_K: 16 groups of 16 three-bit codes, each with a 6-bit scale.
#pragma once
#include "formats/ggml/q2_k.cuh"

struct Q3_K : Scaled<256, 110, 16> {
  enum { hmask = 0, qs = 32, scales_low = 96, scales_high = 104, d = 108 };

  DEVICE u32 codes(auto block, u32 i) const {
    u32 high = pieces<1>(block.word(hmask + i % 32), i / 32);
    return centred<4>(two_bit_runs(block, qs, i) | high << 2);
  }
  DEVICE float scale(auto block, u32 i) const {
    u32 low = pieces<4>(block.word(scales_low + i / 64 % 2 * 4), i / 128);
    u32 high = pieces<2>(block.word(scales_high), i / 64);
    return float16_at(block, d) * byte_as_float<32>(low | high << 4, i / 16 % 4);
  }
};
