"""tests/holes.py lists exactly what the backends cannot decode, and they say so themselves."""

import pytest
from holes import is_hole

import qref
import qref_cuda.formats
import qref_triton.formats
from qref.conformance import select_cases
from qref.formats import CACHE_FORMATS, all_formats

BACKENDS = [qref_cuda, qref_triton]
FORMATS = [*all_formats(), *CACHE_FORMATS]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_list_is_the_truth(backend):
    lacking = [format for format in FORMATS if not backend.formats.has_decoder(format)]
    assert lacking == [format for format in FORMATS if is_hole(format)]


@pytest.mark.parametrize("format", list(filter(is_hole, FORMATS)), ids=str)
def test_a_hole_is_refused_by_name(format):
    (case,) = select_cases(f"dequantize/{format}/float32/one-block")
    for backend in BACKENDS:
        with pytest.raises(qref.UnsupportedError, match=f"no decoder for {format}"):
            backend.prepare(case.build().inputs["w"])
