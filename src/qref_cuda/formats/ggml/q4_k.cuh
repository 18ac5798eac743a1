// Q4_K and Q5_K: 8 groups of 32, each with a 6-bit scale and a 6-bit minimum.
#pragma once
#include "formats/decoder.cuh"

template <int bytes> struct SixBitScales : Scaled<256, bytes, 32, true> {
  enum { d = 0, dmin = 2, scales = 4, minimums = 8, shared_nibbles = 12 };

  // Groups 0 to 3 own the low six bits of a byte. Groups 4 to 7 take the two bits above those,
  // over a nibble of their own. All four of a kind are assembled at once.
  DEVICE float six_bits(auto block, u32 field, u32 nibble, u32 group) const {
    u32 own = block.word(field);
    u32 late = pieces<2>(own, 3) << 4 | pieces<4>(block.word(shared_nibbles), nibble);
    return byte_as_float(group < 4 ? pieces<6>(own, 0) : late, group % 4);
  }
  DEVICE float scale(auto block, Index i) const {
    return float16_at(block, d) * six_bits(block, scales, 0, i / 32);
  }
  DEVICE float offset(auto block, Index i) const {
    return -(float16_at(block, dmin) * six_bits(block, minimums, 1, i / 32));
  }
  // A run of 32 bytes holds one group in its low nibbles and the next in its high nibbles.
  DEVICE u32 nibbles(auto block, u32 field, Index i) const {
    return pieces<4>(block.word(field + i / 64 * 32 + i % 32), i / 32 % 2);
  }
};

struct Q4_K : SixBitScales<144> {
  enum { qs = 16 };
  DEVICE u32 codes(auto block, Index i) const { return nibbles(block, qs, i); }
};

struct Q5_K : SixBitScales<176> {
  enum { qh = 16, qs = 48 };
  DEVICE u32 codes(auto block, Index i) const {
    return nibbles(block, qs, i) | pieces<1>(block.word(qh + i % 32), i / 32) << 4;
  }
};
