"""Everything that hardware leaves open, fixed once. `spec/numerics.md` is the normative text."""

from qref.numerics.casts import cast
from qref.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, Array, as_dtype, bits_of
from qref.numerics.special import maximum, quiet_nan, unify_nans

__all__ = [
    "BFLOAT16",
    "FLOAT16",
    "FLOAT32",
    "FLOATS",
    "Array",
    "as_dtype",
    "bits_of",
    "cast",
    "maximum",
    "quiet_nan",
    "unify_nans",
]
