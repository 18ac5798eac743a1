"""The formats that the reference decodes and the backends do not. This is the only such list.

tests/formats/test_holes.py holds it to what the backends say, in both directions.
"""

from fnmatch import fnmatchcase

from qref.arguments.one_pass import is_one_pass
from qref.formats import find_format

HOLES = [
    "aqlm*",
    "awq*",
    "bitnet*",
    "bnb*",
    "ct.*",
    "exl2*",
    "exl3*",
    "fp8*",
    "gptq*",
    "hqq*",
    "ik.*",
    "kv.e*",
    "marlin*",
    "matmulnbits*",
    "mlx*",
    "modelopt.*",
    "ocp.*",
]


def is_hole(name):
    return any(fnmatchcase(str(name), pattern) for pattern in HOLES)


def is_excused(case):
    """Whether the backends need not run it. An encoder that searches is the reference's alone."""
    if case.operation.name != "quantize":
        return is_hole(case.subject)
    if case.subject == "kv.ggml":
        return False
    return case.variant == "weighted" or not is_one_pass(find_format(case.subject), case.variant)
