"""The kernels compile for every supported generation, which needs no GPU."""

import itertools

import pytest
from support.cuda_builds import ARCHITECTURES, assert_compiles
from support.helpers import FORMATS

import qref
from qref.numerics import FLOATS
from qref_cuda.ops.dequantize import decoding_kernel
from qref_cuda.runtime import compiler


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.slow
def test_decoding_compiles(format):
    regular = itertools.cycle((True, False))
    for arch, dtype in zip(ARCHITECTURES, itertools.cycle(format.output_dtypes)):
        kernel = decoding_kernel(format, dtype, next(regular))
        assert_compiles(kernel, arch)


def test_a_second_compilation_comes_from_the_disk(monkeypatch):
    kernel = decoding_kernel(FORMATS[0], FLOATS[0], regular=True)
    first = compiler.compile_kernel(kernel, 75, ptx=True)
    assert b".target sm_75" in first
    monkeypatch.delattr(compiler, "_run_nvrtc")
    assert compiler.compile_kernel(kernel, 75, ptx=True) == first


def test_a_format_without_a_decoder_is_named():
    kernel = compiler.Kernel("ops/dequantize/rows.cu", "dequantize", ("Q9_9", "f32", 1, True))
    with pytest.raises(qref.QrefError, match="Q9_9"):
        compiler.compile_kernel(kernel, 75)
