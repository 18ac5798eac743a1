"""The encoders' own source, run in the interpreter."""

import numpy as np
import pytest
import torch
from support.helpers import activations, assert_same_bytes
from support.on_device import to_host

import qref
import qref_triton
from qref.conformance.runtimes._torch_arrays import to_torch
from qref.encoders.layers import rules_of
from qref.formats import CACHE_FORMATS, find_format
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, cast

pytestmark = pytest.mark.usefixtures("interpreted")

GGML = ("q8_0", "q8_1", "q4_0", "q4_1", "q5_0", "q5_1", "ggml.mxfp4", "ggml.nvfp4")
LAYERS = (
    *("fp8-1x32", "fp8-1x32-e5m2fnuz-ue8m0", "fp8-3x64-e5m2-f16", "fp8-channel-e4m3fnuz-bf16"),
    *("ocp.mxfp4-swizzled", "ocp.mxfp6", "ocp.mxfp8", "ocp.mxint8"),
    *("modelopt.nvfp4", "ct.nvfp4-swizzled"),
)
REFUSING = [
    *((name, "ggml") for name in GGML),
    ("iq4_nl", "ggml-cache"),
    *((name, rule) for name in LAYERS for rule in rules_of(find_format(name))),
    ("ocp.mxfp6-e3m2", "torchao-even"),
]


def edge_rows(dtype):
    """[16, 128], with blocks at each scale that `dtype` has and that float16 scales reach."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((64, 32))
    x[:24] = rng.integers(-24, 25, (24, 32)) / 4  # ties, and extremes of both signs
    x[:8, 0] = 6, 8, 7, 127, 448 / 64, 8 - 2**-21, 6 + 2**-21, 16
    x[24:28] = np.array([0.0, -0.0, 1.0, -1.0])[:, None]
    x[28], x[29] = rng.choice([0.0, -0.0], 32), rng.choice([0.0, -0.0, 1.0], 32)
    x[8:24] *= 2.0 ** rng.integers(-10, 5, (16, 1))
    x[32:] *= 2.0 ** np.linspace(-26 if dtype == FLOAT16 else -100, 9, 32).round()[:, None]
    return cast(x.reshape(16, 128).astype(np.float32), dtype)


def on_cpu(w):
    parts = {name: to_torch(part) for name, part in w.parts.items()}
    return qref.QTensor(w.format, w.shape, parts)


def assert_same_parts(actual, expected):
    assert (actual.format, actual.shape) == (expected.format, expected.shape)
    for name, part in expected.parts.items():
        found = actual.parts[name]
        found = to_host(found) if isinstance(found, torch.Tensor) else found
        assert_same_bytes(np.atleast_1d(found), np.atleast_1d(part))


def assert_agree(x, format, **options):
    assert_same_parts(
        qref_triton.quantize(x, format, **options), qref.quantize(x, format, **options)
    )


@pytest.mark.parametrize(("format", "rule"), REFUSING)
def test_equals_the_reference(format, rule):
    # Only compressed-tensors computes in the dtype of x.
    for dtype in (FLOAT32, FLOAT16, BFLOAT16) if rule == "compressed-tensors" else (FLOAT32,):
        assert_agree(edge_rows(dtype), format, rule=rule)


@pytest.mark.parametrize(("format", "rule"), REFUSING)
def test_at_the_ends_of_float32_it_gives_or_refuses_what_the_reference_does(format, rule):
    ordinary = np.abs(activations((2, 64), np.float32)) + 0.25
    tiny = ordinary * np.float32([[2**-122], [-(2**-131)]])
    with_zero = np.where(ordinary < 0.5, np.float32(0), tiny)
    with_nan = np.where(ordinary == ordinary[1, 40], np.float32("nan"), ordinary)
    for x in (tiny, with_zero, ordinary / ordinary.max() * np.float32(3e38), with_nan):
        try:
            expected = qref.quantize(x, format, rule=rule)
        except qref.QrefError:
            with pytest.raises(qref.QrefError):
                qref_triton.quantize(x, format, rule=rule)
        else:
            assert_same_parts(qref_triton.quantize(x, format, rule=rule), expected)


@pytest.mark.parametrize("format", CACHE_FORMATS, ids=str)
def test_caches_take_any_value(format):
    x = edge_rows(FLOAT32)
    x[-1] = np.random.default_rng(0).integers(0, 2**32, 128, np.uint32).view(np.float32)
    x[-2, :64], x[-3, 5], x[-3, 70], x[-4] = np.nan, np.inf, -np.inf, 30000
    assert_agree(x, format, **({"scale": 0.3} if format.shared else {}))


def test_a_refused_block_on_the_device_gets_a_nan_scale_and_spares_the_others():
    x = activations((1, 128), np.float32)
    blocks = qref.quantize(x, "q4_1").parts["data"].view(find_format("q4_1").layout)[0]
    x[0, 3], x[0, 70] = np.nan, 1e9
    w = qref_triton.quantize(torch.from_numpy(x), "q4_1")
    found = to_host(w.parts["data"]).view(blocks.dtype)[0]
    assert found[1::2].tobytes() == blocks[1::2].tobytes()
    assert found["d"][::2].view(np.uint16).ravel().tolist() == [0x7E00, 0x7E00]


@pytest.mark.parametrize(
    ("format", "shape"),
    [
        ("q5_0", (3, 2, 96)),
        ("kv.exl3_q3", (2, 1, 2304)),
        ("kv.e4m3", (3, 2, 13)),
        ("fp8-2x8", (2, 3, 20)),
        ("ct.nvfp4-swizzled", (2, 130, 16)),
        ("ocp.mxfp4", (2, 0, 32)),
    ],
)
def test_views_stacks_out_and_small_grids(format, shape):
    x = activations((*shape[:-1], 2 * shape[-1]))[..., ::2]
    expected = qref.quantize(x, format)
    out = on_cpu(expected)
    for name in out.parts.keys() - {"scale"}:
        if out.parts[name].numel():
            out.parts[name].view(-1).view(torch.uint8).fill_(0xA5)
    with qref.launch.restrict(grid_limit=1):
        assert qref_triton.quantize(to_torch(x), format, out=out) is out
    assert_same_parts(out, expected)


def test_refusals():
    x = activations((2, 256))
    with pytest.raises(qref.UnsupportedError, match="only the reference encodes q4_k"):
        qref_triton.quantize(x, "q4_k")
    out = qref.QTensor("q8_0", x.shape, {"data": torch.empty(545, dtype=torch.uint8)[1:]})
    with pytest.raises(qref.QrefError, match="aligned to 2 bytes"):
        qref_triton.quantize(x, "q8_0", out=out)
    with pytest.raises(qref.QrefError, match="out must be an array on cpu"):
        qref_triton.quantize(x, "q8_0", out=qref.quantize(x, "q8_0"))
