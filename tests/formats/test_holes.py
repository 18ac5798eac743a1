"""tests/holes.py lists exactly what the backends cannot decode, and they say so themselves."""

import pytest
from holes import is_hole

import qref
import qref_cuda.formats
import qref_triton.formats
from qref.conformance import select_cases
from qref.formats import CACHE_FORMATS, all_formats

BACKENDS = {"cuda": qref_cuda, "triton": qref_triton}
FORMATS = [*all_formats(), *CACHE_FORMATS]


@pytest.mark.parametrize("name", BACKENDS)
def test_the_list_is_the_truth(name):
    lacking = [format for format in FORMATS if not BACKENDS[name].formats.has_decoder(format)]
    assert lacking == [format for format in FORMATS if is_hole(format, name)]


@pytest.mark.parametrize(
    ("name", "format"),
    [(name, format) for name in BACKENDS for format in FORMATS if is_hole(format, name)],
    ids=str,
)
def test_a_hole_is_refused_by_name(name, format):
    (case,) = select_cases(f"dequantize/{format}/float32/one-block")
    with pytest.raises(qref.UnsupportedError, match=f"no decoder for {format}"):
        BACKENDS[name].prepare(case.build().inputs["w"])
