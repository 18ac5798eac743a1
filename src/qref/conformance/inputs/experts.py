"""Tokens, routings and banks for the expert cases. Each public function returns the arguments."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qref.config import Glu
from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers, recipes
from qref.conformance.inputs.products import Arguments
from qref.conformance.inputs.row_weights import by_scale, ordinary_tensor, plain_tensor, scales_of
from qref.formats import PlainFormat, QTensor, RowFormat, find_row_format
from qref.formats.bank import ExpertBank
from qref.numerics import FLOAT16, FLOAT32, Array, cast
from qref.numerics.dtypes import DType
from qref.numerics.int8 import INT8_BLOCK
from qref.ops.dequantize import dequantize


class Sizes(NamedTuple):
    tokens: int
    top_k: int = 2
    experts: int = 3
    hidden: int = 256
    inner: int = 256
    sparse: bool = False  # one channel in 32 is not 0, in x and after the activation


def ordinary(
    format: RowFormat,
    generator: Generator,
    sizes: Sizes,
    *,
    x_dtype: DType = FLOAT16,
    **options: Any,
) -> Arguments:
    """Random weights, and tokens of a size at which the activation is far from linear."""
    bank = _bank(format, generator, sizes, (sizes.experts,))
    exponent = 2 * sizes.sparse - exponent_above(bank.gate)
    x = recipes.ordinary(generator, x_dtype, (sizes.tokens, sizes.hidden), exponent)
    if sizes.sparse:
        x = np.where(_one_in_32(generator, x.size).reshape(x.shape), x, np.zeros_like(x))
    weights = np.abs(numbers.ordinary(generator, FLOAT32, sizes.tokens, sizes.top_k))
    routed = {"x": x, "ids": _ids(generator, sizes), "weights": weights, "bank": bank}
    return {**routed, "glu": Glu(), **options}


def order_proof(format: RowFormat, generator: Generator, sizes: Sizes) -> Arguments:
    """Whole numbers throughout, with ±127 in each 32 so that int8 holds them too.

    Each gate is ±256, at which SiLU is 256 or 0. Each row of up picks one channel of x.
    """
    tokens, top_k, experts, hidden, inner, _ = sizes
    x = generator.integers(-3, 4, tokens, hidden)
    x[:, ::INT8_BLOCK], x[:, 1] = 127 * generator.signs(tokens, hidden // INT8_BLOCK), 2
    gate = np.zeros((experts, inner, hidden))
    gate[..., 1] = 128 * generator.signs(experts, inner)
    gate[:, ::INT8_BLOCK, 1] = 128
    picked = generator.integers(0, hidden, experts, inner)
    picked[:, ::INT8_BLOCK] &= -INT8_BLOCK
    up = np.eye(hidden)[picked] * generator.signs(experts, inner, 1) / 256
    down = generator.integers(-3, 4, experts, hidden, inner)
    bank = ExpertBank(
        gate=_holding(format, gate, 128),
        up=_holding(format, up, 2**-8),
        down=_holding(format, down),
    )
    weights = (generator.integers(1, 9, tokens, top_k) / 8).astype(FLOAT32)
    routed = {"x": x.astype(FLOAT16), "ids": _ids(generator, sizes), "weights": weights}
    return {**routed, "bank": bank, "glu": Glu()}


def fused(format: RowFormat, generator: Generator, sizes: Sizes, interleaved: bool) -> Arguments:
    arguments = ordinary(format, generator, sizes)
    return arguments | {"bank": arguments["bank"].fused(interleaved=interleaved)}


def mixed(format: RowFormat, generator: Generator, sizes: Sizes, **others: str) -> Arguments:
    """`others` gives some of the weights another format."""
    arguments = ordinary(format, generator, sizes)
    changed = {
        name: _weight(find_row_format(other), generator, *getattr(arguments["bank"], name).shape)
        for name, other in others.items()
    }
    return arguments | {"bank": replace(arguments["bank"], **changed)}


def biased(
    format: RowFormat, generator: Generator, sizes: Sizes, glu: Glu | None = None
) -> Arguments:
    """With a `glu`, the bank is interleaved too, as gpt-oss's is."""
    arguments = ordinary(format, generator, sizes)
    bank = arguments["bank"]
    biases = {
        f"{name}_bias": numbers.ordinary(generator, FLOAT16, *getattr(bank, name).shape[:-1])
        for name in bank.names
    }
    bank = replace(bank, **biases)
    if glu:
        return arguments | {"bank": bank.fused(interleaved=True), "glu": glu}
    return arguments | {"bank": bank}


def ungated(format: RowFormat, generator: Generator, sizes: Sizes) -> Arguments:
    arguments = ordinary(format, generator, sizes)
    bank = replace(arguments["bank"], gate=None)
    return arguments | {"bank": bank, "glu": Glu(activation="relu2")}


