"""Mistakes that real runtimes have made in scaling, and in the types around an MLP."""

from typing import Any

from qref.config import Glu, Scale
from qref.conformance.case import Misreading, Mistake
from qref.numerics import FLOAT16, Array, cast
from qref.ops.activation import glu, scale


def _product_in_float16(gate: Array, up: Array | None, convention: Glu, **options: Any) -> Array:
    out = glu(gate, up, convention, **options)
    return cast(cast(out, FLOAT16), out.dtype) if gate.dtype == FLOAT16 else out


def _residual_in_float16(x: Array, factor: Scale, **options: Any) -> Array:
    out = scale(x, factor, **options)
    return cast(cast(out, FLOAT16), out.dtype) if x.dtype == FLOAT16 else out


MISTAKES = (
    Mistake(
        "mlp-output-f16",
        wrong="The MLP's output and the residual pass through float16 on their way to float32.",
        symptom="One element overflows, and the next norm turns its row into zeros and one NaN.",
        fix="Keep the MLP's output and the residual in float32.",
        source="https://github.com/turboderp-org/exllamav3/issues/52",
        subjects=("silu", "gelu-tanh", "minicpm-residual", "plain-residual"),
        kernels={"glu": _product_in_float16, "scale": _residual_in_float16},
    ),
    Mistake(
        "depth-and-logit-scale-ignored",
        wrong="MiniCPM is run as Llama: block outputs join the residual unscaled, as do logits.",
        symptom="Updates are 4.5 times too large. Unscaled logits still pick the same token.",
        fix="Scale each block's output by scale_depth / √layers, and divide the logits by "
        "hidden_size / dim_model_base.",
        source="https://github.com/turboderp-org/exllamav2/issues/479",
        subjects=("minicpm-residual", "minicpm-logits"),
        kernels={"scale": Misreading(scale, "factor", lambda factor: Scale(1))},
    ),
)
