// Bringing packed weights into shared memory, and reading them there.
//
// Rows are copied as they are stored, in aligned 16-byte chunks. Few blocks are a multiple of 16
// bytes, so a row's first byte lands wherever its address says, up to 15 bytes in.
#pragma once
#include "formats/decoder.cuh"
#include "runtime/copies.cuh"

// Bytes in shared memory. Only `start` need be aligned: once loops are unrolled the compiler
// knows the low bits of every offset, and keeps just one side of each choice below.
template <int alignment> struct SharedBytes {
  const u8 *start;
  int skip = 0;

  DEVICE SharedBytes from(int offset) const { return {start, skip + offset}; }
  DEVICE u32 byte(int offset) const { return start[skip + offset]; }
  DEVICE u32 half_word(int offset) const {
    if (alignment < 2 || (skip + offset) & 1) return byte(offset) | byte(offset + 1) << 8;
    return *reinterpret_cast<const u16 *>(start + skip + offset);
  }
  DEVICE u32 word(int offset) const {
    if constexpr (alignment < 4)
      return permute_bytes(half_word(offset), half_word(offset + 2), 0x5410);
    int past = (skip + offset) & 3;
    const u32 *words = reinterpret_cast<const u32 *>(start + (skip - past) + offset);
    return past ? __funnelshift_r(words[0], words[1], 8 * past) : words[0];
  }
};

// Bytes in registers. Every offset must be known at compile time.
struct RegisterBytes {
  const u32 *words;
  u32 skip = 0;

  DEVICE RegisterBytes from(u32 offset) const { return {words, skip + offset}; }
  DEVICE u32 byte(u32 offset) const {
    return permute_bytes(words[(skip + offset) / 4], 0, 0x4440 + (skip + offset) % 4);
  }
  DEVICE u32 half_word(u32 offset) const {
    u32 at = skip + offset;
    return at % 4 == 3 ? word(offset) & 0xFFFF : words[at / 4] >> at % 4 * 8 & 0xFFFF;
  }
  DEVICE u32 word(u32 offset) const {
    u32 at = skip + offset;
    return at % 4 ? __funnelshift_r(words[at / 4], words[at / 4 + 1], at % 4 * 8) : words[at / 4];
  }
};

