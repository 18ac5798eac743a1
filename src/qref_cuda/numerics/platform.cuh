// Integer types and the few instructions that decoders need, each with a plain C++ twin, so that
// a host compiler can build the decoders and tests can run them without a GPU.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

#ifdef __CUDA_ARCH__
#define DEVICE __device__ __forceinline__
#else
#include <cmath>
#include <cstring>
#define DEVICE inline
#endif

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <class To, class From> DEVICE To reinterpret(From from) {
  static_assert(sizeof(To) == sizeof(From));
  union Both {
    From from;
    To to;
  };
  return Both{from}.to;
}

// `count` values that are loaded and stored with the widest instructions their size allows.
template <class T, int count> struct alignas(count * sizeof(T) < 16 ? count * sizeof(T) : 16) Pack {
  T at[count];
};

// Byte n of the result is the byte of (high, low) that nibble n of `selector` names, 0 to 7.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) {
#ifdef __CUDA_ARCH__
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
#else
  u32 result = 0;
  for (int n = 0; n < 4; ++n)
    result |= u32(u8((u64(high) << 32 | low) >> 8 * (selector >> 4 * n & 7))) << 8 * n;
  return result;
#endif
}

DEVICE u32 rotate_right(u32 word, u32 count) {
#ifdef __CUDA_ARCH__
  return __funnelshift_r(word, word, count);
#else
  return (u64(word) << 32 | word) >> count % 32;
#endif
}

DEVICE u32 count_ones(u32 word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return __builtin_popcount(word);
#endif
}
