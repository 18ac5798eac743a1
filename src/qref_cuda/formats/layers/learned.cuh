// The formats whose tables are part of the layer: AQLM and compressed-tensors' look-up tables.
#pragma once
#include "formats/layers/layer.cuh"

// A tile of `height` outputs by `group` inputs is the sum of an entry from each book.
template <int books, int bits, u32 height, u32 group, class Scale, class Working>
struct Aqlm : Layer {
  DEVICE float code(u32 n, u32 k) const {
    float sum = 0;
    for (int book = 0; book < books; ++book) {
      u64 at = u64(k / group) * books + book;
      u64 entry = bits <= 8 ? codes.at<u8>(n / height, at) : codes.at<u16>(n / height, at);
      entry %= 1 << bits;
      sum += widen(tables.at<Scale>(book, (entry * height + n % height) * group + k % group));
    }
    return through<Working>(sum);
  }
  DEVICE Scale scale(u32 n, u32) const { return scales.at<Scale>(n / height, 0); }
};

// Every part is in tiles of 8 outputs by 64 inputs. A scale covers `height` by `group` of one.
template <u32 height, u32 group> struct CtLut : Layer {
  DEVICE float code(u32 n, u32 k) const {
    u64 tile = k / 64;
    u32 entry = codes.along<3>(n / 8, (tile * 8 + n % 8) * 64 + k % 64);
    return widen(tables.at<e4m3>(n / 8, tile * 8 + entry));
  }
  DEVICE e8m0 scale(u32 n, u32 k) const {
    u64 row = k / 64 * (8 / height) + n % 8 / height;
    return scales.at<e8m0>(n / 8, row * (64 / group) + k % 64 / group);
  }
};
