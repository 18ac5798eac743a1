"""The decoders of the formats outside GGUF, and the transforms of their products, interpreted."""

import numpy as np
import pytest
import torch
from support.helpers import activations, assert_same_bytes, random_tensor, weights
from support.layer_formats import IK_FORMATS, UNLISTED, any_weights
from triton.runtime.interpreter import InterpreterBuilder

import qref
import qref_triton
from qref.conformance.inputs.layer_weights import any_bits, wide
from qref.conformance.runtimes._torch_arrays import to_torch
from qref.formats import layer_formats
from qref.launch.ladder import force_rung
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, quiet_nan
from qref_triton.ops.matmul import scratch
from qref_triton.runtime.arrays import download
from qref_triton.runtime.launch import Launch

pytestmark = pytest.mark.usefixtures("interpreted")

FORMATS = [*layer_formats(), *UNLISTED]
# One of each way from a column to a decoder's k, and the rotation.
TRANSFORMED = ["gptq-4bit-g32-act", "marlin-4bit-g32-zp-act", "exl2-3b64x1_2b16", "exl3-3bit-mcg"]


def assert_same(operation, *inputs, **options):
    actual = getattr(qref_triton, operation)(*inputs, **options)
    expected = getattr(qref, operation)(*inputs, **options)
    assert_same_bytes(actual, expected)


def on_device(w):
    parts = {name: to_torch(np.array(part)) for name, part in w.parts.items()}
    return qref.QTensor(w.format, w.shape, parts)


@pytest.fixture
def guarded_memory(monkeypatch):
    """What compute-sanitizer would say: each access is aligned, and inside an argument."""
    spans, run = [], Launch.run

    def collect(argument):
        if isinstance(argument, tuple):
            for each in argument:
                collect(each)
        elif isinstance(argument, torch.Tensor):
            storage = argument.untyped_storage()
            spans.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))

    def watched_run(launch):
        spans.clear()
        collect(launch.arguments)
        run(launch)

    def watch(name, mask_position):
        stock = getattr(InterpreterBuilder, name)

        def access(builder, pointers, *rest):
            size = pointers.get_element_ty().primitive_bitwidth // 8
            at = pointers.data[np.broadcast_to(rest[mask_position].data, pointers.data.shape) != 0]
            inside = [(at >= start) & (at + size <= stop) for start, stop in spans]
            assert np.any(inside, axis=0).all() and not (at % size).any()
            return stock(builder, pointers, *rest)

        monkeypatch.setattr(InterpreterBuilder, name, access)

    monkeypatch.setattr(Launch, "run", watched_run)
    watch("create_masked_load", 0)
    watch("create_masked_store", 1)


@pytest.mark.usefixtures("guarded_memory")
@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_decoding(format):
    """In runs of 8 and, where the format allows such a width, an element at a time."""
    assert_same("dequantize", any_weights(format, (2, 3, 128), any_bits), FLOAT16)
    if "unfused" not in str(format):  # which is slow
        assert_same("gather", any_weights(format, (135, 75), wide), [134, 37, 70], BFLOAT16)
    if format not in UNLISTED:
        assert_same("dequantize", any_weights(format, (2, 75)), FLOAT32)


@pytest.mark.usefixtures("guarded_memory")
@pytest.mark.parametrize(
    "format",
    [
        "awq-g20-f32",
        "exl2-8b4x3_6b16x1_5b32",
        "gptq-3bit-g128-act",
        "gptq-8bit-g32-v1carry-act",
        "marlin-4bit-g32-zp-act",
    ],
)
def test_decoding_across_outputs_past_the_edges_of_a_tile(format):
    assert_same("dequantize", any_weights(format, (2, 160, 96), any_bits), FLOAT16)


@pytest.mark.usefixtures("guarded_memory")
@pytest.mark.parametrize("format", IK_FORMATS, ids=str)
def test_ik_types_past_the_first_tile(format):
    assert_same("dequantize", random_tensor(format, (3, 1280)))


