"""Formats that the CUDA backend repacks, through its own host code and kernels.

Each test runs on a GPU if there is one, and in any case with the kernels built for the host.
"""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support.cuda_builds import ARCHITECTURES, assert_compiles
from support.helpers import activations, assert_same_bytes, random_tensor, weights

import qref
import qref_cuda
from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import any_bits, layer_tensor, wide
from qref.formats import LayerFormat, find_format, layer_formats, row_formats
from qref.formats.bnb import BnbInt8
from qref.launch import Device
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32
from qref_cuda.formats.layers.decoder import Reads, describe
from qref_cuda.ops.weights import Repacked
from qref_cuda.runtime.arrays import upload

# Options that no listed format has, and that take other branches of a decoder.
UNLISTED = [
    "gptq-8bit-g48-v1carry-act",
    "gptq-4bit-g24-act",
    "marlin-8bit-g64",
    "ct.packed-7bit-g64-zp",
    "ct.packed-1bit",
    "ocp.mxfp8-e5m2-swizzled",
    "ct.nvfp4-elementfirst",
    "hqq-8bit",
    "aqlm-2book-6bit-g4-o2",
    "matmulnbits-8bit-g32",
    "exl3-6bit-mcg-unfused",
    "exl3_trellis-5bit-3inst",
]
IK = [format for format in row_formats() if format.name.startswith("ik.")]
FORMATS = [*IK, *layer_formats(), *map(find_format, UNLISTED)]
TRANSFORMED = ["gptq-4bit-g32-act", "exl3-3bit-mcg"]


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def cuda(request, monkeypatch):
    if request.param == "host":
        request.getfixturevalue("gpu_on_host").install(monkeypatch)
    return qref_cuda


def tensor(format, shape, fill=None, seed=0):
    format = find_format(format)
    if isinstance(format, LayerFormat):
        return layer_tensor(format, Generator(f"{format} {seed}"), shape, fill)
    return (weights if fill is None else random_tensor)(format, shape, seed)


def uploaded(w):
    """On the device, and still as its producer stored it."""
    return qref.QTensor(w.format, w.shape, {name: upload(part) for name, part in w.parts.items()})


