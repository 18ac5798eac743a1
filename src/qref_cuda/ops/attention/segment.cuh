// The online softmax of one segment, as one lane has it.
#pragma once
#include "ops/attention/softmax.cuh"
#include "ops/attention/tiles.cuh"

// A score is dot * factor or, if `cap` is not 0, tanh(dot * factor) * cap.
struct Scoring {
  Number factor, cap;
};

template <class Engine, Tiling tiling> struct Segment {
  static constexpr int rows = Engine::rows, channels = Engine::channels;
  static constexpr int step_keys = STEP / Engine::team, later_keys = step_keys - Engine::keys;

  const Run &run;
  int first_row; // of the warp. A warp past the run's end only helps to fetch.

  float maximum[rows];
  float sums[rows][channels + 1]; // the weighted values, then the weights alone
  // A step's dots, then its scores, then its weights. Registers cannot be indexed at run time, so
  // the parts of a step pass through as through a queue.
  float queue[rows][step_keys];

  DEVICE Segment(const Run &run, int first_row) : run(run), first_row(first_row) {
    each_of<1>([&](int r, int) { maximum[r] = LOWEST; });
    each_of<channels + 1>([&](int r, int c) { sums[r][c] = 0; });
  }

  template <int count> static DEVICE void each_of(auto body) {
#pragma unroll
    for (int r = 0; r < rows; ++r)
#pragma unroll
      for (int n = 0; n < count; ++n) body(r, n);
  }

  DEVICE bool has_rows() const { return first_row < run.count; }
  DEVICE Keys seen_by(int r) const { return run.seen_by(first_row + Engine::row(r)); }
  DEVICE void advance_queue() {
    each_of<later_keys>([&](int r, int n) { queue[r][n] = queue[r][n + Engine::keys]; });
  }

  // Take in the step from key `first`. At an edge, some row does not see all of it.
  DEVICE void add_step(auto &tiles, const auto &queries, Scoring scoring, int first, bool is_edge) {
#pragma unroll 1
    for (int part = 0; part < STEP; part += tiling.keys) push_dots(tiles, queries);
    if (has_rows()) {
      score(scoring);
      if (is_edge) mask(first);
      weigh();
    }
#pragma unroll 1
    for (int part = 0; part < STEP; part += tiling.keys) {
      auto &values = tiles.next();
      if (is_edge) quarantine(values, first + part);
      if (has_rows()) Engine::add_values(sums, queue, values);
      advance_queue();
    }
  }

  DEVICE void push_dots(auto &tiles, const auto &queries) {
    float chains[rows][Engine::keys] = {};
#pragma unroll 1
    for (int column = 0; column < tiling.head; column += tiling.width) {
      const auto &keys = tiles.next();
      if (!has_rows()) continue;
#pragma unroll
      for (int first = 0; first < tiling.width; first += 64)
        if (tiling.head % tiling.width == 0 || column + first < tiling.head)
          Engine::add_products(chains, &queries.at[first_row], column, keys, first);
    }
    advance_queue();
    each_of<Engine::keys>([&](int r, int n) { queue[r][later_keys + n] = chains[r][n]; });
  }

  DEVICE void score(Scoring scoring) {
    each_of<step_keys>([&](int r, int n) { queue[r][n] *= scoring.factor; });
    if (scoring.cap == 0) return;
    each_of<step_keys>([&](int r, int n) { queue[r][n] = exact::tanh(queue[r][n]) * scoring.cap; });
  }

  DEVICE void mask(int first) {
    each_of<step_keys>([&](int r, int n) {
      if (!seen_by(r).has(first + Engine::key(n))) queue[r][n] = -infinity();
    });
  }

  DEVICE void weigh() {
#pragma unroll
    for (int r = 0; r < rows; ++r) {
      float previous = maximum[r], &highest = maximum[r];
      for (float score : queue[r]) highest = fmaxf(highest, score);
      for (int distance = 1; distance < Engine::team; distance *= 2)
        highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, distance));
      float kept = exact::exp2(previous - highest);
#pragma unroll
      for (float &score : queue[r]) score = exact::exp2(score - highest);
#pragma unroll
      for (float &sum : sums[r]) sum *= kept;
    }
  }

  // 0 * infinity is NaN, so a weight of 0 cannot hide a value that is not finite. Make NaN of the
  // sums that see one, and then zero it.
  DEVICE void quarantine(auto &values, int first) {
    using Pair = Pack<typename Engine::Stored, 2>;
    auto each_pair = [&](auto body) {
#pragma unroll 4
      for (u32 n = 2 * threadIdx.x; n < tiling.keys * tiling.width; n += 64 * tiling.warps)
        body(*reinterpret_cast<Pair *>(&values.at[n / tiling.width][n % tiling.width]));
    };
    bool is_clean = true;
    each_pair([&](Pair pair) {
      for (auto value : pair.at) is_clean &= is_finite(widen(value));
    });
    if (!__syncthreads_or(!is_clean)) return;

#pragma unroll 1
    for (int key = 0; key < tiling.keys; ++key)
      each_of<channels>([&](int r, int c) {
        bool is_bad = !is_finite(widen(values.at[key][Engine::channel(c)]));
        if (is_bad & seen_by(r).has(first + key)) sums[r][c] = missing<float>();
      });
    __syncthreads();
    each_pair([](Pair &pair) {
      for (auto &value : pair.at)
        if (!is_finite(widen(value))) value = {};
    });
    __syncthreads();
  }
};
