// The Hadamard transform as butterflies, whose order decides the bits.
#pragma once
#include "numerics/platform.cuh"

// Pairs of values `first` apart become their sum and difference, then twice as far, up to `last`.
template <int first, int last, class T, int count> DEVICE void butterflies(T (&values)[count]) {
#pragma unroll
  for (int n = 0; n < count; ++n)
    if (!(n & first)) {
      T low = values[n], high = values[n + first];
      values[n] = low + high, values[n + first] = low - high;
    }
  if constexpr (first < last) butterflies<2 * first, last>(values);
}
