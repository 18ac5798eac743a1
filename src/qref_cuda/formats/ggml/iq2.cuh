// IQ2_XXS, IQ2_XS and IQ2_S: 8 values are a grid entry and a sign byte.
#pragma once
#include "formats/ggml/grids.cuh"

struct IQ2_XXS : Grid<66, 32> {
  enum { d = 0, indices = 2, signs_and_scale = 6 }; // those two words, for each group in turn
  DEVICE u32 codes(auto block, Index i) const {
    u32 group = i / 32 * 8, entry = i / 8 % 4;
    u32 signs = with_parity(block.word(signs_and_scale + group) >> 7 * entry);
    return with_signs(half_of_entry(block.byte(indices + group + entry), i), signs, i);
  }
  DEVICE float scale(auto block, Index i) const {
    return odd_scale<8>(float16_at(block, d), block.word(signs_and_scale + i / 32 * 8) >> 28);
  }
};

struct IQ2_XS : Grid<74, 16> {
  enum { d = 0, qs = 2, scales = 66 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 entry = block.half_word(qs + i / 8 * 2);
    return with_signs(half_of_entry(entry & 511, i), with_parity(entry >> 9), i);
  }
  DEVICE float scale(auto block, Index i) const {
    return odd_scale<8>(float16_at(block, d), nibble_at(block, scales, i / 16));
  }
};

struct IQ2_S : Grid<82, 16> {
  enum { d = 0, qs = 2, signs = 34, qh = 66, scales = 74 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 high = block.byte(qh + i / 32) >> i / 8 % 4 * 2 & 3;
    u32 index = block.byte(qs + i / 8) | high << 8;
    return with_signs(half_of_entry(index, i), block.byte(signs + i / 8), i);
  }
  DEVICE float scale(auto block, Index i) const {
    return odd_scale<8>(float16_at(block, d), nibble_at(block, scales, i / 16));
  }
};
