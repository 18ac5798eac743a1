// Convert or quantize the activations into tiles, padded with zeros in both directions.
#include "ops/matmul/activations.cuh"
#include "ops/matmul/routing.cuh"

// A block is PADDED_TO columns of blockDim.y slots. `pairs_per_row` pairs read the same row of x.
template <class In, class Tile, int bytes_per_32, bool routed>
__global__ void arrange(Chunk chunk, Matrix x, Tile *tiles, i64 pairs_per_row,
                        Routing<routed> routing) {
  static_assert(32 * sizeof(Tile) == Tile::tokens * Tile::values * bytes_per_32,
                "the scratch was sized for another layout");
  let_next_kernel_start();
  u32 slot = chunk.y() * blockDim.y + threadIdx.y, tile = slot / Tile::tokens;
  if (routing.expert(tile) == NOBODY) return wait_for_previous_kernel();
  u32 row = routing.template pair<Tile::tokens>(tile, slot % Tile::tokens);
  if (routed && row != NOBODY) row /= u32(pairs_per_row);
  u64 column = chunk.x() * PADDED_TO + threadIdx.x * 4;
  const In *source = x.row<In>(row) + column;
  int count = row < x.rows ? max(0ll, min(4ll, x.width - i64(column))) : 0;
  wait_for_previous_kernel();

  Pack<float, 4> values;
  for (int n = 0; n < 4; ++n) values.at[n] = n < count ? widen(source[n]) : 0;
  Tile &own = tiles_of(tiles, tile, x.width)[column / Tile::values];
  own.put(slot % Tile::tokens, column % Tile::values, values);
}
