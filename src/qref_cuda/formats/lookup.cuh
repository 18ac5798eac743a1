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

// The same for a table that is too long for registers.
DEVICE u32 many_levels(const u32 *codebook, u32 indices) {
  u32 levels = 0;
#pragma unroll
  for (int n = 0; n < 4; ++n)
    levels |= u32(reinterpret_cast<const u8 *>(codebook)[byte_of(indices, n)]) << 8 * n;
  return levels;
}
