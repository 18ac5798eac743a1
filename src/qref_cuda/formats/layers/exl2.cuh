// EXL2: a stream of codes for each output, in runs of groups whose width changes.
#pragma once
#include "formats/layers/layer.cuh"

// Nearly every layer has its own runs, so they are not compiled in, and the codebook lists them.
// Codes are given `widest` bits and keep their distance from the middle.
template <int widest> struct Exl2 : Layer {
  struct Place {
    u32 width, group;
    u64 first_bit;
  };

  DEVICE Place place(u32 k) const {
    struct Run {
      u32 width, group_size, groups; // the last has 0 groups, and goes on to the end
    } const *run = reinterpret_cast<const Run *>(codebook);
    u64 groups = 0, bits = 0;
    for (; run->groups && k >= u64(run->groups) * run->group_size; ++run) {
      u32 count = run->groups * run->group_size;
      k -= count, groups += run->groups, bits += u64(count) * run->width;
    }
    return {run->width, u32(groups + k / run->group_size), bits + u64(k) * run->width};
  }
  DEVICE u32 code(u32 n, u32 k) const {
    Place at = place(k);
    return codes.down(n, at.first_bit, at.width) - (1 << at.width - 1) + (1 << widest - 1);
  }
  DEVICE f16 scale(u32 n, u32 k) const {
    u32 group = place(k).group, root = scales.along<4>(group, n) + 1;
    float step = through<f16>(widen(factors.at<f16>(0, group)) / 256);
    return {u16(round_pair<f16>(float(root * root) * step, 0))};
  }
  DEVICE Constant<1 << widest - 1> extra(u32, u32) const { return {}; }
};