def assert_all_same(pairs):
    for actual, expected in pairs:
        assert_same_bytes(actual.numpy(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_values_and_int8_terms(cuda, format):
    half = BFLOAT16 if getattr(format, "scale_type", "") == "bf16" else FLOAT16
    rotates, pairs = getattr(format, "rotates", False), []
    for fill, dtype in ((any_bits, FLOAT32), (wide, half)):
        w = tensor(format, (2, 40, 128 if rotates else 512), fill)
        pairs.append((cuda.dequantize(cuda.prepare(w), dtype), qref.dequantize(w, dtype)))
    if isinstance(format, LayerFormat) and not rotates:
        w = tensor(format, (133, 77), wide)
        pairs.append((cuda.dequantize(uploaded(w), half), qref.dequantize(w, half)))
    if format.int8_group:
        w = tensor(format, (5, 512))
        x, options = activations((1, w.width)), {"arithmetic": "int8", "dtype": FLOAT32}
        pairs.append((cuda.matmul(x, uploaded(w), **options), qref.matmul(x, w, **options)))
    assert_all_same(pairs)


@pytest.mark.parametrize("name", ["ct.nvfp4", "ct.nvfp4-elementfirst"])
def test_every_nvfp4_scale_and_code_under_awkward_divisors(cuda, name):
    """Under the last two edges, a reciprocal that is subnormal would misround some quotient."""
    edges = [0, 1, 0x7FFFFF, 0x800000, 0x217FFFFF, 0x21800000, 0x3FFFFFFF, 0x7F800000, 0x7FC00000]
    edges += [0x7F7FFFFF, 0x7F56F862, 0x7EE04719]
    bits = np.r_[edges, np.random.default_rng(0).integers(0, 2**31, 52)].astype(np.uint32)
    divisors = np.r_[bits, bits | 2**31].view(np.float32)
    codes = np.frombuffer(bytes.fromhex("1032547698badcfe"), np.uint8)
    scales = np.arange(256, dtype=np.uint8).view(find_format("f8_e4m3").dtype)
    parts = {
        "weight_packed": np.tile(codes, (len(divisors), 1, 256)),
        "weight_scale": np.tile(scales, (len(divisors), 1, 1)),
        "weight_global_scale": divisors,
    }
    w = qref.QTensor(name, (len(divisors), 1, 4096), parts)
    assert_all_same([(cuda.dequantize(cuda.prepare(w)), qref.dequantize(w))])


@pytest.mark.parametrize("width", [96, 2880, 384])
@pytest.mark.parametrize("name", ["ct.packed-7bit-g64-zp", "ct.nvfp4"])
def test_widths_that_take_shorter_blocks(cuda, name, width):
    w = tensor(name, (3, width))
    prepared, x = cuda.prepare(w), activations((2, width))
    assert isinstance(prepared, Repacked)
    assert cuda.prepare(prepared) is prepared
    int8 = {"arithmetic": "int8", "dtype": FLOAT32}
    assert_all_same(
        [
            (cuda.dequantize(prepared), qref.dequantize(w)),
            (cuda.matmul(x, prepared, **int8), qref.matmul(x, w, **int8)),
        ]
    )


@pytest.mark.parametrize("name", [*TRANSFORMED, "aqlm-2book-8bit", "ik.iq2_ks"])
def test_gathering_gives_nan_for_a_bad_id(cuda, name):
    w = tensor(name, (133, 256))
    ids = np.array([132, -1, 7, w.rows], np.int32)
    expected = qref.gather(w, ids % w.rows, FLOAT16)
    expected[[1, 3]] = np.nan
    on_device = (cuda.prepare(w), uploaded(w))
    assert_all_same([(cuda.gather(each, upload(ids), FLOAT16), expected) for each in on_device])


def test_a_reordered_row_longer_than_shared_memory(cuda):
    w = tensor("exl2-3b64x1_2b16", (2, 8192 + 96))
    assert_same_bytes(cuda.dequantize(cuda.prepare(w)).numpy(), qref.dequantize(w))


def test_a_fused_batched_product_of_every_kind_of_weight(cuda, monkeypatch):
    names = [*TRANSFORMED, "gptq-4bit-g24-act", "hqq-4bit", "q8_0"]
    fused = [tensor(name, (2, 8, 160)) for name in names]
    x, bias = activations((2, 3, 160)), activations((sum(w.shape[1] for w in fused),), FLOAT32)
    options = {"bias": bias, "compute_dtype": FLOAT16}
    expected = qref.matmul(x, fused, **options)
    size = cuda.matmul_workspace(x, fused, **options)
    workspace = qref_cuda.runtime.arrays.allocate((size,), np.dtype("u1"), upload(x).stream)
    multiply = partial(cuda.matmul, upload(x), **options, workspace=workspace)
    pairs = [(multiply(each), expected) for each in (fused, list(map(cuda.prepare, fused)))]
    monkeypatch.setattr(qref_cuda.ops.matmul, "rows_per_slice", lambda *_: 2)
    assert_all_same([*pairs, (multiply(fused), expected)])


@pytest.mark.parametrize("name", TRANSFORMED)
def test_each_expert_has_its_own_transforms(cuda, name):
    def bank(*stack):
        shapes = {"gate": (64, 96), "up": (64, 96), "down": (96, 64)}
        parts = {each: tensor(name, (*stack, *shape), seed=each) for each, shape in shapes.items()}
        return qref.ExpertBank(**parts, down_bias=activations((*stack, 96)))

    routed, shared = bank(3), bank()
    prepared, pairs = cuda.prepare(routed), []
    for tokens in (1, 4):  # a tile for each pair, and then pairs grouped by expert
        x, factors = activations((tokens, 96), FLOAT32), activations((tokens, 2), FLOAT32)
        ids = (np.arange(2 * tokens).reshape(tokens, 2) + 2) % 3
        expected = qref.experts(x, ids, factors, routed, shared=shared)
        assert np.isfinite(expected).all()
        if tokens > 1:
            ids[1, 0], expected[1] = 3, np.nan
        pairs.append((cuda.experts(x, upload(ids), factors, prepared, shared=shared), expected))
    assert_all_same(pairs)


@pytest.mark.parametrize("name", [*TRANSFORMED, "exl2-4b128", "aqlm-2book-8bit", "ik.iq2_ks"])
@pytest.mark.parametrize("shape", [(0, 256), (8, 0)])
def test_empty_weights(cuda, name, shape):
    w, x = tensor(name, shape), activations((1, shape[1]))
    prepared = cuda.prepare(w)
    assert cuda.dequantize(prepared).shape == shape
    assert_same_bytes(cuda.matmul(upload(x), prepared).numpy(), qref.matmul(x, w))


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("gptq-4bit-g32-act", "g_idx"),
        ("exl2-4b128", "q_invperm"),
        ("marlin-4bit-g32-zp-act", "g_idx_sort_indices"),
    ],
)
def test_a_bad_order_on_the_device_stays_inside_the_matrix(cuda, name, part):
    w = uploaded(tensor(name, (64, 128)))
    w = qref.QTensor(w.format, w.shape, {**w.parts, part: upload(np.full(128, -(2**30), "i4"))})
    x = np.zeros((1, 128), FLOAT16)
    results = cuda.dequantize(w), cuda.dequantize(cuda.prepare(w)), cuda.matmul(x, w)
    assert not results[-1].numpy().any()


