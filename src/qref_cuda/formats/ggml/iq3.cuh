// IQ3_XXS and IQ3_S: 4 values are a grid entry and half a sign byte.
#pragma once
#include "formats/ggml/grids.cuh"

struct IQ3_XXS : Scaled<256, 98, 32> {
  enum { d = 0, qs = 2, signs_and_scale = 66 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 signs = with_parity(block.word(signs_and_scale + i / 32 * 4) >> i / 8 % 4 * 7);
    return with_signs(codebook[block.byte(qs + i / 4)], signs, i);
  }
  DEVICE float scale(auto block, Index i) const {
    return odd_scale<4>(float16_at(block, d), block.word(signs_and_scale + i / 32 * 4) >> 28);
  }
};

struct IQ3_S : Scaled<256, 110, 32> {
  enum { d = 0, qs = 2, qh = 66, signs = 74, scales = 106 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 high = block.byte(qh + i / 32) >> i % 32 / 4 & 1;
    return with_signs(codebook[block.byte(qs + i / 4) | high << 8], block.byte(signs + i / 8), i);
  }
  DEVICE float scale(auto block, Index i) const {
    return odd_scale<1>(float16_at(block, d), nibble_at(block, scales, i / 32));
  }
};
