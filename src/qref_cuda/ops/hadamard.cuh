// What EXL3's rotations share: blocks of 128, and a scale for each channel.
#pragma once
#include "numerics/butterflies.cuh"
#include "numerics/halves.cuh"
#include "runtime/launch.cuh"

constexpr int HADAMARD = 128;
constexpr float NORMALIZER = 0.088388347648318447f; // 1 / sqrt(128)

// A row for each matrix of a stack: float16 scales, or a set bit for each channel that is negated.
struct ChannelScales {
  Matrix stored;
  i64 are_signs;

  DEVICE float at(i64 matrix, i64 channel) const {
    if (are_signs) return stored.row(matrix)[channel / 8] >> channel % 8 & 1 ? -1.0f : 1.0f;
    return widen(stored.row<f16>(matrix)[channel]);
  }
};
