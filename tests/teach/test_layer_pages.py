"""The arithmetic on each family's page gives the reference's bytes."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_bytes

import qref
from qref.conformance import layer_inputs
from qref.conformance.generator import Generator
from qref.formats import layer_formats
from qref.formats.options import options_of
from qref.numerics import bits_of, cast, unify_nans

PAGES = Path(__file__).parents[2] / "spec" / "formats"


def stream(words, first, count):
    whole = int.from_bytes(np.ascontiguousarray(bits_of(words)).tobytes(), "little")
    return whole >> first & (2**count - 1)


class Stored:
    """A part whose single elements are Python integers or float32, as the notation has them."""

    def __init__(self, array):
        self.array = array

    def __getitem__(self, index):
        found = np.asarray(self.array[index])
        if found.ndim:
            return found
        return int(found) if found.dtype.kind in "iu" else cast(found, np.float32)[()]


def notation(w, dtype, page):
    """What spec/formats/README.md defines."""
    options = {name: getattr(w.format, name) for name in options_of(w.format)}
    link = re.search(r"`table`\s+is\s+\[.*\]\((.*)\)", page)
    return {
        **options,
        **{name.replace(".", "_"): Stored(part) for name, part in w.parts.items()},
        "width": options.get("bits"),
        "N": w.shape[0],
        "K": w.shape[1],
        "dtype": dtype.name,
        "bits": lambda x, first, count: x >> first & (2**count - 1),
        "stream": stream,
        "rounded": lambda x, type: cast(cast(np.asarray(x), type), np.float32)[()],
        "float64": np.float64,
        "ldexp": lambda mantissa, exponent: np.float32(math.ldexp(mantissa, exponent)),
        "float16_from_bits": lambda x: np.float32(np.uint16(x).view(np.float16)),
        "infinity": math.inf,
        "NaN": math.nan,
        "table": link and np.loadtxt(PAGES / link[1], np.float32, ndmin=2),
    }


# An element of a rotated weight is made from a whole tile, so its family tests its own page.
@pytest.mark.parametrize("format", [f for f in layer_formats() if not f.rotates], ids=str)
@pytest.mark.parametrize("fill", [layer_inputs.ordinary, layer_inputs.wide])
def test_the_arithmetic_on_the_page_gives_the_references_bytes(format, fill):
    page = (PAGES / f"{format.page}.md").read_text("utf-8")
    heading = rf"# (?:\S+, )*{re.escape(format.family)}(?:, \S+)*\n"
    lines = compile(re.search(rf"```text\n{heading}(.*?)```", page, re.DOTALL)[1], "page", "exec")
    generator = Generator(format.name)
    w = layer_inputs.layer_tensor(format, generator, (133, 333), fill)
    outputs, inputs = (generator.integers(0, size, 300) for size in w.shape)
    for dtype in format.output_dtypes:
        names, values = notation(w, dtype, page), []
        with np.errstate(all="ignore"):
            for n, k in zip(outputs.tolist(), inputs.tolist(), strict=True):
                exec(lines, scope := {**names, "n": n, "k": k})
                values.append(scope["value"])
            actual = unify_nans(cast(np.array(values, np.float64), dtype))
        assert_same_bytes(actual, qref.dequantize(w, dtype)[outputs, inputs])
