import tracemalloc
from functools import partial, reduce

import numpy as np
import pytest
from oracles import rational
from oracles.rational import as_array, edge_values, rounded
from support.helpers import BLOCK_FORMATS, FORMATS, assert_same_bytes, random_tensor

import qref
from qref.formats.selection import select
from qref.numerics import FLOATS, TENSOR_CORES, cast

ARITHMETICS = ["ieee", "int8", "sm80", "sm90"]


def tame_tensor(format, shape, seed=0):
    """Random blocks, but only those whose values are of an ordinary size."""
    count = np.prod(shape) // format.block_size
    pool = random_tensor(format, (40 * count + 2000, format.block_size), seed)
    sizes = np.abs(qref.dequantize(pool, np.float32)).max(axis=1)
    chosen = np.flatnonzero((sizes > 2.0**-6) & (sizes < 2.0**6))
    if len(chosen) < 8:  # wide integers and floats are hardly ever tame by chance
        values = np.random.default_rng(seed).standard_normal(shape) * 20
        return qref.QTensor(format, shape, {"data": values.astype(format.dtype)})
    return qref.QTensor(format, shape, {"data": pool.parts["data"][np.resize(chosen, count)]})


def tensor(name, shape, seed=0):
    return tame_tensor(qref.formats.find_format(name), shape, seed)


def normal(shape, dtype="float16", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def slow_segment(x, w, arithmetic, compute_dtype):
    """One row of x by one row of w."""
    if arithmetic == "int8":
        decoded, size = w.format.scaled_codes(w.parts["data"]), w.format.group_size
        offsets = decoded.offsets.repeat(size) if w.format.has_offsets else None
        return rational.int8_chain(
            x, decoded.codes.ravel(), decoded.scales.repeat(size), offsets, size
        )
    if arithmetic == "ieee":
        return rational.fma_chain(x, qref.dequantize(w, compute_dtype or np.float32)[0])
    weights = qref.dequantize(w, compute_dtype or x.dtype)[0]
    return rational.tensor_core_chain(cast(x, weights.dtype), weights, TENSOR_CORES[arithmetic])


def slow_matmul(x, w, *, bias=None, arithmetic="ieee", compute_dtype=None, dtype=None):
    length = 256 if arithmetic in ("ieee", "int8") else 1024
    segments = [slice(start, start + length) for start in range(0, w.width, length)]

    def element(row, column):
        terms = [
            slow_segment(row[k], select(w, slice(column, column + 1), k), arithmetic, compute_dtype)
            for k in segments
        ]
        terms += [] if bias is None else [float(bias[column])]
        return rounded(reduce(rational.add, terms, 0.0), dtype or x.dtype)

    return as_array([[element(row, n) for n in range(w.rows)] for row in x], dtype or x.dtype)


def assert_matches_slow(x, w, **options):
    assert_same_bytes(qref.matmul(x, w, **options), slow_matmul(x, w, **options))


@pytest.mark.parametrize(
    ("format", "arithmetic"),
    [(format, arithmetic) for format in FORMATS for arithmetic in ("ieee", "sm90")]
    + [(format, "int8") for format in BLOCK_FORMATS],
    ids=str,
)
def test_every_format_against_scalar_code(format, arithmetic):
    width = 256 if arithmetic == "sm90" else 768
    w = tame_tensor(format, (2, width))
    assert_matches_slow(normal((2, width)), w, arithmetic=arithmetic, dtype=np.float32)


@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "sm75", "sm90"])
def test_several_segments_then_bias(arithmetic):
    w = tensor(
        "q5_1" if arithmetic == "int8" else "f16", (3, 3104 if arithmetic == "int8" else 3101)
    )
    x, bias = normal((1, w.width)), normal(3, "bfloat16")
    assert_matches_slow(x, w, bias=bias, arithmetic=arithmetic, dtype=np.float32)


@pytest.mark.parametrize("x_dtype", FLOATS, ids=str)
@pytest.mark.parametrize("dtype", [None, *FLOATS], ids=str)
@pytest.mark.parametrize(
    ("arithmetic", "compute_dtype"),
    [
        ("ieee", None),
        ("ieee", "bfloat16"),
        ("int8", None),
        ("sm90", "float16"),
        ("sm80", "bfloat16"),
    ],
)
def test_dtypes_with_edge_activations(x_dtype, dtype, arithmetic, compute_dtype):
    x, bias = edge_values(x_dtype, (7, 64), 0, non_finite=0.005), normal(2, "float32")
    options = {"arithmetic": arithmetic, "compute_dtype": compute_dtype, "dtype": dtype}
    assert_matches_slow(x, tensor("q4_1", (2, 64)), bias=None if dtype else bias, **options)


