"""The matmul kernels' own source, run in the interpreter."""

import numpy as np
import pytest
import torch
from support.helpers import BLOCK_FORMATS, activations, assert_same_bytes, random_tensor, weights

import qref
import qref_triton
from qref.launch.ladder import force_rung
from qref.numerics import BFLOAT16
from qref.numerics.dots import find_arithmetic
from qref_triton.ops.matmul import scratch
from qref_triton.ops.matmul.ladders import ladder

pytestmark = pytest.mark.usefixtures("interpreted")

ARITHMETICS = ["ieee", "int8", "sm90"]
RUNGS = [(name, rung.name) for name in ARITHMETICS for rung in ladder(find_arithmetic(name))]


def assert_equals_reference(x, w, rung=None, **options):
    with force_rung(rung):
        assert_same_bytes(qref_triton.matmul(x, w, **options), qref.matmul(x, w, **options))


@pytest.mark.parametrize("format", BLOCK_FORMATS, ids=str)
def test_every_decoder_gives_whole_groups(format):
    assert_equals_reference(activations((1, 512)), weights(format, (16, 512)), arithmetic="int8")


@pytest.mark.slow
@pytest.mark.parametrize(("arithmetic", "rung"), RUNGS)
@pytest.mark.parametrize("format", ["q2_k", "q5_0"])
def test_every_rung_past_the_end_of_a_segment(arithmetic, rung, format):
    segment = 256 if arithmetic == "ieee" else 1024
    width = segment + qref.formats.find_format(format).block_size
    x, w, bias = activations((3, width)), weights(format, (9, width)), activations((9,), BFLOAT16)
    assert_equals_reference(x, w, rung, arithmetic=arithmetic, bias=bias, dtype=np.float32)


@pytest.mark.parametrize("rung", ["few", "many"])
@pytest.mark.parametrize("arithmetic", ARITHMETICS)
def test_infinite_weights_do_not_leak_through_padding(arithmetic, rung):
    w = weights("q4_1", (2, 32))
    w.parts["data"][0, 2:4] = np.float16([np.inf]).view(np.uint8)
    x = np.abs(activations((1, 32)))
    assert np.isposinf(qref.matmul(x, w, arithmetic=arithmetic)[0, 0])
    assert_equals_reference(x, w, rung, arithmetic=arithmetic)


@pytest.mark.parametrize("rung", ["few", "many"])
@pytest.mark.parametrize(
    ("format", "x_dtype", "options"),
    [
        ("f16", np.float32, {"arithmetic": "sm90", "compute_dtype": np.float16}),
        ("f32", np.float16, {"arithmetic": "sm90", "compute_dtype": BFLOAT16}),
        ("bf16", BFLOAT16, {}),
        ("f32", np.float32, {"compute_dtype": np.float16}),
        ("f8_e4m3", np.float16, {}),
    ],
)
def test_plain_weights_of_ragged_width(format, x_dtype, options, rung):
    values = activations((5, 37), qref.formats.find_format(format).dtype, seed=1)
    assert_equals_reference(activations((2, 37), x_dtype), values, rung, **options)


@pytest.mark.parametrize("rung", ["few", "many"])
def test_quantizing_extreme_activations(rung):
    x = activations((6, 32), np.float32) * np.float32([[0], [1e-44], [1e-39], [1e37], [1], [1]])
    x[4, 3], x[5] = np.inf, np.r_[127, np.arange(31) - 15.5]  # the last row is all ties
    assert_equals_reference(x, weights("q4_1", (3, 32)), rung, arithmetic="int8")


@pytest.mark.parametrize(
    ("arithmetic", "rung"), [("int8", "few"), ("int8", "many"), ("sm90", "many")]
)
def test_fused_batched_and_sliced(monkeypatch, arithmetic, rung):
    monkeypatch.setattr(scratch, "SLICE_BYTES", 16)
    parts = [random_tensor("q8_0", (2, 3, 32)), random_tensor("q4_1", (2, 1, 32))]
    x, bias = activations((2, 2, 32)), activations((4,))
    assert_equals_reference(x, parts, rung, arithmetic=arithmetic, bias=bias)


@pytest.mark.parametrize("rung", ["few", "many"])
def test_several_tiles_in_several_launches(rung):
    with qref.launch.restrict(grid_limit=1):
        assert_equals_reference(activations((130, 8)), activations((130, 8), seed=1), rung)


@pytest.mark.parametrize("rung", ["few", "many"])
@pytest.mark.parametrize("arithmetic", ["ieee", "int8"])
@pytest.mark.parametrize(("rows", "columns", "width"), [(0, 2, 32), (2, 0, 32), (2, 2, 0)])
def test_empty_axes(rows, columns, width, arithmetic, rung):
    x, w = activations((rows, width)), random_tensor("q4_0", (columns, width))
    assert_equals_reference(x, w, rung, arithmetic=arithmetic, bias=activations((columns,)))


@pytest.mark.parametrize("rung", ["few", "many"])
def test_the_stated_workspace_is_enough_and_less_is_refused(rung):
    x, w = activations((2, 64)), weights("q4_1", (3, 64))
    with force_rung(rung):
        size = qref_triton.matmul_workspace(x, w, arithmetic="int8")
        buffer = torch.full((size + 64,), 0xFF, dtype=torch.uint8)
        result = qref_triton.matmul(x, w, arithmetic="int8", workspace=buffer[:size])
        with pytest.raises(qref.QrefError, match=f"needs {size}"):
            qref_triton.matmul(x, w, arithmetic="int8", workspace=buffer[: size - 1])
        with pytest.raises(qref.QrefError, match="aligned"):
            qref_triton.matmul(x, w, arithmetic="int8", workspace=buffer[1:])
    assert_same_bytes(result, qref.matmul(x, w, arithmetic="int8"))
    assert (buffer[size:] == 0xFF).all()


@pytest.mark.parametrize("rows", [1, 16, 64, 2048])
@pytest.mark.parametrize("arithmetic", ARITHMETICS)
def test_scratch_is_bounded_for_a_huge_weight(arithmetic, rows):
    x = torch.empty((rows, 53_248), dtype=torch.float16, device="meta")
    data = torch.empty((16_384, 53_248 // 256 * 144), dtype=torch.uint8, device="meta")
    w = qref.QTensor("q4_k", (16_384, 53_248), {"data": data})
    assert qref_triton.matmul_workspace(x, w, arithmetic=arithmetic) <= 2**27 + 1.2 * x.nbytes


def test_device_rows_may_be_strided_but_not_transposed():
    x, w = activations((2, 40)), weights("q8_0", (3, 32))
    result = qref_triton.matmul(torch.from_numpy(x)[:, 3:35], w)
    assert_same_bytes(result.numpy(), qref.matmul(x[:, 3:35], w))
    with pytest.raises(qref.QrefError, match="x must have contiguous"):
        qref_triton.matmul(torch.zeros(32, 2).T, w)


@pytest.mark.parametrize(
    ("arch", "native", "refused"), [("sm_75", "ieee", "sm75"), ("sm_86", "sm80", "sm90")]
)
def test_another_generations_arithmetic_is_refused(arch, native, refused):
    with qref_triton.interpret(arch):
        assert qref_triton.native_arithmetic() == native
        with pytest.raises(qref.UnsupportedError, match=f"{refused} on {arch}"):
            qref_triton.matmul(activations((1, 32)), weights("q4_0", (1, 32)), arithmetic=refused)
