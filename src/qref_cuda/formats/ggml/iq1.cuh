// IQ1_S and IQ1_M: 8 values are a grid entry of -1, 0 and 1, shifted by an eighth.
#pragma once
#include "formats/ggml/grids.cuh"

// 8 * digit + 1, or - 1 if `down`. A digit of -1 is 0xFF: its low five bits times 8 are -8. The
// 1 is added to bytes raised by 128, which neither carry nor borrow.
DEVICE u32 in_eighths(u32 digits, bool down) {
  u32 raised = pieces<5>(digits, 0) << 3 ^ 128 * EACH_BYTE;
  return (down ? raised - EACH_BYTE : raised + EACH_BYTE) ^ 128 * EACH_BYTE;
}

struct IQ1_S : Grid<50, 32> {
  enum { d = 0, qs = 2, qh = 34 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 group = block.half_word(qh + i / 32 * 2);
    u32 index = block.byte(qs + i / 8) | (group >> i / 8 % 4 * 3 & 7) << 8;
    return in_eighths(half_of_entry(index, i), group >> 15);
  }
  DEVICE float scale(auto block, Index i) const {
    return odd_scale<8>(float16_at(block, d), block.half_word(qh + i / 32 * 2) >> 12 & 7);
  }
};

struct IQ1_M : Grid<56, 16> {
  enum { qs = 0, qh = 32, scales = 48 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 nibble = nibble_at(block, qh, i / 8);
    return in_eighths(half_of_entry(block.byte(qs + i / 8) | (nibble & 7) << 8, i), nibble >> 3);
  }
  DEVICE float scale(auto block, Index i) const {
    // d is the top nibbles of the four 16-bit words of scales.
    u32 tops = pieces<4>(permute_bytes(block.word(scales), block.word(scales + 4), 0x7531), 1);
    float d = widen(f16{u16(permute_bytes(tops | tops >> 4, 0, 0x4420))});
    return odd_scale<8>(d, block.half_word(scales + i / 64 * 2) >> i / 16 % 4 * 3 & 7);
  }
};
