"""The formats that the reference decodes and the backends do not. This is the only such list.

tests/formats/test_holes.py holds it to what the backends say, in both directions.
"""

from fnmatch import fnmatchcase

HOLES = [
    "awq*",
    "exl2*",
    "exl3*",
    "gptq*",
    "marlin*",
]


def is_hole(name):
    return any(fnmatchcase(str(name), pattern) for pattern in HOLES)
