// Q4_0, Q4_1, Q5_0 and Q5_1: 32 codes and one scale; the _1 types add a minimum.
#pragma once
#include "formats/decoder.cuh"

template <int bytes, bool minimum> struct ThirtyTwoNibbles : Scaled<32, bytes, 32, minimum> {
  enum { d = 0, m = 2, qh = bytes - 20, qs = bytes - 16 };

  DEVICE float offset(auto block, Index) const { return float16_at(block, m); }
  template <int to> DEVICE u32 four_bits(auto block, Index i) const {
    return moved<4, to>(block.word(qs + i % 16), i / 16);
  }
  template <int to> DEVICE u32 five_bits(auto block, Index i) const {
    u32 fifth = spread_bits(block.half_word(qh + i / 16 * 2) >> i % 16);
    return four_bits<to>(block, i) | fifth << to + 4;
  }
};

struct Q4_0 : ThirtyTwoNibbles<18, false> {
  DEVICE u32 codes(auto block, Index i) const { return centred_at_top(four_bits<4>(block, i)); }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d) / 16; }
};

struct Q4_1 : ThirtyTwoNibbles<20, true> {
  DEVICE u32 codes(auto block, Index i) const { return four_bits<0>(block, i); }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d); }
};

struct Q5_0 : ThirtyTwoNibbles<22, false> {
  DEVICE u32 codes(auto block, Index i) const { return centred_at_top(five_bits<3>(block, i)); }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d) / 8; }
};

struct Q5_1 : ThirtyTwoNibbles<24, true> {
  DEVICE u32 codes(auto block, Index i) const { return five_bits<0>(block, i); }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d); }
};
