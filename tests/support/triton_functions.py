"""The Triton backend's elementary functions, each as a kernel of its own."""

import torch
import triton
import triton.language as tl

from qref_triton import functions
from qref_triton.numerics import unify_nans
from qref_triton.runtime.launch import Launch


@triton.jit
def sin(x):
    return functions.sincos(x)[0]


@triton.jit
def cos(x):
    return functions.sincos(x)[1]


@triton.jit
def _apply(first: tl.int64, x, out, function: tl.constexpr, SIZE: tl.constexpr):
    index = (first + tl.program_id(0)) * SIZE + tl.arange(0, SIZE)
    tl.store(out + index, unify_nans(function(tl.load(x + index))))


def evaluate(name, x, tile):
    function, out = (
        {"sin": sin, "cos": cos}.get(name) or getattr(functions, name),
        torch.empty_like(x),
    )
    Launch(_apply, (len(x) // tile,), (x, out, function, tile)).run()
    return out
