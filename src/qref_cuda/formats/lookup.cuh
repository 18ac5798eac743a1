// Look-ups and sums on the four bytes of a word, which several families need.
#pragma once
#include "formats/decoder.cuh"

DEVICE u32 byte_of(u32 word, u32 index) { return permute_bytes(word, 0, 0x4440 + index); }

DEVICE u32 sum_of_bytes(u32 word) {
#ifdef __CUDA_ARCH__
  asm("dp4a.u32.u32 %0, %0, %1, 0;" : "+r"(word) : "r"(EACH_BYTE));
  return word;
#else
  return byte_of(word, 0) + byte_of(word, 1) + byte_of(word, 2) + byte_of(word, 3);
#endif
}

// The levels that four indices name, in a table of at most eight.
DEVICE u32 eight_levels(const u32 *codebook, u32 indices) {
  return permute_bytes(codebook[0], codebook[1], permute_bytes(indices | indices >> 4, 0, 0x4420));
}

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

// The levels that four indices name, in a table that is too long for registers.
DEVICE u32 many_levels(const u32 *codebook, u32 indices) {
  u32 levels = 0;
#pragma unroll
  for (int n = 0; n < 4; ++n)
    levels |= u32(reinterpret_cast<const u8 *>(codebook)[byte_of(indices, n)]) << 8 * n;
  return levels;
}
