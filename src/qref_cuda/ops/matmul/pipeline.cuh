// The ring of shared-memory slots through which stacked warps get their operands.
//
// Warp k of `split` takes every split-th segment, one span to a turn. A slot holds one turn: the
// weights of every stacked warp, then the activations that they share.
#pragma once
#include "ops/matmul/activations.cuh"
#include "ops/matmul/staging.cuh"

// With `bulk`, one lane hands each slot to the copy engine. Without, every thread copies a part,
// which takes any pitch and any GPU but costs about a third as many instructions as multiplying.
template <class Format, class Engine, int stack, int split, int depth, int alignment, bool bulk>
struct Pipeline {
  using Tile = typename Engine::Tile;
  using Staged = Stage<Format, Engine::rows, alignment>;
  static constexpr int turns_per_round = Engine::segment / Staged::span;
  static constexpr int tiles_per_span = Staged::span / Tile::values;
  static constexpr int w_bytes = stack * Staged::bytes, x_bytes = tiles_per_span * sizeof(Tile);

  struct Slot {
    alignas(128) u8 w[stack][Staged::bytes];
    alignas(is_swizzled<Tile> ? 1024 : 16) Tile x[tiles_per_span];
    Barrier arrived;
  };

  Slot *ring;
  const TensorMap &boxes;
  Matrix w; // from this warp's first row on
  i64 first_row;
  const Tile *x;
  u32 k, level, spans;

  DEVICE u32 span(u32 turn) const {
    return (turn / turns_per_round * split + k) * turns_per_round + turn % turns_per_round;
  }
  DEVICE bool has_work(u32 turn) const { return span(turn) < spans; }
  DEVICE Slot &slot(u32 turn) const { return ring[turn % depth]; }
  DEVICE Staged weights(u32 turn) const { return {slot(turn).w[level], w, span(turn)}; }
  DEVICE void meet_sharers() const { stack > 1 ? __syncthreads() : __syncwarp(); }

  DEVICE void prepare() const {
    if constexpr (bulk)
      if (level == 0 && elected()) {
        for (u32 turn = 0; turn < depth; ++turn) slot(turn).arrived.expect_arrivals(1);
        publish_shared_writes();
      }
  }

  // A turn's weights are fetched no later than its activations, which close the turn's copies.
  DEVICE void fetch(u32 turn, bool with_weights = true, bool with_activations = true) const {
    Slot &into = slot(turn);
    const Tile *tiles = x + u64(span(turn)) * tiles_per_span;
    if constexpr (!bulk) {
      if (has_work(turn) && with_weights) weights(turn).fill();
      if (has_work(turn) && with_activations)
        copy_together<x_bytes, 32 * stack>(into.x, tiles, 32 * level + lane());
      if (with_activations) end_copy_group();
    } else if (level == 0 && has_work(turn) && elected()) {
      // Split warps mean few tokens, so each weight is read once and need not stay in L2.
      u64 policy = split > 1 ? EVICT_FIRST : EVICT_NORMALLY;
      int first_word = u64(span(turn)) * Staged::span_bytes / 16 * 4;
      if (with_weights) into.arrived.arrive_expecting(w_bytes + x_bytes);
      if (with_weights) copy_box(into.w, boxes, first_word, first_row, into.arrived, policy);
      if (with_activations) copy_bulk(into.x, tiles, x_bytes, into.arrived);
    }
  }

  DEVICE void wait(u32 turn) const {
    if constexpr (!bulk) {
      wait_for_copy_groups<depth - 1>();
      if constexpr (is_swizzled<Tile>) publish_shared_writes();
      meet_sharers();
    } else if (has_work(turn)) {
      slot(turn).arrived.wait(turn / depth % 2);
    }
  }

  DEVICE void reuse(u32 turn) const {
    meet_sharers();
    fetch(turn + depth);
  }
};
