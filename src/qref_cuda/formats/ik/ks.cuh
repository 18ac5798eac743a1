// The _KS types, IQ4_KSS and IQ2_KL: groups of 32, and one d to a row.
#pragma once
#include "formats/ik/levels.cuh"

struct IK_IQ2_KS : UnderRowScale<70, f16> {
  enum { shifts = 2, scales_h = 3, scales = 4, qs = 8 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 levels = eight_levels(codebook, two_bit_runs(block, qs, i));
    return raised<5>(levels, block.byte(shifts) >> i / 32);
  }
  DEVICE float scale(auto block, Index i) const {
    int low = piece_at<4>(block, scales, i / 32), high = piece_at<1>(block, scales_h, i / 32);
    return d(block) * float(low + 16 * high - 16);
  }
};

struct IK_IQ3_KS : UnderRowScale<102, f16> {
  enum { scales_h = 2, shifts = 3, scales = 4, qs = 8, qh = 72 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 indices = two_bit_runs(block, qs, i) | one_bit_runs<2>(block, qh, i);
    return raised<4>(eight_levels(codebook, indices), block.byte(shifts) >> i / 32);
  }
  DEVICE float scale(auto block, Index i) const {
    int low = low_nibbles_first(block, scales, i / 32), high = piece_at<1>(block, scales_h, i / 32);
    return d(block) * float(low + 16 * high - 16);
  }
};

// An index names two levels, so four elements take two neighbouring bytes of each field.
struct IK_IQ2_KL : UnderRowScale<86, f16> {
  enum { scales_h = 2, scales_l = 4, qs = 8, qh = 72 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 low = pieces<4>(block.half_word(qs + i / 64 * 16 + i % 32 / 4 * 2), i / 32 % 2);
    u32 indices = low | pieces<1>(block.half_word(qh + i % 32 / 4 * 2), i / 32) << 4;
    const u16 *pairs = reinterpret_cast<const u16 *>(codebook);
    return pairs[byte_of(indices, 0)] | u32(pairs[byte_of(indices, 1)]) << 16;
  }
  DEVICE float scale(auto block, Index i) const {
    int low = low_nibbles_first(block, scales_l, i / 32);
    return d(block) * float(low + 16 * piece_at<2>(block, scales_h, i / 32) - 32);
  }
};

// A group's byte is its shift bit, under seven bits of scale.
template <int own_bytes> struct ByteScales : UnderRowScale<own_bytes, float> {
  enum { scales = 4, qs = 12, qh = 140 };
  DEVICE u32 byte(auto block, Index i) const { return block.byte(scales + i / 32); }
  DEVICE float scale_of(auto block, u32 byte) const {
    return this->d(block) * byte_as_float<127>(byte & 254, 0);
  }
  DEVICE float scale(auto block, Index i) const { return scale_of(block, byte(block, i)); }
};

struct IK_IQ4_KS : ByteScales<136> {
  DEVICE u32 codes(auto block, Index i) const {
    return raised<4>(iq4_levels(codebook, block, qs, i), byte(block, i));
  }
};

struct IK_IQ5_KS : ByteScales<168> {
  DEVICE u32 codes(auto block, Index i) const {
    u32 indices = four_bit_runs(block, qs, i) | one_bit_runs<4>(block, qh, i);
    return raised<2>(many_levels(codebook, indices), byte(block, i));
  }
};

// The low bit of each of a group's eight half-words belongs to its byte. The other 15 bits are the
// running parities of four indices.
struct IK_IQ4_KSS : ByteScales<128> {
  enum { qs = 4 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 parities = block.word(qs + i / 32 * 16 + i % 16) & 0xFFFEFFFE;
    u32 levels = sixteen_levels(codebook, parities ^ parities >> 1, i / 16 % 2);
    return raised<4>(levels, block.word(qs + i / 32 * 16));
  }
  DEVICE float scale(auto block, Index i) const {
    u32 bits = 0;
#pragma unroll
    for (u32 n = 0; n < 4; ++n) bits |= (block.word(qs + i / 32 * 16 + 4 * n) & 0x10001) << 2 * n;
    return scale_of(block, bits | bits >> 15);
  }
};
