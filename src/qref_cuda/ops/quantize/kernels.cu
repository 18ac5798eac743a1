// Encode a tensor with any encoder, a block to a thread. See encoders/encoder.cuh.
#include "encoders/caches.cuh"
#include "encoders/fp8.cuh"
#include "encoders/ggml.cuh"
#include "encoders/mx.cuh"
#include "encoders/nvfp4.cuh"

namespace encoders {

constexpr int THREADS = 128;

// The `count` blocks of a tensor, numbered row by row.
template <class In, int size, bool regular> struct Source {
  Rows<In> x;
  i64 count, per_row;

  // Threads past the end must meet the others' shuffles. They start over at block 0, so whatever
  // scale they store is right.
  DEVICE Place place(i64 thread) const {
    i64 index = thread < count ? thread : thread % count;
    return {index, index / per_row, index % per_row * size};
  }

  DEVICE Pack<In, size> read(Place at) const {
    const In *first = x.row(at.row) + at.column * (regular ? 1 : x.step);
    using Words = Pack<u32, (size * sizeof(In) + 3) / 4>;
    if constexpr (regular)
      return reinterpret<Pack<In, size>>(*reinterpret_cast<const Words *>(first));
    Pack<In, size> values;
#pragma unroll
    for (int n = 0; n < size; ++n) values.at[n] = first[n * x.step];
    return values;
  }
};

// A warp's first `count` blocks, end to end. Blocks of 17 or 34 bytes would be scattered in many
// narrow stores, so they are joined in shared memory and leave it 16 bytes to a lane.
template <int bytes> DEVICE void store_blocks(Bits<bytes> block, u8 *out, i64 first, int count) {
  __shared__ Pack<u32, 4> staged[THREADS / 32][2 * bytes];
  const Pack<u32, 4> *chunks = staged[threadIdx.x / 32];
  u8 *joined = reinterpret_cast<u8 *>(staged[threadIdx.x / 32]), *own = joined + lane() * bytes;
#pragma unroll
  for (int n = 0; n < bytes; ++n) {
    u32 rest = block.words[n / 4] >> n % 4 * 8;
    if constexpr (bytes % 2) own[n] = rest;
    else if (bytes % 4 && n % 2 == 0) *reinterpret_cast<u16 *>(own + n) = rest;
    else if (n % 4 == 0) *reinterpret_cast<u32 *>(own + n) = rest;
  }
  __syncwarp();
  out += first * bytes;
  int whole = u64(out) % 16 ? 0 : count * bytes / 16;
#pragma unroll 1
  for (int n = lane(); n < whole; n += 32) reinterpret_cast<Pack<u32, 4> *>(out)[n] = chunks[n];
#pragma unroll 1
  for (int n = 16 * whole + lane(); n < count * bytes; n += 32) out[n] = joined[n];
}

// `regular`: every block of x can be read by 16-byte instructions.
template <class Encoder, class In, bool regular>
__global__ void __launch_bounds__(THREADS)
    quantize(Chunk chunk, Source<In, Encoder::block_size, regular> source, u8 *out, Others others) {
  i64 thread = chunk.x() * THREADS + threadIdx.x, first = thread - lane();
  if (first >= source.count) return;
  Place at = source.place(thread);
  auto block = Encoder::encode(source.read(at), Site{at, others, source.per_row});
  store_blocks(block, out, first, min(source.count - first, i64(32)));
}

// Raise each tile's peak, from 0. A maximum is the same in any order.
template <class In, int size, bool regular>
__global__ void __launch_bounds__(THREADS)
    find_peaks(Chunk chunk, Source<In, size, regular> source, u32 *peaks, Tiles tiles) {
  i64 thread = chunk.x() * THREADS + threadIdx.x;
  if (thread - lane() >= source.count) return;
  Place at = source.place(thread);
  i64 tile = tiles.of(at);
  float peak = peak_of<size>(floats(source.read(at)).at);
  // Of neighbouring lanes in one tile, the first speaks for all.
#pragma unroll
  for (u32 distance = 1; distance < 32; distance *= 2) {
    u32 other = min(lane() + distance, 31u);
    float theirs = __shfl_sync(~0u, peak, other);
    if (__shfl_sync(~0u, tile, other) == tile) peak = larger(peak, theirs);
  }
  bool is_first = __shfl_sync(~0u, tile, max(lane(), 1u) - 1) != tile || lane() == 0;
  if (is_first) atomicMax(peaks + tile, reinterpret<u32>(peak));
}

template <int threads>
__global__ void __launch_bounds__(threads) clear(Chunk chunk, u8 *bytes, i64 count) {
  if (i64 n = chunk.x() * threads + threadIdx.x; n < count) bytes[n] = 0;
}

} // namespace encoders
