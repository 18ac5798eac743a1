// What the expert layer needs around its products, which are those of matmul/packed.cu.
#include "numerics/functions.cuh"
#include "ops/matmul/result.cuh"
#include "ops/matmul/routing.cuh"

// The sum of `count` over the threads before this one, in a block of 32 warps.
DEVICE int sum_before(int count) {
  auto through_own_lane = [](int sum) {
    for (u32 reach = 1; reach < 32; reach *= 2)
      if (int earlier = __shfl_up_sync(~0u, sum, reach); lane() >= reach) sum += earlier;
    return sum;
  };
  __shared__ int of_warp[32];
  int in_warp = through_own_lane(count), warp = threadIdx.x / 32;
  if (lane() == 31) of_warp[warp] = in_warp;
  __syncthreads();
  int earlier_warps = through_own_lane(lane() < warp ? of_warp[lane()] : 0);
  return __shfl_sync(~0u, earlier_warps, 31) + in_warp - count;
}

// Sort the pairs by expert, starting each expert on a new tile of `tokens` slots. It is one block
// with a thread for each expert. The order within an expert is left to chance, since no byte of a
// row depends on its neighbours.
template <int most_experts>
__global__ void __launch_bounds__(most_experts)
    group_pairs(Chunk, ExpertIds chosen, int *expert_of_tile, int *pair_of_slot, i64 tiles,
                i64 tile_size) {
  __shared__ int counts[most_experts], next_slots[most_experts];
  int pairs = chosen.ids.rows * chosen.ids.width, tokens = tile_size, own = threadIdx.x;
  counts[own] = 0;
  __syncthreads();
#pragma unroll 4
  for (int pair = own; pair < pairs; pair += most_experts)
    if (int expert = chosen.of(pair); expert != NOBODY) atomicAdd(&counts[expert], 1);
  for (int tile = own; tile < tiles; tile += most_experts) expert_of_tile[tile] = NOBODY;
  __syncthreads();

  int slots = (counts[own] + tokens - 1) / tokens * tokens, first = sum_before(slots);
  next_slots[own] = first;
  for (int spare = counts[own]; spare < slots; ++spare) pair_of_slot[first + spare] = NOBODY;
  __syncthreads();
#pragma unroll 4
  for (int pair = own; pair < pairs; pair += most_experts)
    if (int expert = chosen.of(pair); expert != NOBODY) {
      int slot = atomicAdd(&next_slots[expert], 1);
      pair_of_slot[slot] = pair;
      if (slot % tokens == 0) expert_of_tile[slot / tokens] = expert;
    }
}

// A matrix of the type that has number `type` in qref.numerics.FLOATS.
struct FloatMatrix {
  Matrix values;
  i64 type;

  DEVICE float at(i64 row, i64 column) const {
    float value;
    with_float_type(type, [&]<class T>(T) { value = widen(values.row<T>(row)[column]); });
    return value;
  }
};

// Each pair's own input: its token's x, times its weight. A block is part of one token's row.
template <class X>
__global__ void weigh_inputs(Chunk chunk, Matrix x, FloatMatrix weights, Matrix weighted) {
  i64 token = chunk.y(), column = chunk.x() * blockDim.x + threadIdx.x, k = weights.values.width;
  if (column >= x.width) return;
  float value = widen(x.row<X>(token)[column]);
  for (int entry = 0; entry < k; ++entry)
    weighted.row<X>(token * k + entry)[column] =
        narrow<X>(value * weights.at(token, entry), 0).at[0];
}

// Add up a token's results in the order of its ids, four columns to a thread. The rows of
// `routed` and `shared` are padded to whole fours. What the call lacks has no data.
template <int most_experts>
__global__ void add_results(Chunk chunk, ExpertIds chosen, FloatMatrix weights, Matrix routed,
                            Matrix shared, FloatMatrix shared_logits, Result result) {
  using Four = Pack<float, 4>;
  __shared__ float factors[most_experts];
  i64 token = chunk.y(), four = chunk.x() * blockDim.x + threadIdx.x, k = chosen.ids.width;
  let_next_kernel_start();
  for (int entry = threadIdx.x; entry < k; entry += blockDim.x) {
    float weight = weights.values.data ? weights.at(token, entry) : 1.0f;
    factors[entry] = chosen.of(token, entry) == NOBODY ? missing<float>() : weight;
  }
  __syncthreads();
  wait_for_previous_kernel();
  if (4 * four >= result.out.width) return;

  Four total = {};
  auto add = [&](Four term, float factor) {
    for (int n = 0; n < 4; ++n) total.at[n] += term.at[n] * factor;
  };
#pragma unroll 8
  for (int entry = 0; entry < k; ++entry)
    add(routed.row<Four>(token * k + entry)[four], factors[entry]);
  if (shared.data)
    add(shared.row<Four>(token)[four],
        shared_logits.values.data ? exact::sigmoid(shared_logits.at(token, 0)) : 1.0f);
  with_float_type(result.out_type, [&]<class Out>(Out) {
    for (int n = 0; n < 4; ++n) result.store<Out>(token, 4 * four + n, total.at[n]);
  });
}
