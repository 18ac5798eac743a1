"""No format lacks a decoder in either backend, and one that did would be refused by name."""

from dataclasses import replace

import pytest
from support.helpers import random_tensor

import qref
import qref_cuda.formats
import qref_triton.formats
from qref.formats import CACHE_FORMATS, all_formats

EACH_BACKEND = pytest.mark.parametrize("library", [qref_cuda, qref_triton], ids=["cuda", "triton"])


@EACH_BACKEND
def test_every_format_has_a_decoder(library):
    formats = [*all_formats(), *CACHE_FORMATS]
    assert [format for format in formats if not library.formats.has_decoder(format)] == []


@EACH_BACKEND
def test_a_format_without_one_is_refused_by_name(library):
    w = random_tensor("q4_0", (1, 32))
    unknown = qref.QTensor(replace(w.format, name="q9_9"), w.shape, w.parts)
    with pytest.raises(qref.UnsupportedError, match="no decoder for q9_9"):
        library.prepare(unknown)
