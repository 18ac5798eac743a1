// The last steps of every product: add the bias, then round once.
#pragma once
#include "numerics/casts.cuh"
#include "runtime/launch.cuh"

struct Result {
  Matrix out; // [tokens, weight rows]
  i64 out_type;
  const void *bias;
  i64 bias_type;

  template <int count>
  DEVICE void add_bias(float (&totals)[count], auto column_of, int expert = 0) const {
    if (!bias) return;
    with_float_type(bias_type, [&]<class Bias>(Bias) {
#pragma unroll
      for (int n = 0; n < count; ++n)
        if (i64 column = column_of(n); column < out.width)
          totals[n] += widen(static_cast<const Bias *>(bias)[expert * out.width + column]);
    });
  }

  template <class Out> DEVICE void store(i64 token, i64 column, float value) const {
    if (token < out.rows && column < out.width) out.row<Out>(token)[column] = narrow<Out>(value, 0).at[0];
  }
};
