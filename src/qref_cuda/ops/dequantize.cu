// Decode all the rows of a tensor, or chosen ones.
//
// A thread makes 8 neighbouring values, which is one 16-byte store of float16, so a warp writes
// 256 at a time in whole cache lines. It does so `steps` times along the row. 256 values are a
// whole number of blocks, so the steps share their index arithmetic and load at constant offsets.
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

template <class Out, bool regular, int steps, class Format>
DEVICE void decode_steps(Format format, const u8 *row, Out *out, i64 column, i64 width) {
  Pack<Out, 8> values[steps];  // every load is under way before the first store
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    const u8 *moved = row + step * (256 / Format::block_size * Format::block_bytes);
    values[step] = decode_eight<Out, regular>(format, moved, column, width - 256 * step);
  }
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    i64 first = column + 256 * step;
    if constexpr (regular) *reinterpret_cast<Pack<Out, 8> *>(out + first) = values[step];
    else
      for (int n = 0; n < 8; ++n)
        if (first + n < width) out[first + n] = values[step].at[n];
  }
}

// `regular`: the width is a multiple of 8, and the rows are aligned for whole-Pack access.
template <class Format, class Out, int steps, bool regular, int resident>
__global__ void __launch_bounds__(256, resident)
    dequantize(Chunk chunk, Format format, Matrix w, RowIds ids, Matrix out) {
  i64 warp = chunk.x() * (blockDim.x / 32) + threadIdx.x / 32;
  i64 column = warp * (256 * steps) + 8 * lane(), end = min(out.width, (warp + 1) * (256 * steps));
  i64 row = chunk.y() * blockDim.y + threadIdx.y;
  if (row >= out.rows) return;

  i64 source = ids.data ? ids[row] : row;
  Out *target = out.row<Out>(row);
  if (u64(source) >= u64(w.rows)) {
#pragma unroll 1
    for (i64 n = column - 7 * lane(); n < end; n += 32) target[n] = missing<Out>();
  } else if (regular && column + 256 * (steps - 1) < end) {
    decode_steps<Out, regular, steps>(format, w.row(source), target, column, w.width);
  } else {
#pragma unroll 1
    for (; column < end; column += 256)
      decode_steps<Out, regular, 1>(format, w.row(source), target, column, w.width);
  }
}
