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
    u64 word, group_index;
    u32 shift;
  };

  DEVICE u64 groups() const { return u64(outputs * inputs) / group; }
  // A group is a row of the reshaped matrix on axis 1, and a column on axis 0.
  DEVICE Place place(u32 n, u32 k) const {
    u64 columns = axis ? group : groups(), row = flat(n, k) / columns;
    u64 column = flat(n, k) - row * columns;
    u64 slab_rows = ((axis ? groups() : group) + slabs - 1) / slabs, slab = row / slab_rows;
    return {(row - slab * slab_rows) * columns + column, axis ? row : column,
            (slabs - 1 - u32(slab)) * bits};
  }
  DEVICE u32 code(u32 n, u32 k) const {
    Place at = place(n, k);
    return codes.at<Word>(0, at.word) >> at.shift & (1 << bits) - 1;
  }
  DEVICE Scale scale(u32 n, u32 k) const { return scales.at<Scale>(0, place(n, k).group_index); }
  DEVICE Scale extra(u32 n, u32 k) const { return extras.at<Scale>(0, place(n, k).group_index); }

  // On axis 0, neighbouring inputs have neighbouring words, scales and zeros.
  DEVICE bool allows_eights() const {
    bool is_aligned = codes.is_aligned(16) && scales.is_aligned(16) && extras.is_aligned(16);
    return axis || inputs % 8 == 0 && groups() % 8 == 0 && is_aligned;
  }
  DEVICE void eight(u32 n, u32 k, auto emit) const
    requires(axis == 0)
  {
    constexpr u32 per_u32 = 4 / sizeof(Word); // one shift serves all the words in a register
    Place at = place(n, k);
    auto words = reinterpret<Pack<u32, 8 / per_u32>>(codes.eight<Word>(0, at.word));
    Pack<Scale, 8> steps = scales.eight<Scale>(0, at.group_index);
    Pack<Scale, 8> zeros = extras.eight<Scale>(0, at.group_index);
    for (u32 j = 0; j < 8; ++j) {
      u32 code = words.at[j / per_u32] >> at.shift >> j % per_u32 * 8 & (1 << bits) - 1;
      emit(j, code, steps.at[j], zeros.at[j]);
    }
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
