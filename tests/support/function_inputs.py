"""Inputs on which every implementation of an elementary function must give the same bytes."""

import numpy as np

from qref import numerics
from support.helpers import assert_same_bytes

FUNCTIONS = ("exp2", "exp", "expm1", "sigmoid", "tanh", "erf", "log", "sin", "cos")
_SLICE = 2**14  # the reference is fastest on what fits the processor's cache


def function_inputs(samples):
    """Every float16 and bfloat16, then `samples` float32: half any bits, half of moderate size."""
    patterns, random = np.arange(2**16, dtype=np.uint16), np.random.default_rng(0)
    halves = [numerics.cast(patterns.view(d), np.float32) for d in (np.float16, numerics.BFLOAT16)]
    bits = random.integers(0, 2**32, samples, np.uint32)
    exponents = random.integers(127 - 12, 127 + 12, samples // 2, np.uint32)
    bits[::2] = bits[::2] & 0x807F_FFFF | exponents << 23
    return np.concatenate([*halves, bits.view(np.float32)])


def assert_is_the_reference(name, x, actual):
    parts = [getattr(numerics, name)(part) for part in x.reshape(-1, _SLICE)]
    assert_same_bytes(actual, np.concatenate(parts))


def cuda_expression(name):
    """The function of a float called x, with one kind of NaN."""
    value = f"exact::sincos(x).{name}" if name in ("sin", "cos") else f"exact::{name}(x)"
    return f"narrow<f32>({value}, 0.0f).at[0]"
