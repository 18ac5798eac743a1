// A layout that many formats of 256 values share. Byte j of a run of 32 holds a piece of element j,
// above it a piece of element j + 32, and so on. Each function gives the pieces of elements i to
// i + 3, one to a byte, starting at bit `to`.
#pragma once
#include "formats/decoder.cuh"

template <int to> DEVICE u32 one_bit_runs(auto block, u32 field, Index i) {
  return moved<1, to>(block.word(field + i % 32), i / 32);
}

template <int to = 0> DEVICE u32 two_bit_runs(auto block, u32 field, Index i) {
  return moved<2, to>(block.word(field + i / 128 * 32 + i % 32), i / 32 % 4);
}

DEVICE u32 four_bit_runs(auto block, u32 field, Index i) {
  return pieces<4>(block.word(field + i / 64 * 32 + i % 32), i / 32 % 2);
}
