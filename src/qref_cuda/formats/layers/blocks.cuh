// The row-major blocks that layers are repacked into. They are decoders in decoder.cuh's sense, so
// every kernel reads them as it reads GGUF's, and `fill` writes them from any Layer.
//
// A block is its codes, a scale for each group, and then the extras. Codes are cut into planes of
// 8, 4, 2 and 1 bits, so that none crosses a byte. Four neighbours share a word of each plane, one
// to a byte, where a shift and a mask take them out together.
#pragma once
#include "formats/layers/layer.cuh"

template <class T> DEVICE T stored_at(auto block, u32 field, u32 index) {
  if constexpr (stored_bytes<T> == 0) return {};
  else if constexpr (sizeof(T) == 1) return reinterpret<T>(u8(block.byte(field + index)));
  else if constexpr (sizeof(T) == 2) return reinterpret<T>(u16(block.half_word(field + 2 * index)));
  else return reinterpret<T>(block.word(field + 4 * index));
}

template <class T> DEVICE void store_at(u8 *field, u32 index, auto value) {
  static_assert(is_same<T, decltype(value)>, "the block was declared with another type");
  if constexpr (stored_bytes<T> > 0) reinterpret_cast<T *>(field)[index] = value;
}

template <class Element, class Scale, class Extra, class Rule, bool offsets, int size, int bytes,
          int group>
struct CodeBlocks : Scaled<size, bytes, group, offsets> {
  static constexpr int bits = Element::bits, groups = size / group;
  static constexpr int scales = size * bits / 8;
  static constexpr int extras = scales + (groups * stored_bytes<Scale> + 3) / 4 * 4;
  static constexpr int centre = offsets && Element::is_unsigned && bits == 8 ? 128 : 0;
  static_assert(extras + (Rule::has_one_extra ? 1 : groups) * stored_bytes<Extra> <= bytes);

  // How many of a code's low bits the wider planes hold.
  static constexpr int below(int width) { return bits & ~(2 * width - 1); }

  template <int width> static DEVICE u32 plane(auto block, Index i) {
    if constexpr (!(bits & width)) return 0;
    u32 word = block.word(size * below(width) / 8 + i / (32 / width) * 4);
    return pieces<width>(word, i / 4 % (8 / width)) << below(width);
  }
  static DEVICE u32 stored_codes(auto block, Index i) {
    return plane<8>(block, i) | plane<4>(block, i) | plane<2>(block, i) | plane<1>(block, i);
  }
  static DEVICE float stored_scale(auto block, Index i) {
    return number(stored_at<Scale>(block, scales, i / group));
  }
  static DEVICE float extra(auto block, Index i) {
    if constexpr (Rule::has_one_extra) return about_one(stored_at<Extra>(block, extras, 0));
    else return number(stored_at<Extra>(block, extras, i / group));
  }
  // Kernels pad rows with zero bytes that must not come to 0 / 0, so those stand for a factor of 1.
  static DEVICE float about_one(float factor) {
    return reinterpret<float>(reinterpret<u32>(factor) ^ reinterpret<u32>(1.0f));
  }

  DEVICE Pack<float, 4> values(auto block, Index i) const {
    u32 codes = stored_codes(block, i);
    float scale = stored_scale(block, i), other = extra(block, i);
    Pack<float, 4> four;
#pragma unroll
    for (int n = 0; n < 4; ++n)
      four.at[n] = Rule::value(Element::value(this->codebook, codes, n), scale, other);
    return four;
  }

  // The next three serve the int8 arithmetic.
  DEVICE u32 codes(auto block, Index i) const {
    if constexpr (Element::is_table && bits == 4)
      return sixteen_levels(this->codebook, block.word(i / 8 * 4), i / 4 % 2);
    u32 codes = stored_codes(block, i);
    if constexpr (Element::is_table) return many_levels(this->codebook, codes);
    else if constexpr (!Element::is_unsigned || offsets) return codes ^ centre * EACH_BYTE;
    else return centred_at_top(codes + (128 - whole_zero(block, i)) * EACH_BYTE);
  }
  DEVICE float scale(auto block, Index i) const {
    return Rule::int8_scale(stored_scale(block, i), extra(block, i)) * Element::unit;
  }
  DEVICE float offset(auto block, Index i) const {
    return Rule::int8_offset(centre, stored_scale(block, i), extra(block, i));
  }
  static DEVICE int whole_zero(auto block, Index i) {
    if constexpr (is_same<Extra, i16>) return stored_at<i16>(block, extras, i / group);
    else return extra(block, i);
  }

  // Write inputs k to k + 31 of output n to their block.
  static DEVICE void fill(u8 *block, const auto &layer, u32 n, u32 k) {
    u32 fours[8] = {}, i = k % size;
#pragma unroll
    for (u32 j = 0; j < 32; ++j) fours[j / 4] |= layer.code(n, k + j) << 8 * (j % 4);
    fill_plane<8>(block, i, fours), fill_plane<4>(block, i, fours);
    fill_plane<2>(block, i, fours), fill_plane<1>(block, i, fours);
    for (u32 j = 0; j < 32 && (i + j) % group == 0; j += group) {
      store_at<Scale>(block + scales, (i + j) / group, layer.scale(n, k + j));
      if constexpr (!Rule::has_one_extra)
        store_at<Extra>(block + extras, (i + j) / group, layer.extra(n, k + j));
      else if (i + j == 0) store_at<Extra>(block + extras, 0, about_one(layer.extra(n, k)));
    }
  }
  template <int width> static DEVICE void fill_plane(u8 *block, u32 i, const u32 *fours) {
    if constexpr (bits & width)
#pragma unroll
      for (u32 w = 0; w < width; ++w) {
        u32 word = 0;
#pragma unroll
        for (u32 piece = 0; piece < 8 / width; ++piece)
          word |= pieces<width>(fours[8 / width * w + piece] >> below(width), 0) << width * piece;
        store_at<u32>(block + size * below(width) / 8, i / 32 * width + w, word);
      }
  }
};
