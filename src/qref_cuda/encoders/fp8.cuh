// FP8 under a scale for each tile. A `Scale` of u8 is E8M0.
//
// A block is any `size` that divides a tile's width. Where `team` neighbouring lanes hold a whole
// tile, they find its peak themselves. With a team of 0, an earlier kernel has.
#pragma once
#include "encoders/minifloats.cuh"

namespace encoders {

template <class Element, class Scale, Rule rule, int size, int team> struct Fp8 {
  static constexpr int block_size = size;

  static DEVICE float tile_peak(Floats<size> x, Site site) {
    if constexpr (team == 0) return site.tile_peak();
    float peak = peak_of<size>(x.at);
#pragma unroll
    for (int distance = 1; distance < team; distance *= 2)
      peak = larger(peak, __shfl_xor_sync(~0u, peak, distance));
    return peak;
  }

  static DEVICE auto finish(Site site, Scale scale, auto scaled) {
    if (site.tiles.starts(site)) static_cast<Scale *>(site.scales)[site.tiles.of(site)] = scale;
    Bits<size> block;
    block.template put_codes<8, size>(0, [&](int n) { return Element::nearest(scaled(n)); });
    return block;
  }

  static DEVICE auto encode(auto packed, Site site) {
    Floats<size> x = floats(packed);
    float peak = tile_peak(x, site);
    if constexpr (rule == Rule::compressed_tensors) { // which rounds each step to the scale's type
      constexpr float epsilon = sizeof(Scale) == 4    ? 0x1p-23f
                                : is_same<Scale, f16> ? 0x1p-10f
                                                      : 0x1p-7f;
      float scale = through<Scale>(through<Scale>(peak) / Element::top);
      scale = scale == 0 ? epsilon : scale;
      return finish(site, stored_scale<Scale>(scale, true),
                    [&](int n) { return through<Scale>(through<Scale>(x.at[n]) / scale) + 0.0f; });
    } else { // transformers finds a multiplier, and stores the reciprocal
      float factor = peak > 0 ? 1 / peak * Element::top : 1;
      Scale scale;
      if constexpr (is_same<Scale, u8>) {
        int exponent = is_finite(peak) ? max(ceiling_of_log2(1 / factor), -126) : E8M0_NAN - 127;
        scale = exponent + 127, factor = two_to_the(-exponent);
      } else scale = stored_scale<Scale>(1 / factor, is_finite(peak) && is_finite(factor));
      return finish(site, scale, [&](int n) { return x.at[n] * factor; });
    }
  }
};

} // namespace encoders
