// The elementary functions of spec/functions.md. The bits of a NaN are left to `narrow`.
#pragma once
#include "numerics/casts.cuh"

// Round to T, and carry on in float32.
template <class T, bool wanted = true> DEVICE float round_to(float value) {
  if constexpr (!wanted || is_same<T, f32>) return value;
  else if constexpr (is_same<T, bf16>) return reinterpret<float>(round_pair<bf16>(0.0f, value));
  else return widen(f16{u16(round_pair<f16>(value, 0.0f))});
}

// Unlike fminf and fmaxf, these keep a NaN.
DEVICE float at_most(float x, float high) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
  return x;
#else
  return x > high ? high : x;
#endif
}

DEVICE float at_least(float x, float low) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
  return x;
#else
  return x < low ? low : x;
#endif
}

DEVICE float clamp(float x, float low, float high) { return at_most(at_least(x, low), high); }

// Terms come lowest power first.
template <class... Higher> DEVICE float horner(float x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) return lowest;
  else return fmaf(horner(x, higher...), x, lowest);
}

// The namespace keeps these apart from the C library's functions, which give other bits.
namespace exact {

// Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the low bits.
constexpr float ROUNDER = 0x1.8p23f + 127;

// 2^(n + f), for a whole n and an f from -0.5 to 0.5.
struct Exponential {
  float shifted, fraction; // n + ROUNDER, and f

  DEVICE static Exponential natural(float x) {
    constexpr float log2_e_high = 0x1.715476p+0f, log2_e_low = 0x1.4ae0c0p-26f;
    float shifted = fmaf(x, log2_e_high, ROUNDER);
    return {shifted, fmaf(x, log2_e_low, fmaf(x, log2_e_high, ROUNDER - shifted))};
  }
  DEVICE float power() const { return reinterpret<float>(reinterpret<u32>(shifted) << 23); }
  DEVICE float slope() const { // (2^f - 1) / f
    return horner(fraction, 0x1.62e430p-1f, 0x1.ebfbdep-3f, 0x1.c6afa4p-5f, 0x1.3b2c3ap-7f,
                  0x1.5ef13ep-10f, 0x1.4299fep-13f);
  }
  DEVICE float value() const { return fmaf(slope(), fraction, 1.0f) * power(); }
  DEVICE float less_one() const { return fmaf(power(), fraction * slope(), power() - 1.0f); }
};

DEVICE float exp2(float x) {
  x = clamp(x, -127.0f, 128.0f);
  float shifted = x + ROUNDER;
  return Exponential{shifted, x - (shifted - ROUNDER)}.value();
}

DEVICE float exp(float x) { return Exponential::natural(clamp(x, -88.0f, 89.0f)).value(); }

DEVICE float expm1(float x) {
  Exponential e = Exponential::natural(clamp(x, -88.0f, 89.0f));
  return e.shifted == ROUNDER + 128 ? e.power() : e.less_one();
}

DEVICE float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }

// In tanh and erf the exponent is within ±20, where expm1's guards do nothing.
DEVICE float tanh(float x) {
  float growth = Exponential::natural(2.0f * at_most(fabsf(x), 10.0f)).less_one();
  return copysignf(growth / (growth + 2.0f), x);
}

DEVICE float erf(float x) {
  float size = at_most(fabsf(x), 4.0f);
  float slope = horner(size, -0x1.20dd76p+0f, -0x1.45f26cp-1f, -0x1.a53046p-4f, 0x1.3d8554p-6f,
                       -0x1.443db6p-12f, -0x1.3077e0p-10f, 0x1.683350p-12f, -0x1.2416a0p-15f);
  return copysignf(Exponential::natural(size * slope).less_one(), x);
}

DEVICE float log(float x) {
  float infinity = reinterpret<float>(0x7F800000u);
  if (x == 0.0f) return -infinity;
  if (!(x > 0.0f && x < infinity)) return x == infinity ? x : missing<float>();
  bool subnormal = x < 0x1p-126f;
  i32 bits = reinterpret<i32>(subnormal ? x * 0x1p23f : x);
  i32 exponent = (bits - 0x3F3504F3) >> 23; // the significand goes from √½ to √2
  float f = reinterpret<float>(bits - (exponent << 23)) - 1.0f;
  float curve = horner(f, -0x1.fffffap-2f, 0x1.5556f2p-2f, -0x1.0004acp-2f, 0x1.98d32ap-3f,
                       -0x1.535b18p-3f, 0x1.317fa6p-3f, -0x1.250e42p-3f, 0x1.65f792p-4f);
  return fmaf(float(exponent - 23 * subnormal), 0x1.62e430p-1f, fmaf(f * f, curve, f));
}

struct Turn {
  float sin, cos;
};

DEVICE Turn sincos(float angle) {
  double quarters = double(angle) * 0x1.45f306dc9c883p-1, shifted = quarters + 0x1.8p52;
  float rest = fabsf(angle) <= 0x1p26f ? float(quarters - (shifted - 0x1.8p52)) : missing<float>();
  float square = rest * rest;
  Turn turn = {
      rest * horner(square, 0x1.921fb6p+0f, -0x1.4abc24p-1f, 0x1.4680a4p-4f, -0x1.331990p-8f),
      horner(square, 1.0f, -0x1.3bd3ccp+0f, 0x1.03c1aep-2f, -0x1.55b146p-6f, 0x1.d47d5ep-11f)};
  u32 quadrant = reinterpret<u64>(shifted);
  if (quadrant & 1) turn = {turn.cos, -turn.sin};
  return quadrant & 2 ? Turn{-turn.sin, -turn.cos} : turn;
}

} // namespace exact
