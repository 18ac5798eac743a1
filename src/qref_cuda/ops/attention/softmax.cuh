// The ends of a softmax: the sink that starts it, the merging of segments, and the quotient.
#pragma once
#include "ops/rows.cuh"

constexpr float LOWEST = -0x1.fffffep127f, LOG2_E = 0x1.715476p+0f;

DEVICE float infinity() { return reinterpret<float>(0x7F800000u); }
DEVICE bool is_finite(float value) { return fabsf(value) < infinity(); }

// [tokens, heads, size] of type number `type` in qref.numerics.FLOATS.
struct Heads {
  u8 *data;
  i64 type, size, token_pitch, head_pitch;

  template <class T = u8> DEVICE T *row(i64 token, i64 head) const {
    return reinterpret_cast<T *>(data + token * token_pitch + head * head_pitch);
  }
};

// What the segments of a row leave for merge.cu: `size` weighted values, the weight, the maximum.
struct Partials {
  float *data;
  i64 heads, segments, size;

  DEVICE float *of(i64 token, i64 head, i64 segment) const {
    return data + ((token * heads + head) * segments + segment) * (size + 2);
  }
};

// Where a total starts. fmaxf drops a NaN here and below, but the weight carries it on.
struct Sink {
  float top = LOWEST, weight = 0;

  static DEVICE Sink of(const Heads &sinks, i64 head) {
    if (!sinks.data) return {};
    float score;
    with_float_type(sinks.type,
                    [&]<class T>(T) { score = widen(*sinks.row<T>(0, head)) * LOG2_E; });
    float top = fmaxf(score, LOWEST);
    return {top, exact::exp2(score - top)};
  }
};

// Takes one segment into a row's total, channel by channel. Making it raises the row's `top`.
struct Merge {
  float kept, added;

  DEVICE Merge(float &top, float maximum) {
    float previous = top;
    top = fmaxf(previous, maximum);
    kept = exact::exp2(previous - top), added = exact::exp2(maximum - top);
  }
  DEVICE float operator()(float total, float sum) const { return fmaf(sum, added, total * kept); }
};

template <class Out> DEVICE Out quotient(float total, float weight) {
  float result = (total + 0.0f) / (weight == 0 ? 1.0f : weight); // -0 + 0 is +0
  return narrow<Out>(is_finite(total) ? result : missing<float>(), 0).at[0];
}
