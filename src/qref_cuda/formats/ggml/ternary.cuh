// TQ1_0 and TQ2_0: the digits 0, 1 and 2, five or four to a byte.
#pragma once
#include "formats/runs.cuh"

struct TQ1_0 : Scaled<256, 54, 256> {
  enum { d = 52 };

  // Runs of 32, 16 and 4 bytes hold 160, 80 and 16 elements, a digit position at a time.
  DEVICE u32 codes(auto block, Index index) const {
    u32 i = index.value;
    u32 run_bits = 5 - (i >= 160) - 2 * (i >= 240), first = 160 * (i >= 160) + 80 * (i >= 240);
    u32 offset = first / 5 + (i & (1 << run_bits) - 1), position = (i - first) >> run_bits;
    u32 power_of_three = permute_bytes(0x1B090301, 81, 0x5550 + position);
    // A byte is a fraction of 256. Multiplying drops the earlier digits off its top, and
    // tripling then lifts the wanted one into the byte above, so bytes go two at a time.
    auto digits = [=](u32 bytes) { return ((bytes & 0xFF00FF) * power_of_three & 0xFF00FF) * 3; };
    u32 word = block.word(offset);
    return centred<1>(permute_bytes(digits(word), digits(word >> 8), 0x7351));
  }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d); }
};

struct TQ2_0 : Scaled<256, 66, 256> {
  enum { qs = 0, d = 64 };
  DEVICE u32 codes(auto block, Index i) const { return centred<1>(two_bit_runs(block, qs, i)); }
  DEVICE float scale(auto block, Index) const { return float16_at(block, d); }
};
