"""Inputs and assertions that tests of every implementation share."""

import math
import re

import numpy as np

import qref
from qref.conformance.generator import Generator
from qref.conformance.inputs.row_weights import ordinary_tensor
from qref.formats import BlockFormat, find_format, row_formats
from qref.numerics import bits_of

# ggml's own, which its C library decodes and every kernel reads in place.
FORMATS = [format for format in row_formats() if not format.name.startswith("ik.")]
BLOCK_FORMATS = [format for format in FORMATS if isinstance(format, BlockFormat)]


def random_tensor(format, shape, seed=0):
    """Uniformly random bytes, so scales include subnormals, infinities and NaN."""
    format = find_format(format)
    size = math.prod(shape[:-1]) * format.row_bytes(shape[-1])
    data = np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8).copy()
    return qref.QTensor(format, shape, {"data": data})


def assert_same_bytes(actual, expected):
    """Of two arrays, or one by one if an operation returns several."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_bytes(*pair)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    differing = np.argwhere(bits_of(actual) != bits_of(expected))
    if len(differing):
        first = tuple(differing[0].tolist())
        raise AssertionError(
            f"{len(differing)} of {actual.size} differ, first at {first}: "
            f"{actual[first]!r} ({bits_of(actual)[first]:#x}), "
            f"expected {expected[first]!r} ({bits_of(expected)[first]:#x})"
        )


def assert_exact_instructions(ptx):
    assert not re.search(r"\.ftz|\.approx|div\.full", ptx)
    assert not re.search(r"\b(add|sub|mul)\.f32", ptx), "without .rn the driver may fuse these"


def weights(format, shape, seed=0):
    """Random codes under finite scales, so that one bad weight cannot hide behind a NaN."""
    return ordinary_tensor(find_format(format), Generator(f"weights {seed}"), *shape)


def activations(shape, dtype=np.float16, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)
