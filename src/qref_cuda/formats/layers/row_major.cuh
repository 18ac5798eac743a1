// The formats in which each output's codes are one stream: FP8, MX, NVFP4, compressed-tensors'
// integers, bitsandbytes' int8, MLX and MatMulNBits. They differ in where their scales are.
#pragma once
#include "formats/layers/layer.cuh"

// A scale for each tile of `height` outputs by `group` inputs.
template <int bits, u32 height, u32 group, class Scale> struct Tiled : Layer {
  DEVICE u32 code(u32 n, u32 k) const { return codes.along<bits>(n, k); }
  DEVICE Scale scale(u32 n, u32 k) const { return scales.at<Scale>(n / height, k / group); }
};

// With a zero or an offset beside each scale. A zero that is a byte is widened.
template <int bits, u32 height, u32 group, class Scale, class Extra>
struct TiledPairs : Tiled<bits, height, group, Scale> {
  DEVICE auto extra(u32 n, u32 k) const {
    Extra stored = this->extras.template at<Extra>(n / height, k / group);
    if constexpr (is_same<Extra, i8>) return i16(stored);
    else return stored;
  }
};

// Swizzled scales lie in tiles of 128 outputs by 4 groups, where outputs 32 apart are neighbours.
template <int bits, u32 group, class Scale, bool swizzled>
struct Microscaled : Tiled<bits, 1, group, Scale> {
  DEVICE Scale scale(u32 n, u32 k) const {
    u64 g = k / group, in_tile = (n % 32 * 4 + n / 32 % 4) * 4 + g % 4;
    return this->scales.template at<Scale>(swizzled ? n / 128 : n,
                                           swizzled ? g / 4 * 512 + in_tile : g);
  }
};

template <bool swizzled, bool reciprocal> struct Nvfp4 : Microscaled<4, 16, e4m3, swizzled> {
  DEVICE float extra(u32, u32) const {
    float global = this->factors.template at<float>(0, 0);
    return reciprocal ? 1.0f / global : global;
  }
};

template <int bits, u32 group, class Scale, bool has_zeros>
struct CtPacked : Tiled<bits, 1, group, Scale> {
  DEVICE u32 code(u32 n, u32 k) const {
    return this->codes.template along<bits>(n, this->order[k]);
  }
  DEVICE auto extra(u32 n, u32 k) const {
    return zero_or_middle<has_zeros, bits>(
        [&] { return this->extras.down(k / group, u64(n) * bits, bits); });
  }
};

template <int bits, u32 group, class Scale, bool has_zeros>
struct MatMulNBits : Tiled<bits, 1, group, Scale> {
  DEVICE auto extra(u32 n, u32 k) const {
    return zero_or_middle<has_zeros, bits>(
        [&] { return this->extras.template along<bits>(n, k / group); });
  }
};

// Its CPU kernel scales the code and a float zero apart.
template <int bits, u32 group, class Scale>
struct MatMulNBitsFloatZeros : Tiled<bits, 1, group, Scale> {
  DEVICE float extra(u32 n, u32 k) const {
    return -widen(this->scale(n, k)) * widen(this->extras.template at<Scale>(n, k / group));
  }
};

// The scale is the value of code 127.
template <u32 whole_row> struct BnbInt8 : Tiled<8, 1, whole_row, float> {
  DEVICE float extra(u32, u32) const { return 1.0f / 127; }
};
