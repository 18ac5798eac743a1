// IQ4_NL and IQ4_XS: 4-bit indices into 16 levels.
#pragma once
#include "formats/lookup.cuh"

struct IQ4_NL : Scaled<32, 18, 32> {
  enum { d = 0, qs = 2 };
  DEVICE u32 codes(auto block, Index i) const {
    return sixteen_levels(codebook, block.word(qs + i % 16), i / 16);
  }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d); }
};

// Each 32 elements of a longer block, laid out as IQ4_NL's are.
DEVICE u32 iq4_levels(const u32 *codebook, auto block, u32 field, Index i) {
  return sixteen_levels(codebook, block.word(field + i / 32 * 16 + i % 16), i / 16 % 2);
}

struct IQ4_XS : Scaled<256, 136, 32> {
  enum { d = 0, scales_h = 2, scales_l = 4, qs = 8 };
  DEVICE u32 codes(auto block, Index i) const { return iq4_levels(codebook, block, qs, i); }
  DEVICE float scale(auto block, Index i) const {
    u32 low = block.word(scales_l) >> i / 32 * 4 & 15;
    u32 high = block.half_word(scales_h) >> i / 32 * 2 & 3;
    return float16_at(block, d) * float(int(low | high << 4) - 32);
  }
};
