"""From a weight and its layer's activations to packed bytes. See `spec/calibration.md`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qref.arguments.arrays import float_dtype
from qref.arguments.quantize import require_finite
from qref.encoders.calibrated.exl2 import encode_exl2
from qref.encoders.calibrated.exl3 import encode_exl3
from qref.encoders.calibrated.gptq import encode_gptq
from qref.encoders.calibrated.hessian import Hessian, normalized
from qref.errors import QrefError
from qref.formats import Format, LayerFormat, QTensor, find_format, pack
from qref.formats.exl2 import Exl2
from qref.numerics import Array

_ENCODERS: dict[str, Callable[..., dict[str, Array]]] = {
    "gptq": encode_gptq,
    "exl2": encode_exl2,
    "exl3": encode_exl3,
}


def quantize_calibrated(
    x: Array,
    format: str | Format,
    hessian: Hessian | Array,
    *,
    damping: float | None = None,
    symmetric: bool = False,
) -> QTensor:
    """Encode the weight `x` [N, K] so that its outputs on the calibration data change least.

    `format` is a GPTQ, EXL2 or EXL3 format, or an EXL2 setting such as "0.1:3b_64g/0.9:2b_64g".
    `hessian` is a `Hessian`, or any multiple of XᵀX. `damping` is a share of its mean diagonal,
    and defaults to the producer's. `symmetric` puts GPTQ's zeros mid-range, as Marlin needs.

    The bytes depend on BLAS and LAPACK, so they may differ from one machine to the next.
    """
    _check_weight(x)
    is_setting = isinstance(format, str) and ":" in format
    format = Exl2.from_setting(str(format), x.shape[1]) if is_setting else find_format(format)
    if not isinstance(format, LayerFormat) or format.family not in _ENCODERS:
        raise QrefError(f"{format} has no calibrated encoder: those are {', '.join(_ENCODERS)}")
    format.checked_parts(x.shape)
    options: dict[str, Any] = {}
    if damping is not None:
        if not isinstance(damping, int | float | np.floating) or not 0 <= damping <= 1e6:
            raise QrefError(f"damping must be a number from 0 to 10^6, not {damping!r}")
        options["damping"] = damping
    if symmetric:
        if format.family != "gptq":
            raise QrefError(f"symmetric is a choice in gptq alone, not in {format}")
        options["symmetric"] = True
    weights, matrix = np.array(x.T, np.float64, order="C"), normalized(hessian, x.shape[1])
    return pack(format, x.shape, _ENCODERS[format.family](weights, format, matrix, **options))


def _check_weight(x: Array) -> None:
    if not isinstance(x, np.ndarray):
        raise QrefError(f"x must be a NumPy array, not {type(x).__name__}")
    float_dtype("x", x.dtype)
    if x.ndim != 2 or not x.size:
        raise QrefError(f"x must be a matrix [out, in] with weights in it, not {list(x.shape)}")
    require_finite(x)
