// From logits to experts and weights: the steps of spec/routing.md, a warp to a token.
#include "numerics/activations.cuh"
#include "ops/rows.cuh"

enum class Score { softmax, sigmoid, sqrt_softplus, sparsemixer };

// See qref.launch.steps.
struct RouteSteps {
  Score score;
  bool softcap, choose_first, grouped, top_two, zero_dropped, normalize;
};
struct RouteCounts {
  i64 experts, top_k, groups, top_groups;
};
struct RouteNumbers {
  Number logit_scale, softcap, band, eps, floor, scale;
};

DEVICE u32 warp_max(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  for (u32 distance = 1; distance < 32; distance *= 2)
    value = max(value, __shfl_xor_sync(~0u, value, distance));
  return value;
#endif
}

// Floats as unsigned integers in the same order, and back. Adding +0 makes the two zeros tie.
// Only a NaN can become 0, which therefore stands for no key at all.
DEVICE u32 ordinal(float key) {
  u32 bits = reinterpret<u32>(key + 0.0f);
  return bits >> 31 ? ~bits : bits | 0x80000000;
}
DEVICE float from_ordinal(u32 order) {
  return reinterpret<float>(order >> 31 ? order & 0x7FFFFFFF : ~order);
}

DEVICE float sqrt_softplus(float x) {
  float small = exact::exp(-fabsf(x)), near_one = 1.0f + small;
  float tail = near_one == 1.0f ? small : exact::log(near_one) * (small / (near_one - 1.0f));
  return sqrtf(relu(x) + tail);
}

// A list that a warp holds, `count` neighbours to a lane. A set of its members is a word in each
// lane, with bit n for that lane's nth.
template <int count> struct List {
  using Values = Floats<count>;
  struct Best {
    float key;
    int index;
  };

  DEVICE static int index(int n) { return count * lane() + n; }

  template <class Test> DEVICE static u32 where(Test test) {
    u32 set = 0;
#pragma unroll
    for (int n = 0; n < count; ++n) set |= u32(test(n)) << n;
    return set;
  }

  // The members from `first` on, `length` of them.
  DEVICE static u32 run(int first, int length) {
    return where([&](int n) { return u32(index(n) - first) < u32(length); });
  }

  DEVICE static bool any_nan(Values values, u32 among) {
    return __any_sync(~0u, among & where([&](int n) { return values.at[n] != values.at[n]; }));
  }

  // The largest key, and the lowest index that has it.
  DEVICE static Best best(Values keys, u32 among) {
    u32 mine = 0, place = 0;
#pragma unroll
    for (int n = 0; n < count; ++n)
      if (among >> n & 1 && ordinal(keys.at[n]) > mine) mine = ordinal(keys.at[n]), place = n;
    u32 top = warp_max(mine);
    return {from_ordinal(top), int(~warp_max(mine == top ? ~u32(index(place)) : 0))};
  }

  DEVICE static float sum(Values terms, u32 among) {
    auto padded = each<count>([&](int n) { return among >> n & 1 ? terms.at[n] : -0.0f; });
    return lane_sums<32, 1>({pairwise_sum<count>(padded.at)}).at[0];
  }

  template <class T> DEVICE static Values load(Rows<T> rows, i64 row, u32 among) {
    const T *values = rows.row(row);
    return each<count>(
        [&](int n) { return among >> n & 1 ? widen(values[index(n) * rows.step]) : 0.0f; });
  }

  template <Score score> DEVICE static Values scores(Values x, u32 among) {
    if constexpr (score == Score::softmax) {
      float largest = best(x, among).key;
      auto powers = each<count>([&](int n) { return exact::exp(x.at[n] - largest); });
      float total = sum(powers, among);
      return each<count>([&](int n) { return powers.at[n] / total; });
    } else if constexpr (score == Score::sigmoid)
      return each<count>([&](int n) { return exact::sigmoid(x.at[n]); });
    else return each<count>([&](int n) { return sqrt_softplus(x.at[n]); });
  }
};

// Each expert gets the rank of its group.
template <bool top_two, int count>
DEVICE Floats<count> group_ranks(Floats<count> keys, int experts, int group_size) {
  using Experts = List<count>;
  Floats<count> ranks = {};
  for (int first = 0; first < experts; first += group_size) {
    u32 group = Experts::run(first, group_size);
    auto best = Experts::best(keys, group);
    float rank = best.key;
    if (top_two) rank += Experts::best(keys, group & ~Experts::run(best.index, 1)).key;
    ranks = each<count>([&](int n) { return group >> n & 1 ? rank : ranks.at[n]; });
  }
  return ranks;
}

// The share of the `best` logit in a softmax over those that are near it and still `left`.
template <int count>
DEVICE float sparsemixer_share(Floats<count> logits, float best, u32 left, float band) {
  u32 far = List<count>::where(
      [&](int n) { return (best - logits.at[n]) / at_least(fabsf(logits.at[n]), best) > band; });
  auto powers = each<count>([&](int n) { return exact::exp(logits.at[n] - best); });
  return 1.0f / List<count>::sum(powers, left & ~far);
}

