"""Which conformance cases a backend must run."""

from qref.arguments.one_pass import is_one_pass
from qref.formats import find_format


def is_excused(case):
    """An encoder that searches is the reference's alone."""
    if case.operation.name != "quantize" or case.subject == "kv.ggml":
        return False
    return case.variant == "weighted" or not is_one_pass(find_format(case.subject), case.variant)
