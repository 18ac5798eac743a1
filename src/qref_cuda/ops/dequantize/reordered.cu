// Decoding a weight whose blocks hold each row in the order of its sum, as with act-order.
#include "formats/layers/layer.cuh"
#include "ops/row_ids.cuh"

constexpr int REORDERING_THREADS = 256;

// A block makes `window` columns of two rows of one matrix, of which `out` has `outputs` rows. It
// decodes them as stored, files each column under its input in shared memory, and then writes whole
// cache lines. Filing is a scatter, and limits the speed, so the two rows share it. What belongs to
// another window goes to a spare place after this one.
template <class Format, class Out>
__global__ void __launch_bounds__(REORDERING_THREADS)
    dequantize_reordered(Chunk chunk, Format format, Matrix w, RowIds ids, Matrix out, Order order,
                         i64 outputs, i64 window) {
  extern __shared__ __align__(16) u8 shared[];
  Pack<Out, 2> *filed = reinterpret_cast<Pack<Out, 2> *>(shared);
  u32 first = chunk.x() * window, count = min(window, w.width - first), width = w.width;
  i64 pairs = (outputs + 1) / 2, matrix = chunk.y() < pairs ? 0 : chunk.y() / pairs;
  i64 output = 2 * (chunk.y() - matrix * pairs);
  const u8 *sources[2];
  Out *targets[2];
  bool exists[2];
  for (int r = 0; r < 2; ++r) { // a last row without a partner is made twice
    i64 row = matrix * outputs + min(output + r, outputs - 1), source = ids.data ? ids[row] : row;
    exists[r] = u64(source) < u64(w.rows);
    sources[r] = w.row(exists[r] ? source : 0), targets[r] = out.row<Out>(row) + first;
  }

  // Row 0 stands in for one that does not exist, unless the weight is empty.
  const u32 *inputs = order.of(matrix).data;
#pragma unroll 1
  for (u32 k = 8 * threadIdx.x; k < width && w.rows; k += 8 * REORDERING_THREADS) {
    Pack<u32, 8> columns = *reinterpret_cast<const Pack<u32, 8> *>(inputs + k);
    Pack<Out, 8> upper = decode_eight<Out, true>(format, sources[0], k, width);
    Pack<Out, 8> lower = decode_eight<Out, true>(format, sources[1], k, width);
#pragma unroll
    for (int n = 0; n < 8; ++n)
      filed[min(columns.at[n] - first, count)] = {{upper.at[n], lower.at[n]}};
  }
  __syncthreads();
  if (exists[0] && exists[1] && (u64(targets[0]) | u64(targets[1])) % sizeof(Pack<Out, 4>) == 0) {
#pragma unroll 2
    for (u32 k = 4 * threadIdx.x; k < count; k += 4 * REORDERING_THREADS) {
      auto four = *reinterpret_cast<const Pack<Pack<Out, 2>, 4> *>(filed + k);
      for (int r = 0; r < 2; ++r)
        *reinterpret_cast<Pack<Out, 4> *>(targets[r] + k) = {
            {four.at[0].at[r], four.at[1].at[r], four.at[2].at[r], four.at[3].at[r]}};
    }
  } else {
#pragma unroll 1
    for (u32 k = threadIdx.x; k < count; k += REORDERING_THREADS)
      for (int r = 0; r < 2; ++r) targets[r][k] = exists[r] ? filed[k].at[r] : missing<Out>();
  }
}
