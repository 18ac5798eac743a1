// Q1_0 and Q2_0: one or two bits for each value, in element order.
#pragma once
#include "formats/decoder.cuh"

struct Q1_0 : Scaled<128, 18, 128> {
  enum { d = 0, qs = 2 };
  DEVICE u32 codes(auto block, Index i) const {
    // A clear bit leaves 0xFF, which is -1; a set bit turns that into 1.
    return ~(spread_bits(block.half_word(qs + i / 16 * 2) >> i % 16) * 0xFE);
  }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d); }
};

struct Q2_0 : Scaled<64, 18, 64> {
  enum { d = 0, qs = 2 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 nibbles = block.byte(qs + i / 4) * 0x1001;
    return centred<1>(pieces<2>(nibbles | nibbles << 6, 0));
  }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d); }
};
