// Q4_0, Q4_1, Q5_0 and Q5_1: 32 codes and one scale; the _1 types add a minimum.
#pragma once
#include "formats/decoder.cuh"

template <int bytes, bool minimum> struct ThirtyTwoNibbles : Scaled<32, bytes, 32, minimum> {
  enum { d = 0, m = 2, qh = bytes - 20, qs = bytes - 16 };

  DEVICE float scale(auto block, u32) const { return float16_at(block, d); }
  DEVICE float offset(auto block, u32) const { return float16_at(block, m); }
  DEVICE u32 four_bits(auto block, u32 i) const {
    return pieces<4>(block.word(qs + i % 16), i / 16);
  }
  DEVICE u32 five_bits(auto block, u32 i) const {
    return four_bits(block, i) | spread_bits(block.half_word(qh + i / 16 * 2) >> i % 16) << 4;
  }
};

struct Q4_0 : ThirtyTwoNibbles<18, false> {
  DEVICE u32 codes(auto block, u32 i) const { return centred<8>(four_bits(block, i)); }
};

struct Q4_1 : ThirtyTwoNibbles<20, true> {
  DEVICE u32 codes(auto block, u32 i) const { return four_bits(block, i); }
};

struct Q5_0 : ThirtyTwoNibbles<22, false> {
  DEVICE u32 codes(auto block, u32 i) const { return centred<16>(five_bits(block, i)); }
};

struct Q5_1 : ThirtyTwoNibbles<24, true> {
  DEVICE u32 codes(auto block, u32 i) const { return five_bits(block, i); }
};
