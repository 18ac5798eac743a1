"""The CUDA encoders and cache decoders without a GPU: built for the host, and compiled by NVRTC."""

import itertools

import numpy as np
import pytest
from support.backend_cases import is_excused
from support.cuda_builds import ARCHITECTURES, assert_compiles
from support.helpers import activations, assert_exact_instructions, assert_same_bytes

import qref
import qref_cuda
from qref.arguments.attention import plan_attention
from qref.arguments.one_pass import checked_result, plan_quantize
from qref.conformance import select_cases
from qref.formats import CACHE_FORMATS, find_format
from qref.launch import Device
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, FLOATS, cast
from qref_cuda.ops.attention.ladder import rung_for
from qref_cuda.ops.dequantize import cache_kernel
from qref_cuda.ops.quantize import CLEARING_KERNEL, encoding_kernel, peaks_kernel
from qref_cuda.ops.quantize.encoders import encoder_for
from qref_cuda.runtime.arrays import Stream, allocate, upload
from qref_cuda.runtime.compiler import compile_kernel

# One of each kind of encoder, with the dtype of x.
ENCODERS = [
    ("q8_1", "ggml", FLOAT32),
    ("q5_1", "ggml", FLOAT32),
    ("iq4_nl", "ggml-cache", FLOAT32),
    ("fp8-1x32", "transformers", FLOAT32),
    ("fp8-1x32-ue8m0", "transformers", FLOAT32),
    ("fp8-3x7-f16", "compressed-tensors", BFLOAT16),
    ("ocp.mxfp8-e5m2-swizzled", "torchao-rceil", FLOAT32),
    ("ocp.mxfp4", "compressed-tensors", FLOAT16),
    ("modelopt.nvfp4-swizzled", "modelopt", FLOAT32),
    ("ct.nvfp4", "compressed-tensors", FLOAT16),
    ("kv.e4m3", "vllm", FLOAT16),
    ("kv.exl2_q4", "exllama", BFLOAT16),
    ("kv.exl3_q7", "exllama", FLOAT32),
]


@pytest.fixture
def cuda(gpu_on_host, monkeypatch):
    gpu_on_host.install(monkeypatch)
    return qref_cuda


def downloaded(w):
    return qref.QTensor(w.format, w.shape, {name: part.numpy() for name, part in w.parts.items()})


def assert_same_parts(actual, expected):
    assert list(actual.parts) == list(expected.parts)
    for name, part in expected.parts.items():
        assert_same_bytes(actual.parts[name], part)


@pytest.mark.parametrize(
    "pattern",
    [
        "*/*/ties",
        "[qg]*/*/zeros",
        "ocp.mxfp4/*/zeros",
        "*.nvfp4/*/zeros",
        "*/*/scale-edges",
        "*nvfp4*/*/three-axes",
        "fp8-128x128/*/ragged",
        "kv.ggml/*/vanishing",
        "kv.*/float16/non-finite",
        "kv.e*/*/near-ties",
    ],
)
def test_cases_of_the_suite(cuda, pattern):
    pairs = []
    for case in itertools.filterfalse(is_excused, select_cases(f"quantize/{pattern}")):
        call = case.build()
        x, format = call.inputs.values()
        pairs.append((cuda.quantize(upload(x), format, **call.options), call.to(qref.quantize)))
    assert pairs
    for actual, expected in pairs:
        assert_same_parts(downloaded(actual), expected)


def test_every_magnitude_gives_the_references_bytes_or_its_refusal(cuda):
    exponents, results = [*range(-149, -110, 3), *range(-27, 28, 3), 126, 128], []
    values = cast(activations((2, 1, 64)), FLOAT32)
    for (format, rule, dtype), exponent in itertools.product(ENCODERS, exponents):
        with np.errstate(over="ignore"):
            x = cast(np.ldexp(values / np.abs(values).max(), exponent), dtype)
        results.append((x, rule, cuda.quantize(upload(x), format, rule=rule)))
    for x, rule, w in results:
        try:
            expected = qref.quantize(x, w.format, rule=rule)
        except qref.QrefError:
            with pytest.raises(qref.QrefError, match="a scale overflows"):
                checked_result(np.zeros_like(x), downloaded(w))
        else:
            assert_same_parts(checked_result(x, downloaded(w)), expected)


