"""Other conventions of `norm` and `add_norm`."""

from collections.abc import Iterator
from dataclasses import replace

from qref.conformance.alternatives.changes import Change, changed
from qref.conformance.case import Alternative, Call

_NORM_CHANGES: tuple[Change, ...] = (
    ("the 1+w norm", "weight_offset", 1.0),
    ("the norm whose gain is w itself", "weight_offset", 0.0),
    ("the RMS norm", "kind", "rms"),
    ("the layer norm, which subtracts the mean", "kind", "layer"),
    ("the L2 norm, which does not divide by the width", "kind", "l2"),
    ("the L2 norm that has eps as a floor", "kind", "l2_floor"),
    ("one norm over the whole row", "group_size", None),
    ("the gate before the norm", "gate_first", True),
    ("the gate after the norm", "gate_first", False),
    ("a SiLU gate", "gate", "silu"),
    ("a sigmoid gate", "gate", "sigmoid"),
    ("the weight before the norm", "weight_first", True),
    ("the weight after the norm", "weight_first", False),
    ("rounding of the result alone", "rounds", ()),
    ("Llama's rounding, before the weight", "rounds", ("normalized",)),
    ("rounding of 1+w before it is used", "rounds", ("gain",)),
    ("rounding of the reciprocal root", "rounds", ("scale",)),
    ("division by the root", "divide", True),
    ("multiplication by the reciprocal root", "divide", False),
    ("the norm of the rounded sum", "residual", "rounded"),
    ("the norm of the sum before it is rounded", "residual", "unrounded"),
    ("a sum clamped to the largest finite value", "residual", "clamped"),
    *(("another eps", "eps", eps) for eps in (1e-5, 1e-6, 0.0)),
)


def norm_alternatives(call: Call) -> Iterator[Alternative]:
    yield from changed(call, "norm", _NORM_CHANGES)
    weight, bias = call.inputs["weight"], call.options.get("bias")
    if bias is not None:
        yield Alternative("the norm without a bias", call.having(bias=None))
    elif weight is not None:
        plain = replace(call.inputs["norm"], weight_offset=0, weight_first=False)
        yield Alternative("the norm without a weight", call.having(weight=None, norm=plain))
        if weight.ndim > 1:
            yield Alternative("the first head's weight for all", call.having(weight=weight[0]))
