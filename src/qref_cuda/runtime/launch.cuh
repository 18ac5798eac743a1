// What a kernel knows of its launch. Python packs every member of an argument as 64 bits.
#pragma once
#include "numerics/platform.cuh"

// Where this launch starts in the whole grid; see qref.launch.grid_chunks.
struct Chunk {
  i64 first_x, first_y;

  DEVICE i64 x() const { return first_x + blockIdx.x; }
  DEVICE i64 y() const { return first_y + blockIdx.y; }
};

// Rows of `width` values, `pitch` bytes apart.
struct Matrix {
  u8 *data;
  i64 rows, width, pitch;

  template <class T = u8> DEVICE T *row(i64 index) const {
    return reinterpret_cast<T *>(data + index * pitch);
  }
};

DEVICE u32 lane() { return threadIdx.x % 32; }

// A value that all lanes share. Told so, the compiler keeps it in one register for the warp and
// emits no second, divergent copy of the code that branches on it.
DEVICE u32 uniform(u32 value) { return __shfl_sync(~0u, value, 0); }

// From Hopper on, a kernel launched `early` may start as soon as the previous one lets it. It then
// has to wait for that kernel before it touches any memory that the kernel might.
DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

DEVICE u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }
