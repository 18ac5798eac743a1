"""Random calls that owe nothing to the suite's cases: other data, shapes, formats and conventions.

They decide whether a mutant changes behaviour. A draw that the reference refuses is left out.
"""

import math
from dataclasses import replace

import numpy as np

import qref
from qref.config import Attention, Scale
from qref.conformance.case import Call
from qref.conformance.generator import Generator
from qref.conformance.inputs import attention as attention_inputs
from qref.conformance.inputs import conventions, layer_weights
from qref.conformance.inputs import experts as experts_inputs
from qref.conformance.inputs.products import call_of
from qref.conformance.inputs.row_weights import ordinary_tensor
from qref.encoders.layers import rules_of
from qref.formats import CACHE_FORMATS, QTensor, find_format, layer_formats, row_formats
from qref.formats.options import options_of
from qref.numerics import FLOAT16, FLOAT32, FLOATS, cast

_ENCODED = "q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q8_k q1_0 q2_0 tq1_0 tq2_0 ggml.mxfp4 ggml.nvfp4 f16 bf16"
_ENCODED += " f8_e4m3 ik.q6_0 ik.q8_kv"
_ARITHMETICS = ("ieee", "ieee", "int8", "int8", "sm75", "sm80", "sm90", "sm100")


class Dice:
    def __init__(self, seed):
        self.random, self.generator = np.random.default_rng(seed), Generator(f"fresh {seed}")

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self, most):
        return int(self.random.integers(1, most + 1))

    def values(self, *shape, dtype=None, tame=False):
        """Normal, of any size, on a coarse grid, or with a few zeros and non-finite values."""
        x = self.random.standard_normal(shape) * 2.0 ** self.random.uniform(-3, 3)
        style = "normal" if tame else self.pick("normal", "normal", "wide", "grid", "special")
        if style == "wide":
            x *= 2.0 ** self.random.integers(-30, 14, (*shape[:-1], 1))
        elif style == "grid":
            x = np.round(4 * x) / 4
        elif style == "special":
            special = self.pick(0.0, -0.0, 0.0, np.inf, -np.inf, np.nan)
            x[self.random.random(shape) < (0.6 if special == 0 else 0.01)] = special
        return cast(x.astype(FLOAT32), dtype or self.pick(*FLOATS))

    def crossed(self, values):
        """One of a list of conventions, with a few fields from others and its numbers moved."""
        own = self.pick(*values)
        for name in self.random.permutation(list(vars(own)))[:6].tolist():
            value = getattr(self.pick(own, *values), name)
            if isinstance(value, float):
                value *= self.pick(1, self.random.uniform(0.1, 3))
            try:
                own = replace(own, **{name: value})
            except qref.QrefError:
                continue
        return own

    def layer_format(self):
        format = self.pick(*layer_formats())
        for name, option in options_of(format).items():
            if self.random.random() < 0.3:
                choices = option.choices if isinstance(option.choices, tuple) else ()
                if option.choices is int:
                    choices = (16, 32, 64) if name == "group_size" else (1, 2, 4)
                if isinstance(option.default, bool):
                    choices = (True, False)
                format = replace(format, **{name: self.pick(getattr(format, name), *choices)})
        return find_format(format.name)

    def weight(self, rows, tame=False):
        if self.pick(True, False):
            fills = [layer_weights.ordinary] + [layer_weights.any_bits] * (not tame)
            shape = (rows, self.pick(32 * self.size(20), self.size(600)))
            return layer_weights.layer_tensor(
                self.layer_format(), self.generator, shape, self.pick(*fills)
            )
        format = self.pick(*row_formats())
        width = format.block_size * self.size(1100 // format.block_size)
        if tame or self.pick(True, False):
            return ordinary_tensor(format, self.generator, rows, width)
        data = self.generator.bytes(rows, format.row_bytes(width))
        return QTensor(format, (rows, width), {"data": data})


def dequantize(dice):
    if dice.size(8) == 1:
        x = dice.values(dice.size(9), 64 * dice.size(4))
        w = qref.quantize(x, dice.pick(*CACHE_FORMATS))
    else:
        w = dice.weight(dice.pick(dice.size(40), dice.size(40), dice.size(300)))
    return Call({"w": w, "dtype": dice.pick(*w.format.output_dtypes)})


def gather(dice):
    w = dice.weight(dice.size(40))
    return Call({"w": w, "ids": dice.random.integers(0, w.rows, dice.size(9)), "dtype": FLOAT32})


def matmul(dice):
    w = dice.weight(dice.size(12), tame=dice.size(4) > 1)
    options = {"arithmetic": dice.pick(*_ARITHMETICS), "dtype": dice.pick(FLOAT32, *FLOATS)}
    options |= dice.pick({}, {"bias": dice.values(w.rows)})
    return Call({"x": dice.values(dice.size(6), w.width), "w": w}, options)


def quantize(dice):
    options, shape = {}, (dice.size(20), 256 * dice.size(2))
    format = dice.pick(dice.pick(*CACHE_FORMATS), find_format(dice.pick(*_ENCODED.split())))
    if dice.pick(True, False) and rules_of(layer := dice.layer_format()):
        format, options = layer, {"rule": dice.pick(*rules_of(layer))}
        shape = format.fitted(dice.size(20), dice.pick(shape[1], dice.size(400)))
    elif getattr(format, "shared", None):
        options["scale"] = dice.random.uniform(0.01, 2)
    elif format.name[:2] in ("q4", "q5") and dice.size(3) == 1:
        options["importance"] = np.abs(dice.values(shape[1], dtype=FLOAT32, tame=True))
    return Call({"x": dice.values(*shape), "format": format.name}, options)


def rope(dice):
    rope = dice.crossed(list(conventions.ROPES.values()))
    if rope.context:
        rope = replace(rope, context=dice.pick(rope.context, 2 ** dice.size(17)))
    head = 128 if rope.sections else dice.pick(128, 32 + 2 * dice.size(60))
    x = dice.values(dice.size(9), dice.size(3), head)
    axes = (len(rope.sections),) if rope.sections else ()
    positions = dice.random.integers(0, 2 ** dice.size(20), (*axes, len(x)))
    options = {"sequence_length": int(positions.max()) + 1} if rope.needs_length else {}
    return Call({"x": x, "positions": positions, "rope": rope}, options)


def norm(dice):
    norm = dice.crossed([use.norm for use in conventions.NORMS.values()])
    x = dice.values(dice.size(70), (norm.group_size or dice.size(150)) * dice.size(3))
    weight, bias = (dice.values(x.shape[-1], dtype=x.dtype, tame=True) for _ in range(2))
    options = {"bias": dice.pick(None, bias)}
    options["gate"] = dice.values(*x.shape, dtype=x.dtype) if norm.gate else None
    return Call({"x": x, "weight": dice.pick(None, weight, weight), "norm": norm}, options)


def add_norm(dice):
    norm = dice.crossed([use.norm for use in conventions.ADD_NORMS.values()])
    x = dice.values(dice.size(9), dice.size(500))
    residual = dice.values(*x.shape, dtype=dice.pick(x.dtype, FLOAT32))
    weight = dice.values(x.shape[-1], dtype=x.dtype, tame=True)
    return Call({"x": x, "residual": residual, "weight": weight, "norm": norm})


def glu(dice):
    gate = dice.values(dice.size(70), dice.size(400))
    up = dice.pick(None, *[dice.values(*gate.shape, dtype=gate.dtype)] * 3)
    return Call({"gate": gate, "up": up, "glu": dice.crossed(list(conventions.GLUS.values()))})


def softcap(dice):
    inputs = {"x": dice.values(dice.size(9), dice.size(300)), "cap": dice.random.uniform(1, 60)}
    return Call(inputs, {"casts": dice.pick("once", "stepwise")})


def scale(dice):
    x = dice.values(dice.size(9), dice.size(300))
    factor = Scale(dice.random.uniform(0.1, 60), divide=dice.pick(True, False))
    residual = dice.pick(None, dice.values(*x.shape, dtype=x.dtype))
    return Call({"x": x, "factor": factor}, {"residual": residual})


def route(dice):
    router = dice.crossed([use.router for use in conventions.ROUTERS.values()])
    logits = dice.values(dice.size(50), router.experts)
    bias, scales = (dice.values(router.experts, dtype=FLOAT32, tame=True) for _ in range(2))
    options = {"bias": dice.pick(None, bias), "expert_scale": dice.pick(None, None, scales)}
    if router.hashed:
        table = dice.generator.permutations(router.experts, 9)[: router.top_k].T
        options = {"table": table, "token_ids": dice.random.integers(0, 9, len(logits))}
    return Call({"logits": logits, "router": router}, options)


def experts(dice):
    format = find_format(dice.pick("q8_0", "q4_0", "q5_1", "f16", "iq4_nl"))
    sizes = experts_inputs.Sizes(dice.size(5), dice.size(3), 3, 32 * dice.size(2), 32)
    make, details = dice.pick(
        (experts_inputs.ordinary, {}),
        (experts_inputs.biased, {}),
        (experts_inputs.fused, {"interleaved": dice.pick(True, False)}),
        (experts_inputs.shared, {"gated": dice.pick(True, False)}),
        (experts_inputs.ordinary, {"weight_input": True}),
    )
    arguments = make(format, dice.generator, sizes, **details)
    return call_of("experts", dice.pick(*_ARITHMETICS), arguments)


def attention(dice):
    fields = {"causal": dice.size(4) > 1, "window": dice.pick(None, dice.size(200))}
    layer = attention_inputs.Layer(
        2 * dice.size(2), 2, 32, 32, Attention(softcap=dice.pick(None, 7.0), **fields), FLOAT16,
        (dice.pick("f16", "q8_0", "kv.e4m3"),) * 2, dice.pick(None, dice.size(40)),
        has_sinks=dice.pick(True, False),
    )  # fmt: skip
    batch = [(dice.size(6), int(math.exp(dice.random.uniform(0, 7.3)))) for _ in range(2)]
    arithmetic = dice.pick("ieee", "sm90")
    return attention_inputs.ordinary_call(layer, batch, arithmetic, dice.generator)


# How many calls of each operation are drawn.
DRAWS = {
    dequantize: 900, gather: 60, matmul: 350, quantize: 900, rope: 250, norm: 150, add_norm: 40,
    glu: 150, softcap: 20, scale: 20, route: 200, experts: 40, attention: 40,
}  # fmt: skip
