// IQ2_K to IQ6_K: uneven levels, with a scale and a shift bit for each group of 16.
#pragma once
#include "formats/ik/levels.cuh"

template <int bytes, int shift> struct ShiftedLevels : Scaled<256, bytes, 16> {
  enum { d = 0, extra = 2 };
  DEVICE u32 shifted(u32 levels, auto block, Index i) const {
    return raised<shift>(levels, block.half_word(extra) >> i / 16);
  }
  DEVICE float times_d(auto block, int scale) const { return float16_at(block, d) * float(scale); }
};

template <int bytes, int shift> struct SixBitScaledLevels : ShiftedLevels<bytes, shift> {
  enum { scales_h = 4, scales_l = 8, qs = 16, qh = 144 };
  DEVICE float scale(auto block, Index i) const {
    int low = piece_at<4>(block, scales_l, i / 16), high = piece_at<2>(block, scales_h, i / 16);
    return this->times_d(block, low + 16 * high - 32);
  }
};

struct IK_IQ2_K : ShiftedLevels<76, 5> {
  enum { scales = 4, qs = 12 };
  DEVICE u32 codes(auto block, Index i) const {
    return shifted(eight_levels(codebook, two_bit_runs(block, qs, i)), block, i);
  }
  DEVICE float scale(auto block, Index i) const {
    return times_d(block, piece_at<4>(block, scales, i / 16) - 8);
  }
};

struct IK_IQ3_K : ShiftedLevels<110, 4> {
  enum { scales_h = 4, scales_l = 6, qs = 14, qh = 78 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 indices = two_bit_runs(block, qs, i) | one_bit_runs<2>(block, qh, i);
    return shifted(eight_levels(codebook, indices), block, i);
  }
  DEVICE float scale(auto block, Index i) const {
    int odd = 2 * piece_at<4>(block, scales_l, i / 16) + 1;
    return times_d(block, piece_at<1>(block, scales_h, i / 16) ? -odd : odd);
  }
};

struct IK_IQ4_K : SixBitScaledLevels<144, 4> {
  DEVICE u32 codes(auto block, Index i) const {
    return shifted(iq4_levels(codebook, block, qs, i), block, i);
  }
};

struct IK_IQ5_K : SixBitScaledLevels<176, 2> {
  DEVICE u32 codes(auto block, Index i) const {
    u32 indices = four_bit_runs(block, qs, i) | one_bit_runs<4>(block, qh, i);
    return shifted(many_levels(codebook, indices), block, i);
  }
};

struct IK_IQ6_K : ShiftedLevels<212, 1> {
  enum { scales = 4, qs = 20, qh = 148 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 indices = four_bit_runs(block, qs, i) | two_bit_runs<4>(block, qh, i);
    return shifted(many_levels(codebook, indices), block, i);
  }
  DEVICE float scale(auto block, Index i) const {
    return times_d(block, i8(block.byte(scales + i / 16)));
  }
};
