// The OCP's microscaling formats: 32 values share a power of two, which each rule finds its way.
#pragma once
#include "encoders/minifloats.cuh"

namespace encoders {

// ModelOpt's E2M1: ties go toward zero, and an exact zero gets the sign bit.
DEVICE u32 code_by_midpoints(float scaled) {
  constexpr float midpoints[] = {0.25f, 0.75f, 1.25f, 1.75f, 2.5f, 3.5f, 5};
  u32 code = scaled <= 0 ? 8 : 0;
#pragma unroll
  for (float midpoint : midpoints) code += fabsf(scaled) > midpoint;
  return code;
}

template <class Element, Rule rule> struct Mx {
  static constexpr int block_size = 32, refused = E8M0_NAN - 127;

  static DEVICE int below_top(int leading) { return max(leading - Element::top_exponent, -127); }

  // compressed-tensors works on the bits of the model's type, where a subnormal has no exponent.
  template <class In> static DEVICE int exponent_in_type(float peak) {
    constexpr int mantissa_bits = is_same<Element, E2M3> ? 3 : 1;
    int leading = rounded_exponent_of(peak, mantissa_bits);
    if (!is_finite(through<In>(two_to_the(leading)))) return refused;
    bool is_subnormal = peak < two_to_the(least_exponent<In>) * (1 - 0.5f / (1 << mantissa_bits));
    int exponent = below_top(is_subnormal ? -127 : max(leading, least_exponent<In>));
    return through<In>(two_to_the(exponent)) == 0 ? 0 : exponent;
  }

  template <class In> static DEVICE int exponent_for(float peak) {
    if constexpr (rule == Rule::compressed_tensors) return exponent_in_type<In>(peak);
    else if constexpr (rule == Rule::torchao_rceil || rule == Rule::modelopt)
      return ceiling_of_log2(peak / Element::top);
    else if constexpr (rule == Rule::torchao_even)
      return below_top(rounded_exponent_of(peak, Element::mantissa_bits));
    else if constexpr (rule == Rule::torchao_ceil)
      return below_top(exponent_of(peak) + (reinterpret<u32>(peak) % (1 << 23) > 0));
    else return below_top(exponent_of(peak));
  }

  // torchao never divides by the subnormal 2^-127, though it stores that scale.
  static DEVICE int applied(int exponent) {
    bool is_torchao =
        rule != Rule::ocp && rule != Rule::modelopt && rule != Rule::compressed_tensors;
    if (exponent > -127 || !is_torchao) return exponent;
    return rule == Rule::torchao_rceil ? 0 : -126;
  }

  template <class In> static DEVICE u32 code(float scaled) {
    if constexpr (rule == Rule::modelopt) return code_by_midpoints(scaled);
    else if constexpr (rule != Rule::compressed_tensors) return Element::nearest(scaled);
    else if constexpr (is_same<Element, E2M3>) return Element::nearest(through<In>(scaled));
    else return Element::nearest(through<In>(scaled) + 0.0f); // its zero point turns -0 to +0
  }

  template <class In> static DEVICE auto encode(Pack<In, 32> packed, Site site) {
    Floats<32> x = floats(packed);
    float peak = peak_of<32>(x.at);
    int exponent = is_finite(peak) ? exponent_for<In>(peak) : refused;
    site.store_scale(exponent + 127);
    float factor = two_to_the(-applied(exponent));
    Bits<4 * Element::bits> block;
    block.template put_codes<Element::bits, 32>(0,
                                                [&](int n) { return code<In>(x.at[n] * factor); });
    return block;
  }
};

} // namespace encoders