@pytest.mark.parametrize("arithmetic", ["ieee", "int8"])
@pytest.mark.parametrize("format", ["q2_k", "q8_k", "mxfp4"])
def test_any_bytes_as_weights(format, arithmetic):
    x = edge_values("float32", (6, 256), 0)
    assert_matches_slow(x, random_tensor(format, (12, 256)), arithmetic=arithmetic)


def test_a_nan_in_the_bias_is_canonical():
    bias = np.array([0xFF80_0001], np.uint32).view(np.float32)
    out = qref.matmul(normal((1, 4), "float32"), normal((1, 4)), bias=bias)
    assert_same_bytes(out, as_array([[np.nan]]))


@pytest.mark.parametrize("dtype", ["float64", "float16", "float8_e4m3fn", "int8", "int64"])
def test_a_plain_array_is_a_tensor_of_its_type(dtype):
    w, x = (normal((40, 3), "float64") * 20).astype(dtype).T, normal((2, 40), "float32")
    assert_same_bytes(qref.matmul(x, w), qref.matmul(x, cast(w, np.float32)))


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
class TestShapes:
    def test_a_fused_projection_joins_its_parts(self, arithmetic):
        multiply = partial(qref.matmul, normal((2, 256)), arithmetic=arithmetic)
        sizes = {"iq3_s": 3, "q8_0": 0, "q4_k": 2}
        parts, bias = [tensor(name, (rows, 256)) for name, rows in sizes.items()], normal(5)
        apart = [multiply(parts[0], bias=bias[:3]), multiply(parts[2], bias=bias[3:])]
        assert_same_bytes(multiply(parts, bias=bias), np.hstack(apart))

    def test_each_batch_entry_meets_its_own_weights(self, arithmetic):
        multiply = partial(qref.matmul, bias=normal(7), arithmetic=arithmetic)
        x, parts = (
            normal((2, 3, 4, 32)),
            [tensor("q4_0", (2, 3, 5, 32)), tensor("q8_0", (2, 3, 2, 32))],
        )
        apart = [
            multiply(
                rows, [select(w, slice(at * w.shape[2], (at + 1) * w.shape[2])) for w in parts]
            )
            for at, rows in enumerate(x.reshape(6, 4, 32))
        ]
        assert_same_bytes(multiply(x, parts), np.reshape(apart, (2, 3, 4, 7)))

    def test_leading_axes_and_strides_do_not_matter(self, arithmetic):
        multiply = partial(qref.matmul, w=tensor("q4_0", (3, 64)), arithmetic=arithmetic)
        x = normal((128, 3, 2)).T[:, ::-1, ::2]
        expected = multiply(x.reshape(6, 64)).reshape(2, 3, 3)
        assert_same_bytes(multiply(x), expected)
        assert_same_bytes(multiply(x[1, 2]), expected[1, 2])

    def test_slicing_does_not_show(self, arithmetic):
        x, w, bias = normal((67, 32)), tensor("q4_1", (2051, 32)), normal(2051)
        rows, columns = [0, 63, 64, 66], np.array([0, 2047, 2048, 2050])
        whole = qref.matmul(x, w, bias=bias, arithmetic=arithmetic)
        alone = qref.matmul(x[rows], select(w, columns), bias=bias[columns], arithmetic=arithmetic)
        assert_same_bytes(whole[np.ix_(rows, columns)], alone)

    @pytest.mark.parametrize(
        ("x_shape", "w_shape"),
        [((0, 32), (3, 32)), ((2, 32), (0, 32)), ((2, 0), (3, 0)), ((0, 2, 32), (0, 3, 32))],
    )
    def test_an_empty_sum_leaves_the_bias(self, arithmetic, x_shape, w_shape):
        bias, w = normal(w_shape[-2]), random_tensor("q8_0", w_shape)
        out = qref.matmul(normal(x_shape), w, bias=bias, arithmetic=arithmetic)
        assert_same_bytes(out, np.broadcast_to(bias, (*x_shape[:-1], len(bias))))


@pytest.mark.parametrize(
    ("options", "x_shape", "weight_rows"),
    [
        ({"arithmetic": "sm90", "compute_dtype": "float16"}, (1, 2048), 8192),  # 64 MiB decoded
        ({"arithmetic": "sm90", "compute_dtype": "float16"}, (8192, 1024), 1),
        ({"arithmetic": "int8"}, (256, 256), 2048),
        ({"arithmetic": "ieee"}, (1, 256), 65536),
    ],
)
def test_scratch_memory_is_bounded(options, x_shape, weight_rows):
    x, w = np.ones(x_shape, np.float32), random_tensor("q2_k", (weight_rows, x_shape[1]))
    tracemalloc.start()
    out = qref.matmul(x, w, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - out.nbytes < 64 * 2**20
