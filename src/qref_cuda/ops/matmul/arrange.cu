// Convert or quantize the activations into tiles, padded with zeros in both directions.
#include "ops/matmul/activations.cuh"

// A block is PADDED_TO columns of blockDim.y rows.
template <class In, class Tile, int bytes_per_32>
__global__ void arrange(Chunk chunk, Matrix x, Tile *tiles) {
  static_assert(32 * sizeof(Tile) == Tile::tokens * Tile::values * bytes_per_32,
                "the scratch was sized for another layout");
  i64 token = chunk.y() * blockDim.y + threadIdx.y;
  i64 column = chunk.x() * PADDED_TO + threadIdx.x * 4;
  let_next_kernel_start();
  wait_for_previous_kernel();

  Pack<float, 4> values;
  for (int n = 0; n < 4; ++n)
    values.at[n] = token < x.rows && column + n < x.width ? widen(x.row<In>(token)[column + n]) : 0;
  Tile &tile = tiles_of(tiles, token / Tile::tokens, x.width)[column / Tile::values];
  tile.put(token % Tile::tokens, column % Tile::values, values);
}
