// The formats that reshape the matrix before they pack it: bitsandbytes' 4 bits, HQQ and BitNet.
#pragma once
#include "formats/layers/layer.cuh"

// The first of two codes is in the high nibble. Nested, the scales are quantized in their turn.
template <u32 group, bool nested> struct Bnb : Layer {
  DEVICE u32 code(u32 n, u32 k) const { return codes.along<4>(0, flat(n, k) ^ 1); }
  DEVICE float scale(u32 n, u32 k) const {
    u64 g = flat(n, k) / group;
    if constexpr (!nested) return scales.at<float>(0, g);
    float level = tables.at<float>(0, scales.at<u8>(0, g));
    return level * factors.at<float>(0, g / 256) + extras.at<float>(0, 0);
  }
};

template <int bits> struct HqqWord {
  using Type = u8;
};
template <> struct HqqWord<3> {
  using Type = u32;
};

// The flat matrix is cut into as many slabs as a word has codes, the first in the highest bits.
template <int bits, u64 group, class Scale, int axis> struct Hqq : Layer {
  static constexpr u32 slabs = bits == 3 ? 10 : 8 / bits;
  using Word = typename HqqWord<bits>::Type;
  struct Place {
    u64 word;
    u32 shift;
  };

  DEVICE u64 groups() const { return u64(outputs * inputs) / group; }
  DEVICE u64 group_of(u32 n, u32 k) const {
    return axis ? flat(n, k) / group : flat(n, k) % groups();
  }
  DEVICE Place place(u32 n, u32 k) const {
    u64 rows = axis ? groups() : group, columns = axis ? group : groups();
    u64 words = (rows + slabs - 1) / slabs * columns, at = flat(n, k);
    u32 shift = (slabs - 1) * bits;
    for (; at >= words; at -= words) shift -= bits;
    return {at, shift};
  }
  DEVICE u32 code(u32 n, u32 k) const {
    auto [word, shift] = place(n, k);
    return codes.at<Word>(0, word) >> shift & (1 << bits) - 1;
  }
  DEVICE Scale scale(u32 n, u32 k) const { return scales.at<Scale>(0, group_of(n, k)); }
  DEVICE Scale extra(u32 n, u32 k) const { return extras.at<Scale>(0, group_of(n, k)); }

  // On axis 0, neighbouring inputs have neighbouring words, scales and zeros.
  DEVICE bool allows_eights() const {
    bool is_aligned = codes.is_aligned(16) && scales.is_aligned(16) && extras.is_aligned(16);
    return axis || inputs % 8 == 0 && groups() % 8 == 0 && is_aligned;
  }
  DEVICE void eight(u32 n, u32 k, auto emit) const
    requires(axis == 0)
  {
    auto [word, shift] = place(n, k);
    u64 first_group = group_of(n, k);
    Pack<Word, 8> words = codes.eight<Word>(0, word);
    Pack<Scale, 8> steps = scales.eight<Scale>(0, first_group);
    Pack<Scale, 8> zeros = extras.eight<Scale>(0, first_group);
    for (u32 j = 0; j < 8; ++j)
      emit(j, u32(words.at[j] >> shift & (1 << bits) - 1), steps.at[j], zeros.at[j]);
  }
};

// A byte holds a code from each quarter of the outputs, the first lowest.
template <class Scale, bool divides> struct BitNet : Layer {
  DEVICE u32 code(u32 n, u32 k) const {
    u32 quarter = outputs / 4;
    return codes.at<u8>(n % quarter, k) >> n / quarter * 2 & 3;
  }
  DEVICE float scale(u32, u32) const {
    float stored = widen(scales.at<Scale>(0, 0));
    return divides ? 1.0f / stored : stored;
  }
  DEVICE Constant<1> extra(u32, u32) const { return {}; }
};
