// Decode all the rows of a KV cache, or chosen ones. A thread makes 8 neighbouring values.
#include "formats/caches.cuh"
#include "ops/row_ids.cuh"

// `regular`: the width is a multiple of 8, and the rows are aligned for whole-Pack access.
template <class Format, class Out, bool regular>
__global__ void __launch_bounds__(256)
    dequantize_cache(Chunk chunk, Format format, Matrix codes, RowIds ids, Matrix out) {
  i64 eights = (out.width + 7) / 8, thread = chunk.x() * blockDim.x + threadIdx.x;
  i64 row = thread / eights, column = thread % eights * 8;
  bool is_wanted = row < out.rows;
  i64 source = !is_wanted ? -1 : ids.data ? ids[row] : row;
  bool exists = u64(source) < u64(codes.rows);

  // A thread with no row still meets the others' shuffles, and decodes row 0 for that.
  Pack<Out, 8> values;
  if (codes.rows)
    values = decode_eight<Out, regular>(format, codes.row(exists ? source : 0), column, out.width);
  if (!is_wanted) return;
  if (!exists)
    for (Out &value : values.at) value = missing<Out>();
  Out *target = out.row<Out>(row) + column;
  if constexpr (regular) *reinterpret_cast<Pack<Out, 8> *>(target) = values;
  else
    for (int n = 0; n < 8; ++n)
      if (column + n < out.width) target[n] = values.at[n];
}
