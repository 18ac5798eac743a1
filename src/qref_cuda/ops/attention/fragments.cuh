// Loading the operands of mma.sync from shared memory.
#pragma once
#include "runtime/launch.cuh"

// Four 8 x 8 matrices of 16-bit values. Lane 8m + r points at row r of matrix m, and lane 4g + t
// gets columns 2t and 2t + 1 of row g of each, or of its transpose.
template <bool transposed = false> DEVICE Pack<u32, 4> load_matrices(const void *row) {
  Pack<u32, 4> pairs;
#define LOAD_MATRICES(option)                                                                      \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0,%1,%2,%3}, [%4];"           \
               : "=r"(pairs.at[0]), "=r"(pairs.at[1]), "=r"(pairs.at[2]), "=r"(pairs.at[3])        \
               : "r"(shared_address(row))                                                          \
               : "memory")
  if constexpr (transposed) LOAD_MATRICES(".trans");
  else LOAD_MATRICES("");
  return pairs;
}
