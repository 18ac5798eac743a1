"""Every encoder gives the bytes of ggml's C, built without fused multiply-adds."""

import numpy as np
import pytest
from oracles import ggml, smollm2
from support.helpers import assert_same_bytes

import qref
from qref.encoders.ggml import ENCODERS
from qref.formats import find_format, find_ggml_type
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32

WAYS = {"ignored": ["plain"], "optional": ["plain", "weighted"], "required": ["weighted"]}
every_encoder = pytest.mark.parametrize(
    ("name", "way"),
    [(name, way) for name, encoder in ENCODERS.items() for way in WAYS[encoder.importance]],
)


def assert_bytes_are_ggmls(x, name, way="plain", importance=None):
    if importance is None:
        importance = np.exp(2 * np.random.default_rng(9).standard_normal(x.shape[-1], np.float32))
    importance = importance if way == "weighted" else None
    ours = qref.quantize(x, name, importance).parts["data"]
    assert_same_bytes(ours, ggml.quantize(x, find_format(name), importance))


def normal(rows, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, 256), np.float32)


def test_every_type_that_ggml_can_quantize_has_an_encoder():
    library = ggml.library()
    types = [id for id in range(44) if library.ggml_is_quantized(id) & 1]
    assert {find_ggml_type(id).name for id in types} - {"f8_e4m3"} == set(ENCODERS)
    required = {id for id in types if library.ggml_quantize_requires_imatrix(id) & 1}
    assert required == {
        find_format(name).ggml_type for name in ENCODERS if ENCODERS[name].importance == "required"
    }


@every_encoder
@pytest.mark.slow
def test_smollm2(name, way):
    weight, importance = smollm2.down_projection()
    assert_bytes_are_ggmls(weight[::12], name, way, importance)


@every_encoder
def test_every_magnitude(name, way):
    x = np.ldexp(normal(330), np.arange(-155, 10).repeat(2)[:, None])
    assert_bytes_are_ggmls(x, name, way)


def edge_rows():
    random = np.random.default_rng(1)
    zeros = np.where([np.zeros(256), np.ones(256), *(normal(4) > 0)], -0.0, 0.0)
    constants = np.outer([1, -1, 0.3, -0.3, 1e-3, -77, 1e-20], np.ones(256))
    steps = normal(8, 1)[:, ::16].repeat(16, axis=1)
    nearly_constant = steps * (1 + normal(8, 2) * 2**-22)
    ties = [random.integers(-top, top + 1, (4, 256)) / 2 for top in (1, 2, 6, 16, 32, 64, 254)]
    outliers = normal(8, 3) * [[0], [0], [1e-30], [1e-9], [1e-4], [1e-2], [1], [1]]
    outliers[np.arange(8), random.integers(0, 256, 8)] = 900
    holes = [
        normal(4, 4) * (normal(4, size)[:, ::size] > 0).repeat(size, 1) for size in (1, 8, 16, 32)
    ]
    uneven = normal(16, 5) * np.exp2(random.integers(-60, 1, (16, 16))).repeat(16, axis=1)
    one_sided = [np.abs(normal(4, 6)), 5 + normal(4, 7)]
    rows = [zeros, constants, steps, nearly_constant, *ties, outliers, *holes, uneven, *one_sided]
    return np.vstack([*rows, *(-each for each in rows)]).astype(np.float32)


@every_encoder
def test_edge_rows(name, way):
    assert_bytes_are_ggmls(edge_rows(), name, way)


@pytest.mark.parametrize(
    "name", [name for name in ENCODERS if ENCODERS[name].importance != "ignored"]
)
def test_importance_with_zeros_and_of_every_size(name):
    random = np.random.default_rng(2)
    importance = np.exp2(random.uniform(-4, 4, (12, 256))).astype(np.float32)
    importance[0], importance[1], importance[2, 32:96] = 0, 1, 0
    importance[3:6] *= random.random((3, 256)) < [[0.03], [0.1], [0.5]]
    importance[6:9] *= np.exp2([[-135], [-70], [43]]).astype(np.float32)
    importance[9:] = np.exp2(random.uniform(-40, 20, (3, 256)))
    x = np.vstack([normal(6), edge_rows()[6::12] / 64])
    assert_bytes_are_ggmls(np.tile(x, 12), name, "weighted", importance.ravel())


def test_mxfp4_beside_every_power_of_two():
    powers = np.exp2(np.arange(-149, 128)).astype(np.float32).view(np.int32)
    x = np.zeros((len(powers), 129, 32), np.float32)
    x[..., 0] = (powers[:, None] + np.arange(-127, 2)).clip(0).astype(np.int32).view(np.float32)
    x[..., 1:3] = x[..., :1] * np.float32([-0.625, 0.3])
    assert_bytes_are_ggmls(x, "mxfp4")


def test_nvfp4_at_every_scale_and_tie():
    largest = (np.arange(0x3800, 0x4600).astype(np.uint16)).view(BFLOAT16).astype(np.float32) * 6
    assert_bytes_are_ggmls(np.outer(largest, np.arange(-32, 32) % 16 / 15).astype(FLOAT32), "nvfp4")


@pytest.mark.parametrize("name", ["f32", "f16", "bf16", "f8_e4m3"])
def test_plain_floats_at_every_tie(name):
    bits = (np.arange(2**19, dtype=np.int64)[:, None] << 12) + np.array([-1, 0, 1])
    x = bits.clip(0).astype(np.uint32).view(np.float32).ravel()
    x = x[x.view(np.uint32) < {"f16": 0x477F_F000, "bf16": 0x7F7F_8000}.get(name, 0x7F80_0000)]
    assert_bytes_are_ggmls(np.stack([x, -x]), name)


def test_the_largest_values_that_fit():
    for name, size in (("q8_0", 65519 * 127), ("q8_1", 2047), ("q8_k", 3.4e38), ("q6_k", 2.6e8)):
        assert_bytes_are_ggmls(np.full(256, size, np.float32), name)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_strided_16_bit_input_with_leading_axes(dtype):
    x = normal(12).astype(dtype).reshape(512, 3, 2).T[..., ::2]
    assert qref.quantize(x, "q4_k").shape == (2, 3, 256)
    assert_bytes_are_ggmls(x, "q4_k", "weighted")


@pytest.mark.parametrize("name", ["q4_0", "q5_1", "q6_k"])
def test_a_row_longer_than_a_slice(name):
    assert_bytes_are_ggmls(normal(2 * 520).reshape(2, -1), name, "weighted")


@every_encoder
def test_one_block_alone(name, way):
    assert_bytes_are_ggmls(normal(1)[0, : find_format(name).block_size], name, way)
