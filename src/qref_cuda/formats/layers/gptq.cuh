// GPTQ, and the formats that lay the same numbers out differently: AWQ and Marlin.
#pragma once
#include "formats/layers/layer.cuh"

enum class Zeros { v1, v1wrap, v1carry, v2 };

// With act-order, the order of the sum brings each group's inputs together.
template <int bits, u32 group, class Scale, Zeros version> struct Gptq : Layer {
  DEVICE u32 code(u32 n, u32 k) const { return codes.down(n, u64(order[k]) * bits, bits); }
  DEVICE Scale scale(u32 n, u32 k) const { return scales.at<Scale>(k / group, n); }
  DEVICE i16 extra(u32 n, u32 k) const {
    constexpr u32 largest = (1 << bits) - 1, per_word = 32 / bits;
    if constexpr (version == Zeros::v1carry && bits != 3)
      return extras.at<u32>(k / group, n / per_word) + ~0u / largest >> n % per_word * bits &
             largest;
    u32 zero = extras.along<bits>(k / group, n) + (version != Zeros::v2);
    return version == Zeros::v1 ? zero : zero & largest;
  }
};

// Where number i is, if a word of `count` holds its even ones in the low half.
template <u32 count = 8> DEVICE u32 evens_low(u32 i) {
  return i - i % count + i % count / 2 + i % 2 * (count / 2);
}

template <int bits, u32 group, class Scale> struct Awq : Layer {
  DEVICE u32 code(u32 n, u32 k) const { return codes.along<bits>(k, evens_low(n)); }
  DEVICE Scale scale(u32 n, u32 k) const { return scales.at<Scale>(k / group, n); }
  DEVICE i16 extra(u32 n, u32 k) const { return extras.along<bits>(k / group, evens_low(n)); }
};

template <int bits, u32 group, class Scale> struct AwqGemv : Layer {
  DEVICE u32 code(u32 n, u32 k) const { return codes.along<bits>(n, k); }
  DEVICE Scale scale(u32 n, u32 k) const { return scales.at<Scale>(n, k / group); }
  DEVICE i16 extra(u32 n, u32 k) const { return extras.along<bits>(n, k / group); }
};

// Four outputs take turns in a row, eight words each. Word w of four has pair w of every 8 inputs.
template <int bits, u32 group, class Scale> struct AwqGemvFast : Layer {
  DEVICE u32 code(u32 n, u32 k) const {
    u64 word = (k / 64 * 4 + n % 4) * 8 + k / 32 % 2 * 4 + k / 2 % 4;
    return codes.along<bits>(n / 4, 8 * word + evens_low(k / 8 % 4 * 2 + k % 2));
  }
  DEVICE Scale scale(u32 n, u32 k) const { return scales.at<Scale>(k / group, n); }
  DEVICE Scale extra(u32 n, u32 k) const { return extras.at<Scale>(k / group, n); }
};

// A tile of 64 outputs by 16 inputs is dealt to 32 lanes. Of each 8 outputs, a lane has the four
// codes of its mma operand.
template <int bits, u32 group, class Scale, bool has_zeros> struct Marlin : Layer {
  static DEVICE u32 transposed(u32 n) { return n - n % 64 + n % 8 * 8 + n / 8 % 8; }

  DEVICE u32 code(u32 n, u32 k) const {
    u32 lane = n % 8 * 4 + k / 2 % 4, own = n / 8 % 8 * 4 + k / 8 % 2 * 2 + k % 2;
    return codes.along<bits>(k / 16, (n / 64 * 32ull + lane) * 32 + evens_low<32 / bits>(own));
  }
  DEVICE Scale scale(u32 n, u32 k) const {
    u32 by_pairs = n - n % 32 + (n / 2 % 4 * 4 + n / 8 % 4) * 2 + n % 2;
    return scales.at<Scale>(k / group, inputs > group ? transposed(n) : by_pairs);
  }
  DEVICE auto extra(u32 n, u32 k) const {
    return zero_or_middle<has_zeros, bits>(
        [&] { return extras.along<bits>(k / group, evens_low<32 / bits>(transposed(n))); });
  }
};
