// Rotary position embedding.
//
// A thread turns 8 pairs in each of `rounds` heads. threadIdx.x goes along a head, and threadIdx.y
// over the heads of one token or of a few. While x is on its way, the threads of a token share out
// its sines and cosines, which all its heads then read from shared memory.
#include "ops/rows.cuh"

// See qref.launch.steps.
struct RopeSteps {
  bool adjacent_in, adjacent_out, round_tables, round_products, split_pairs;
};

// x is [tokens, heads, head], and `pairs` pairs from channel `start` on turn.
struct Shape {
  i64 tokens, heads, head, start, pairs;
};

// See qref.arguments.rope.RopeTable. `axes` is null if there is only one.
template <class Position> struct Angles {
  const Position *positions;
  i64 axis_pitch, token_pitch;
  const float *frequencies;
  const i32 *axes;
  Number cos_scale, sin_scale;

  // `entry` is where `axes` names the row of positions.
  DEVICE exact::Turn turn(i64 token, int pair, int entry) const {
    i64 position = positions[(axes ? axes[entry] * axis_pitch : 0) + token * token_pitch];
    bool valid = position >= -(1 << 24) && position <= 1 << 24;
    exact::Turn unit =
        exact::sincos((valid ? float(i32(position)) : missing<float>()) * frequencies[pair]);
    return {unit.sin * sin_scale, unit.cos * cos_scale};
  }
};

// Each thread has 8 of a tile's pairs. Neighbouring threads should move neighbouring octets, so
// they are 8 in a row, or where pairs are and stay adjacent, 4 in each half of the tile.
template <RopeSteps steps> DEVICE int pair_of(int thread, int n) {
  return steps.adjacent_out ? 4 * (thread + n / 4 * blockDim.x) + n % 4 : 8 * thread + n;
}

// The 16 channels of this thread's pairs in the tile that begins with pair `first`.
template <RopeSteps steps, bool adjacent, bool regular>
DEVICE Part<2, regular> channels(Shape shape, i64 row, int first, bool present) {
  int pair = first + pair_of<steps>(threadIdx.x, 0), left = present ? int(shape.pairs) - pair : 0;
  if (!adjacent) return {row, shape.start + pair, int(shape.pairs), left, true};
  return {row, shape.start + 2 * pair, steps.adjacent_out ? 8 * int(blockDim.x) : 8, 2 * left};
}

// The place, among those 16, of member 0 or 1 of pair n.
template <bool adjacent> DEVICE int place(int n, int member) {
  return adjacent ? 2 * n + member : n + 8 * member;
}

template <RopeSteps steps, class T, class Position, int rounds, bool regular>
__global__ void __launch_bounds__(256)
    rope(Chunk chunk, Shape shape, Rows<T> x, Rows<T> out, Angles<Position> angles,
         i64 heads_at_once, i64 tokens_at_once) {
  constexpr int members = steps.split_pairs ? 2 : 1;
  // [tokens_at_once, members, 4, blockDim.x], so that a warp's reads meet in no bank.
  extern __shared__ Pack<exact::Turn, 2> tables[];
  u32 lanes = blockDim.x, heads = heads_at_once;
  u32 own_token = threadIdx.y / heads, own_head = threadIdx.y - own_token * heads;
  i64 token = chunk.x() * tokens_at_once + own_token;
  i64 head = chunk.y() * (rounds * heads) + own_head;
  i64 row = token * shape.heads + head, heads_left = token < shape.tokens ? shape.heads - head : 0;
  Pack<exact::Turn, 2> *table = tables + own_token * members * 4 * lanes;
  // A gap can only come between tokens, so it is added here and nothing is divided.
  x = {x.data + token * x.gap, x.pitch, x.step, 1, 0};
  out = {out.data + token * out.gap, out.pitch, out.step, 1, 0};
  int pairs = shape.pairs;
  auto present = [&](int r) { return r * heads < heads_left; };

#pragma unroll 1
  for (int first = 0; first < pairs; first += 8 * lanes) {
    auto source = [&](int r) {
      return channels<steps, steps.adjacent_in, regular>(shape, row + r * heads, first, present(r));
    };
    auto target = [&](int r) {
      return channels<steps, steps.adjacent_out, regular>(shape, row + r * heads, first,
                                                          present(r));
    };
    Pack<T, 16> raw[rounds];
#pragma unroll
    for (int r = 0; r < rounds; ++r) raw[r] = source(r).read(x);

    if (first) __syncthreads(); // the last table has been read
#pragma unroll 1
    for (u32 slot = own_head * lanes + threadIdx.x; slot < 8 * lanes; slot += heads * lanes) {
      int thread = slot / 8, n = slot % 8, pair = first + pair_of<steps>(thread, n);
      for (int member = 0; member < members && pair < pairs && token < shape.tokens; ++member) {
        exact::Turn turn = angles.turn(token, pair, member * pairs + pair);
        table[(4 * member + n / 2) * lanes + thread].at[n % 2] = {
            round_to<T, steps.round_tables>(turn.sin), round_to<T, steps.round_tables>(turn.cos)};
      }
    }
    __syncthreads(); // also, where out is x, every pair of the tile has been read

#pragma unroll
    for (int r = 0; r < rounds; ++r) {
      Floats<16> values = widened(raw[r]), turned;
#pragma unroll
      for (int channel = 0; channel < 16; ++channel) {
        int n = channel / 2, member = channel % 2;
        auto turns = table[(4 * (member % members) + n / 2) * lanes + threadIdx.x];
        float own = values.at[place<steps.adjacent_in>(n, member)];
        float other = values.at[place<steps.adjacent_in>(n, 1 - member)];
        float along = round_to<T, steps.round_products>(own * turns.at[n % 2].cos);
        float across = round_to<T, steps.round_products>(other * turns.at[n % 2].sin);
        turned.at[place<steps.adjacent_out>(n, member)] = member ? along + across : along - across;
      }
      target(r).store(out, turned);
    }
  }

  // The channels that do not turn lie all before those that do, or all after.
  i64 begin = shape.start ? 0 : 2 * pairs, end = shape.start ? shape.start : shape.head;
#pragma unroll 1
  for (i64 column = begin + 8 * threadIdx.x; column < end; column += 8 * lanes)
#pragma unroll
    for (int r = 0; r < rounds; ++r) {
      Part<1, regular> part = {row + r * heads, column, 0,
                               present(r) ? int(min(end - column, 8ll)) : 0};
      part.write(out, part.read(x));
    }
}