// A lane has `count` experts and `slots` of the chosen. Blocks are `warps` tokens tall.
template <RouteSteps steps, class Logit, class Bias, class TokenId, class Entry, class Scale,
          class Out, int count, int slots, int warps>
__global__ void __launch_bounds__(32 * warps)
    route_tokens(Chunk chunk, Rows<Logit> logits, Rows<Bias> bias, Rows<TokenId> token_ids,
                 Rows<Entry> table, Rows<Scale> expert_scale, Rows<i32> out_ids,
                 Rows<Out> out_weights, i64 tokens, i64 vocabulary, RouteCounts counts,
                 RouteNumbers numbers) {
  using Experts = List<count>;
  using Slots = List<slots>;
  constexpr bool mixes = steps.score == Score::sparsemixer;
  i64 token = chunk.x() * warps + threadIdx.y;
  if (token >= tokens) return;
  int experts = counts.experts, top_k = counts.top_k;
  u32 all_experts = Experts::run(0, experts), all_slots = Slots::run(0, top_k);

  auto values = Experts::load(logits, token, all_experts);
  values = each<count>([&](int n) {
    float logit = values.at[n] * numbers.logit_scale;
    return steps.softcap ? capped<f32, false>(logit, numbers.softcap) : logit;
  });
  if constexpr (!steps.choose_first && !mixes)
    values = Experts::template scores<steps.score>(values, all_experts);
  auto keys = values;
  if constexpr (given<Bias>) {
    auto biases = Experts::load(bias, 0, all_experts);
    keys = each<count>([&](int n) { return values.at[n] + biases.at[n]; });
  }
  bool spoiled = Experts::any_nan(keys, all_experts);
  if constexpr (steps.grouped) {
    int group_size = experts / int(counts.groups);
    auto ranks = group_ranks<steps.top_two>(keys, experts, group_size);
    spoiled |= Experts::any_nan(ranks, all_experts);
    u32 dropped = all_experts;
    // A group's first expert wins the tie among its members.
    for (int taken = 0; taken < counts.top_groups; ++taken)
      dropped &= ~Experts::run(Experts::best(ranks, dropped).index, group_size);
    float instead = steps.zero_dropped ? 0.0f : reinterpret<float>(0xFF800000u); // -infinity
    keys = each<count>([&](int n) { return dropped >> n & 1 ? instead : keys.at[n]; });
  }

  int ids[slots] = {};
  Floats<slots> weights = {};
  if constexpr (given<Entry>) {
    i64 token_id = *token_ids.row(token);
    bool bad = u64(token_id) >= u64(vocabulary);
#pragma unroll
    for (int n = 0; n < slots; ++n)
      if (!bad && all_slots >> n & 1) {
        i64 entry = table.row(token_id)[Slots::index(n) * table.step];
        bad = u64(entry) >= u64(experts);
        ids[n] = entry;
      }
    spoiled |= __any_sync(~0u, bad);
  } else {
    u32 left = all_experts;
    for (int slot = 0; slot < top_k; ++slot) {
      auto best = Experts::best(keys, left);
      float share = mixes ? sparsemixer_share(keys, best.key, left, numbers.band) : 0.0f;
#pragma unroll
      for (int n = 0; n < slots; ++n)
        if (Slots::index(n) == slot) ids[n] = best.index, weights.at[n] = share;
      left &= ~Experts::run(best.index, 1);
    }
  }
#pragma unroll
  for (int n = 0; n < slots; ++n)
    if (spoiled) ids[n] = Slots::index(n);

  if constexpr (!mixes) {
    __shared__ Floats<count> held[warps][32];
    held[threadIdx.y][lane()] = values;
    __syncwarp();
    weights =
        each<slots>([&](int n) { return held[threadIdx.y][ids[n] / count].at[ids[n] % count]; });
    if constexpr (steps.choose_first)
      weights = Slots::template scores<steps.score>(weights, all_slots);
  }
  if constexpr (steps.normalize) {
    float total = at_least(Slots::sum(weights, all_slots) + numbers.eps, numbers.floor);
    weights = each<slots>([&](int n) { return weights.at[n] / total; });
  }
#pragma unroll
  for (int n = 0; n < slots; ++n)
    if (all_slots >> n & 1) {
      float weight = weights.at[n] * numbers.scale;
      if constexpr (given<Scale>) weight *= widen(expert_scale.data[ids[n] * expert_scale.step]);
      out_ids.row(token)[Slots::index(n) * out_ids.step] = ids[n];
      out_weights.row(token)[Slots::index(n) * out_weights.step] =
          spoiled ? missing<Out>() : narrow<Out>(weight, 0.0f).at[0];
    }
}
