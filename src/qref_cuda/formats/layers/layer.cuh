// What a decoder is, for a format that stores a matrix as several arrays.
//
// It derives from Layer, and reads the producer's own arrays for one element: output `n`, and
// place `k` in the order that matmul sums the inputs.
//
//   code(n, k)      its bits
//   scale(n, k)     its scale, in the narrowest type that holds it
//   extra(n, k)     its zero, its offset or a second factor, if the format has any
//
// terms.cuh turns the three into a value, and blocks.cuh lays them out for the fast kernels.
//
// A format that fits no blocks may also read places k to k + 7 with wide loads:
//
//   eight(n, k, emit)    calls emit(j, code, scale, extra) for each place k + j
//   allows_eights()      whether this layer's shape and addresses suit that
#pragma once
#include "formats/layers/terms.cuh"

// One contiguous array. A row is everything under one index of its first axis.
struct Stored {
  const u8 *data;
  i64 pitch, matrix_bytes;

  template <class T> DEVICE T at(u64 row, u64 column) const {
    return reinterpret_cast<const T *>(data + row * pitch)[column];
  }
  template <class T> DEVICE Pack<T, 8> eight(u64 row, u64 column) const {
    return at<Pack<T, 8>>(row, column / 8);
  }
  DEVICE bool is_aligned(u32 bytes) const { return u64(data) % bytes == 0; }
  // Number `index` of a stream of numbers that runs along a row, lowest bit first.
  template <int width> DEVICE u32 along(u64 row, u64 index) const {
    u32 shift = index * width % 8, bits = at<u8>(row, index * width / 8);
    if (8 % width && shift + width > 8) bits |= at<u8>(row, index * width / 8 + 1) << 8;
    return bits >> shift & (1 << width) - 1;
  }
  // `width` bits of a stream that runs down a column of 32-bit words.
  DEVICE u32 down(u32 column, u64 first_bit, u32 width) const {
    u32 shift = first_bit % 32, bits = at<u32>(first_bit / 32, column) >> shift;
    if (shift + width > 32) bits |= at<u32>(first_bit / 32 + 1, column) << 32 - shift;
    return bits & (1 << width) - 1;
  }
};

// The input at each place of the sum, for each matrix of a stack. Without data, it is 0, 1, 2...
struct Order {
  const u32 *data;
  i64 inputs;

  DEVICE Order of(i64 matrix) const { return {data ? data + matrix * inputs : data, inputs}; }
  // Contents on the device go unchecked, so a bad entry is kept inside the matrix.
  DEVICE u32 operator[](u32 k) const { return !data ? k : data[k] < inputs ? data[k] : 0; }
};

struct Layer {
  // The format's parts. Which is which, its Python module says; see `Reads` in decoder.py.
  Stored codes, scales, extras, factors, tables;
  Order order;
  i64 outputs, inputs;
  const u32 *codebook; // constants of the format

  DEVICE void go_to_matrix(i64 matrix) {
    auto advance = [&](Stored &part) { part.data += matrix * part.matrix_bytes; };
    advance(codes), advance(scales), advance(extras), advance(factors), advance(tables);
    order = order.of(matrix);
  }
  DEVICE u64 flat(u32 n, u32 k) const { return n * u64(inputs) + k; }
  DEVICE Constant<0> extra(u32, u32) const { return {}; }
  DEVICE bool allows_eights() const { return true; }
};

// A zero that is stored, or else is the middle code.
template <bool is_stored, int bits> DEVICE auto zero_or_middle(auto stored) {
  if constexpr (is_stored) return i16(stored());
  else return Constant<1 << bits - 1>{};
}
