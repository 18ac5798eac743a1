// Which rows a block has, and which keys they see.
//
// A row is a token with one query head. The rows of a sequence that share a KV head are numbered
// token by token, and a block takes a run of them, so that it reads each key once for all.
#pragma once
#include "runtime/launch.cuh"

constexpr int STEP = 64, SEGMENT = 1024; // see spec/attention.md

// An int32 or int64 array of one or two axes. `data` is null if the caller left it out.
struct Indices {
  const u8 *data;
  i64 bytes_each, row_pitch, column_pitch;

  DEVICE i64 at(i64 row, i64 column = 0) const {
    const u8 *entry = data + row * row_pitch + column * column_pitch;
    return bytes_each == 4 ? __ldg(reinterpret_cast<const i32 *>(entry))
                           : __ldg(reinterpret_cast<const i64 *>(entry));
  }
};

// The sizes are those of qref.arguments.attention.AttentionPlan. No index is trusted.
struct Batch {
  Indices query_starts, key_lengths, page_table;
  i64 tokens, sequences, tokens_each, group, pages, page_size, capacity, before, after;

  DEVICE int start(i64 sequence) const {
    if (!query_starts.data) return sequence * tokens_each;
    return min(max(query_starts.at(sequence), i64(0)), tokens);
  }

  // Blocks of `rows` are numbered through the batch. A sequence gets one more than its whole
  // blocks, so that its first number needs no sum over the sequences before it.
  template <int rows> DEVICE i64 first_block(i64 sequence) const {
    return u64(start(sequence) * group) / rows + sequence;
  }

  template <int rows> DEVICE i64 sequence_of(i64 block) const {
    i64 low = 0;
    for (i64 high = sequences; high - low > 1;) {
      i64 middle = (low + high) / 2;
      if (first_block<rows>(middle) <= block) low = middle;
      else high = middle;
    }
    return low;
  }
};

// The keys from `low` up to `high`.
struct Keys {
  int low, high;

  DEVICE bool has(int key) const { return low <= key && key < high; }
  DEVICE bool has_step(int first) const { return low <= first && first + STEP <= high; }
};

// A block's run of rows. Rows from `count` on repeat the last one, and are never stored.
struct Run {
  i64 sequence;
  int kv_head, count = 0, group, before, after;
  int first_token, first_member; // where row 0 is: its token, and its place in the group of heads
  int shift;                     // from a token's number to its position
  int length;
  bool has_bad_length;

  template <int rows> static DEVICE Run of(const Batch &batch, i64 block, int kv_head) {
    Run run{batch.sequence_of<rows>(block), kv_head};
    run.group = batch.group, run.before = batch.before, run.after = batch.after;
    int start = batch.start(run.sequence), end = batch.start(run.sequence + 1);
    i64 first_row = (block - batch.first_block<rows>(run.sequence)) * rows;
    i64 rows_left = (end - start) * batch.group - first_row;
    if (first_row < 0 || rows_left <= 0) return run;

    run.count = min(rows_left, i64(rows));
    run.first_token = start + first_row / batch.group;
    run.first_member = first_row % batch.group;
    i64 length = batch.key_lengths.data ? batch.key_lengths.at(run.sequence) : batch.capacity;
    run.has_bad_length = u64(length) > u64(batch.pages ? batch.capacity : 0);
    run.length = run.has_bad_length ? 0 : length;
    run.shift = run.length - end;
    return run;
  }

  DEVICE u32 member(int row) const { return first_member + min(row, count - 1); }
  DEVICE int token(int row) const { return first_token + member(row) / group; }
  DEVICE int head(int row) const { return kv_head * group + member(row) % group; }

  DEVICE Keys seen_by(int row) const {
    int position = token(row) + shift;
    return {max(position - before, 0), min(position + after + 1, length)};
  }
  DEVICE Keys seen_by_any() const { return {seen_by(0).low, seen_by(count - 1).high}; }
  DEVICE Keys seen_by_all() const { return {seen_by(count - 1).low, seen_by(0).high}; }
};