@pytest.mark.slow
@pytest.mark.parametrize("format", [each for each in FORMATS if each.int8_group], ids=str)
def test_the_terms_of_int8(format):
    w = any_weights(format, (4, 128))
    with force_rung("few-narrow"):
        assert_same("matmul", activations((1, w.width)), w, arithmetic="int8", dtype=FLOAT32)


@pytest.mark.usefixtures("guarded_memory")
@pytest.mark.parametrize(
    ("format", "arithmetic", "rung", "width"),
    [
        ("gptq-4bit-g32-act", "ieee", "few", 296),
        ("gptq-4bit-g32-act", "int8", "many", 288),
        ("marlin-4bit-g32-zp-act", "sm90", "few", 144),
        ("exl2-3b64x1_2b16", "sm90", "many-small", 144),
        ("exl3-3bit-mcg", "sm90", "few", 150),
        ("exl3-2bit-3inst-signs", "ieee", "many", 70),
        ("awq-g128", "ieee", "few", 261),
        ("hqq-4bit", "sm90", "few", 200),
        ("modelopt.nvfp4", "int8", "many", 288),
        ("mlx-8bit-g128", "int8", "few-narrow", 1152),
        ("ik.iq4_ks", "sm90", "few", 256),
        ("ik.iq2_ks", "int8", "few", 1280),
        ("ik.iq3_kt", "int8", "many", 512),
    ],
)
def test_a_batch_of_products_with_a_bias(format, arithmetic, rung, width):
    w = any_weights(format, (2, 5, width))
    x, bias = activations((2, 2, w.width)), activations(w.shape[1:2])
    with force_rung(rung):
        assert_same("matmul", x, w, bias=bias, arithmetic=arithmetic)


@pytest.mark.usefixtures("guarded_memory")
def test_a_fused_product_in_slices_of_its_workspace(monkeypatch):
    monkeypatch.setattr(scratch, "SLICE_BYTES", 96 * 4 * 2)
    names = ("gptq-3bit-g128-act", "q8_0", "exl3-4bit-mul1", "bnb-nf4")
    w = [any_weights(name, (100 if name == "bnb-nf4" else 3, 32)) for name in names]
    x, bias = activations((2, 32), BFLOAT16), activations((sum(each.rows for each in w),))
    workspace = torch.empty(qref_triton.matmul_workspace(x, w), dtype=torch.uint8)
    with qref.launch.restrict(grid_limit=1):
        actual = qref_triton.matmul(x, w, bias=bias, workspace=workspace)
    assert_same_bytes(actual, qref.matmul(x, w, bias=bias))


@pytest.mark.slow
@pytest.mark.usefixtures("guarded_memory")
@pytest.mark.parametrize(
    ("formats", "arithmetic", "rung"),
    [
        (("gptq-4bit-g32-act", "ocp.mxfp4", "ik.q8_kv"), "int8", "pairs"),
        (("awq-g128", "gptq-4bit-g32-act", "exl2-4b128"), "int8", "grouped"),
        (("exl3-3bit-mcg", "fp8-128x128", "exl3-4bit-mul1"), "sm90", "pairs"),
        (("bnb-nf4-dq", "exl3-3bit-mcg", "ct.packed-4bit-g32-act"), "sm90", "grouped"),
    ],
)
def test_each_expert_has_its_own_parts(formats, arithmetic, rung):
    def bank(*stack):
        gate, up, down = (any_weights(name, (*stack, 32, 32)) for name in formats)
        bias = activations((*stack, 32)) / 16
        return qref.ExpertBank(gate=gate, up=up, down=down, up_bias=bias, down_bias=bias)

    ids = np.array([[2, 0], [1, 2]], np.int32)
    arguments = (activations((2, 32)) / 4096, ids, activations((2, 2)), bank(3))
    options = {"shared": bank(), "arithmetic": arithmetic, "dtype": FLOAT32}
    expected = qref.experts(*arguments, **options)
    assert np.isfinite(expected).all()
    with force_rung(rung):
        assert_same_bytes(qref_triton.experts(*arguments, **options), expected)


