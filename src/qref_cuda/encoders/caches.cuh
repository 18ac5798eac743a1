// The formats that only KV caches have; see spec/caches.md. They take any value.
#pragma once
#include "encoders/minifloats.cuh"
#include "formats/caches.cuh"

namespace encoders {

// The two formats of one byte to a value may have blocks of any `size`.
template <class Element, int size> struct Fp8Cache {
  static constexpr int block_size = size;

  static DEVICE auto encode(auto x, Site site) {
    float scale = *static_cast<const float *>(site.given);
    Bits<size> block;
    block.template put_codes<8, size>(0, [&](int n) {
      float scaled = widen(x.at[n]) / scale;
      return scaled == scaled ? Element::nearest(scaled) : Element::nan;
    });
    return block;
  }
};

template <int size> struct HighByteCache {
  static constexpr int block_size = size;

  static DEVICE auto encode(auto x, Site) {
    Bits<size> block;
    block.template put_codes<8, size>(
        0, [&](int n) { return cast<f16>(x.at[n], x.at[n]).at[0].bits >> 8; });
    return block;
  }
};

// The largest magnitude that is not NaN, or NaN if there is none.
DEVICE float largest_number(Floats<32> values) {
  float largest = missing<float>();
#pragma unroll
  for (float value : values.at) largest = value == value ? fmaxf(largest, fabsf(value)) : largest;
  return largest;
}

// A whole number as a code. NaN gives 0.
template <int bits> DEVICE u32 clamped_code(float whole) {
  return whole > 0 ? fminf(whole, (1 << bits) - 1) : 0;
}

// Every step is rounded to float16. The even and the odd values are rotated apart.
template <int bits> struct Exl2Cache {
  static constexpr int block_size = 64, reach = 1 << (bits - 1);

  static DEVICE auto encode(auto x, Site site) {
    HalfPair pairs[32];
#pragma unroll
    for (int n = 0; n < 32; ++n)
      pairs[n] = HalfPair::of(widen(x.at[2 * n]), widen(x.at[2 * n + 1]));
    butterflies<1, 16>(pairs);
    Bits<8 * bits> block;
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      auto rotated = each<32>([&](int n) {
        HalfPair pair = pairs[16 * group + n / 2];
        return n % 2 ? pair.second() : pair.first();
      });
      float largest = largest_number(rotated);
      static_cast<f16 *>(site.scales)[2 * site.index + group] =
          narrow<f16>(largest / reach, 0).at[0];
      block.template put_codes<bits, 32>(4 * bits * group, [&](int n) {
        return clamped_code<bits>(
            rintf(through<f16>(through<f16>(rotated.at[n] / largest) * reach + reach)));
      });
    }
    return block;
  }
};

// In float32. The codes are made with the scale before it is rounded.
template <int bits, int compander = 0> struct Exl3Cache {
  static constexpr int block_size = 32, reach = 1 << (bits - 1);

  // A plane of each width that `bits` is the sum of, from the top of a code down.
  template <int width> static DEVICE void put_planes(auto &block, auto code) {
    constexpr int below = bits % width, above = bits - width - below;
    if constexpr (bits & width)
      block.template put_codes<width, 32>(
          4 * above, [&](int n) { return code(n) >> below & ((1 << width) - 1); });
    if constexpr (width > 1) put_planes<width / 2>(block, code);
  }

  // The highest code whose lower border `scaled` reaches, by bisection. NaN gives 0.
  static DEVICE u32 companded(float scaled) {
    float border = -1;
#pragma unroll
    for (int bit = 0; bit < bits; ++bit) {
      float trial = border + 1.0f / (1 << bit);
      border = scaled >= expanded<compander>(trial) ? trial : border;
    }
    return border * reach + reach;
  }

  static DEVICE auto encode(auto x, Site site) {
    auto sums = each<32>([&](int n) { return through<f16>(widen(x.at[n])); });
    butterflies<1, 16>(sums.at);
    auto rotated = each<32>([&](int n) { return sums.at[n] * EXL3_CACHE_NORM; });
    float scale = largest_number(rotated) + 1e-10f, factor = 1 / scale;
    static_cast<f16 *>(site.scales)[site.index] = narrow<f16>(scale, 0).at[0];
    Bits<4 * bits> block;
    put_planes<8>(block, [&](int n) {
      if constexpr (compander > 0) return companded(rotated.at[n] * factor);
      else return clamped_code<bits>(floorf(rotated.at[n] * factor * reach + reach));
    });
    return block;
  }
};

} // namespace encoders
