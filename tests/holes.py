"""The formats that the reference decodes and the backends do not. This is the only such list.

tests/formats/test_holes.py holds it to what the backends say, in both directions.
"""

from fnmatch import fnmatchcase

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
    "marlin*",
    "matmulnbits*",
    "mlx*",
    "modelopt.*",
    "ocp.*",
]


def is_hole(name):
    return any(fnmatchcase(str(name), pattern) for pattern in HOLES)