def test_a_host_result_is_refused_as_by_the_reference(cuda):
    x = activations((2, 32), FLOAT32)
    assert_same_parts(cuda.quantize(x, "q8_1"), qref.quantize(x, "q8_1"))
    x[1, 3] = np.inf
    with pytest.raises(qref.QrefError, match=r"x\[1, 3\] is inf"):
        cuda.quantize(x, "q8_1")


def test_an_unaligned_stretch_of_a_cache_is_filled(cuda):
    x, whole = activations((41, 32), FLOAT32), allocate((42, 36), np.dtype("u1"), Stream())
    stretch = qref_cuda.DeviceArray(whole.address + 36, (41, 36), whole.dtype)
    cuda.quantize(x, "q8_1", out=qref.QTensor("q8_1", x.shape, {"data": stretch}))
    assert_same_bytes(whole.numpy()[1:], qref.quantize(x, "q8_1").parts["data"])
    assert (whole.numpy()[0] == 0xFF).all()


def test_decoding_and_gathering_caches(cuda):
    ids, pairs = np.array([6, -1, 0, 7], np.int32), []
    for format, dtype in zip(CACHE_FORMATS, itertools.cycle(FLOATS)):
        for name in ("every-code", "ragged") + ("awkward-scales",) * (format.block_size > 1):
            (case,) = select_cases(f"dequantize/{format}/{dtype}/{name}")
            w = case.build().inputs["w"]
            pairs.append((cuda.dequantize(cuda.prepare(w), dtype), qref.dequantize(w, dtype)))
            if name == "ragged":
                expected = qref.gather(w, ids % w.rows, dtype)
                expected[[1, 3]] = np.nan
                pairs.append((cuda.gather(w, upload(ids), dtype), expected))
    for actual, expected in pairs:
        assert_same_bytes(actual.numpy(), expected)


def test_a_cache_is_no_weight(cuda):
    x = activations((2, 64))
    with pytest.raises(qref.UnsupportedError, match=r"kv\.e4m3"):
        cuda.matmul(x, qref.quantize(x, "kv.e4m3"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "arch"), list(zip(ENCODERS, itertools.cycle(ARCHITECTURES))), ids=str
)
def test_encoding_compiles(encoder, arch):
    format, rule, dtype = encoder
    encoder = encoder_for(plan_quantize(np.empty((2, 64), dtype), format, rule=rule))
    regular = encoder.block_size > 1
    kernels = [encoding_kernel(encoder, dtype, regular)]
    if encoder.needs_peaks:
        kernels += peaks_kernel(encoder, dtype, regular), CLEARING_KERNEL
    if find_format(format) in CACHE_FORMATS:
        kernels.append(cache_kernel(find_format(format), dtype, regular))
    for kernel in kernels:
        assert_compiles(kernel, arch)
    assert_exact_instructions(compile_kernel(kernels[0], arch, ptx=True).decode())


@pytest.mark.parametrize(
    ("arch", "arithmetic", "formats"),
    [(75, "sm75", ("kv.exl2_q8", "kv.exl3_q7")), (90, "ieee", ("kv.e4m3", "kv.exl2_fp8"))],
)
def test_attention_over_caches_compiles(arch, arithmetic, formats):
    q = activations((1, 1, 64))
    plan = plan_attention(q, *(qref.quantize(q, name) for name in formats), arithmetic=arithmetic)
    kernel = rung_for(plan, Device.of_arch(f"sm_{arch}")).kernel(plan)
    assert_compiles(kernel, arch)
