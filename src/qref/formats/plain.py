"""Ordinary floats and integers, little-endian."""

from qref.formats.declaration import Field, PlainFormat


def _plain(name: str, ggml_type: int, type: str, meaning: str) -> PlainFormat:
    return PlainFormat(name, ggml_type, block_size=1, fields=(Field("value", type, 1, meaning),))


F64 = _plain("f64", 28, "float64", "1 sign, 11 exponent and 52 fraction bits")
F32 = _plain("f32", 0, "float32", "1 sign, 8 exponent and 23 fraction bits")
F16 = _plain("f16", 1, "float16", "1 sign, 5 exponent and 10 fraction bits")
BF16 = _plain("bf16", 30, "bfloat16", "1 sign, 8 exponent and 7 fraction bits")
F8_E4M3 = _plain("f8_e4m3", 43, "float8_e4m3fn", "1 sign, 4 exponent and 3 fraction bits")
I8 = _plain("i8", 24, "int8", "two's complement")
I16 = _plain("i16", 25, "int16", "two's complement")
I32 = _plain("i32", 26, "int32", "two's complement")
I64 = _plain("i64", 27, "int64", "two's complement")
