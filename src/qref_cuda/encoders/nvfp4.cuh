// NVFP4: an E4M3 scale for each 16 values, under a float32 for the matrix, which is the one tile.
#pragma once
#include "encoders/minifloats.cuh"

namespace encoders {

template <Rule rule> struct Nvfp4 {
  static constexpr int block_size = 16;
  static constexpr float reach = E2M1::top * E4M3::top;

  // compressed-tensors stores the reciprocal, and rounds each step to the model's type.
  template <class In> static DEVICE float matrix_scale(float peak) {
    if constexpr (rule != Rule::compressed_tensors) return peak / reach;
    float whole = through<In>(through<In>(1 / fmaxf(peak, two_to_the(least_exponent<In>))) * reach);
    return is_finite(whole) ? whole : 1;
  }

  // The block's scale before it is rounded. NaN stays NaN.
  template <class In> static DEVICE float wanted_scale(float peak, float whole) {
    if constexpr (rule == Rule::modelopt) {
      float wanted = peak / (E2M1::top * whole);
      return larger(wanted == 0 ? 1 : wanted, 0x1p-9f);
    } else if constexpr (rule == Rule::torchao) return larger(peak / E2M1::top / whole, 0x1p-6f);
    float wanted = whole * through<In>(peak / E2M1::top);
    return E4M3::nearest(wanted) ? wanted : 0.125f;
  }

  // Adding 0 takes the sign from -0.
  static DEVICE float scaled(float value, float scale, float whole) {
    if constexpr (rule == Rule::modelopt) return value / (scale * whole) + 0.0f;
    else if constexpr (rule == Rule::torchao) return value * (1 / whole / scale);
    else return value / (scale / whole) + 0.0f;
  }

  template <class In> static DEVICE auto encode(Pack<In, 16> packed, Site site) {
    Floats<16> x = floats(packed);
    float matrix_peak = site.tile_peak(), whole = matrix_scale<In>(matrix_peak);
    bool valid = is_finite(matrix_peak);
    if (site.tiles.starts(site))
      site.matrix_scales[site.tiles.of(site)] = stored_scale<float>(whole, valid);

    float wanted = wanted_scale<In>(peak_of<16>(x.at), whole);
    e4m3 scale{u8(E4M3::nearest(wanted))};
    Bits<8> block;
    block.put_codes<4, 16>(0, [&](int n) {
      float value = scaled(x.at[n], widen(scale), whole);
      valid &= value == value;
      return E2M1::nearest(value);
    });
    site.store_scale(valid && wanted == wanted ? scale.bits : E4M3::nan);
    return block;
  }
};

} // namespace encoders
