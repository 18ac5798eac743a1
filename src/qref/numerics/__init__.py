"""Everything that hardware leaves open, fixed once. `spec/numerics.md` is the normative text."""

from qref.numerics.casts import cast
from qref.numerics.dots import dot
from qref.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, Array, as_dtype, bits_of
from qref.numerics.exponentials import erf, exp, exp2, expm1, sigmoid, tanh
from qref.numerics.fused import fma
from qref.numerics.logarithm import log
from qref.numerics.probe import behaves_like, probe_operands
from qref.numerics.special import maximum, quiet_nan, unify_nans
from qref.numerics.sums import pairwise_sum
from qref.numerics.tensor_cores import TENSOR_CORES, TensorCore
from qref.numerics.trigonometry import cos, sin, sincos

__all__ = [
    "BFLOAT16",
    "FLOAT16",
    "FLOAT32",
    "FLOATS",
    "TENSOR_CORES",
    "Array",
    "TensorCore",
    "as_dtype",
    "behaves_like",
    "bits_of",
    "cast",
    "cos",
    "dot",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "fma",
    "log",
    "maximum",
    "pairwise_sum",
    "probe_operands",
    "quiet_nan",
    "sigmoid",
    "sin",
    "sincos",
    "tanh",
    "unify_nans",
]
