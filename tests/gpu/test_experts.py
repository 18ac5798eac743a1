"""What the suite cannot say of `experts`: grid limits, batches, bad ids and graphs."""

import functools

import numpy as np
import pytest
import torch
from support.helpers import activations, assert_same_bytes
from support.on_device import OnDevice, to_device, to_host

import qref
from qref import Router
from qref.conformance.generator import Generator
from qref.conformance.inputs import experts as inputs
from qref.conformance.inputs.experts import Sizes
from qref.formats import find_format
from qref.launch import restrict
from qref.launch.device import GRID_LIMITS
from qref.launch.ladder import force_rung
from qref.numerics import FLOAT32, quiet_nan

RUNGS = ("pairs", "grouped")
TOP_K = 8
LIMITS = (GRID_LIMITS[2], 30_011, 4099)  # the hardware's, and two that fall inside a token


@functools.cache
def layer(format, sizes):
    """x, ids, weights and the bank. No two tokens are alike."""
    arguments = inputs.ordinary(find_format(format), Generator("layer"), sizes)
    return tuple(arguments[name] for name in ("x", "ids", "weights", "bank"))


def beside_boundaries(tokens):
    """The ends, and the tokens around each cut, whether cuts fall between pairs or whole tokens."""
    cuts = [0, tokens]
    for limit in LIMITS:
        cuts += [pair // TOP_K for pair in range(limit, tokens * TOP_K, limit)]
        cuts += [*range(0, tokens, limit // TOP_K), *range(0, tokens, limit)]
    return np.unique((np.array(cuts)[:, None] + [-1, 0, 1]).clip(0, tokens - 1))


@pytest.mark.parametrize("tokens", [8191, 8192, 20_000])
def test_chunks_change_no_byte(backend, options, tokens):
    *arrays, bank = layer("q8_0", Sizes(20_000, TOP_K, experts=12, hidden=160, inner=96))
    arrays, sampled = [array[:tokens] for array in arrays], beside_boundaries(tokens)
    whole = OnDevice(backend).experts(*arrays, bank, **options)
    expected = qref.experts(*(array[sampled] for array in arrays), bank, **options)
    assert np.isfinite(expected).all()
    assert_same_bytes(whole[sampled], expected)
    # With no limit of ours, a block for each pair meets the hardware's from 8,192 tokens on.
    for rung in RUNGS:
        for limit in (None, *LIMITS[1:]):
            with force_rung(rung), restrict(grid_limit=limit):
                assert_same_bytes(OnDevice(backend).experts(*arrays, bank, **options), whole)


def test_a_token_is_the_same_alone_and_in_any_batch(backend, options):
    *arrays, bank = layer("q4_k", Sizes(600, top_k=4, experts=6, hidden=1280))
    prepared, on_device = backend.prepare(bank), to_device(arrays)
    whole = to_host(backend.experts(*on_device, prepared, **options))
    assert_same_bytes(whole[300], qref.experts(*(each[300] for each in arrays), bank, **options))
    for count in (1, 2, 8, 9, 17, 65, 129):
        rows = slice(300, 300 + count)
        part = backend.experts(*(each[rows] for each in on_device), prepared, **options)
        assert_same_bytes(to_host(part), whole[rows])


@pytest.mark.parametrize("rung", RUNGS)
def test_every_layout_of_the_same_rows_gives_the_same_bytes(backend, options, rung):
    *arrays, bank = layer("q4_k", Sizes(40))
    expected = qref.experts(*arrays, bank, **options)
    for each in (bank, bank.fused(), bank.fused(interleaved=True)):
        with force_rung(rung):
            assert_same_bytes(OnDevice(backend).experts(*arrays, each, **options), expected)


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_a_bad_id_makes_its_own_token_nan(backend, options, rung, index_dtype):
    x, ids, weights, bank = layer("q4_k", Sizes(40))
    expected = qref.experts(x, ids, weights, bank, **options)
    limits = np.iinfo(index_dtype)
    # Cut to 32 bits, the last two of an int64 would be good ids.
    bad = [-1, bank.down.shape[0], 2**20, limits.max, limits.min, limits.min + 1]
    ids, weights, tokens = ids.astype(index_dtype), weights.copy(), [0, 7, 8, 20, 33, 39]
    ids[tokens, [0, 1] * 3], weights[7, 1], expected[tokens] = bad, 0, quiet_nan(FLOAT32)
    with force_rung(rung):
        assert_same_bytes(OnDevice(backend).experts(x, ids, weights, bank, **options), expected)


def test_a_bad_id_on_the_host_is_refused(backend):
    x, ids, weights, bank = layer("q4_k", Sizes(40))
    with pytest.raises(qref.QrefError, match="ids holds 3, which is outside the 3 experts"):
        backend.experts(x, ids + 1, weights, bank)


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("axis", ["top_k", "hidden", "inner"])
def test_empty_axes(backend, axis, rung):
    top_k, hidden, inner = ({"top_k": 2, "hidden": 32, "inner": 32} | {axis: 0}).values()
    bank = qref.ExpertBank(
        up=activations((3, inner, hidden)),
        down=activations((3, hidden, inner)),
        down_bias=activations((3, hidden)),
    )
    ids = np.arange(20 * top_k).reshape(20, top_k) % 3
    arguments = (activations((20, hidden)), ids, activations(ids.shape), bank)
    with force_rung(rung):
        assert_same_bytes(backend.experts(*arguments), qref.experts(*arguments))


@pytest.mark.parametrize(("tokens", "own_scratch"), [(1, False), (200, False), (200, True)])
def test_two_layers_are_captured_in_a_graph(backend, options, tokens, own_scratch):
    """The replay routes otherwise than the capture did, so no count may have reached the host."""
    arguments = inputs.shared(find_format("q4_k"), Generator("graph"), Sizes(tokens))
    x, bank, shared = (arguments[name] for name in ("x", "bank", "shared"))
    router = Router(experts=3, top_k=2, normalize=True)
    matrix, options = activations((3, 256)), {"arithmetic": options["arithmetic"]}

    def twice(library, x, matrix, bank, **others):
        for _ in range(2):
            routed = library.route(library.matmul(x, matrix), router)
            x = library.norm(library.experts(x, *routed, bank, **options, **others))
        return x

    size = backend.experts_workspace(
        x, arguments["ids"], arguments["weights"], bank, shared=shared, **options
    )
    on_device = to_device(np.zeros_like(x)), to_device(matrix), backend.prepare(bank)
    workspace = None if own_scratch else torch.empty(size, dtype=torch.uint8, device="cuda")
    others = {"shared": backend.prepare(shared), "workspace": workspace}
    twice(backend, *on_device, **others)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = twice(backend, *on_device, **others)
    on_device[0].copy_(to_device(x))
    graph.replay()
    expected = twice(qref, x, matrix, bank, shared=shared)
    assert np.isfinite(expected).all()
    assert_same_bytes(to_host(out), expected)


def test_too_small_a_workspace_is_refused(backend):
    workspace = torch.empty(16, dtype=torch.uint8, device="cuda")
    with pytest.raises(qref.QrefError, match="workspace"):
        backend.experts(*layer("q4_k", Sizes(40)), workspace=workspace)
