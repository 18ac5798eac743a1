// Reading a producer's own arrays: into the blocks that the other kernels read, or into values.
#include "formats/layers/layer.cuh"
#include "ops/row_ids.cuh"

// A thread fills 32 inputs of one row.
template <class Decoder, class Blocks>
__global__ void __launch_bounds__(256) repack(Chunk chunk, Decoder layer, Matrix blocks) {
  i64 k = (chunk.x() * blockDim.x + threadIdx.x) * 32, row = chunk.y() * blockDim.y + threadIdx.y;
  if (row >= blocks.rows || k >= blocks.width) return;
  layer.go_to_matrix(row / layer.outputs);
  u8 *block = blocks.row(row) + k / Blocks::block_size * Blocks::block_bytes;
  Blocks::fill(block, layer, row % layer.outputs, k);
}

// Places k to k + 7 of output n, where k is a multiple of 8.
template <class Out> DEVICE auto eight_values(const auto &layer, u32 n, u32 k, auto value) {
  float values[8];
  auto emit = [&](u32 j, auto... terms) { values[j] = value(terms...); };
  if constexpr (requires { layer.eight(n, k, emit); }) layer.eight(n, k, emit);
  else
#pragma unroll
    for (u32 j = 0; j < 8; ++j)
      emit(j, layer.code(n, k | j), layer.scale(n, k | j), layer.extra(n, k | j));
  Pack<Pack<Out, 2>, 4> pairs;
  for (u32 j = 0; j < 4; ++j) pairs.at[j] = narrow<Out>(values[2 * j], values[2 * j + 1]);
  return pairs;
}

// A thread decodes 8 places of one row, `steps` times, since finding the row costs as much as one
// step. Each goes to its input's column if `by_input`. Where `bands` equal bands of rows share
// words of memory, they are taken in turn, so that a block finds those words in L1.
template <class Decoder, class Element, class Rule, class Out, int steps, int bands>
__global__ void __launch_bounds__(256)
    decode_layer(Chunk chunk, Decoder layer, i64 rows, RowIds ids, Matrix out, i64 by_input) {
  u64 turn = chunk.y() * blockDim.y + threadIdx.y, height = (u64(out.rows) + bands - 1) / bands;
  i64 row = turn % bands * height + turn / bands;
  if (turn >= bands * height || row >= out.rows) return;
  u32 stride = 8 * blockDim.x, start = chunk.x() * steps * stride;
  u32 end = min(start + steps * stride, u32(out.width));
  Out *target = out.row<Out>(row);
  i64 source = ids.data ? ids[row] : row;
  if (u64(source) >= u64(rows)) {
#pragma unroll 1
    for (u32 k = start + threadIdx.x; k < end; k += blockDim.x) target[k] = missing<Out>();
    return;
  }

  i64 matrix = source < layer.outputs ? 0 : source / layer.outputs;
  u32 n = source - matrix * layer.outputs;
  layer.go_to_matrix(matrix);
  auto value = [&](auto code, auto scale, auto extra) __attribute__((always_inline)) {
    return Rule::value(Element::value(layer.codebook, code, 0), number(scale), number(extra));
  };
  bool scatters = by_input && layer.order.data;
  bool is_regular = !scatters && u64(target) % 16 == 0 && layer.allows_eights();
  u32 k = start + 8 * threadIdx.x;
#pragma unroll 1
  for (; is_regular && k + 8 <= end; k += stride)
    *reinterpret_cast<Pack<Pack<Out, 2>, 4> *>(target + k) =
        eight_values<Out>(layer, n, k / 8 * 8, value); // shows the compiler k's low bits
#pragma unroll 1
  for (; k < end; k += stride)
#pragma unroll 1
    for (u32 j = k; j < min(k + 8, end); ++j) {
      float one = value(layer.code(n, j), layer.scale(n, j), layer.extra(n, j));
      target[scatters ? layer.order[j] : j] = narrow<Out>(one, 0).at[0];
    }
}

// How a format states the order of its sum.
enum class Stated { inputs, places, groups };

// Write the input at each place. A row is one matrix, and a thread one place or one whole group,
// whose inputs keep their order.
template <Stated stated>
__global__ void find_order(Chunk chunk, Matrix given, i64 group_size, Matrix order) {
  i64 own = chunk.x() * blockDim.x + threadIdx.x, place = own * group_size;
  if (place >= order.width) return;
  const u32 *entries = given.row<u32>(chunk.y());
  u32 *inputs = order.row<u32>(chunk.y());
  if constexpr (stated == Stated::inputs) inputs[own] = entries[own];
  else if constexpr (stated == Stated::places)
    inputs[min(i64(entries[own]), order.width - 1)] = own;
  else
    for (i64 k = 0, end = min(place + group_size, order.width); k < order.width && place < end; ++k)
      if (entries[k] == own) inputs[place++] = k;
}

// Put a copy of the scale that starts a row before each of its blocks, two bytes to a thread.
template <class Blocks, int header_bytes, int own_bytes>
__global__ void spread_headers(Chunk chunk, Matrix w, Matrix blocks) {
  i64 at = (chunk.x() * blockDim.x + threadIdx.x) * 2, row = chunk.y() * blockDim.y + threadIdx.y;
  i64 block = at / Blocks::block_bytes, byte = at % Blocks::block_bytes;
  if (row >= w.rows || block * Blocks::block_size >= w.width) return;
  constexpr int scale_bytes = Blocks::block_bytes - own_bytes;
  i64 from = byte < scale_bytes ? byte : header_bytes + block * own_bytes + byte - scale_bytes;
  blocks.row<u16>(row)[at / 2] = w.row<u16>(row)[from / 2];
}
