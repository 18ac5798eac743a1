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

// The flat matrix is cut into as many slabs as a word has codes, the first in the highest bits.
template <int bits, u64 group, class Scale, int axis> struct Hqq : Layer {
  static constexpr u32 slabs = bits == 3 ? 10 : 8 / bits;

  DEVICE u64 groups() const { return u64(outputs * inputs) / group; }
  DEVICE u64 group_of(u32 n, u32 k) const {
    return axis ? flat(n, k) / group : flat(n, k) % groups();
  }
  DEVICE u32 code(u32 n, u32 k) const {
    u64 rows = axis ? groups() : group, columns = axis ? group : groups();
    u64 words = (rows + slabs - 1) / slabs * columns, at = flat(n, k);
    u32 shift = (slabs - 1) * bits;
    for (; at >= words; at -= words) shift -= bits;
    return (bits == 3 ? codes.at<u32>(0, at) : codes.at<u8>(0, at)) >> shift & (1 << bits) - 1;
  }
  DEVICE Scale scale(u32 n, u32 k) const { return scales.at<Scale>(0, group_of(n, k)); }
  DEVICE Scale extra(u32 n, u32 k) const { return extras.at<Scale>(0, group_of(n, k)); }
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
