// The arguments that Python hands to kernels. Every member is 64 bits wide.
#pragma once
#include "numerics/platform.cuh"

// Where this launch starts in the whole grid; see qref.launch.grid_chunks.
struct Chunk {
  i64 first_x, first_y;

  DEVICE i64 x() const { return first_x + blockIdx.x; }
  DEVICE i64 y() const { return first_y + blockIdx.y; }
};

// Rows of `width` values, `pitch` bytes apart.
struct Matrix {
  u8 *data;
  i64 rows, width, pitch;

  template <class T = u8> DEVICE T *row(i64 index) const {
    return reinterpret_cast<T *>(data + index * pitch);
  }
};
