// x @ w.T straight from packed weights, for any format and any engine.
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
#include "ops/matmul/tensor_core.cuh"

// The running totals of the `split` warps that share rows. Warp k keeps accumulators k,
// k + split, and so on, so that the additions are shared out too.
template <int accumulators, int split> struct Totals {
  static constexpr int count = (accumulators + split - 1) / split;
  float at[count] = {};

  // `exchange` has room for every warp's chains.
  DEVICE void add_round(const float *chain, u32 k, float *exchange) {
    if constexpr (split == 1) {
      for (int n = 0; n < count; ++n) at[n] += chain[n];
    } else {
      for (int n = 0; n < accumulators; ++n) exchange[(k * accumulators + n) * 32 + lane()] = chain[n];
      __syncthreads();
      for (int n = 0; n < count; ++n)
        if (k + n * split < accumulators)
          for (int segment = 0; segment < split; ++segment)
            at[n] += exchange[(segment * accumulators + k + n * split) * 32 + lane()];
    }
  }
};

template <class Format, class Engine, int stack, int split, int depth, int alignment, bool bulk,
          int codebook_bytes, int shared_bytes, int resident_blocks>
__global__ void __launch_bounds__(32 * split * stack, resident_blocks)
    multiply_packed(Chunk chunk, Format format, Matrix w, const typename Engine::Tile *x, Result result,
                    const __grid_constant__ TensorMap boxes) {
  using Operands = Pipeline<Format, Engine, stack, split, depth, alignment, bulk>;
  using Sums = Totals<Engine::accumulators, split>;

  // Stacked warps have a barrier at every turn. Others have one a round, so they need a second
  // exchange, to write while a slow warp still reads the first.
  constexpr int exchanges = stack > 1 ? stack : 2;
  constexpr int exchange_floats = split > 1 ? split * Engine::accumulators * 32 : 0;
  static_assert(shared_bytes == split * depth * sizeof(typename Operands::Slot) + 4 * exchanges * exchange_floats + codebook_bytes);
  extern __shared__ __align__(128) u8 shared[];
  auto *slots = reinterpret_cast<typename Operands::Slot *>(shared);
  float *exchange = reinterpret_cast<float *>(slots + split * depth);
  u32 *codebook = reinterpret_cast<u32 *>(exchange + exchanges * exchange_floats);

  u32 k = split > 1 ? uniform(threadIdx.x / 32) : 0, level = stack > 1 ? uniform(threadIdx.y) : 0;
  i64 first_row = (chunk.x() * stack + level) * Engine::rows;
  Matrix own_rows{first_row < w.rows ? w.row(first_row) : w.data, w.rows - first_row, w.width, w.pitch};
  u32 spans = (w.width + Operands::Staged::span - 1) / Operands::Staged::span;
  Operands operands{slots + k * depth, boxes, own_rows, first_row, tiles_of(x, chunk.y(), w.width), k, level, spans};

  // Neither the weights nor the codebook come from the previous kernel, so they need not wait.
  operands.start();
  u32 thread = threadIdx.y * blockDim.x + threadIdx.x;
  copy_together<codebook_bytes, 32 * split * stack>(codebook, format.codebook, thread);
  format.codebook = codebook;
  end_copy_group();
  wait_for_previous_kernel();
  for (u32 turn = 0; turn < depth; ++turn) operands.fetch_activations(turn);
  wait_for_copy_groups<bulk ? 0 : depth>();
  __syncthreads();

  Sums totals;
#pragma unroll 1
  for (u32 round = 0; round * split * Operands::turns_per_round < spans; ++round) {
    float chain[Engine::accumulators] = {};
#pragma unroll 1
    for (u32 n = 0; n < Operands::turns_per_round; ++n) {
      u32 turn = round * Operands::turns_per_round + n;
      operands.wait(turn);
      if (operands.has_work(turn)) Engine::extend(chain, format, operands.weights(turn), operands.slot(turn).x);
      operands.reuse(turn);
    }
    totals.add_round(chain, k, exchange + (stack > 1 ? level : round % 2) * exchange_floats);
  }

  auto place = [&](int n) { return Engine::place(k + n * split); };
  result.add_bias(totals.at, [&](int n) { return first_row + place(n).row; });
  with_float_type(result.out_type, [&]<class Out>(Out) {
#pragma unroll
    for (int n = 0; n < Sums::count; ++n)
      if (k + n * split < Engine::accumulators)
        result.store<Out>(chunk.y() * Engine::Tile::tokens + place(n).token, first_row + place(n).row, totals.at[n]);
  });
}
