// From a code, a scale and one extra number to a value: what a code stands for is its Element,
// and how the three combine is its Rule. Each also says what the int8 arithmetic takes.
#pragma once
#include "formats/lookup.cuh"
#include "numerics/halves.cuh"

template <int value> struct Constant {};
struct e8m0 {
  u8 bits;
};

template <class T> constexpr int stored_bytes = sizeof(T);
template <int value> constexpr int stored_bytes<Constant<value>> = 0;

template <class T> DEVICE float number(T stored) { return widen(stored); }
template <int value> DEVICE float number(Constant<value>) { return value; }
DEVICE float number(i16 stored) { return stored; }
// 2^(e - 127), which is subnormal for 0. 255 is NaN.
DEVICE float number(e8m0 e) {
  return reinterpret<float>(u32(e.bits) << 23 | (e.bits == 0 || e.bits == 255) << 22);
}

// Elements. `value` is that of byte n of a word of codes. In int8, a code is `unit` of it.

template <int width, int per_one = 1> struct ElementOf {
  static constexpr int bits = width;
  static constexpr bool is_unsigned = false, is_table = false;
  static constexpr float unit = 1.0f / per_one;
};

template <int width> struct Unsigned : ElementOf<width> {
  static constexpr bool is_unsigned = true;
  static DEVICE float value(const u32 *, u32 codes, int n) { return byte_as_float(codes, n); }
};

template <int per_one> struct SignedByte : ElementOf<8, per_one> {
  static DEVICE float value(const u32 *, u32 codes, int n) {
    return code_as_float(codes, n) * SignedByte::unit;
  }
};

// The codebook holds each level as an int8 count of units, and then each as a float32.
template <int width, int per_one> struct Table : ElementOf<width, per_one> {
  static constexpr bool is_table = true;
  static DEVICE float value(const u32 *codebook, u32 codes, int n) {
    const u8 *floats = reinterpret_cast<const u8 *>(codebook) + (1 << width);
    return *reinterpret_cast<const float *>(floats + byte_of(codes * sizeof(float), n));
  }
};

struct E4M3 : ElementOf<8> {
  static DEVICE float value(const u32 *, u32 codes, int n) {
    return widen(e4m3{u8(byte_of(codes, n))});
  }
};

struct E5M2 : ElementOf<8> {
  static DEVICE float value(const u32 *, u32 codes, int n) {
    return widen(f16{u16(byte_of(codes, n) << 8)});
  }
};

// No infinity, and NaN in place of -0. Moved into a float32, the bits lack only their bias.
template <int mantissa, int bias> struct Fnuz : ElementOf<8> {
  static DEVICE float value(const u32 *, u32 codes, int n) {
    u32 byte = byte_of(codes, n), moved = (byte & 128) << 24 | (byte & 127) << 23 - mantissa;
    return reinterpret<float>(byte == 128 ? 0x7FC00000 : moved) *
           reinterpret<float>(254 - bias << 23);
  }
};
using E4M3FNUZ = Fnuz<3, 8>;
using E5M2FNUZ = Fnuz<2, 16>;

// For a decoder whose `code` is already the number.
struct Decoded {
  static DEVICE float value(const u32 *, float code, int) { return code; }
};

// Rules. `centre` is what int8 has taken from the codes, so that they fit a signed byte.

struct RuleByGroup {
  static constexpr bool has_one_extra = false;
  static DEVICE float int8_scale(float scale, float) { return scale; }
};

template <class Working = float> struct LessZero : RuleByGroup {
  static DEVICE float value(float code, float scale, float zero) {
    return through<Working>(code - zero) * scale;
  }
  static DEVICE float int8_offset(float centre, float scale, float zero) {
    return (centre - zero) * scale;
  }
};

template <class Working = float> struct PlusOffset : RuleByGroup {
  static DEVICE float value(float code, float scale, float offset) {
    return through<Working>(code * scale) + offset;
  }
  static DEVICE float int8_offset(float centre, float scale, float offset) {
    return centre ? centre * scale + offset : offset;
  }
};

// An exact product plus an offset, rounded once to Out. For 16 bits, the sum's error (Knuth's
// two-sum) turns it into one that is rounded to odd; see casts.cuh.
template <class Out> struct FusedOffset : PlusOffset<> {
  static DEVICE float value(float code, float scale, float offset) {
    float product = code * scale, sum = product + offset;
    float added = sum - product, error = (product - (sum - added)) + (offset - added);
    if (is_same<Out, float> || !(fabsf(error) > 0)) return sum;
    return reinterpret<float>(reinterpret<u32>(sum) - ((error < 0) != (sum < 0)) | 1);
  }
};

template <class Out> struct RoundedScale : RuleByGroup {
  static DEVICE float value(float code, float scale, float) { return code * through<Out>(scale); }
};

// x / factor, correctly rounded, for x an E4M3 scale or its product with an E2M1 element. A row's
// quotients share one reciprocal, and none takes the branch that keeps each division waiting for
// the last. It is activations.cuh's Divisor, made to take any factor and to keep a zero's sign.
DEVICE float short_quotient(float x, float factor) {
  float raise = fabsf(factor) < 0x1p-60f ? 0x1p64f : 1.0f;
  // Both are quartered, so that the largest factor has a normal reciprocal.
  float dividend = x * 0.25f, divisor = factor * raise * 0.25f, reciprocal = 1.0f / divisor;
  float estimate = dividend * reciprocal, remainder = fmaf(-estimate, divisor, dividend);
  // The remainder is NaN where the factor is zero or infinite, and there the estimate is right.
  return (fabsf(remainder) > 0 ? fmaf(remainder, reciprocal, estimate) : estimate) * raise;
}

// A factor that a whole row shares. It meets the scale, or else comes `last`.
template <bool divides, bool last> struct SecondFactor {
  static constexpr bool has_one_extra = true;
  static DEVICE float int8_scale(float scale, float factor) {
    return divides ? short_quotient(scale, factor) : scale * factor;
  }
  static DEVICE float value(float code, float scale, float factor) {
    return last ? int8_scale(code * scale, factor) : code * int8_scale(scale, factor);
  }
};