def shared(
    format: RowFormat, generator: Generator, sizes: Sizes, gated: bool = False, **options: Any
) -> Arguments:
    """A shared expert that is twice as wide as the others."""
    arguments = ordinary(format, generator, sizes)
    bank = _bank(format, generator, sizes._replace(inner=2 * sizes.inner), ())
    if gated:
        options["shared_logits"] = recipes.ordinary(generator, FLOAT16, (sizes.tokens, 1), 1)
    return {**arguments, "shared": bank, **options}


def in_one_dtype(format: RowFormat, generator: Generator, sizes: Sizes, dtype: DType) -> Arguments:
    """x, the weights and the result share a dtype, and the ids are int64, as in PyTorch."""
    arguments = ordinary(format, generator, sizes, x_dtype=dtype, dtype=None)
    ids, weights = arguments["ids"].astype(np.int64), cast(arguments["weights"], dtype)
    return arguments | {"ids": ids, "weights": weights}


def leading_axes(
    format: RowFormat, generator: Generator, sizes: Sizes, axes: tuple[int, ...]
) -> Arguments:
    arguments = ordinary(format, generator, sizes)
    by_token = ("x", "ids", "weights")
    return arguments | {name: arguments[name].reshape(*axes, -1) for name in by_token}


def strided(format: RowFormat, generator: Generator, sizes: Sizes) -> Arguments:
    """Every other token of a longer batch, with ids and weights cut from a larger k."""
    arguments = ordinary(format, generator, sizes._replace(tokens=2 * sizes.tokens, top_k=3))
    ids, weights = (arguments[name][::2, 1:] for name in ("ids", "weights"))
    return arguments | {"x": arguments["x"][::2], "ids": ids, "weights": weights}


def lopsided(format: RowFormat, generator: Generator, sizes: Sizes) -> Arguments:
    """Every pair but one goes to the last expert, so tokens repeat it and most experts idle."""
    arguments = ordinary(format, generator, sizes)
    arguments["ids"][...] = sizes.experts - 1
    arguments["ids"][-1, 0] = 1
    return arguments


def non_finite(format: RowFormat, generator: Generator, sizes: Sizes) -> Arguments:
    """Tokens 0 and 2 are ordinary."""
    arguments = ordinary(format, generator, sizes)
    arguments["x"][1, 5], arguments["weights"][1], arguments["weights"][3, -1] = np.nan, 0, np.nan
    return arguments


def unused_nan(format: RowFormat, generator: Generator, sizes: Sizes) -> Arguments:
    """No token takes expert 0, whose bytes are all ones and so NaN."""
    arguments = ordinary(format, generator, sizes)
    arguments["ids"] = _ids(generator, sizes._replace(experts=sizes.experts - 1)) + 1
    for name in arguments["bank"].names:
        weight = getattr(arguments["bank"], name)
        weight.parts["data"][: weight.shape[1]] = 0xFF
    return arguments


def _ids(generator: Generator, sizes: Sizes) -> Array:
    ids = generator.permutations(sizes.experts, sizes.tokens)[: sizes.top_k]
    return np.ascontiguousarray(ids.T, np.int32)


def _one_in_32(generator: Generator, count: int) -> Array:
    places = generator.integers(0, INT8_BLOCK, count // INT8_BLOCK, 1)
    return np.asarray(places == np.arange(INT8_BLOCK)).reshape(count)


def _bank(
    format: RowFormat, generator: Generator, sizes: Sizes, stack: tuple[int, ...]
) -> ExpertBank:
    hidden, inner = sizes.hidden, sizes.inner
    gate, up = (_weight(format, generator, *stack, inner, hidden) for _ in range(2))
    if sizes.sparse:
        up.parts["data"][~_one_in_32(generator, up.rows)] = 0
    return ExpertBank(gate=gate, up=up, down=_weight(format, generator, *stack, hidden, inner))


def _weight(format: RowFormat, generator: Generator, *shape: int) -> QTensor:
    """Random values, which are below 1 if the format has a float scale to make them so."""
    if isinstance(format, PlainFormat) and format.dtype.kind == "i":
        return plain_tensor(format, generator.integers(-127, 128, *shape))
    w = ordinary_tensor(format, generator, *shape)
    blocks, exponent = by_scale(format, w.parts["data"]), exponent_above(w)
    for scale in scales_of(format):
        if not scale.is_byte:
            smaller = np.ldexp(cast(scale.read(blocks), FLOAT32), -exponent)
            scale.write(blocks, cast(smaller, scale.dtype))
    return w


def exponent_above(w: QTensor) -> int:
    """Every magnitude is below 2 to this power."""
    return int(np.frexp(np.abs(dequantize(w, FLOAT32)).max())[1])


def _holding(format: RowFormat, values: Array, unit: float = 1) -> QTensor:
    """Small multiples of `unit`, exactly, as a plain format or as Q8_0."""
    if isinstance(format, PlainFormat):
        return plain_tensor(format, values)
    blocks = np.zeros((values.size // format.block_size, format.block_bytes), np.uint8)
    fields = format.parse(blocks)
    fields["d"], fields["qs"] = unit, (values / unit).reshape(len(blocks), -1)
    return QTensor(format, values.shape, {"data": blocks})
