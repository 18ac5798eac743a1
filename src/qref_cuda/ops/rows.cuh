// What the kernels that go row by row share: strided rows, a thread's part of one, and its sum.
#pragma once
#include "numerics/functions.cuh"
#include "runtime/launch.cuh"

// The element type of an array that was not given.
struct None {};
template <class T> constexpr bool given = !is_same<T, None>;

// A float32 argument, in the low half of its 64 bits.
struct alignas(8) Number {
  float value;

  DEVICE operator float() const { return value; }
};

// See qref.launch.rows.RowLayout.
template <class T> struct Rows {
  T *data;
  i64 pitch, step, run, gap;

  DEVICE T *row(i64 index) const {
    return data + index * pitch + (gap ? i64(u64(index) / u64(run)) * gap : 0);
  }
};

template <int count> struct Floats {
  float at[count];
};

// formula(0), formula(1), ...
template <int count, class Formula> DEVICE Floats<count> each(Formula formula) {
  Floats<count> values;
#pragma unroll
  for (int n = 0; n < count; ++n) values.at[n] = formula(n);
  return values;
}

// Member 0 or 1 of a word of two. Given the halves apart, the compiler would spend two byte
// permutations on each float16.
template <class T> DEVICE float widen_member(u32 word, int member) {
  if constexpr (is_same<T, bf16>)
    return reinterpret<float>(member ? word & 0xFFFF0000 : word << 16);
  else {
    f16 halves[2];
#ifdef __CUDA_ARCH__
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0].bits), "=h"(halves[1].bits) : "r"(word));
#else
    memcpy(halves, &word, sizeof word);
#endif
    return widen(halves[member]);
  }
}

template <class T, int count> DEVICE Floats<count> widened(Pack<T, count> values) {
  if constexpr (is_same<T, f32>) return each<count>([&](int n) { return values.at[n]; });
  else {
    auto words = reinterpret<Pack<u32, count / 2>>(values);
    return each<count>([&](int n) { return widen_member<T>(words.at[n / 2], n % 2); });
  }
}

// Adjacent pairs, then pairs of pairs.
template <int count> DEVICE float pairwise_sum(const float *values) {
  if constexpr (count == 1) return values[0];
  else return pairwise_sum<count / 2>(values) + pairwise_sum<count / 2>(values + count / 2);
}

// The same over each run of `lanes` lanes, a power of two. Every lane gets its run's sum.
template <int lanes, int count> DEVICE Floats<count> lane_sums(Floats<count> sums) {
#pragma unroll
  for (u32 distance = 1; distance < lanes; distance *= 2)
    sums =
        each<count>([&](int n) { return sums.at[n] + __shfl_xor_sync(~0u, sums.at[n], distance); });
  return sums;
}

