// The formats whose tables are part of the layer: AQLM and compressed-tensors' look-up tables.
#pragma once
#include "formats/layers/layer.cuh"

// A tile of `height` outputs by `group` inputs is the sum of an entry from each book.
template <int books, int bits, u32 height, u32 group, class Scale, class Working>
struct Aqlm : Layer {
  DEVICE u64 place_in(int book, u32 n, u32 k) const {
    u64 at = u64(k / group) * books + book;
    u64 entry = bits <= 8 ? codes.at<u8>(n / height, at) : codes.at<u16>(n / height, at);
    return (entry % (1 << bits) * height + n % height) * group + k % group;
  }
  DEVICE float code(u32 n, u32 k) const {
    float sum = 0;
    for (int book = 0; book < books; ++book)
      sum += widen(tables.at<Scale>(book, place_in(book, n, k)));
    return through<Working>(sum);
  }
  DEVICE Scale scale(u32 n, u32) const { return scales.at<Scale>(n / height, 0); }

  DEVICE bool allows_eights() const { return group % 8 || tables.is_aligned(16); }
  DEVICE void eight(u32 n, u32 k, auto emit) const
    requires(group % 8 == 0)
  {
    Scale shared_scale = scale(n, k);
    float sums[8] = {};
    for (int book = 0; book < books; ++book) {
      Pack<Scale, 8> entry = tables.eight<Scale>(book, place_in(book, n, k));
      for (u32 j = 0; j < 8; ++j) sums[j] += widen(entry.at[j]);
    }
    for (u32 j = 0; j < 8; ++j) emit(j, through<Working>(sums[j]), shared_scale, extra(n, k));
  }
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

  // Eight codes are three bytes, and the table is two words, from which a byte move picks.
  DEVICE bool allows_eights() const { return tables.is_aligned(8); }
  DEVICE void eight(u32 n, u32 k, auto emit) const {
    u64 tile = k / 64, first = ((tile * 8 + n % 8) * 8 + k / 8 % 8) * 3;
    auto table = tables.at<Pack<u32, 2>>(n / 8, tile);
    u32 entries = 0;
    for (u32 byte = 0; byte < 3; ++byte) entries |= codes.at<u8>(n / 8, first + byte) << 8 * byte;
    for (u32 j = 0; j < 8; ++j) {
      e4m3 level{u8(permute_bytes(table.at[0], table.at[1], entries >> 3 * j & 7))};
      emit(j, widen(level), scale(n, group % 8 ? k | j : k), extra(n, k));
    }
  }
};
