"""The conventions that cases cover, by the subject in their ids."""

import math
from dataclasses import replace
from typing import NamedTuple

from qref.config import Glu, Norm, Rope, Router, Scale

HEAD = 128  # every `Rope` below fits heads of this size

_SHORT = tuple(1 + pair / 64 for pair in range(16))
_LONG = tuple(1.25 + 1.5 * pair for pair in range(16))

ROPES = {
    "half": Rope(),
    "half-tables": Rope(casts="tables"),
    "half-stepwise": Rope(casts="stepwise"),
    "adjacent": Rope(pairing="adjacent"),
    "adjacent-tables": Rope(pairing="adjacent", casts="tables"),
    "adjacent-stepwise": Rope(pairing="adjacent", casts="stepwise"),
    "adjacent-to-half": Rope(pairing="adjacent_to_half", casts="stepwise"),
    "reversed": Rope(reverse=True, casts="stepwise"),
    "partial-leading": Rope(width=32),
    "partial-trailing": Rope(width=24, trailing=True, pairing="adjacent", casts="tables"),
    "linear": Rope(schedule="linear", factor=3),
    "dynamic": Rope(schedule="dynamic", factor=2, context=1024),
    "ntk-alpha": Rope(schedule="ntk_alpha", factor=1000),
    "ntk": Rope(schedule="ntk", factor=8),
    "ntk-mixed": Rope(schedule="ntk", factor=8, mixed_b=0.625),
    "llama3": Rope(base=500_000, schedule="llama3", factor=8, context=8192),
    "llama3-step": Rope(
        schedule="llama3", factor=16, context=8192, low_freq_factor=2, high_freq_factor=2
    ),
    "yarn": Rope(base=1e6, schedule="yarn", factor=4, context=32768),
    "yarn-untruncated": Rope(
        base=150_000, schedule="yarn", factor=32, context=4096, truncate=False
    ),
    "yarn-attention-factor": Rope(
        schedule="yarn", factor=8, context=4096, beta_fast=64, beta_slow=2, attention_factor=1.125
    ),
    "yarn-mscale": Rope(schedule="yarn", factor=16, context=4096, mscale=1, mscale_all_dim=0.707),
    "longrope": Rope(
        width=32, schedule="longrope", factor=32, context=1024, divisors=_SHORT, long_divisors=_LONG
    ),
    "longrope-magnitudes": Rope(
        width=32,
        schedule="longrope",
        context=1024,
        long_divisors=_LONG,
        attention_factor=1.125,
        long_attention_factor=1.25,
    ),
    "proportional": Rope(base=1e6, schedule="proportional", factor=8, turning_pairs=16),
    "divisors": Rope(width=32, divisors=(*_SHORT[:6], *_LONG[6:12], *[1e30] * 4)),
    "gemma3-global": Rope(base=1e6, schedule="linear", factor=8, casts="stepwise"),
    "gemma3-sliding": Rope(casts="stepwise"),
    "sectioned": Rope(sections=(16, 24, 24)),
    "interleaved": Rope(sections=(24, 20, 20), layout="interleaved"),
    "two-axes": Rope(sections=(32, 32), layout="interleaved"),
    "spatial-first": Rope(sections=(22, 22, 20), layout="spatial_first", pairing="adjacent"),
    "channels": Rope(sections=(16, 16, 16, 16), layout="channels", casts="tables"),
}


class NormUse(NamedTuple):
    """A `Norm`, and the arrays that go with it."""

    norm: Norm
    weight_axes: int = 1  # how many of x's last axes the weight has. With 0 there is none
    bias: bool = False


_LLAMA = ("normalized",)
_STEPWISE = ("statistics", "scale")

NORMS = {
    "rms": NormUse(Norm()),
    "llama": NormUse(Norm(eps=1e-5, rounds=_LLAMA)),
    "gemma": NormUse(Norm(weight_offset=1)),
    "rounded-gain": NormUse(Norm(weight_offset=1, rounds=("gain",))),
    "weight-first": NormUse(Norm(weight_offset=1, rounds=("gain",), weight_first=True)),
    "weightless": NormUse(Norm(eps=1e-5), weight_axes=0),
    "rounded-scale": NormUse(Norm(rounds=("scale",)), weight_axes=0),
    "per-head": NormUse(Norm(rounds=_LLAMA), weight_axes=2),
    "grouped": NormUse(Norm(weight_offset=1, group_size=80)),
    "gated-silu": NormUse(Norm(gate="silu")),
    "gated-sigmoid": NormUse(Norm(gate="sigmoid")),
    "gated-stepwise": NormUse(Norm(gate="silu", rounds=("normalized", "weighted"))),
    "gated-first": NormUse(Norm(gate="silu", gate_first=True, group_size=80, rounds=_LLAMA)),
    "l2": NormUse(Norm(kind="l2"), weight_axes=0),
    "l2-stepwise": NormUse(Norm(kind="l2", rounds=_STEPWISE), weight_axes=0),
    "l2-divided": NormUse(Norm(kind="l2", rounds=_STEPWISE, divide=True), weight_axes=0),
    "l2-floor": NormUse(Norm(kind="l2_floor"), weight_axes=0),
    "layer": NormUse(Norm(kind="layer", eps=1e-5), bias=True),
    "layer-unbiased": NormUse(Norm(kind="layer", eps=1e-5)),
    "layer-weightless": NormUse(Norm(kind="layer", eps=1e-5), weight_axes=0),
    "layer-offset": NormUse(Norm(kind="layer", weight_offset=1, rounds=("gain",)), bias=True),
}

