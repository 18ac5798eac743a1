// What a decoder is. Every kernel is written against this, and knows no format.
//
// A block format derives from Scaled and answers three questions about a block:
//
//   u32 codes(block, i)       the int8 codes of elements i to i + 3, where i is a multiple of 4
//   float scale(block, i)     the scale of element i
//   float offset(block, i)    its offset, if the format has any
//
// Codes may be a power of two too large, if the scale is as much too small. A format whose values
// are not just those three put together also has
//
//   Pack<float, 4> values(block, i)
//
// `block` is anything with Bytes' methods, so one decoder reads global memory, shared memory or
// registers. Where a kernel unrolls over i, the index arithmetic folds away and neighbouring
// calls share their loads.
#pragma once
#include "numerics/casts.cuh"

// An element's place in its block. It divides like the integer that it is, but from a quotient
// by 8 made once, so that the compiler sees what two fours of the same eight have in common.
struct Index {
  u32 value, eights;

  DEVICE Index(u32 value, u32 eights) : value(value), eights(eights) {}
  DEVICE Index(u32 value) : Index(value, value / 8) {}
  DEVICE u32 operator/(u32 n) const { return n % 8 ? value / n : eights / (n / 8); }
  DEVICE u32 operator%(u32 n) const { return value % n; }
};

template <int size, int bytes, int group, bool offsets = false> struct Scaled {
  static constexpr bool is_plain = false, has_offsets = offsets;
  static constexpr int block_size = size, block_bytes = bytes, group_size = group;
  static constexpr int alignment = bytes % 4 == 0 ? 4 : bytes % 2 == 0 ? 2 : 1;
  const u32 *codebook; // the format's int8 table, if it has one, four values to a word
};

template <class T> struct Plain {
  using Element = T;
  static constexpr bool is_plain = true;
  static constexpr int block_size = 1, block_bytes = sizeof(T), alignment = sizeof(T);
  const u32 *codebook;
};

// Little-endian reads from a block in memory. Blocks of 18 or 17 bytes leave most words
// unaligned, which the hardware does not forgive, so those are read in pieces.
template <int alignment> struct Bytes {
  const u8 *start;

  DEVICE u32 byte(u32 offset) const { return start[offset]; }
  DEVICE u32 half_word(u32 offset) const {
    if constexpr (alignment >= 2) return *reinterpret_cast<const u16 *>(start + offset);
    else return byte(offset) | byte(offset + 1) << 8;
  }
  DEVICE u32 word(u32 offset) const {
    if constexpr (alignment >= 4) return *reinterpret_cast<const u32 *>(start + offset);
    else return permute_bytes(half_word(offset), half_word(offset + 2), 0x5410);
  }
};

DEVICE float float16_at(auto block, u32 offset) { return widen(f16{u16(block.half_word(offset))}); }

// Arithmetic on the four bytes of a word at once.

constexpr u32 EACH_BYTE = 0x01010101;

// Piece number `piece`, `width` bits wide, of each byte.
template <int width> DEVICE u32 pieces(u32 word, u32 piece) {
  return word >> width * piece & ((1 << width) - 1) * EACH_BYTE;
}

// Each byte minus `zero`, as int8. Going through +128 keeps borrows out of the next byte.
template <int zero> DEVICE u32 centred(u32 codes) {
  return (codes + (128 - zero) * EACH_BYTE) ^ 128 * EACH_BYTE;
}

// Piece number `piece` of each byte, moved to start at bit `to`.
template <int width, int to> DEVICE u32 moved(u32 word, u32 piece) {
  return rotate_right(word, width * piece - to) & ((1 << width) - 1 << to) * EACH_BYTE;
}

// A code at the top of its byte is centred on zero by flipping the top bit. That is cheaper than
// subtracting, and makes it larger by a power of two, which the scale then gives back exactly.
DEVICE u32 centred_at_top(u32 codes) { return codes ^ 128 * EACH_BYTE; }

// The low four bits, one to a byte.
DEVICE u32 spread_bits(u32 bits) { return (bits & 15) * 0x00204081 & EACH_BYTE; }

// Byte `index` of a word, minus `zero`, as a float. 2^23 + n has n for its low bits, so a byte
// move and a subtraction do the work of the much slower conversion instruction.
template <int zero = 0> DEVICE float byte_as_float(u32 word, u32 index) {
  return reinterpret<float>(permute_bytes(0x4B000000, word, 0x3214 + index)) - (8388608.0f + zero);
}

DEVICE float code_as_float(u32 codes, u32 index) {
  return byte_as_float<128>(codes ^ 128 * EACH_BYTE, index);
}

// Elements i to i + 3 of a block, in float32. Where there is an offset, scale * code needs at
// most 22 bits, so fusing it with the addition changes nothing.
template <class Format> DEVICE Pack<float, 4> decode_four(Format format, auto block, Index i) {
  Index group = i / Format::group_size * Format::group_size;
  u32 codes = format.codes(block, i);
  float scale = format.scale(block, group);
  Pack<float, 4> values;
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    float code = code_as_float(codes, n);
    if constexpr (Format::has_offsets)
      values.at[n] = fmaf(scale, code, format.offset(block, group));
    else values.at[n] = scale * code;
  }
  return values;
}

template <class Format>
DEVICE Pack<float, 4> decode_four(Format format, auto block, Index i)
  requires requires { format.values(block, i); }
{
  return format.values(block, i);
}

// Elements `column` to `column` + 7 of a row, where `column` is a multiple of 8. A plain row may
// end among them or be unaligned, unless it is `regular`.
template <class Out, bool regular, class Format>
DEVICE Pack<Out, 8> decode_eight(Format format, const u8 *row, u32 column, u32 width) {
  Pack<Pack<Out, 2>, 4> pairs;
  if constexpr (Format::is_plain) {
    using In = typename Format::Element;
    const In *source = reinterpret_cast<const In *>(row) + column;
    Pack<In, 8> in;
    if constexpr (regular) in = *reinterpret_cast<const Pack<In, 8> *>(source);
    else
      for (int n = 0; n < 8; ++n) in.at[n] = column + n < width ? source[n] : In{};
    for (int n = 0; n < 4; ++n) pairs.at[n] = cast<Out>(in.at[2 * n], in.at[2 * n + 1]);
  } else {
    Bytes<Format::alignment> block{row + column / Format::block_size * Format::block_bytes};
    u32 eights = column % Format::block_size / 8;
    for (int n = 0; n < 2; ++n) {
      Pack<float, 4> values = decode_four(format, block, Index(8 * eights + 4 * n, eights));
      pairs.at[2 * n] = narrow<Out>(values.at[0], values.at[1]);
      pairs.at[2 * n + 1] = narrow<Out>(values.at[2], values.at[3]);
    }
  }
  return reinterpret<Pack<Out, 8>>(pairs);
}