// One thread's part of a row: `octets` runs of 8 values, `spacing` apart, from column `first` on.
// `regular`: an octet is all there or not at all, and is moved by 16-byte instructions.
template <int octets, bool regular> struct Part {
  static constexpr int size = 8 * octets;
  i64 row, first;
  int spacing, left;  // the row ends `left` columns after `first`
  bool twins = false; // or else each octet has `left` columns of its own, as RoPE's halves do

  DEVICE int offset(int n) const { return n / 8 * spacing + n % 8; }
  DEVICE bool holds(int n) const {
    return (twins ? 0 : n / 8 * spacing) + (regular ? 0 : n % 8) < left;
  }

  // The values with their bits. Those past the end are 0.
  template <class T> DEVICE Pack<T, size> read(Rows<T> rows) const {
    const T *source = rows.row(row) + first * (regular ? 1 : rows.step);
    if constexpr (regular) {
      Pack<Pack<u32, 2 * sizeof(T)>, octets> words = {};
#pragma unroll
      for (int n = 0; n < size; n += 8)
        if (holds(n))
          words.at[n / 8] = *reinterpret_cast<const Pack<u32, 2 * sizeof(T)> *>(source + offset(n));
      return reinterpret<Pack<T, size>>(words);
    } else {
      Pack<T, size> values = {};
#pragma unroll
      for (int n = 0; n < size; ++n)
        if (holds(n)) values.at[n] = source[offset(n) * rows.step];
      return values;
    }
  }

  template <class T> DEVICE void write(Rows<T> rows, Pack<T, size> values) const {
    T *target = rows.row(row) + first * (regular ? 1 : rows.step);
    if constexpr (regular) {
      auto words = reinterpret<Pack<Pack<u32, 2 * sizeof(T)>, octets>>(values);
#pragma unroll
      for (int n = 0; n < size; n += 8)
        if (holds(n))
          *reinterpret_cast<Pack<u32, 2 * sizeof(T)> *>(target + offset(n)) = words.at[n / 8];
    } else {
#pragma unroll
      for (int n = 0; n < size; ++n)
        if (holds(n)) target[offset(n) * rows.step] = values.at[n];
    }
  }

  template <class T> DEVICE Floats<size> load(Rows<T> rows) const {
    if constexpr (!given<T>) return {};
    else return widened(read(rows));
  }

  // Both reads are under way before anything waits for either. The compiler sees to that itself,
  // but it will not move the assembly that widens float16.
  template <class A, class B> DEVICE Pack<Floats<size>, 2> load(Rows<A> a, Rows<B> b) const {
    if constexpr (!given<B> || !is_same<A, f16>) return {{load(a), load(b)}};
    else {
      Pack<A, size> first = read(a);
      Pack<B, size> second = read(b);
      return {{widened(first), widened(second)}};
    }
  }

  template <class T> DEVICE void store(Rows<T> rows, Floats<size> values) const {
    Pack<Pack<T, 2>, size / 2> pairs;
#pragma unroll
    for (int n = 0; n < size; n += 2) pairs.at[n / 2] = narrow<T>(values.at[n], values.at[n + 1]);
    write(rows, reinterpret<Pack<T, size>>(pairs));
  }
};

// The blockDim.x threads that work on one row, a tile at a time. They are `lanes` lanes of one
// warp, or whole warps. Each warp takes a stretch of the tile, in whole cache lines.
template <int lanes, int octets, bool regular> struct Team {
  using Mine = Part<octets, regular>;
  i64 row, width;

  // Past the last row a team has no columns, but still meets the others' shuffles.
  DEVICE Team(Chunk chunk, i64 rows, i64 columns)
      : row(chunk.y() * blockDim.y + threadIdx.y), width(row < rows ? columns : 0) {}

  DEVICE static int tile_size() { return blockDim.x * Mine::size; }

  DEVICE Mine part(i64 tile) const {
    i64 first = tile * tile_size() + (threadIdx.x / 32 * 32 * Mine::size + 8 * lane());
    return {row, first, 8 * lanes, int(min(width - first, i64(tile_size())))};
  }

  // The pairwise sum of a tile. What lies past the row's end counts as -0.
  DEVICE static float tile_sum(Mine part, Floats<Mine::size> terms) {
    if constexpr (!regular)
      terms = each<Mine::size>([&](int n) { return part.holds(n) ? terms.at[n] : -0.0f; });
    auto sums = each<octets>(
        [&](int n) { return part.holds(8 * n) ? pairwise_sum<8>(terms.at + 8 * n) : -0.0f; });
    float sum = pairwise_sum<octets>(lane_sums<lanes>(sums).at);
    if (lanes < 32 || blockDim.x == 32) return sum;

    __shared__ float warp_sums[32];
    if (lane() == 0) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = lane() < blockDim.x / 32 ? warp_sums[lane()] : -0.0f;
    __syncthreads(); // the next sum uses the same memory
    return lane_sums<32, 1>({sum}).at[0];
  }

  // The pairwise sum of `terms(part)` over a row of `tiles` tiles, whose size is a power of two
  // unless there is only one. Equal spans are merged as a binary counter carries.
  template <class Terms> DEVICE float sum(int tiles, Terms terms) const {
    if (tiles == 1) return tile_sum(part(0), terms(part(0)));
    float waiting[16], total = -0.0f;
    for (int tile = 0; tile < tiles; ++tile) {
      float carried = tile_sum(part(tile), terms(part(tile)));
      int level = 0;
      for (; tile >> level & 1; ++level) carried += waiting[level];
      waiting[level] = carried;
    }
    for (int level = 0; tiles >> level; ++level)
      if (tiles >> level & 1) total += waiting[level];
    return total;
  }
};