# The residual has x's type, unless the name says float32.
ADD_NORMS = {
    "rounded": NORMS["llama"],
    "clamped": NormUse(Norm(residual="clamped")),
    "unrounded": NormUse(Norm(rounds=_LLAMA, residual="unrounded")),
    "float32-residual": NORMS["gemma"],
    "layer": NORMS["layer"],
}

GLUS = {
    "silu": Glu(),
    "silu-stepwise": Glu(casts="stepwise"),
    "gelu": Glu(activation="gelu"),
    "gelu-tanh": Glu(activation="gelu_tanh", casts="stepwise"),
    "relu": Glu(activation="relu"),
    "sigmoid": Glu(activation="sigmoid"),
    "limited": Glu(limit=10),
    "limited-after": Glu(limit=6.9, limit_after=True, casts="stepwise"),
    "gpt-oss": Glu(activation="swish", alpha=1.702, limit=7, up_offset=1, casts="stepwise"),
    "softcapped": Glu(activation="swish", gate_softcap=4, up_softcap=25),
    "sparse": Glu(activation="gelu_tanh", sparsity=1.644853, casts="stepwise"),
    "relu2": Glu(activation="relu2"),
    "xielu": Glu(activation="xielu", xielu=(0.8, 0.8, 0.5, -1e-6), casts="stepwise"),
}
UNGATED = ("relu2", "xielu")

# Gemma 2's two caps. The subject is also the `casts` of its cases.
SOFTCAPS = {"once": 50.0, "stepwise": 30.0}

# Where the name ends in "residual", the cases add the scaled x to a residual.
SCALES = {
    "minicpm-residual": Scale(1.4 / math.sqrt(40)),
    "minicpm-logits": Scale(9, divide=True),
    "plain-residual": Scale(1),
    "gemma-embedding": Scale(math.sqrt(3072), rounded=True),
    "granite-embedding": Scale(12),
    "cohere-logits": Scale(0.0625),
    "attention": Scale(1 / math.sqrt(128)),
}


class RouterUse(NamedTuple):
    """A `Router`, and the arrays that go with it."""

    router: Router
    bias: bool = False
    expert_scale: bool = False


_DEEPSEEK_V3 = Router(
    experts=256,
    top_k=8,
    score="sigmoid",
    groups=8,
    top_groups=4,
    normalize=True,
    eps=1e-20,
    scale=2.5,
)
_DEEPSEEK_V2 = Router(
    experts=160, top_k=6, groups=8, top_groups=3, group_rank="max", zero_dropped=True, scale=16
)
_DEEPSEEK_V4 = Router(
    experts=384, top_k=6, score="sqrt_softplus", normalize=True, eps=1e-20, scale=1.5
)
_SIGMOID = Router(experts=32, top_k=4, score="sigmoid", normalize=True)

ROUTERS = {
    "mixtral": RouterUse(Router(experts=8, top_k=2, normalize=True)),
    "qwen3": RouterUse(Router(experts=128, top_k=8, normalize=True)),
    "olmoe": RouterUse(Router(experts=64, top_k=8)),
    "gpt-oss": RouterUse(Router(experts=32, top_k=4, choose_first=True)),
    "ernie": RouterUse(Router(experts=64, top_k=6, normalize=True, floor=1e-12), bias=True),
    "gemma4": RouterUse(Router(experts=128, top_k=8, normalize=True), expert_scale=True),
    "deepseek-v2": RouterUse(_DEEPSEEK_V2),
    "deepseek-v3": RouterUse(_DEEPSEEK_V3, bias=True),
    "zero-masked": RouterUse(replace(_DEEPSEEK_V3, zero_dropped=True), bias=True),
    "deepseek-v4": RouterUse(_DEEPSEEK_V4, bias=True),
    "hashed": RouterUse(replace(_DEEPSEEK_V4, hashed=True)),
    "lfm2": RouterUse(replace(_SIGMOID, eps=1e-6), bias=True),
    "floored": RouterUse(replace(_SIGMOID, floor=2**-14)),
    "softcapped": RouterUse(replace(_SIGMOID, logit_scale=0.7, softcap=5), bias=True),
    "llama4": RouterUse(Router(experts=16, top_k=1, score="sigmoid", choose_first=True)),
    "kolibri": RouterUse(replace(_SIGMOID, choose_first=True), bias=True),
    "sparsemixer": RouterUse(Router(experts=16, top_k=2, score="sparsemixer", jitter=0.01)),
    "switch": RouterUse(Router(experts=8, top_k=1, capacity=4)),
    "nllb": RouterUse(Router(experts=8, top_k=2, capacity=7, normalize=True, floor=2**-23)),
}
