// Roundings on the way to a result, for formats whose producer computes in 16 bits.
#pragma once
#include "numerics/casts.cuh"

// `value` rounded to T, and widened again. It equals functions.cuh's `round_to`.
template <class T> DEVICE float through(float value) {
  if constexpr (is_same<T, float>) return value;
  else return widen(T{u16(round_pair<T>(value, 0))});
}

// Two float16 values in a word. Each operation rounds once.
struct HalfPair {
  u32 bits;

  static DEVICE HalfPair of(float first, float second) { return {round_pair<f16>(first, second)}; }
  DEVICE float first() const { return widen(f16{u16(bits)}); }
  DEVICE float second() const { return widen(f16{u16(bits >> 16)}); }
};

#ifdef __CUDA_ARCH__
#define PAIRWISE(symbol, instruction)                                                              \
  DEVICE HalfPair operator symbol(HalfPair a, HalfPair b) {                                        \
    asm(instruction ".rn.f16x2 %0, %0, %1;" : "+r"(a.bits) : "r"(b.bits));                         \
    return a;                                                                                      \
  }
#else // float32 has over twice the bits, so passing through it changes nothing
#define PAIRWISE(symbol, instruction)                                                              \
  DEVICE HalfPair operator symbol(HalfPair a, HalfPair b) {                                        \
    return HalfPair::of(a.first() symbol b.first(), a.second() symbol b.second());                 \
  }
#endif
PAIRWISE(+, "add")
PAIRWISE(-, "sub")
PAIRWISE(*, "mul")
#undef PAIRWISE
