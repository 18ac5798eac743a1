// The last steps of every product: add the bias, then round once.
#pragma once
#include "numerics/casts.cuh"
#include "runtime/launch.cuh"

// Call `body` with a value of type number `index` in qref.numerics.FLOATS. These types are
// chosen at run time because each compiled variant costs a second, and a branch costs nothing.
DEVICE void with_float_type(i64 index, auto body) {
  if (index == 0) body(float{});
  else if (index == 1) body(f16{});
  else body(bf16{});
}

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
    if (token < out.rows && column < out.width)
      out.row<Out>(token)[column] = narrow<Out>(value, 0).at[0];
  }
};
