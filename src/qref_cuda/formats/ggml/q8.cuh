// Q8_0, Q8_1 and Q8_K: the codes are stored as they are.
#pragma once
#include "formats/decoder.cuh"

template <int qs> struct ThirtyTwoBytes : Scaled<32, qs + 32, 32> {
  DEVICE u32 codes(auto block, Index i) const { return block.word(qs + i.value); }
  DEVICE float scale(auto block, Index) const { return float16_at(block, 0); }
};

using Q8_0 = ThirtyTwoBytes<2>;
using Q8_1 = ThirtyTwoBytes<4>;

struct Q8_K : Scaled<256, 292, 256> {
  enum { d = 0, qs = 4 };
  DEVICE u32 codes(auto block, Index i) const { return block.word(qs + i.value); }
  DEVICE float scale(auto block, Index) const { return reinterpret<float>(block.word(d)); }
};
