// What ik_llama.cpp's types share.
#pragma once
#include "formats/ggml/iq4.cuh"
#include "formats/lookup.cuh"
#include "formats/runs.cuh"

// A type with one d to a row is read from blocks that each begin with a copy of it; see
// ops/repack.cu. That also puts their codes at multiples of 4 bytes.
template <int own_bytes, class D, int size = 256>
struct UnderRowScale : Scaled<size, sizeof(D) + own_bytes, 32> {
  DEVICE float d(auto block) const {
    return is_same<D, f16> ? float16_at(block, 0) : reinterpret<float>(block.word(0));
  }
};

// Four int8 levels, raised by `shift` if the low bit of `flags` is set. No carry leaves a byte.
template <int shift> DEVICE u32 raised(u32 levels, u32 flags) {
  return (levels & 127 * EACH_BYTE) + (flags & 1) * shift * EACH_BYTE ^ levels & 128 * EACH_BYTE;
}

// Number `index` of those, `width` bits wide, that follow each other from `field`.
template <int width> DEVICE int piece_at(auto block, u32 field, u32 index) {
  return block.byte(field + index * width / 8) >> index * width % 8 & (1 << width) - 1;
}

// Of eight nibbles, the first four are the low ones.
DEVICE int low_nibbles_first(auto block, u32 field, u32 index) {
  return block.byte(field + index % 4) >> index / 4 * 4 & 15;
}
