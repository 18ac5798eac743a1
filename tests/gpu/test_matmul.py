"""What the suite cannot say of `matmul`: batch invariance, huge weights, graphs, edge values."""

import numpy as np
import pytest
import torch
from support.helpers import activations, assert_same_bytes, weights
from support.on_device import OnDevice, to_device, to_host

import qref
from qref.formats.selection import select
from qref.numerics import BFLOAT16, FLOAT16


def test_a_row_is_the_same_alone_and_in_any_batch(backend, options):
    w, x = weights("q4_k", (4100, 4352)), activations((600, 4352))
    prepared, on_device = backend.prepare(w), to_device(x)
    whole = to_host(backend.matmul(on_device, prepared, **options))
    columns = np.r_[0:40, 4060:4100]
    assert_same_bytes(whole[::97, columns], qref.matmul(x[::97], select(w, columns), **options))
    for count in (1, 2, 8, 9, 16, 17, 64, 65, 129):
        rows = slice(300, 300 + count)
        part = backend.matmul(on_device[rows], prepared, **options)
        assert_same_bytes(to_host(part), whole[rows])


def test_a_weight_of_llama_405b(backend, options):
    rows, width = 16_384, 53_248
    distinct, x = weights("q4_k", (61, width)), activations((300, width))
    choice = np.random.default_rng(0).integers(0, distinct.rows, rows)
    data = to_device(distinct.parts["data"])[to_device(choice)]
    w = qref.QTensor("q4_k", (rows, width), {"data": data})
    expected = qref.matmul(x[[0, 299]], distinct, **options)[:, choice]
    assert backend.matmul_workspace(x, w, **options) <= 2**29
    assert_same_bytes(to_host(backend.matmul(to_device(x), w, **options)[[0, 299]]), expected)
    assert_same_bytes(to_host(backend.matmul(to_device(x[:1]), w, **options)), expected[:1])


@pytest.mark.parametrize("tokens", [1, 200])
def test_a_chain_of_calls_is_captured_in_a_graph(backend, options, tokens):
    """Each call reads the last one's result, so a kernel that starts too early would show."""
    w, x = weights("q4_k", (256, 256)), activations((tokens, 256), np.float16)
    if options["arithmetic"] not in ("ieee", "int8"):
        options["compute_dtype"] = BFLOAT16 if backend.device().arch >= 80 else FLOAT16

    def thrice(matmul, values, weight, **scratch):
        for _ in range(3):
            values = matmul(values, weight, **options, **scratch)
        return values

    prepared, on_device = backend.prepare(w), to_device(np.zeros_like(x))
    size = max(backend.matmul_workspace(a, w, **options) for a in (x, x.astype(np.float32)))
    workspace = torch.empty(size, dtype=torch.uint8, device="cuda")
    thrice(backend.matmul, on_device, prepared, workspace=workspace)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = thrice(backend.matmul, on_device, prepared, workspace=workspace)
    on_device.copy_(to_device(x))
    graph.replay()
    assert_same_bytes(to_host(out), thrice(qref.matmul, x, w))


def edge_values(kind, shape, dtype, seed):
    """Random signs and fractions, under exponents chosen to reach one corner of the model."""
    generator = np.random.default_rng(seed)
    fraction_bits, top = (10, 31) if dtype == FLOAT16 else (7, 255)
    bias = top // 2
    low, high = {
        "any-finite": (0, top),
        "subnormal": (0, 2),
        "underflowing": (max(bias - 78, 0), max(bias - 60, 4)),
        "overflowing": (min(bias + 58, top - 3), min(bias + 65, top)),
        "non-finite": (bias - 3, bias + 3),
    }[kind]
    exponents = generator.integers(low, high, shape)
    fractions = generator.integers(0, 2**fraction_bits, shape)
    if kind == "non-finite":
        exponents[generator.random(shape) < 0.01] = top
        fractions[(exponents == top) & (generator.random(shape) < 0.8)] = 0
    bits = generator.integers(0, 2, shape) << 15 | exponents << fraction_bits | fractions
    bits[generator.random(shape) < generator.random((shape[0], 1))] &= 0x8000  # zeros
    return bits.astype(np.uint16).view(dtype)


@pytest.mark.parametrize("tokens", [16, 200])
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_edge_values_follow_the_model(backend, dtype, tokens):
    options = {"arithmetic": backend.native_arithmetic(), "dtype": np.float32}
    kinds = ["any-finite", "subnormal", "underflowing", "overflowing", "non-finite"]
    w = np.vstack([edge_values(kind, (40, 75), dtype, seed=1) for kind in kinds])
    for kind in kinds:
        x = edge_values(kind, (tokens, 75), dtype, seed=2)
        assert_same_bytes(OnDevice(backend).matmul(x, w, **options), qref.matmul(x, w, **options))


def test_too_small_a_workspace_is_refused(backend):
    x, w = activations((200, 256)), weights("q4_k", (8, 256))
    workspace = torch.empty(16, dtype=torch.uint8, device="cuda")
    with pytest.raises(qref.QrefError, match="workspace"):
        backend.matmul(x, w, arithmetic="int8", workspace=workspace)
