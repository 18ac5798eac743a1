// x @ w.T straight from packed weights, for any format and any engine. In an expert layer `w` is
// the whole stack, and `routing` says which expert a tile of activations meets.
//
// A block is `stack` x `split` warps. Stacked warps take different weight rows and share their
// activations. Split warps take the same rows and neighbouring segments of K, which keeps the GPU
// busy when there are few rows; they meet after each round of segments to add them up, in order.
//
// Both operands are copied to shared memory `depth` spans ahead. The activations would stay in L1,
// but its replies come in order, so even a hit would wait for the weights on their way from DRAM.
#include "ops/matmul/ieee.cuh"
#include "ops/matmul/int8.cuh"
#include "ops/matmul/pipeline.cuh"
#include "ops/matmul/result.cuh"
#include "ops/matmul/routing.cuh"
#include "ops/matmul/tensor_core.cuh"
#include "ops/matmul/totals.cuh"
#include "ops/matmul/warpgroup.cuh"

template <class Format, class Engine, int stack, int split, int depth, int alignment, bool bulk,
          bool routed, int codebook_bytes, int shared_bytes, int resident_blocks>
__global__ void __launch_bounds__(32 * split * stack, resident_blocks)
    multiply_packed(Chunk chunk, Format format, Matrix w, const typename Engine::Tile *x,
                    Result result, Routing<routed> routing, i64 weights_are_settled,
                    const __grid_constant__ TensorMap boxes) {
  using Operands = Pipeline<Format, Engine, stack, split, depth, alignment, bulk>;
  using Sums = Totals<Engine::accumulators, split>;
  using Slot = typename Operands::Slot;
  using Board = typename Sums::Board;
  constexpr int boards = split > 1 ? stack : 0;
  constexpr int scratch_bytes = stack * split * Engine::scratch_bytes;
  static_assert(shared_bytes == split * depth * sizeof(Slot) + scratch_bytes +
                                    boards * sizeof(Board) + codebook_bytes);
  extern __shared__ __align__(1024) u8 shared[];
  Slot *slots = reinterpret_cast<Slot *>(shared);
  u8 *scratch = reinterpret_cast<u8 *>(slots + split * depth);
  Board *board = reinterpret_cast<Board *>(scratch + scratch_bytes);
  u32 *codebook = reinterpret_cast<u32 *>(board + boards);

  u32 k = split > 1 ? uniform(threadIdx.x / 32) : 0, level = stack > 1 ? uniform(threadIdx.y) : 0;
  int expert = routing.expert(chunk.y());
  if (expert == NOBODY) return wait_for_previous_kernel();
  i64 first_column = (chunk.x() * stack + level) * Engine::rows;
  i64 first_row = expert * result.out.width + first_column;
  Matrix own_rows{first_row < w.rows ? w.row(first_row) : w.data, w.rows - first_row, w.width,
                  w.pitch};
  u32 spans = (w.width + Operands::Staged::span - 1) / Operands::Staged::span;
  x = tiles_of(x, chunk.y(), w.width);
  Operands operands{slots + k * depth, boxes, own_rows, first_row, x, k, level, spans};
  Sums totals{board[level], int(k)};

  operands.prepare();
  u32 thread = threadIdx.y * blockDim.x + threadIdx.x;
  copy_together<codebook_bytes, 32 * split * stack>(codebook, format.codebook, thread);
  format.codebook = codebook;
  end_copy_group();
  wait_for_copy_groups<0>();
  __syncthreads();
  // Weights that no kernel can still be writing are fetched while the activations are arranged.
#pragma unroll 1
  for (u32 turn = 0; weights_are_settled && turn < depth; ++turn) operands.fetch(turn, true, false);
  wait_for_previous_kernel();
  let_next_kernel_start();
#pragma unroll 1
  for (u32 turn = 0; turn < depth; ++turn) operands.fetch(turn, !weights_are_settled, true);

#pragma unroll 1
  for (u32 round = 0; round * split * Operands::turns_per_round < spans; ++round) {
    float chain[Engine::accumulators] = {};
#pragma unroll 1
    for (u32 n = 0; n < Operands::turns_per_round; ++n) {
      u32 turn = round * Operands::turns_per_round + n;
      operands.wait(turn);
      if (operands.has_work(turn))
        Engine::extend(chain, format, operands.weights(turn), operands.slot(turn).x,
                       scratch + (level * split + k) * Engine::scratch_bytes);
      operands.reuse(turn);
    }
    totals.add(chain, round);
  }

  auto place = [&](int n) { return Engine::place(k + n * split); };
  result.add_bias(totals.at, [&](int n) { return first_column + place(n).row; }, expert);
  u32 rows[Sums::count];
#pragma unroll
  for (int n = 0; n < Sums::count; ++n)
    rows[n] = totals.keeps(n)
                  ? routing.template pair<Engine::Tile::tokens>(chunk.y(), place(n).token)
                  : NOBODY;
  int columns = min(result.out.width - first_column, i64(Engine::rows));
  with_float_type(result.out_type, [&]<class Out>(Out) {
#pragma unroll
    for (int n = 0; n < Sums::count; ++n) {
      Out *target = result.out.row<Out>(rows[n]) + first_column;
      Out value = narrow<Out>(totals.at[n], 0).at[0];
      if ((rows[n] < u32(result.out.rows)) & (int(place(n).row) < columns))
        target[place(n).row] = value;
    }
  });
}
