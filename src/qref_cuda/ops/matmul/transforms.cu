// What comes before and after the dot, for a weight that is stored in another order or basis.
//
// A row of the grid is a row of the result. In an expert layer that is a pair: several may read one
// row of x, and each takes its own expert's transform.
#include "formats/layers/layer.cuh"
#include "ops/hadamard.cuh"
#include "ops/matmul/result.cuh"
#include "ops/matmul/routing.cuh"

// A pair with a bad id may take any matrix, since its token becomes NaN.
DEVICE int matrix_of(ExpertIds chosen, i64 row) {
  return chosen.experts ? max(chosen.of(row), 0) : 0;
}

template <class X>
__global__ void reorder_inputs(Chunk chunk, Matrix x, ExpertIds chosen, Order order, Matrix out) {
  i64 row = chunk.y(), k = chunk.x() * blockDim.x + threadIdx.x;
  if (k >= out.width) return;
  const X *source = x.row<X>(row / (out.rows / x.rows));
  out.row<X>(row)[k] = source[order.of(matrix_of(chosen, row))[k]];
}

// A warp's 128 values, four neighbours to a lane, times the Hadamard matrix.
DEVICE void rotate(float (&values)[4]) {
  butterflies<1, 2>(values);
#pragma unroll
  for (float &value : values) {
    for (u32 reach = 1; reach < 32; reach *= 2) {
      float other = __shfl_xor_sync(~0u, value, reach);
      value = lane() & reach ? other - value : value + other;
    }
    value *= NORMALIZER;
  }
}

// `out` is padded to whole blocks.
template <class X>
__global__ void rotate_inputs(Chunk chunk, Matrix x, ExpertIds chosen, ChannelScales scales,
                              Matrix out) {
  i64 row = chunk.y(), k = 4 * (chunk.x() * blockDim.x + threadIdx.x);
  if (k >= out.width) return;
  const X *source = x.row<X>(row / (out.rows / x.rows));
  int matrix = matrix_of(chosen, row);
  float values[4];
  for (int n = 0; n < 4; ++n)
    values[n] = through<X>((k + n < x.width ? widen(source[k + n]) : 0) * scales.at(matrix, k + n));
  rotate(values);
  for (int n = 0; n < 4; ++n) out.row<X>(row)[k + n] = narrow<X>(values[n], 0).at[0];
}

template <class Out>
__global__ void rotate_outputs(Chunk chunk, Matrix totals, ExpertIds chosen, ChannelScales scales,
                               Result result) {
  i64 row = chunk.y(), first = 4 * (chunk.x() * blockDim.x + threadIdx.x);
  if (first >= totals.width) return;
  int matrix = matrix_of(chosen, row);
  float values[4];
  for (int n = 0; n < 4; ++n) values[n] = totals.row<float>(row)[first + n];
  rotate(values);
  for (int n = 0; n < 4; ++n) values[n] *= scales.at(matrix, first + n);
  result.add_bias(values, [&](int n) { return first + n; }, matrix);
  for (int n = 0; n < 4; ++n) result.store<Out>(row, first + n, values[n]);
}
