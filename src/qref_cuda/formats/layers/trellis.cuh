// EXL3's trellis. A tile of 16 by 16 is a ring of bits, a code is the 16 that end at its position,
// and its value is a hash of them. Rates are given doubled, since some are halves.
#pragma once
#include "formats/layers/layer.cuh"

template <int doubled_rate> struct Trellis : Layer {
  DEVICE u32 code(u32 n, u32 k) const {
    constexpr u32 words = 4 * doubled_rate;
    u32 position = n % 8 * 32 + k / 2 % 4 * 8 + n / 8 % 2 * 4 + k / 8 % 2 * 2 + k % 2;
    u32 last_bit = (position + 1) * doubled_rate / 2 - 1;
    auto word = [&](u32 index) { return codes.at<u32>(k / 16, n / 16 * u64(words) + index); };
    u64 both = u64(word((last_bit / 32 + words - 1) % words)) << 32 | word(last_bit / 32);
    return both >> 31 - last_bit % 32 & 0xFFFF; // each word is read from its top
  }
  DEVICE Constant<1> scale(u32, u32) const { return {}; }
};

// The hash's halves, each forced into a narrow range of float16, are added.
template <u32 multiplier, u32 increment> struct SumOfHalves {
  static DEVICE u32 hashed(u32 state) {
    return state * multiplier + increment & 0x8FFF8FFF ^ 0x3B603B60;
  }
  static DEVICE float value(const u32 *, u32 state, int) {
    HalfPair halves{hashed(state)};
    return through<f16>(halves.first() + halves.second());
  }
  static DEVICE HalfPair pair(u32 first_state, u32 second_state) {
    u32 first = hashed(first_state), second = hashed(second_state);
    return HalfPair{permute_bytes(first, second, 0x5410)} +
           HalfPair{permute_bytes(first, second, 0x7632)};
  }
};
using Hash3inst = SumOfHalves<89226354, 64248484>;
using HashMcg = SumOfHalves<0xCBAC1FED, 0>;

struct HashMul1 {
  static DEVICE float value(const u32 *, u32 state, int) {
    float raised = reinterpret<float>(0x4B000000 + sum_of_bytes(state * 0x83DCD12D));
    return through<f16>(fmaf(raised - (0x1p23f - 1024), 887 * 0x1p-17f, -10.3828125f));
  }
};

// The row-major blocks that a trellis is repacked into. An output has four runs of four positions
// in a tile: run t is inputs 2t, 2t + 1, 2t + 8 and 2t + 9. Their codes overlap, and up to a rate
// of 5 they fit one word.
template <class Hash, int doubled_rate, int size> struct Windows : Scaled<size, size, size> {
  static constexpr int shift(int position) {
    return 2 * doubled_rate - (position + 1) * doubled_rate / 2;
  }
  static_assert(shift(0) + 16 <= 32);

  DEVICE Pack<float, 4> values(auto block, Index i) const {
    Pack<float, 4> four;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      u32 window = block.word(i / 16 * 16 + (i % 8 / 2 + n / 2) * 4);
      u32 state = window >> (i / 8 % 2 ? shift(2 + n % 2) : shift(n % 2)) & 0xFFFF;
      four.at[n] = Hash::value(nullptr, state, 0);
    }
    return four;
  }

  // Inputs i to i + 15, which never leave float16, where the hash can do that.
  static DEVICE void sixteen(HalfPair (&pairs)[8], const u8 *block, u32 i)
    requires requires { Hash::pair(0, 0); }
  {
    auto windows = *reinterpret_cast<const Pack<u32, 4> *>(block + i);
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      auto state = [&](int j) { return windows.at[n % 4] >> shift(n / 4 * 2 + j) & 0xFFFF; };
      pairs[n] = Hash::pair(state(0), state(1));
    }
  }

  static DEVICE void fill(u8 *block, const auto &layer, u32 n, u32 k) {
    for (u32 run = 0; run < 8; ++run) {
      u32 first = k + run / 4 * 16 + run % 4 * 2, window = 0;
#pragma unroll
      for (int j = 0; j < 4; ++j) window |= layer.code(n, first + j / 2 * 8 + j % 2) << shift(j);
      reinterpret_cast<u32 *>(block + k % size)[run] = window;
    }
  }
};
