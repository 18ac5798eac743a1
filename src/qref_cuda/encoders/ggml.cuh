// ggml's types whose scale follows from a formula. A block holds its scales, then its codes.
#pragma once
#include "encoders/minifloats.cuh"

namespace encoders {

DEVICE float inverse_or_zero(float d) { return d == 0 ? 0 : 1 / d; }

// The first value of the largest magnitude, or +0.
DEVICE float extreme_of(Floats<32> x) {
  float extreme = 0;
#pragma unroll
  for (float value : x.at) extreme = fabsf(value) > fabsf(extreme) ? value : extreme;
  return extreme;
}

// Each byte has a code of the first half in its low nibble, and one of the second in its high.
template <int count> DEVICE void put_nibbles(auto &block, u32 offset, auto code) {
  block.template put_codes<4, count>(offset,
                                     [&](int n) { return code(n / 2 + n % 2 * count / 2) & 15; });
}

template <bool has_sum> struct EightBits {
  static constexpr int block_size = 32, qs = has_sum ? 4 : 2;

  static DEVICE auto encode(auto packed, Site) {
    Floats<32> x = floats(packed);
    float d = peak_of<32>(x.at) / 127, factor = is_finite(1 / d) ? 1 / d : 0;
    int sum = 0;
    Bits<qs + 32> block;
    block.template put_codes<8, 32>(qs, [&](int n) {
      int code = int(roundf(x.at[n] * factor));
      sum += code;
      return code & 255;
    });
    bool valid = !has_sum || is_finite(through<f16>(sum * d));
    block.template put<16>(0, stored_scale<f16>(d, valid).bits);
    if constexpr (has_sum) block.template put<16>(16, stored_scale<f16>(sum * d, valid).bits);
    return block;
  }
};

using Q8_0 = EightBits<false>;
using Q8_1 = EightBits<true>;

// Without a minimum, the extreme value gets the lowest code, so d has the opposite sign.
template <int bits, bool has_minimum> struct FewBits {
  static constexpr int block_size = 32, qh = has_minimum ? 4 : 2, qs = qh + (bits == 5 ? 4 : 0);
  static constexpr int top = (1 << bits) - 1, zero = has_minimum ? 0 : 1 << (bits - 1);

  static DEVICE auto encode(auto packed, Site) {
    Floats<32> x = floats(packed);
    float d, m = 0;
    if constexpr (has_minimum) {
      float greatest = m = x.at[0];
#pragma unroll
      for (float value : x.at) m = value < m ? value : m, greatest = fmaxf(value, greatest);
      d = (greatest - m + 0.0f) / top;
    } else d = extreme_of(x) / -zero;

    float factor = inverse_or_zero(d);
    auto code = [&](int n) -> u32 {
      float shifted = (x.at[n] - m) * factor + (zero + 0.5f);
      return is_finite(shifted) ? min(int(shifted), top) : 0;
    };
    Bits<qs + 16> block;
    bool valid = is_finite(peak_of<32>(x.at)) && is_finite(through<f16>(m));
    block.template put<16>(0, stored_scale<f16>(d, valid).bits);
    if constexpr (has_minimum) block.template put<16>(16, stored_scale<f16>(m, valid).bits);
    if constexpr (bits == 5)
      block.template put_codes<1, 32>(qh, [&](int n) { return code(n) >> 4; });
    put_nibbles<32>(block, qs, code);
    return block;
  }
};

using Q4_0 = FewBits<4, false>;
using Q4_1 = FewBits<4, true>;
using Q5_0 = FewBits<5, false>;
using Q5_1 = FewBits<5, true>;

// As a KV cache is filled: the extreme value gets the level -127, and d is fitted to the codes.
struct IQ4_NL {
  static constexpr int block_size = 32;

  static DEVICE auto encode(auto packed, Site site) {
    Floats<32> x = floats(packed);
    auto levels = each<16>([&](int n) { return float(static_cast<const i8 *>(site.given)[n]); });
    float extreme = extreme_of(x), cross = 0, square = 0;
    bool is_negligible = fabsf(extreme) < 1e-15f;
    float factor = is_negligible ? 0 : 1 / (extreme / -127);
    u32 codes[32];
#pragma unroll
    for (int n = 0; n < 32; ++n) {
      float scaled = factor * x.at[n], level = levels.at[0];
      codes[n] = 0;
#pragma unroll
      for (int code = 1; code < 16; ++code)
        if (scaled >= (levels.at[code - 1] + levels.at[code]) / 2)
          codes[n] = code, level = levels.at[code];
      float weighted = x.at[n] * x.at[n] * level;
      cross += weighted * x.at[n], square += weighted * level;
    }
    Bits<18> block;
    float d = is_negligible ? 0 : cross / square;
    block.put<16>(0, stored_scale<f16>(d, is_finite(peak_of<32>(x.at))).bits);
    put_nibbles<32>(block, 2, [&](int n) { return codes[n]; });
    return block;
  }
};

// ggml doubles E2M1's values and halves the scale. Of two that are as near, the smaller wins.
DEVICE u32 nearest_doubled(float value, float halved_scale) {
  u32 code = 0;
  float least = fabsf(value);
#pragma unroll
  for (u32 tried = 1; tried < 8; ++tried) {
    float doubled = tried < 4 ? tried : (2 + tried % 2) << (tried / 2 - 1);
    float distance = fabsf(doubled * halved_scale - fabsf(value));
    if (distance < least) code = tried, least = distance;
  }
  return code && value < 0 ? code + 8 : code;
}

struct GGML_MXFP4 {
  static constexpr int block_size = 32;

  static DEVICE auto encode(auto packed, Site) {
    Floats<32> x = floats(packed);
    float peak = peak_of<32>(x.at);
    // Below 2^-125 the byte wraps around, and every code is then 0.
    u8 e = peak > 0 ? Logarithm::of(peak).rounded_down() - E2M1::top_exponent + 127 : 0;
    Bits<17> block;
    block.put<8>(0, is_finite(peak) ? e : E8M0_NAN);
    put_nibbles<32>(block, 1, [&](int n) { return nearest_doubled(x.at[n], two_to_the(e - 128)); });
    return block;
  }
};

struct GGML_NVFP4 {
  static constexpr int block_size = 64;

  // Halves round up. A subnormal never carries into the normals, and from 248 up all is 448.
  static DEVICE u8 scale_code(float scale) {
    if (scale < 0x1p-6f) return min(int(scale * 512 + 0.5f), 7);
    return scale < 248 ? ((reinterpret<u32>(scale) + (1 << 19)) >> 20) - (120 << 3) : 0x7E;
  }

  static DEVICE auto encode(auto packed, Site) {
    Floats<64> x = floats(packed);
    Bits<36> block;
#pragma unroll
    for (int group = 0; group < 4; ++group) {
      const float *values = x.at + 16 * group;
      float peak = peak_of<16>(values);
      u8 d = scale_code(peak / E2M1::top);
      block.put<8>(8 * group, is_finite(peak) ? d : E4M3::nan);
      put_nibbles<16>(block, 4 + 8 * group,
                      [&](int n) { return nearest_doubled(values[n], widen(e4m3{d}) / 2); });
    }
    return block;
  }
};

} // namespace encoders