def test_attention_refuses_a_cache_that_would_have_to_be_repacked(cuda):
    q, cache = activations((1, 1, 32)), tensor("ik.q8_kv", (4, 1, 32))
    for each in (cache, cuda.prepare(cache)):
        with pytest.raises(qref.UnsupportedError, match="only as a weight"):
            cuda.attention(q, each, each)


def test_a_strided_part_is_refused(cuda):
    w = uploaded(tensor("gptq-4bit-g128", (8, 256)))
    scales = qref_cuda.DeviceArray(w.parts["scales"].address, (2, 8), FLOAT16, (2, 4))
    strided = qref.QTensor(w.format, w.shape, {**w.parts, "scales": scales}, "up")
    with pytest.raises(qref.QrefError, match="'up': scales must be contiguous"):
        cuda.dequantize(strided)


class Stepped(BnbInt8):
    """Its scales hold something that no format of qref's does."""

    def parts(self, outputs, inputs):
        codes, scales = super().parts(outputs, inputs)
        return codes, replace(scales, holds="steps")


@describe.register
def _(format: Stepped, out: str):
    return replace(describe(BnbInt8(), out), reads=Reads(scales="steps"))


def test_a_part_may_hold_anything(cuda):
    w = tensor("bnb_int8", (3, 256))
    stepped = qref.QTensor(Stepped(), w.shape, w.parts)
    assert_same_bytes(cuda.dequantize(stepped), qref.dequantize(w))


def compile_launches(gpu, arch, operations):
    """Compile what `operations` launches on a card of `arch`. Nothing runs."""
    with pytest.MonkeyPatch.context() as patch:
        gpu.install(patch)
        patch.setattr(gpu, "queue", [])
        patch.setattr(gpu, "gpu", replace(gpu.gpu, device=Device.of_arch(f"sm_{arch}")))
        patch.setattr(qref_cuda.ops.matmul, "require_arithmetic", lambda _: None)
        patch.setenv("XDG_CACHE_HOME", str(gpu.folder))
        operations()
        assert gpu.queue
        for kernel in {kernel for kernel, _, _ in gpu.queue}:
            assert_compiles(kernel, arch)


@pytest.mark.slow
def test_every_family_compiles(gpu_on_host):
    families = {getattr(format, "family", format): format for format in FORMATS}
    for format, arch in zip(families.values(), itertools.cycle(ARCHITECTURES)):
        w = tensor(format, (8, 256))
        compile_launches(gpu_on_host, arch, lambda: qref_cuda.dequantize(uploaded(w)))  # noqa: B023


@pytest.mark.parametrize(
    ("arch", "name", "arithmetic"),
    [
        (75, "exl2-8b32x1_6b32x1_5b64x1_4b32x1_3b32x2_2b64", "int8"),
        (80, "bnb-nf4-g64-dq", "ieee"),
        (89, "ct.nvfp4", "int8"),
        (90, "exl3-3bit-mcg", "sm90"),
        (120, "hqq-3bit-bf16", "sm80"),
    ],
)
def test_the_kernels_compile_over_blocks(gpu_on_host, arch, name, arithmetic):
    def operations():
        w = qref_cuda.prepare(tensor(name, (64, 512)))
        qref_cuda.dequantize(w, FLOAT16)
        qref_cuda.matmul(activations((1, 512)), w, arithmetic=arithmetic)

    compile_launches(gpu_on_host, arch, operations)
