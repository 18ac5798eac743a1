// Decoding EXL3, whose blocks hold the weight in another basis: a rotation and a scale on each
// side.
#include "formats/decoder.cuh"
#include "ops/hadamard.cuh"
#include "ops/row_ids.cuh"

// 128 outputs by 128 inputs, in pairs of inputs. The odd pitch keeps a column out of one bank.
using Square = HalfPair[HADAMARD][HADAMARD / 2 + 1];
constexpr int SQUARE_THREADS = 256;

// Inputs k to k + 15 of a row.
template <class Format>
DEVICE void decode_sixteen(HalfPair (&pairs)[8], Format format, const u8 *row, u32 k) {
  if constexpr (requires { format.sixteen(pairs, row, k); })
    format.sixteen(pairs, row + k / Format::block_size * Format::block_bytes,
                   k % Format::block_size);
  else
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Pack<f16, 8> eight = decode_eight<f16, true>(format, row, k + 8 * half, ~0u);
      for (int n = 0; n < 4; ++n) pairs[4 * half + n] = {reinterpret<Pack<u32, 4>>(eight).at[n]};
    }
}

// As ExLlamaV3's kernel rounds it. Each side's seven strides take two passes, in registers.
struct FusedRounding {
  static DEVICE HalfPair normalized(HalfPair pair) {
    return pair * HalfPair::of(NORMALIZER, NORMALIZER);
  }

  static DEVICE void begin(HalfPair (&pairs)[8]) {
#pragma unroll
    for (HalfPair &pair : pairs) // a stride of 1 lies within the pair
      pair = HalfPair{permute_bytes(pair.bits, 0, 0x1010)} +
             HalfPair{permute_bytes(pair.bits, 0, 0x3232) ^ 0x80000000};
    butterflies<1, 1>(pairs);
#pragma unroll
    for (HalfPair &pair : pairs) pair = normalized(pair);
    butterflies<2, 4>(pairs);
  }

  // `emit` takes an output's row in the square and its pair of inputs 2 * `column` and the next.
  static DEVICE void finish(Square &square, u32 column, HalfPair input_scales, auto emit) {
    for (u32 job = threadIdx.x; job < HADAMARD * 8; job += SQUARE_THREADS) {
      HalfPair *start = &square[job % HADAMARD][job / HADAMARD], pairs[8];
      for (int n = 0; n < 8; ++n) pairs[n] = start[8 * n];
      butterflies<1, 4>(pairs);
      for (int n = 0; n < 8; ++n) start[8 * n] = pairs[n];
    }
    __syncthreads();
    for (u32 row = threadIdx.x / 64 * 16; row < HADAMARD; row += SQUARE_THREADS / 64 * 16) {
      float firsts[16], seconds[16];
      HalfPair pairs[16];
#pragma unroll
      for (int n = 0; n < 16; ++n)
        firsts[n] = square[row + n][column].first(), seconds[n] = square[row + n][column].second();
      butterflies<1, 2>(firsts), butterflies<1, 2>(seconds);
#pragma unroll
      for (int n = 0; n < 16; ++n) pairs[n] = normalized(HalfPair::of(firsts[n], seconds[n]));
      butterflies<4, 8>(pairs);
#pragma unroll
      for (int n = 0; n < 16; ++n) square[row + n][column] = pairs[n];
    }
    __syncthreads();
    for (u32 row = threadIdx.x / 64; row < 16; row += SQUARE_THREADS / 64) {
      HalfPair pairs[8];
      for (int n = 0; n < 8; ++n) pairs[n] = square[row + 16 * n][column];
      butterflies<1, 4>(pairs);
#pragma unroll
      for (int n = 0; n < 8; ++n) emit(row + 16 * n, pairs[n] * input_scales);
    }
  }
};

// As its Python rounds it: each product with the Hadamard matrix is a chain in float32.
struct UnfusedRounding {
  static DEVICE float hadamard(u32 a, u32 b) {
    return count_ones(a & b) % 2 ? -NORMALIZER : NORMALIZER;
  }

  static DEVICE void begin(HalfPair (&)[8]) {}

