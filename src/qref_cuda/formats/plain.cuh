// Ordinary floats and integers.
#pragma once
#include "formats/decoder.cuh"

using F64 = Plain<double>;
using F32 = Plain<float>;
using F16 = Plain<f16>;
using BF16 = Plain<bf16>;
using F8_E4M3 = Plain<e4m3>;
using I8 = Plain<i8>;
using I16 = Plain<i16>;
using I32 = Plain<i32>;
using I64 = Plain<i64>;
