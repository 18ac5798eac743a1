// The narrow float types, and conversions that round once and give the one quiet NaN.
#pragma once
#include "numerics/platform.cuh"

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};
using f32 = float;
using f64 = double;

DEVICE float widen(float value) { return value; }
DEVICE float widen(bf16 value) { return reinterpret<float>(u32(value.bits) << 16); }

DEVICE float widen(f16 value) {
#ifdef __CUDA_ARCH__
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
#else
  return reinterpret<_Float16>(value);
#endif
}

// The low seven bits as an E4M3 magnitude, over 256. Moved into a float16 they keep their
// meaning, subnormals included, but for the exponent bias, which is 8 larger.
DEVICE float e4m3_magnitude_over_256(u32 byte) { return widen(f16{u16((byte & 127) << 7)}); }

DEVICE float widen(e4m3 value) {
  float number = widen(f16{u16(i8(value.bits) * 128 & 0xBF80)}) * 256.0f; // with its sign
  return fabsf(number) == 480 ? reinterpret<float>(0x7FC00000u) : number; // the last code
}

// Two floats rounded to nearest even and packed, the first in the low half. NaN becomes 0x7FFF.
template <class Half> DEVICE u32 round_pair(float first, float second) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  if constexpr (is_same<Half, f16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
#else
  auto round = [](float value) -> u32 {
    if (value != value) return 0x7FFF;
    u32 bits = reinterpret<u32>(value);
    if constexpr (is_same<Half, bf16>) return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#ifdef __CUDA_ARCH__
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
#else
    return reinterpret<u16>(_Float16(value));
#endif
  };
  pair = round(first) | round(second) << 16;
#endif
  return pair;
}

// Two floats as an output type. As signed integers 0x7FFF is above every number and the quiet
// NaN is too, so a minimum turns one into the other and touches nothing else.
template <class Out> DEVICE Pack<Out, 2> narrow(float first, float second) {
  if constexpr (is_same<Out, float>) {
    float quiet_nan = reinterpret<float>(0x7FC00000u);
    return {{first == first ? first : quiet_nan, second == second ? second : quiet_nan}};
  } else {
    constexpr i16 quiet_nan = is_same<Out, f16> ? 0x7E00 : 0x7FC0;
    u32 pair = round_pair<Out>(first, second);
#if __CUDA_ARCH__ >= 900
    asm("min.s16x2 %0, %0, %1;" : "+r"(pair) : "r"(quiet_nan * 0x10001));
#else
    auto at_most_nan = [](i16 half) -> u32 { return u16(half < quiet_nan ? half : quiet_nan); };
    pair = at_most_nan(i16(pair)) | at_most_nan(i16(pair >> 16)) << 16;
#endif
    return reinterpret<Pack<Out, 2>>(pair);
  }
}

// Rounding to odd (cut, and set the last bit if anything was lost) may be followed by a rounding
// to nearest at two or more bits fewer, and the pair then acts as a single rounding.
DEVICE float round_to_odd(double value) {
  float nearest = float(value);
  u32 toward_zero = reinterpret<u32>(nearest) - (fabs(double(nearest)) > fabs(value));
  return reinterpret<float>(toward_zero | (double(nearest) != value));
}

DEVICE float round_to_odd(i64 value) {
  u64 magnitude = value < 0 ? 0 - u64(value) : u64(value);
#ifdef __CUDA_ARCH__
  int length = 64 - __clzll(magnitude);
#else
  int length = 64 - __builtin_clzll(magnitude | 1);
#endif
  int dropped = length > 24 ? length - 24 : 0;
  u32 kept = u32(magnitude >> dropped) | (magnitude >> dropped << dropped != magnitude);
  float result = float(kept) * reinterpret<float>(u32(127 + dropped) << 23);
  return value < 0 ? -result : result;
}

template <class T>
constexpr bool is_integer = is_same<T, i8> || is_same<T, i16> || is_same<T, i32> || is_same<T, i64>;

// `value` as a float32 that is either `Out`'s answer or rounds to it.
template <class Out, class In> DEVICE float on_the_way_to(In value) {
  if constexpr (!is_integer<In> && !is_same<In, double>) return widen(value);
  else if constexpr (is_same<Out, float> || sizeof(In) <= 2) return float(value);
  else if constexpr (is_same<In, double>) return round_to_odd(value);
  else if constexpr (is_same<Out, f16>) return float(value); // what rounds here overflows there
  else return round_to_odd(i64(value));
}

// qref.numerics.cast on two values. Values that already have the type keep their bits.
template <class Out, class In> DEVICE Pack<Out, 2> cast(In first, In second) {
  if constexpr (is_same<Out, In>) return {{first, second}};
  else return narrow<Out>(on_the_way_to<Out>(first), on_the_way_to<Out>(second));
}

// What stands in for a value that does not exist: NaN, or the least integer.
template <class T> DEVICE T missing() {
  if constexpr (is_integer<T>) return T(u64(1) << (8 * sizeof(T) - 1));
  else if constexpr (is_same<T, double>) return reinterpret<double>(0x7FF8000000000000ull);
  else return narrow<T>(reinterpret<float>(0x7FC00000u), 0.0f).at[0];
}

// Call `body` with a value of type number `index` in qref.numerics.FLOATS. These types are
// chosen at run time because each compiled variant costs a second, and a branch costs nothing.
DEVICE void with_float_type(i64 index, auto body) {
  if (index == 0) body(float{});
  else if (index == 1) body(f16{});
  else body(bf16{});
}
