// The rows that `gather` asks for. Without data, it is all of them.
#pragma once
#include "runtime/launch.cuh"

struct RowIds {
  const void *data;
  i64 bytes_each;

  DEVICE i64 operator[](i64 index) const {
    return bytes_each == 4 ? static_cast<const i32 *>(data)[index]
                           : static_cast<const i64 *>(data)[index];
  }
};
