// MXFP4 and NVFP4 as ggml packs them: doubled E2M1 values, so halved scales.
#pragma once
#include "formats/lookup.cuh"

struct GGML_MXFP4 : Scaled<32, 17, 32> {
  enum { e = 0, qs = 1 };
  DEVICE u32 codes(auto block, Index i) const {
    return sixteen_levels(codebook, block.word(qs + i % 16), i / 16);
  }
  // 2^(e - 128), which is subnormal for the two smallest e.
  DEVICE float scale(auto block, Index) const {
    u32 exponent = block.byte(e);
    return reinterpret<float>(exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23);
  }
};

struct GGML_NVFP4 : Scaled<64, 36, 16> {
  enum { d = 0, qs = 4 };
  DEVICE u32 codes(auto block, Index i) const {
    return sixteen_levels(codebook, block.word(qs + i / 16 * 8 + i % 8), i / 8 % 2);
  }
  // ggml ignores the sign bit and reads 0x7F, but not 0xFF, as zero.
  DEVICE float scale(auto block, Index i) const {
    u32 byte = block.byte(d + i / 16);
    return byte == 0x7F ? 0.0f : e4m3_magnitude_over_256(byte) * 128.0f;
  }
};