  static DEVICE void finish(Square &square, u32 column, HalfPair input_scales, auto emit) {
    for (u32 row = threadIdx.x / 64; row < HADAMARD; row += SQUARE_THREADS / 64) {
      float sums[2] = {};
      for (u32 k = 0; k < HADAMARD; ++k) {
        float value = k % 2 ? square[row][k / 2].second() : square[row][k / 2].first();
        for (int n = 0; n < 2; ++n) sums[n] = fmaf(value, hadamard(k, 2 * column + n), sums[n]);
      }
      __syncthreads();
      square[row][column] = HalfPair::of(sums[0], sums[1]) * input_scales;
    }
    __syncthreads();
    for (u32 row = threadIdx.x / 64; row < HADAMARD; row += SQUARE_THREADS / 64) {
      float first = 0, second = 0;
      for (u32 n = 0; n < HADAMARD; ++n) {
        first = fmaf(hadamard(row, n), square[n][column].first(), first);
        second = fmaf(hadamard(row, n), square[n][column].second(), second);
      }
      emit(row, HalfPair::of(first, second));
    }
  }
};

// A block rotates one square of EXL3's padded trellis `w`. With `ids` it keeps one row of it.
template <class Format, class Rounding, class Out>
__global__ void __launch_bounds__(SQUARE_THREADS)
    dequantize_rotated(Chunk chunk, Format format, Matrix w, RowIds ids, Matrix out,
                       ChannelScales input_scales, ChannelScales output_scales, i64 outputs) {
  __shared__ Square square;
  __shared__ HalfPair row_scales[HADAMARD];
  u32 column = threadIdx.x % 64, first_input = chunk.x() * HADAMARD, k = first_input + 2 * column;
  i64 id = ids.data ? ids[chunk.y()] : 0, bands = (outputs + HADAMARD - 1) / HADAMARD;
  if (u64(id) >= u64(outputs)) {
    if (threadIdx.x < min(out.width - first_input, i64(HADAMARD)))
      out.row<Out>(chunk.y())[first_input + threadIdx.x] = missing<Out>();
    return;
  }
  i64 band = ids.data ? id / HADAMARD : chunk.y();
  i64 matrix = band / bands, first_output = band % bands * HADAMARD;

  if (threadIdx.x < HADAMARD) {
    float scale = output_scales.at(matrix, first_output + threadIdx.x);
    row_scales[threadIdx.x] = HalfPair::of(scale, scale);
  }
#pragma unroll
  for (u32 first = 0; first < HADAMARD; first += SQUARE_THREADS / 8) {
    u32 row = first + threadIdx.x / 8, sixteen = threadIdx.x % 8;
    HalfPair pairs[8];
    decode_sixteen(pairs, format, w.row(band * HADAMARD + row), first_input + 16 * sixteen);
    Rounding::begin(pairs);
    for (int n = 0; n < 8; ++n) square[row][8 * sixteen + n] = pairs[n];
  }
  __syncthreads();

  // Rows `kept` to `kept + count` of the square are wanted.
  u32 kept = ids.data ? id % HADAMARD : 0;
  u32 count = k >= out.width ? 0 : ids.data ? 1 : min(outputs - first_output, i64(HADAMARD));
  out.data = out.row(ids.data ? chunk.y() : matrix * outputs + first_output) + k * sizeof(Out);
  bool has_both = k + 1 < out.width;
  bool is_aligned = has_both && (u64(out.data) | out.pitch) % (2 * sizeof(Out)) == 0;
  auto scales = HalfPair::of(input_scales.at(matrix, k), input_scales.at(matrix, k + 1));
  Rounding::finish(square, column, scales, [&](u32 row, HalfPair pair) {
    if (row - kept >= count) return;
    pair = pair * row_scales[row];
    Pack<Out, 2> values = narrow<Out>(pair.first(), pair.second());
    Out *target = out.row<Out>(row - kept);
    if (is_aligned) *reinterpret_cast<Pack<Out, 2> *>(target) = values;
    else {
      target[0] = values.at[0];
      if (has_both) target[1] = values.at[1];
    }
  });
}
