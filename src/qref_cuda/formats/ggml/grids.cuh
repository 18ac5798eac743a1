// What the IQ1, IQ2 and IQ3 families share.
#pragma once
#include "formats/decoder.cuh"

template <int bytes, int group> struct Grid : Scaled<256, bytes, group> {
  // The half of an 8-value entry that holds element i.
  DEVICE u32 half_of_entry(u32 index, Index i) const {
    u64 entry = reinterpret_cast<const u64 *>(this->codebook)[index];
    return i % 8 ? entry >> 32 : entry;
  }
};

// Negate the magnitudes of elements i to i + 3 where their bits in a sign byte are set. No
// magnitude is zero, so the + 1 of two's complement never carries into the next byte.
DEVICE u32 with_signs(u32 magnitudes, u32 sign_byte, Index i) {
  u32 negative = spread_bits(sign_byte >> i % 8);
  return (magnitudes ^ negative * 255) + negative;
}

// The low seven bits, and an eighth that makes the count of set bits even.
DEVICE u32 with_parity(u32 bits) { return (bits & 127) | count_ones(bits & 127) << 7; }

// d * (2 * scale + 1) / divisor. Nothing rounds, in any order.
template <int divisor> DEVICE float odd_scale(float d, u32 scale) {
  return d * (1.0f / divisor) * float(2 * scale + 1);
}

DEVICE u32 nibble_at(auto block, u32 field, u32 index) {
  return block.half_word(field + index / 4 * 2) >> index % 4 * 4 & 15;
}
