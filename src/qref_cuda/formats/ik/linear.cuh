// Q6_0 and Q8_KV: evenly spaced codes.
#pragma once
#include "formats/ik/levels.cuh"

struct IK_Q6_0 : Scaled<32, 26, 32> {
  enum { d = 0, qh = 2, qs = 10 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 high = moved<2, 6>(block.word(qh + i % 8), i / 8 % 2 * 2 + i / 16);
    return centred_at_top(moved<4, 2>(block.word(qs + i % 16), i / 16) | high);
  }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d) / 4; }
};

struct IK_Q8_KV : UnderRowScale<32, float, 32> {
  enum { qs = 4 };
  DEVICE u32 codes(auto block, Index i) const { return block.word(qs + i.value); }
  DEVICE float scale(auto block, Index) const { return d(block); }
};
