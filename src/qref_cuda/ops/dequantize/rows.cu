// Decode all the rows of a tensor, or chosen ones.
//
// A thread makes 8 neighbouring values, which is one 16-byte store of float16, so a warp writes
// 256 at a time in whole cache lines. It does so `steps` times along the row. 256 values are a
// whole number of blocks, so the steps share their index arithmetic and load at constant offsets.
#include "formats/decoder.cuh"
#include "ops/row_ids.cuh"
#include "runtime/copies.cuh"

// Bring a warp's packed bytes to shared memory, with one wide copy to a lane. Read in place, a
// block takes a dozen narrow loads, and each holds a place in L1's queue until DRAM answers.
// `bytes` are wanted, and no more than `readable` may be touched.
template <int most_bytes> DEVICE const u8 *staged(const u8 *source, int bytes, int readable) {
  constexpr int chunks = (most_bytes + 15 + 15) / 16;
  __shared__ Pack<u32, 4> shared[8][chunks];
  u8 *own = reinterpret_cast<u8 *>(shared[(threadIdx.y * blockDim.x + threadIdx.x) / 32]);
  int lead = u64(source) % 16;
#pragma unroll
  for (int first = 0; first < chunks; first += 32)
    if (int n = 16 * (first + lane()); n < lead + bytes)
      copy_chunk(own + n, source - lead + n, min(16, lead + readable - n));
  end_copy_group();
  wait_for_copy_groups<0>();
  __syncwarp();
  return own + lead;
}

// `steps` eights, 256 apart, from `column` of a piece of a row that is `width` long.
template <class Out, bool regular, int steps, class Format>
DEVICE void decode_steps(Format format, const u8 *piece, Out *out, int column, int width) {
  Pack<Out, 8> values[steps]; // every load is under way before the first store
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    const u8 *moved = piece + step * (256 / Format::block_size * Format::block_bytes);
    values[step] = decode_eight<Out, regular>(format, moved, column, width - 256 * step);
  }
#pragma unroll
  for (int step = 0; step < steps; ++step) {
    Out *target = out + column + 256 * step;
    if constexpr (regular) *reinterpret_cast<Pack<Out, 8> *>(target) = values[step];
    else
      for (int n = 0; n < 8; ++n)
        if (column + 256 * step + n < width) target[n] = values[step].at[n];
  }
}

// `regular`: the width is a multiple of 8, and the rows are aligned for whole-Pack access.
template <class Format, class Out, int steps, bool regular>
__global__ void __launch_bounds__(256)
    dequantize(Chunk chunk, Format format, Matrix w, RowIds ids, Matrix out) {
  constexpr int length = 256 * steps, bytes = length / Format::block_size * Format::block_bytes;
  i64 warp = chunk.x() * (blockDim.x / 32) + threadIdx.x / 32;
  i64 row = chunk.y() * blockDim.y + threadIdx.y;
  if (row >= out.rows || warp * length >= out.width) return;

  int width = min(out.width - warp * length, i64(length));
  Out *target = out.row<Out>(row) + warp * length;
  i64 source = ids.data ? ids[row] : row;
  if (u64(source) >= u64(w.rows)) {
#pragma unroll 1
    for (int n = lane(); n < width; n += 32) target[n] = missing<Out>();
    return;
  }

  const u8 *piece = w.row(source) + warp * bytes;
  if constexpr (!Format::is_plain) {
    // The last chunk may be copied whole if the row goes on beyond it.
    int own = u32(width) / Format::block_size * Format::block_bytes;
    piece = staged<bytes>(piece, own, (warp + 1) * length < out.width ? own + 15 : own);
  }
  if (regular && width == length) {
    decode_steps<Out, regular, steps>(format, piece, target, 8 * lane(), width);
  } else {
#pragma unroll 1
    for (int column = 8 * lane(); column < width; column += 256)
      decode_steps<Out, regular, 1>(format, piece, target, column, width);
  }
}
