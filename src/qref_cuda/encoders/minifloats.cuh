// Rounding to floats of 4, 6 and 8 bits, and the exponents that their scales are made of.
#pragma once
#include "encoders/encoder.cuh"

namespace encoders {

// For exponents from -128 to 128, which gives infinity.
DEVICE float two_to_the(int exponent) {
  return reinterpret<float>(exponent > -127 ? u32(exponent + 127) << 23 : 1u << (exponent + 149));
}

// floor(log2) of a normal magnitude, or -127.
DEVICE int exponent_of(float magnitude) { return int(reinterpret<u32>(magnitude) >> 23) - 127; }

// The same, of a magnitude that is first rounded to `mantissa_bits`, halves upwards.
DEVICE int rounded_exponent_of(float magnitude, int mantissa_bits) {
  return int((reinterpret<u32>(magnitude) + (1 << (22 - mantissa_bits))) >> 23) - 127;
}

// Producers round log2 to float32 before they take its floor or its ceiling. That matters only
// beside a power of two, where the tangent is as good as the logarithm.
struct Logarithm {
  static constexpr double log2_e = 1.4426950408889634;
  int exponent;
  double mantissa; // from 1 to 2

  static DEVICE Logarithm of(float positive) {
    u64 bits = reinterpret<u64>(double(positive));
    return {int(bits >> 52) - 1023, reinterpret<double>(bits << 12 >> 12 | 1023ull << 52)};
  }
  DEVICE int rounded_down() const {
    return exponent + (float(exponent + 1 + (mantissa / 2 - 1) * log2_e) == exponent + 1);
  }
  DEVICE int rounded_up() const {
    return exponent + (float(exponent + (mantissa - 1) * log2_e) > exponent);
  }
};

// At least -127.
DEVICE int ceiling_of_log2(float magnitude) {
  return Logarithm::of(fmaxf(magnitude, two_to_the(-127))).rounded_up();
}

// `largest` is the code of the largest number. A type without -0 has its NaN there.
template <int exponent_bits, int mantissa, int bias, u32 largest, bool has_negative_zero = true>
struct Minifloat {
  static constexpr int bits = 1 + exponent_bits + mantissa, mantissa_bits = mantissa;
  static constexpr int top_exponent = int(largest >> mantissa) - bias;
  static constexpr float top =
      float((1 << mantissa | largest % (1 << mantissa)) << top_exponent) / (1 << mantissa);
  static constexpr u32 nan = has_negative_zero ? 0x7F : 0x80; // of the 8-bit types

  // Saturate, and round to nearest even. Adding a power of two whose last bit is worth one step
  // does the rounding, and leaves the number of steps in the low bits.
  static DEVICE u32 nearest(float value) {
    float magnitude = fminf(fabsf(value), top);
    int exponent = max(exponent_of(magnitude), 1 - bias);
    u32 large = u32(exponent + 23 - mantissa + 127) << 23;
    u32 steps = reinterpret<u32>(magnitude + reinterpret<float>(large)) - large;
    u32 code = steps + (u32(exponent - (1 - bias)) << mantissa);
    return has_negative_zero || code ? code | reinterpret<u32>(value) >> 31 << (bits - 1) : 0;
  }
};

using E2M1 = Minifloat<2, 1, 1, 0x7>;
using E2M3 = Minifloat<2, 3, 1, 0x1F>;
using E3M2 = Minifloat<3, 2, 3, 0x1F>;
using E4M3 = Minifloat<4, 3, 7, 0x7E>;
using E5M2 = Minifloat<5, 2, 15, 0x7B>;
using E4M3FNUZ = Minifloat<4, 3, 8, 0x7F, false>;
using E5M2FNUZ = Minifloat<5, 2, 16, 0x7F, false>;

// Two's complement with six bits after the point.
struct INT8 {
  static constexpr int bits = 8, top_exponent = 0;

  static DEVICE u32 nearest(float value) {
    return int(fminf(fmaxf(rintf(value * 64), -128), 127)) & 255;
  }
};

// The exponent of T's least normal number.
template <class T> constexpr int least_exponent = is_same<T, f16> ? -14 : -126;

constexpr u8 E8M0_NAN = 0xFF;

// Whose scales and ties to follow; see spec/rules.md.
enum class Rule {
  compressed_tensors,
  modelopt,
  ocp,
  torchao,
  torchao_ceil,
  torchao_even,
  torchao_floor,
  torchao_rceil,
  transformers,
};

} // namespace encoders
