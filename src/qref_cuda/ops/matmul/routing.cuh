// Which rows a tile of activations holds, and which expert's weights it meets.
//
// A pair is a token with one of its experts: pair p is entry p % k of token p / k. A tile has
// `tokens` slots, and a slot's results go to the row that has its pair's number.
//
//   a plain product   slot s holds row s, and there is one expert
//   tile to a pair    tile p holds pair p alone
//   grouped           tables say, so that an expert's pairs share tiles; see ops/experts
#pragma once
#include "runtime/launch.cuh"

constexpr int NOBODY = -1;

struct ExpertIds {
  Matrix ids; // [tokens, k]
  i64 are_64_bits, experts;

  // NOBODY for an id outside the bank.
  DEVICE int of(u32 token, u32 entry) const {
    i64 id = are_64_bits ? ids.row<i64>(token)[entry] : ids.row<i32>(token)[entry];
    return u64(id) < u64(experts) ? id : NOBODY;
  }
  DEVICE int of(u32 pair) const { return of(pair / u32(ids.width), pair % u32(ids.width)); }
};

// `routed` is false in a plain product, which would lose half a microsecond to asking at run time.
template <bool routed> struct Routing {
  ExpertIds chosen;
  const int *expert_of_tile, *pair_of_slot;

  DEVICE int expert(i64 tile) const {
    if constexpr (!routed) return 0;
    else return uniform(expert_of_tile ? expert_of_tile[tile] : chosen.of(tile));
  }

  // A launch has fewer than 2^31 rows, so NOBODY is past them all.
  template <int tokens> DEVICE u32 pair(u32 tile, u32 token) const {
    if constexpr (!routed) return tile * tokens + token;
    else return pair_of_slot ? pair_of_slot[tile * tokens + token] : token == 0 ? tile : NOBODY;
  }
};
