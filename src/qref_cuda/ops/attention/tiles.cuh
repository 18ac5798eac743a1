// Keys and values on their way from a paged cache, through its decoder, into shared memory.
#pragma once
#include "formats/decoder.cuh"
#include "ops/attention/batch.cuh"
#include "runtime/copies.cuh"

// A rung, cut to the size of the heads; see ladder.py.
struct Tiling {
  int rows, keys, warps, depth, resident;
  int width; // the channels of a tile, and of the result that a block fills
  int head;  // the channels that a query has room for
};

// Sixteen spare bytes put the same channels of eight neighbouring rows in different banks.
template <class T, int rows, int width> struct alignas(16) Tile {
  T at[rows][width + 16 / sizeof(T)];
};

// [pages, page_size, kv_heads, size], with pitches in bytes.
template <class Format> struct Cache {
  Format format;
  const u8 *data;
  i64 size, page_pitch, slot_pitch, head_pitch;
};

// Channels `column` to `column` + 7 of a row of `size`. Wholly past its end, they are left to
// `clear_eight`. What needs no decoding is copied in the background.
template <bool regular, class T, class Format>
DEVICE void fetch_eight(T *target, Format format, const u8 *row, u32 column, u32 size) {
  if constexpr (regular && is_same<Format, Plain<T>>) {
    if (column >= size) return;
    for (int n = 0; n < 8 * sizeof(T); n += 16)
      copy_chunk(reinterpret_cast<u8 *>(target) + n, row + column * sizeof(T) + n);
  } else {
    // With no branch around them, and known to miss `target`, neighbouring calls' loads overlap.
    __builtin_assume(__isGlobal(row));
    *reinterpret_cast<Pack<T, 8> *>(target) =
        decode_eight<T, regular>(format, row, column < size ? column : 0, size);
  }
}

template <class T> DEVICE void clear_eight(T *target) {
  *reinterpret_cast<Pack<T, 8> *>(target) = {};
}

// The tiles of a block, through a ring in shared memory. A step's keys are cut into parts of
// `tiling.keys`. First come the parts of K, each in panels of `tiling.width` channels, and then
// the parts of V, in the one panel that the block fills.
template <class T, Tiling tiling, class KeyFormat, class ValueFormat, bool regular>
struct TileStream {
  static constexpr int parts = STEP / tiling.keys;
  static constexpr int panels = (tiling.head + tiling.width - 1) / tiling.width;
  using Slot = Tile<T, tiling.keys, tiling.width>;

  Slot *ring;
  const Batch &batch;
  const Run &run;
  const Cache<KeyFormat> &k;
  const Cache<ValueFormat> &v;
  Keys wanted;
  int first_channel; // of V

  int step = wanted.low / STEP * STEP; // the first key of the step that is being fetched
  u32 fetched = 0;                     // how many of that step's tiles have been
  u32 free_slot = 0;
  bool met_bad_page = false;

  DEVICE void start() {
#pragma unroll 1
    for (int n = 1; n < tiling.depth; ++n) fetch();
  }

  // All threads call this together, and give up the tile that it returned before.
  DEVICE Slot &next() {
    wait_for_copy_groups<tiling.depth - 2>();
    __syncthreads();
    fetch();
    return ring[free_slot];
  }

  DEVICE void fetch() {
    if (step < wanted.high) {
      bool is_keys = fetched < parts * panels;
      int first_key = step + tiling.keys * (is_keys ? fetched / panels : fetched - parts * panels);
      int column = is_keys ? fetched % panels * tiling.width : first_channel;
      if constexpr (is_same<KeyFormat, ValueFormat>) fill(is_keys ? k : v, first_key, column);
      else if (is_keys) fill(k, first_key, column);
      else fill(v, first_key, column);
      if (++fetched == parts * (panels + 1)) fetched = 0, step += STEP;
    }
    end_copy_group();
    free_slot = free_slot + 1 < tiling.depth ? free_slot + 1 : 0;
  }

  // A lane looks up one of its warp's keys. Then eight lanes at a time read along a row.
  DEVICE void fill(auto cache, int first_key, int first_column) {
    constexpr int warp_keys = tiling.keys / tiling.warps;
    static_assert(warp_keys % 4 == 0);
    u32 first_row = threadIdx.x / 32 * warp_keys;
    i64 own = locate(cache, first_key + first_row + lane() % warp_keys);
    const u8 *sources[warp_keys / 4];
#pragma unroll
    for (int n = 0; n < warp_keys / 4; ++n)
      sources[n] = cache.data + __shfl_sync(~0u, own, 4 * n + lane() / 8);

    auto target = [&](int n, u32 column) {
      return &ring[free_slot].at[first_row + 4 * n + lane() / 8][column];
    };
#pragma unroll 2
    for (int piece = 0; piece < tiling.width; piece += 64)
#pragma unroll
      for (int n = 0; n < warp_keys / 4; ++n) {
        u32 column = piece + lane() % 8 * 8;
        fetch_eight<regular>(target(n, column), cache.format, sources[n], first_column + column,
                             cache.size);
      }
    if (first_column + tiling.width <= cache.size) return;
#pragma unroll 1
    for (int piece = 0; piece < tiling.width; piece += 64)
      if (u32 column = piece + lane() % 8 * 8; first_column + column >= cache.size)
        for (int n = 0; n < warp_keys / 4; ++n) clear_eight(target(n, column));
  }

  // The offset of a key's row. A key that no row sees may have no page, so a seen one stands in.
  DEVICE i64 locate(auto cache, int key) {
    u32 slot = min(max(key, wanted.low), wanted.high - 1);
    i64 page = run.sequence;
    if (batch.page_table.data) {
      page = batch.page_table.at(run.sequence, slot / u32(batch.page_size));
      slot %= u32(batch.page_size);
      if (u64(page) >= u64(batch.pages)) page = 0, met_bad_page = true;
    }
    return page * cache.page_pitch + slot * cache.slot_pitch + run.kv_head * cache.head_pitch;
  }
};
