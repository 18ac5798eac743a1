// IQ4_NL and IQ4_XS: 4-bit indices into 16 levels.
#pragma once
#include "formats/decoder.cuh"

// The levels that the low or the high nibbles of `word` name. A byte permute is a look-up of four
// nibbles in a table of eight, so each half of the table is tried and bit 3 picks between them.
// Both kinds of nibble are looked up together: the caller that wants the others shares the work.
DEVICE u32 sixteen_levels(const u32 *codebook, u32 word, u32 nibble) {
  Pack<u32, 4> table = *reinterpret_cast<const Pack<u32, 4> *>(codebook);
  u32 within_half = word & 0x77777777, which_half = (word & 0x88888888) >> 1 | 0x32103210;
  auto four = [&](int shift) {
    u32 lower = permute_bytes(table.at[0], table.at[1], within_half >> shift);
    u32 upper = permute_bytes(table.at[2], table.at[3], within_half >> shift);
    return permute_bytes(lower, upper, which_half >> shift);
  };
  return permute_bytes(four(0), four(16), nibble ? 0x7531 : 0x6420);
}

struct IQ4_NL : Scaled<32, 18, 32> {
  enum { d = 0, qs = 2 };
  DEVICE u32 codes(auto block, Index i) const {
    return sixteen_levels(codebook, block.word(qs + i % 16), i / 16);
  }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d); }
};

struct IQ4_XS : Scaled<256, 136, 32> {
  enum { d = 0, scales_h = 2, scales_l = 4, qs = 8 };
  DEVICE u32 codes(auto block, Index i) const {
    return sixteen_levels(codebook, block.word(qs + i / 32 * 16 + i % 16), i / 16 % 2);
  }
  DEVICE float scale(auto block, Index i) const {
    u32 low = block.word(scales_l) >> i / 32 * 4 & 15;
    u32 high = block.half_word(scales_h) >> i / 32 * 2 & 3;
    return float16_at(block, d) * float(int(low | high << 4) - 32);
  }
};