@pytest.mark.parametrize("format", [*TRANSFORMED, "mlx-3bit-g32", "fp8-channel-e4m3fnuz-bf16"])
def test_a_prepared_layer_keeps_its_parts_and_is_ordered_once(monkeypatch, format):
    w, x = any_weights(format, (3, 32)), activations((1, 32))
    prepared, kernels, run = qref_triton.prepare(w), [], Launch.run
    for name, part in w.parts.items():
        assert download(prepared.parts[name]).tobytes() == part.tobytes()
    monkeypatch.setattr(Launch, "run", lambda each: (kernels.append(each.kernel), run(each)))
    assert_same_bytes(download(qref_triton.matmul(x, prepared)), qref.matmul(x, w))
    assert not any(kernel.__module__.endswith("orders") for kernel in kernels)


@pytest.mark.usefixtures("guarded_memory")
@pytest.mark.parametrize("format", TRANSFORMED[:3])
def test_a_bad_order_on_the_device_leads_nowhere_outside(format):
    w = on_device(any_weights(format, (3, 64)))
    (order,) = (part for name, part in w.parts.items() if "g_idx" in name or "perm" in name)
    order[0::3], order[1::3], order[2::3] = 1, -(2**30), 2**30
    assert qref_triton.dequantize(w).shape == w.shape
    assert qref_triton.matmul(activations((1, 64)), w).shape == (1, w.rows)


@pytest.mark.usefixtures("guarded_memory")
@pytest.mark.parametrize("format", ["gptq-4bit-g128", "exl3-4bit-mul1"])
@pytest.mark.parametrize("rows", [0, 8])
def test_a_bad_id_on_the_device_gives_a_row_of_nan(format, rows):
    w = any_weights(format, (rows, 32))
    expected = np.full((3, 32), quiet_nan(FLOAT32))
    if rows:
        expected[1] = qref.gather(w, 7)
    assert_same_bytes(download(qref_triton.gather(w, torch.tensor([8, 7, -1]))), expected)


@pytest.mark.parametrize("format", [*TRANSFORMED, "bitnet-div"])
@pytest.mark.parametrize(("rows", "outputs", "width"), [(0, 8, 32), (1, 0, 32), (1, 8, 0)])
def test_empty_shapes(format, rows, outputs, width):
    w = any_weights(format, (outputs, width))
    assert_same("dequantize", w)
    assert_same("matmul", activations((rows, width)), w, bias=activations((w.rows,)))


def test_refusals():
    w = on_device(any_weights("ocp.mxfp4", (4, 64)))

    def with_codes(codes):
        return qref.QTensor(w.format, w.shape, {**w.parts, "weight": codes}, "up")

    with pytest.raises(qref.QrefError, match="'up': weight must be contiguous"):
        qref_triton.dequantize(with_codes(torch.zeros(4, 64, dtype=torch.uint8)[:, :32]))
    with pytest.raises(qref.QrefError, match="'up': weight must be aligned to 4 bytes"):
        qref_triton.dequantize(with_codes(torch.zeros(129, dtype=torch.uint8)[1:].view(4, 32)))

    def repeated(*shape):
        return torch.zeros((), dtype=torch.uint8).expand(shape)

    parts = {"weight": repeated(2**16, 2**14), "weight_scale": repeated(2**16, 2**10)}
    with pytest.raises(qref.UnsupportedError, match=r"below 2\^31 values"):
        qref_triton.prepare(qref.QTensor(w.format, (2**16, 2**15), parts))

    cache = weights("ik.q8_kv", (4, 1, 32))
    with pytest.raises(qref.UnsupportedError, match="has a header"):
        qref_triton.attention(activations((1, 1, 32)), cache, cache)