// One span of each of `rows` rows, copied and used by one warp. A span is 256 values, or 256
// bytes of a plain format. In global memory every span starts at a multiple of `alignment`.
template <class Format, int rows, int alignment> struct Stage {
  static constexpr int span = Format::is_plain ? 256 / Format::block_bytes : 256;
  static constexpr int span_bytes = span / Format::block_size * Format::block_bytes;
  static constexpr int chunks = (span_bytes + 16 - alignment + 15) / 16;
  // An odd pitch puts eight consecutive rows in different banks.
  static constexpr int pitch_chunks = chunks | 1, pitch = 16 * pitch_chunks, bytes = rows * pitch;

  u8 *shared;
  Matrix w;  // from the warp's first row on
  u32 index; // of the span within a row

  DEVICE const u8 *source(u32 row) const { return w.row(row) + u64(index) * span_bytes; }

  // Start the copy. What lies past the end of a row or of the matrix becomes zero bytes, which
  // every format decodes to zeros.
  DEVICE void fill() const {
    i64 left = w.width / Format::block_size * Format::block_bytes - i64(index) * span_bytes;
    // Whole chunks may reach into the next span or the next row, if there is one.
    bool inside = w.rows >= rows && left >= span_bytes &&
                  (alignment == 16 || left >= 16 * chunks || (w.rows > rows && w.pitch >= 32));
    if (inside) fill_inside();
    else fill_edge(left);
  }

  // Eight lanes to a row: their copies are contiguous, and a lane needs few addresses.
  DEVICE void fill_inside() const {
    u32 first_row = lane() / 8, first_chunk = lane() % 8;
    u64 from = u64(source(first_row)) + 16 * first_chunk;
#pragma unroll
    for (int row = 0; row < rows; row += 4, from += 4 * w.pitch)
#pragma unroll
      for (int chunk = 0; chunk < chunks; chunk += 8)
        if (first_chunk + chunk < chunks)
          copy_chunk(shared + (first_row + row) * pitch + 16 * (first_chunk + chunk),
                     reinterpret_cast<const u8 *>(alignment == 16 ? from : from & ~15ull) +
                         16 * chunk);
  }

  DEVICE void fill_edge(i64 left) const {
#pragma unroll 1
    for (u32 n = lane(); n < rows * pitch_chunks; n += 32) {
      u32 row = n / pitch_chunks;
      int offset = 16 * (n % pitch_chunks) - u32(u64(source(row))) % 16;
      int count = row < w.rows ? max(0, min(16, int(min(left, i64(span_bytes))) - offset)) : 0;
      copy_chunk(shared + 16 * n, source(row) + offset, count);
    }
  }

  DEVICE u32 lead(u32 row) const {
    return alignment == 16 ? 0 : (u32(u64(w.data)) + row * u32(w.pitch) + index * span_bytes) % 16;
  }
  DEVICE SharedBytes<alignment> row(u32 row) const { return {shared + row * pitch + lead(row)}; }

  // Load a whole row with wide loads, and shift it down to start at word 0.
  struct Words {
    u32 at[span_bytes / 4 + 4];
  };
  DEVICE Words row_in_registers(u32 row) const {
    constexpr int unit = alignment == 16 ? 16 : 8;
    using Unit = Pack<u32, unit / 4>;
    const Unit *units = reinterpret_cast<const Unit *>(shared + row * pitch + (lead(row) & 8));
    Words words{};
#pragma unroll
    for (int n = 0; n < (span_bytes + unit - alignment + unit - 1) / unit; ++n) {
      Unit loaded = units[n];
      for (int k = 0; k < unit / 4; ++k) words.at[n * unit / 4 + k] = loaded.at[k];
    }
    if constexpr (alignment < 8)
#pragma unroll
      for (int n = 0; n < span_bytes / 4 + 3; ++n)
        words.at[n] = lead(row) & 4 ? words.at[n + 1] : words.at[n];
    if constexpr (alignment < 4)
#pragma unroll
      for (int n = 0; n < span_bytes / 4 + 1; ++n)
        words.at[n] = __funnelshift_r(words.at[n], words.at[n + 1], 8 * lead(row));
    return words;
  }
};

// The block of a span that holds element i.
template <class Format> DEVICE auto block_of(auto span, u32 i) {
  return span.from(i / Format::block_size * Format::block_bytes);
}

template <class Format> DEVICE Pack<typename Format::Element, 4> plain_four(auto span, u32 i) {
  Pack<u32, Format::block_bytes> words;
  for (int n = 0; n < Format::block_bytes; ++n) words.at[n] = block_of<Format>(span, i).word(4 * n);
  return reinterpret<Pack<typename Format::Element, 4>>(words);
}

// Elements i to i + 3 of a span, as float32 values that are `Compute`'s or round to them.
template <class Compute, class Format>
DEVICE Pack<float, 4> four_weights(Format format, auto span, u32 i) {
  if constexpr (Format::is_plain) {
    Pack<float, 4> values;
    auto stored = plain_four<Format>(span, i);
    for (int n = 0; n < 4; ++n) values.at[n] = on_the_way_to<Compute>(stored.at[n]);
    return values;
  } else {
    return decode_four(format, block_of<Format>(span, i), i % Format::block_size);
  }
}

// The same, rounded to 16 bits and packed in pairs.
template <class Half, class Format>
DEVICE Pack<u32, 2> four_half_weights(Format format, auto span, u32 i) {
  if constexpr (is_same<Format, Plain<Half>>) {
    return reinterpret<Pack<u32, 2>>(plain_four<Format>(span, i));
  } else {
    Pack<float, 4> w = four_weights<Half>(format, span, i);
    return {{round_pair<Half>(w.at[0], w.at[1]), round_pair<Half>(w.at[2], w.at[3])}};
  }
}
