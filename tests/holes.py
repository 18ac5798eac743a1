"""The formats that the reference decodes and a backend does not. This is the only such list.

tests/formats/test_holes.py holds it to what the backends say, in both directions.
"""

from fnmatch import fnmatchcase

from qref.arguments.one_pass import is_one_pass
from qref.formats import find_format

HOLES = {
    "cuda": [],
    "triton": [],
}


def is_hole(name, backend=None):
    """In the backend of that name, or else in any."""
    patterns = (pattern for each in ([backend] if backend else HOLES) for pattern in HOLES[each])
    return any(fnmatchcase(str(name), pattern) for pattern in patterns)


def is_excused(case, backend=None):
    """Whether a backend need not run it. An encoder that searches is the reference's alone."""
    if case.operation.name != "quantize":
        return is_hole(case.subject, backend)
    if case.subject == "kv.ggml":
        return False
    return case.variant == "weighted" or not is_one_pass(find_format(case.subject), case.variant)
