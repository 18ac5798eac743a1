// The activations of spec/activations.md, on one float32.
#pragma once
#include "numerics/functions.cuh"

DEVICE float silu(float x) { return x / (1.0f + exact::exp(-x)); }
DEVICE float gelu(float x) { return (0.5f * x) * (1.0f + exact::erf(x * 0x1.6a09e6p-1f)); }
DEVICE float relu(float x) { return x <= 0.0f ? 0.0f : x; }

DEVICE float gelu_tanh(float x) {
  return x / (1.0f + exact::exp(x * fmaf(x * x, -0x1.2444f2p-4f, -0x1.988454p+0f)));
}

// cap · tanh(x / cap), with each of the three results rounded to T if `stepwise`.
template <class T, bool stepwise> DEVICE float capped(float x, float cap) {
  float ratio = round_to<T, stepwise>(exact::tanh(round_to<T, stepwise>(x / cap)));
  return round_to<T, stepwise>(ratio * cap);
}
