// Decode all the rows of a tensor, or chosen ones.
//
// A thread makes 8 neighbouring values, which is one 16-byte store of float16, so a warp writes
// whole cache lines. It does so for several rows: they share the index arithmetic, and their
// loads are in flight together.
#include "formats/decoder.cuh"
#include "runtime/launch.cuh"

struct RowIds {
  const void *data;
  i64 bytes_each;

  DEVICE i64 operator[](i64 index) const {
    return bytes_each == 4 ? static_cast<const i32 *>(data)[index]
                           : static_cast<const i64 *>(data)[index];
  }
};

// `regular`: the width is a multiple of 8, and the rows are aligned for whole-Pack access.
template <class Format, class Out, int rows_per_thread, bool regular, bool gather>
__global__ void __launch_bounds__(256)
    dequantize(Chunk chunk, Format format, Matrix w, RowIds ids, Matrix out) {
  i64 column = (chunk.x() * blockDim.x + threadIdx.x) * 8;
  i64 first_row = (chunk.y() * blockDim.y + threadIdx.y) * rows_per_thread;
  if (column >= out.width || first_row >= out.rows) return;

  Pack<Out, 8> values[rows_per_thread];
#pragma unroll
  for (int r = 0; r < rows_per_thread; ++r) {
    i64 row = min(first_row + r, out.rows - 1);  // past the end: decode again, rather than branch
    if constexpr (gather) row = ids[row];
    if (!gather || u64(row) < u64(w.rows))
      values[r] = decode_eight<Out, regular>(format, w.row(row), column, w.width);
    else
      for (int n = 0; n < 8; ++n) values[r].at[n] = missing<Out>();
  }

#pragma unroll
  for (int r = 0; r < rows_per_thread; ++r) {
    if (first_row + r >= out.rows) break;
    Out *target = out.row<Out>(first_row + r) + column;
    if constexpr (regular) *reinterpret_cast<Pack<Out, 8> *>(target) = values[r];
    else
      for (int n = 0; n < 8; ++n)
        if (column + n < out.width) target[n] = values[r].at[n];
  }
}
