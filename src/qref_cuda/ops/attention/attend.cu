// Attention for a run of rows, one KV head, and `tiling.width` channels of the result.
//
// The queries stay in shared memory while the keys and values stream past. A block either walks
// all the segments and stores the result, or takes one and leaves its sums to merge.cu.
//
// An engine is one warp's way to multiply. Both give a row to a `team` of neighbouring lanes.
//
//   Stored, Operand              the types of a tile and of the queries
//   warp_rows                    the rows of a warp
//   rows, keys, channels         how many a lane has: of the warp's rows, and of a tile
//   row(r), key(n), channel(c)   which those are
//   add_products(chains, ...)    carry the dots with a tile's keys through 64 of its channels
//   add_values(sums, ...)        carry the sums through a tile's values, with the first weights
#include "ops/attention/ieee.cuh"
#include "ops/attention/segment.cuh"
#include "ops/attention/tensor_core.cuh"

// A `step` of 0 stands for ieee.
template <class T, int step, Tiling tiling> DEVICE auto engine() {
  if constexpr (step == 0) return FmaEngine<T, tiling>{};
  else return MmaEngine<T, step, tiling>{};
}

template <class Engine, Tiling tiling> struct Shared {
  Tile<typename Engine::Operand, tiling.rows, tiling.head> queries;
  Tile<typename Engine::Stored, tiling.keys, tiling.width> ring[tiling.depth];
};

// `is_copied`: q has the engine's type, in whole and aligned eights.
template <class Engine, Tiling tiling>
DEVICE void fetch_queries(auto &queries, const Heads &q, bool is_copied, const Run &run) {
  int used_rows = (run.count + Engine::warp_rows - 1) / Engine::warp_rows * Engine::warp_rows;
#pragma unroll 1
  for (int row = threadIdx.x / 8; row < used_rows; row += 4 * tiling.warps) {
    const u8 *source = q.row(run.token(row), run.head(row));
#pragma unroll 1
    for (int column = lane() % 8 * 8; column < tiling.head; column += 64) {
      auto *target = &queries.at[row][column];
      if (column >= q.size) clear_eight(target);
      else if (is_copied)
        fetch_eight<true>(target, Plain<typename Engine::Operand>{}, source, column, q.size);
      else
        with_float_type(q.type, [&]<class In>(In) {
          fetch_eight<false>(target, Plain<In>{}, source, column, q.size);
        });
    }
  }
  __syncwarp();
}

// One row's total, as far as a lane has it. The loops that store it are not unrolled, which puts
// it in local memory. It is touched once a segment, and the steps need the registers.
template <class Engine> struct Total {
  static constexpr int channels = Engine::channels;
  float top, sums[channels + 1];

  DEVICE void start(Sink sink) {
#pragma unroll
    for (float &sum : sums) sum = 0;
    top = sink.top, sums[channels] = sink.weight;
  }

  DEVICE void take(float maximum, const float *segment_sums) {
    Merge merge(top, maximum);
#pragma unroll
    for (int c = 0; c <= channels; ++c) sums[c] = merge(sums[c], segment_sums[c]);
  }

  DEVICE void each_channel(int first, int size, auto body) const {
#pragma unroll 4
    for (int c = 0; c < channels; ++c)
      if (int channel = first + Engine::channel(c); channel < size) body(channel, sums[c]);
  }

  DEVICE void store_partial(float *partial, int first, int size) const {
    each_channel(first, size, [&](int channel, float sum) { partial[channel] = sum; });
    if (first + Engine::channel(0) == 0) partial[size] = sums[channels], partial[size + 1] = top;
  }

  template <class Out> DEVICE void store_quotients(Out *out, int first, int size) const {
    float weight = sums[channels];
    each_channel(first, size, [&](int at, float sum) { out[at] = quotient<Out>(sum, weight); });
  }
};

// Along x, the grid has slices of the result's channels, then KV heads, then segments if there
// are `partials`. Along y it has the runs from last to first, so that the longest start first.
struct Blocks {
  i64 slices, kv_heads, runs;
};

template <class Stored, int step, Tiling tiling, class KeyFormat, class ValueFormat, bool regular,
          int shared_bytes>
__global__ void __launch_bounds__(32 * tiling.warps, tiling.resident)
    attend(Chunk chunk, Blocks grid, Batch batch, Heads q, i64 q_is_copied, Cache<KeyFormat> k,
           Cache<ValueFormat> v, Heads sinks, Scoring scoring, Partials partials, Heads out) {
  using Engine = decltype(engine<Stored, step, tiling>());
  static_assert(sizeof(Shared<Engine, tiling>) == shared_bytes, "the ladder has another size");
  extern __shared__ uint4 memory[];
  auto &shared = *reinterpret_cast<Shared<Engine, tiling> *>(memory);

  int first_channel = chunk.x() % grid.slices * tiling.width;
  int kv_head = chunk.x() / grid.slices % grid.kv_heads;
  int own_segment = chunk.x() / grid.slices / grid.kv_heads;
  const Run run = Run::of<tiling.rows>(batch, grid.runs - 1 - chunk.y(), kv_head);
  if (run.count == 0) return;
  Keys wanted = run.seen_by_any(), seen_by_all = run.seen_by_all();
  if (partials.data)
    wanted = {max(wanted.low, own_segment * SEGMENT),
              min(wanted.high, (own_segment + 1) * SEGMENT)};
  if (wanted.low >= wanted.high) wanted = {};

  TileStream<Stored, tiling, KeyFormat, ValueFormat, regular> tiles{
      shared.ring, batch, run, k, v, wanted, first_channel};
  if (wanted.high) fetch_queries<Engine, tiling>(shared.queries, q, q_is_copied, run);
  tiles.start();

  int first_row = uniform(threadIdx.x / 32) * Engine::warp_rows;
  Total<Engine> totals[Engine::rows];
#pragma unroll 1
  for (int r = 0; r < Engine::rows; ++r)
    totals[r].start(partials.data ? Sink{} : Sink::of(sinks, run.head(first_row + Engine::row(r))));

  for (int first = wanted.low / STEP * STEP; first < wanted.high;) {
    Segment<Engine, tiling> segment(run, first_row);
    do segment.add_step(tiles, shared.queries, scoring, first, !seen_by_all.has_step(first));
    while ((first += STEP) % SEGMENT && first < wanted.high);
    if (!segment.has_rows()) continue;
#pragma unroll
    for (int r = 0; r < Engine::rows; ++r) totals[r].take(segment.maximum[r], segment.sums[r]);
  }

  bool is_bad = __syncthreads_or(tiles.met_bad_page || run.has_bad_length);
#pragma unroll 1
  for (int r = 0; r < Engine::rows; ++r) {
    int row = first_row + Engine::row(r), token = run.token(row), head = run.head(row);
    if (row >= run.count) break;
    if (is_bad) totals[r].sums[Engine::channels] = missing<float>();
    if (partials.data)
      totals[r].store_partial(partials.of(token, head, own_segment), first_channel, out.size);
    else
      with_float_type(out.type, [&]<class Out>(Out) {
        totals[r].store_quotients(out.row<Out>(token, head), first_channel, out.size);
      });
  }
}
