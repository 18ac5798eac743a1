// IQ1_KT to IQ4_KT: a stored seed is multiplied again and again, and each product gives a code.
#pragma once
#include "formats/ik/levels.cuh"

// The first four codes of a seed, or the `later` four, each plus 126.
DEVICE u32 generated(u32 seed, bool later) {
  constexpr u32 step = 0xCBAC1FED, four_steps = step * step * step * step;
  u32 state = (seed + 4096) * (later ? four_steps : 1), sums = 0;
#pragma unroll
  for (int n = 0; n < 4; ++n) sums += sum_of_bytes((state *= step) & 63 * EACH_BYTE) << 8 * n;
  return sums;
}

DEVICE float level_at(const u32 *codebook, u32 index) {
  return reinterpret_cast<const i8 *>(codebook)[index];
}

struct IK_IQ1_KT : UnderRowScale<56, float> {
  enum { sh = 4, ql = 12, qh = 44 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 middle = block.byte(qh + i / 8 % 16) >> i / 128 * 4 & 15;
    u32 top = block.byte(sh + i / 32) >> 4 + i / 8 % 4 & 1;
    return centred<126>(generated(block.byte(ql + i / 8) | middle << 8 | top << 12, i % 8));
  }
  DEVICE float scale(auto block, Index i) const {
    return d(block) * level_at(codebook, block.byte(sh + i / 32) & 15);
  }
};

struct IK_IQ2_KT : UnderRowScale<68, float> {
  enum { scales = 4, ql = 8 };
  DEVICE u32 codes(auto block, Index i) const {
    return centred<126>(generated(block.half_word(ql + i / 8 * 2), i % 8));
  }
  DEVICE float scale(auto block, Index i) const {
    return d(block) * level_at(codebook, low_nibbles_first(block, scales, i / 32));
  }
};

// The seed gives magnitudes, and the signs are stored. So there is a -0, which no int8 can hold.
struct IK_IQ3_KT : UnderRowScale<100, float> {
  enum { scales = 4, ql = 8, qh = 72 };

  // Four int8, negated where `negative` has a 1.
  static DEVICE u32 negated(u32 codes, u32 negative) {
    u32 flipped = codes ^ negative * 255;
    return (flipped & 127 * EACH_BYTE) + negative ^ flipped & 128 * EACH_BYTE;
  }
  DEVICE u32 magnitudes(auto block, Index i) const {
    u32 codes = centred<126>(generated(block.half_word(ql + i / 8 * 2), i % 8));
    return negated(codes, pieces<1>(codes, 7));
  }
  DEVICE u32 codes(auto block, Index i) const {
    return negated(magnitudes(block, i), one_bit_runs<0>(block, qh, i));
  }
  DEVICE float scale(auto block, Index i) const {
    return d(block) * float(low_nibbles_first(block, scales, i / 32));
  }
  DEVICE Pack<float, 4> values(auto block, Index i) const {
    u32 codes = magnitudes(block, i), signs = one_bit_runs<7>(block, qh, i);
    Pack<float, 4> four;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      u32 value = reinterpret<u32>(scale(block, i) * byte_as_float(codes, n));
      four.at[n] = reinterpret<float>(value ^ signs << 24 - 8 * n & 0x80000000);
    }
    return four;
  }
};

struct IK_IQ4_KT : UnderRowScale<128, float> {
  enum { shb = 4, ql = 36, qh = 100 };
  DEVICE u32 codes(auto block, Index i) const {
    u32 shared = block.word(shb + i / 32 * 4), run = i / 4;
    u32 middle = block.byte(qh + run % 32) >> i / 128 * 4 & 15;
    u32 top = shared >> 8 + run % 8 * 3 & 7 | (shared & 1) << 3;
    return centred<126>(generated(block.byte(ql + run) | middle << 8 | top << 12, false));
  }
  DEVICE float scale(auto block, Index i) const {
    return d(block) * byte_as_float<64>(block.word(shb + i / 32 * 4) >> 1 & 127, 0);
  }
};
