"""What the suite cannot say of RoPE, the norms and the activations: views, sizes and streams."""

import numpy as np
import pytest
import torch
from support.helpers import assert_same_bytes
from support.layer_calls import BF16, CALLS, F16, F32, positions, rows
from support.on_device import Guarded, OnDevice, to_device, to_host

import qref
from qref.numerics import quiet_nan


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
def test_on_the_device_with_guard_bands(backend, call):
    call.check(OnDevice(backend))


@pytest.mark.parametrize("call", CALLS[::2], ids=lambda call: call.name)
def test_from_the_host_as_turing_with_small_grids(backend, call):
    with qref.launch.restrict("sm_75", grid_limit=2):
        call.check(backend)


@pytest.mark.parametrize("pairing", ["half", "adjacent", "adjacent_to_half"])
def test_rope_in_place_on_a_fused_projection(backend, pairing):
    fused, at, rope = (
        rows((300, 48, 256), BF16),
        positions(300),
        qref.Rope(pairing=pairing, width=192),
    )
    on_gpu = to_device(fused)
    view = on_gpu[:, :40]
    assert backend.rope(view, to_device(at), rope, out=view) is view
    fused[:, :40] = qref.rope(fused[:, :40], at, rope)
    assert_same_bytes(to_host(on_gpu), fused)


@pytest.mark.parametrize("width", [4096, 40_000])
def test_add_norm_in_place(backend, width):
    inputs, norm = [rows((20, width), F16, seed) for seed in (0, 1)], qref.Norm(kind="layer")
    pair = to_device(inputs)
    backend.add_norm(*pair, None, norm, out=pair)
    assert_same_bytes(map(to_host, pair), qref.add_norm(*inputs, None, norm))


def test_the_longest_row(backend):
    x = rows((1, 2**24), BF16)
    assert_same_bytes(backend.norm(x, dtype=F32), qref.norm(x, dtype=F32))


def test_a_position_past_the_limit_gives_nan(backend):
    x, rope = rows((6, 2, 32), F16), qref.Rope(width=16)
    at = np.array([2**24, 2**24 + 1, -(2**24) - 1, 2**32 + 5, -(2**63), -(2**24)])
    expected = qref.rope(x, np.clip(at, -(2**24), 2**24), rope)
    expected[1:5, :, :16] = quiet_nan(F16)
    assert_same_bytes(to_host(backend.rope(x, to_device(at), rope)), expected)
    with pytest.raises(qref.QrefError, match="past the limit"):
        backend.rope(x, at, rope)


def layer(on, x, at):
    """One call of each kernel, on x [tokens, heads, head]."""
    normed = on.norm(x, x[2])
    return on.glu(on.rope(normed, at), x)


def test_more_than_two_to_the_32_elements(backend):
    tokens, sampled = (
        2**20 + 9,
        [0, 1, 2, 65_535, 65_536, 2**18, 2**19 - 1, 2**19, 2**20, 2**20 + 8],
    )
    x = torch.empty((tokens, 32, 128), dtype=torch.bfloat16, device="cuda")
    x.normal_(generator=torch.Generator("cuda").manual_seed(0))
    at, out = torch.arange(tokens, device="cuda"), Guarded(x.shape, BF16)
    backend.norm(x, x[2], out=out.tensor)
    backend.rope(out.tensor, at, out=out.tensor)
    backend.glu(out.tensor, x, out=out.tensor)
    expected = layer(qref, to_host(x[sampled]), np.array(sampled))
    assert_same_bytes(to_host(out.checked()[sampled]), expected)
    del x, out
    torch.cuda.empty_cache()


def test_a_layer_is_captured_in_a_graph(backend):
    x, at = rows((5, 32, 128), BF16), np.arange(5)
    on_gpu, graph = to_device([x, at]), torch.cuda.CUDAGraph()
    layer(backend, *on_gpu)
    with torch.cuda.graph(graph):  # a copy from the host or a wait would make this fail
        out = layer(backend, *on_gpu)
    on_gpu[1] += 10
    graph.replay()
    assert_same_bytes(to_host(out), layer(qref, x, at + 10))


def test_a_captured_rope_outlives_the_cache_of_tables(backend):
    x, at = rows((5, 2, 16), BF16), np.arange(5) * 100
    rope = qref.Rope(schedule="dynamic", factor=2, context=8)
    on_gpu, graph = to_device([x, at]), torch.cuda.CUDAGraph()
    backend.rope(*on_gpu, rope, sequence_length=9)
    with torch.cuda.graph(graph):
        out = backend.rope(*on_gpu, rope, sequence_length=9)
    for length in range(10, 600):  # their tables would take the memory that the first gave back
        backend.rope(*on_gpu, rope, sequence_length=length)
    graph.replay()
    assert_same_bytes(to_host(out), qref.rope(x, at, rope, sequence_length=9))


def test_work_is_queued_on_the_given_stream(backend):
    x, stream = rows((5, 32, 128), BF16), torch.cuda.Stream()
    source, at = to_device([x, np.arange(5)])
    late = torch.zeros_like(source)
    layer(backend, late, at)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        late.copy_(source)
    out = backend.rope(backend.norm(late, late[2], stream=stream), at, stream=stream)
    backend.glu(out, late, out=out, stream=stream)
    stream.synchronize()
    assert_same_bytes(to_host(out), layer(qref, x, np.arange(5)))


def test_bad_device_arguments_are_refused(backend):
    x = torch.zeros((4, 4, 1024), device="cuda")
    for out in (x[:3], x.half(), x[:1].expand(x.shape), np.empty(x.shape, np.float32)):
        with pytest.raises(qref.QrefError, match="out"):
            backend.norm(x, out=out)
    with pytest.raises(qref.QrefError, match="pair"):
        backend.add_norm(x, x, out=x)
    with pytest.raises(qref.QrefError, match=r"gate.*spacings"):
        backend.glu(x.view(4, 4, 4, 256)[:3, :3, :3])
    with pytest.raises(qref.UnsupportedError, match="adjacent_to_half"):
        backend.rope(x, np.arange(4), qref.Rope(pairing="adjacent_to_half"), out=x)
