// x @ w.T for 16-bit matrices on Hopper, by wgmma. With many tokens it is cheaper to decode the
// weights once and come here than to decode them for every tile.
//
// One warpgroup copies and two multiply, each on 64 of a tile's 128 tokens. A segment's chain and
// the running total both live in registers, which is what limits a tile's width. Blocks stay
// resident and walk the tiles, so the next tile's copies overlap this one's stores.
#include "ops/matmul/result.cuh"
#include "ops/matmul/wgmma.cuh"
#include "runtime/copies.cuh"

constexpr int TILE_TOKENS = 128, TILE_COLUMNS = WGMMA_COLUMNS, BOX = 64,
              BOXES_PER_SEGMENT = 1024 / BOX;

template <int depth> struct Ring {
  struct alignas(1024) Slot {
    u16 x[TILE_TOKENS][BOX], w[TILE_COLUMNS][BOX];
  } slots[depth];
  Barrier full[depth], empty[depth];
};

// Where a thread is in the ring, and whether it has been round an odd number of times.
template <int depth> struct Cursor {
  u32 slot = 0, lap = 0;
  DEVICE void advance() {
    if (++slot == depth) slot = 0, lap ^= 1;
  }
};

struct Corner {
  int token, column;
};

// Tiles in bands of 2048 tokens, tokens first, so that the blocks at work share their operands.
struct Tiles {
  int down, across;

  DEVICE Tiles(Matrix out)
      : down((out.rows + TILE_TOKENS - 1) / TILE_TOKENS),
        across((out.width + TILE_COLUMNS - 1) / TILE_COLUMNS) {}
  DEVICE int count() const { return down * across; }
  DEVICE Corner corner(int tile) const {
    int band = tile / (16 * across), within = tile % (16 * across),
        height = min(16, down - 16 * band);
    return {(16 * band + within % height) * TILE_TOKENS, within / height * TILE_COLUMNS};
  }
};

// Of each 8 columns, lane 4g + t has 2t and 2t + 1, for tokens g and g + 8 of its warp's 16.
template <class Out>
DEVICE void store_tile(const Result &result, Corner corner, float (&total)[TILE_COLUMNS / 2]) {
  int token = corner.token + threadIdx.x / 32 * 16 + lane() / 4;
  int column = corner.column + lane() % 4 * 2;
  bool in_pairs = corner.column + TILE_COLUMNS <= result.out.width &&
                  (u64(result.out.data) | result.out.pitch) % (2 * sizeof(Out)) == 0;
  result.add_bias(total, [&](int n) { return column + n / 4 * 8 + n % 2; });
  if (in_pairs) {
#pragma unroll
    for (int n = 0; n < TILE_COLUMNS / 2; n += 2)
      if (int row = token + n / 2 % 2 * 8; row < result.out.rows)
        *reinterpret_cast<Pack<Out, 2> *>(result.out.row<Out>(row) + column + n / 4 * 8) =
            narrow<Out>(total[n], total[n + 1]);
  } else {
#pragma unroll
    for (int n = 0; n < TILE_COLUMNS / 2; ++n)
      result.store<Out>(token + n / 2 % 2 * 8, column + n / 4 * 8 + n % 2, total[n]);
  }
}

template <class Half, int depth>
DEVICE void multiply_segment(float (&chain)[TILE_COLUMNS / 2], int boxes, Ring<depth> &ring,
                             Cursor<depth> &at) {
  u32 previous = 0;
  for (int box = 0; box < boxes; ++box, at.advance()) {
    ring.full[at.slot].wait(at.lap);
    u64 x = swizzled_operand(ring.slots[at.slot].x[threadIdx.x / 128 * 64]);
    u64 w = swizzled_operand(ring.slots[at.slot].w);
    begin_wgmma_group();
#pragma unroll
    for (int step = 0; step < BOX / 16; ++step) // a descriptor counts in 16 bytes; a step is 32
      wgmma<Half>(chain, x + 2 * step, w + 2 * step, box > 0 || step > 0);
    end_wgmma_group();
    wait_for_wgmma_groups<1>();
    if (box > 0 && lane() == 0) ring.empty[previous].arrive();
    previous = at.slot;
  }
  wait_for_wgmma_groups<0>();
  if (lane() == 0) ring.empty[previous].arrive();
  for (float &value : chain) ready_only_now(value);
}

template <class Half, class Out, int depth, int shared_bytes>
__global__ void __launch_bounds__(384, 1)
    multiply_dense(Chunk chunk, i64 blocks, i64 width, Result result,
                   const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w) {
  static_assert(shared_bytes == sizeof(Ring<depth>));
  extern __shared__ __align__(1024) u8 shared[];
  Ring<depth> &ring = *reinterpret_cast<Ring<depth> *>(shared);
  if (threadIdx.x < depth) {
    ring.full[threadIdx.x].expect_arrivals(1);
    ring.empty[threadIdx.x].expect_arrivals(8); // one from each multiplying warp
    publish_shared_writes();
  }
  __syncthreads();

  Tiles tiles(result.out);
  Cursor<depth> at;
  int boxes = (width + BOX - 1) / BOX;
  if (threadIdx.x >= 256) {
    give_up_registers<40>();
    if (threadIdx.x == 256)
      for (int tile = chunk.x(); tile < tiles.count(); tile += blocks) {
        Corner corner = tiles.corner(tile);
        for (int box = 0; box < boxes; ++box, at.advance()) {
          ring.empty[at.slot].wait(at.lap ^ 1);
          ring.full[at.slot].arrive_expecting(sizeof ring.slots[0]);
          copy_box(ring.slots[at.slot].x, x, box * BOX, corner.token, ring.full[at.slot]);
          copy_box(ring.slots[at.slot].w, w, box * BOX, corner.column, ring.full[at.slot]);
        }
      }
  } else {
    claim_registers<232>();
    float chain[TILE_COLUMNS / 2] = {};
    for (int tile = chunk.x(); tile < tiles.count(); tile += blocks) {
      float total[TILE_COLUMNS / 2] = {};
      for (int box = 0; box < boxes; box += BOXES_PER_SEGMENT) {
        multiply_segment<Half>(chain, min(BOXES_PER_SEGMENT, boxes - box), ring, at);
#pragma unroll
        for (int n = 0; n < TILE_COLUMNS / 2; ++n) total[n] += chain[n];
      }
      store_tile<Out>(result, tiles.corner(tile), total);
    }
  }
}
