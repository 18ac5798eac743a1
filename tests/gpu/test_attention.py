"""What the suite cannot say of `attention`: invariance, bad indices, graphs and huge calls.

Every call is of the suite's `grouped` layer, so that few further kernels are compiled.
"""

from itertools import pairwise

import numpy as np
import pytest
import torch
from support.helpers import assert_same_bytes
from support.on_device import OnDevice, to_device, to_host

import qref
from qref.conformance.bounds.attention import attention_bound
from qref.conformance.generator import Generator
from qref.conformance.inputs import attention as inputs
from qref.conformance.inputs.recipes import MANY
from qref.conformance.judge import inside
from qref.launch.attention import MAX_WORKSPACE

DECODE, EXTEND = [(1, 70), (1, 1100), (1, 40)], [(44, 70), (50, 150), (45, 45)]
both_kernels = pytest.mark.parametrize("batch", [DECODE, EXTEND], ids=["decode", "extend"])


@pytest.fixture(params=["ieee", "native"])
def build(request, backend):
    """From each sequence's numbers of queries and keys to a call on the host."""
    arithmetic = backend.native_arithmetic() if request.param == "native" else request.param

    def built(batch, **fields):
        layer = inputs.LAYERS["grouped"]._replace(**fields)
        return inputs.ordinary_call(layer, batch, arithmetic, Generator("on a GPU"))

    return built


def moved(call):
    return call.having(**{name: to_device(array) for name, array in call.arrays().items()})


def indices(values):
    return np.array(values, np.int32)


def chunk(call, start, end):
    """Tokens `start` up to `end` of a single prefill, when the cache holds no later ones."""
    layout = {"query_starts": indices([0, end - start]), "key_lengths": indices([end])}
    return call.having(q=call.inputs["q"][start:end], **layout)


@pytest.mark.parametrize("window", [None, 300])
def test_a_token_is_the_same_in_one_prefill_in_chunks_and_in_decode(backend, build, window):
    call = build([(2200, 2200)], attention=qref.Attention(window=window))
    on_device = moved(call)
    whole = to_host(on_device.to(backend.attention))
    assert_same_bytes(whole[2047:2050], chunk(call, 2047, 2050).to(qref.attention))

    cuts = [0, 1, 63, 64, 65, 500, 1023, 1024, 1025, 1030, 2001, 2047, 2048, 2049, 2200]
    for start, end in pairwise(cuts):
        part = moved(chunk(on_device, start, end)).to(backend.attention)
        assert_same_bytes(to_host(part), whole[start:end])

    # Every token at once, each as a sequence of its own, and with pages of one slot.
    slots = 16 * call.options["page_table"][0, :, None] + np.arange(16)
    decode = call.having(
        **{name: call.inputs[name].reshape(-1, 1, 2, 128) for name in ("k", "v")},
        query_starts=indices(range(2201)),
        key_lengths=indices(range(1, 2201)),
        page_table=indices(np.tile(slots.ravel(), (2200, 1))),
    )
    assert_same_bytes(decode.to(OnDevice(backend).attention), whole)


@pytest.mark.parametrize("queries", [1, 150])
def test_a_fresh_a_used_and_a_nan_cache_agree(backend, build, queries):
    batch = [(queries, length) for length in (150, 191, 1030, 1241, 2049, 3000)]
    call, kernel = build(batch, attention=qref.Attention(window=200)), OnDevice(backend).attention
    used, is_unused = call.to(kernel), inputs.slot_positions(call) < 0
    assert np.isfinite(used).all()
    for filler in (0, np.nan, np.inf, -65_504):
        call.inputs["k"][is_unused] = call.inputs["v"][is_unused] = filler
        assert_same_bytes(call.to(kernel), used)


@both_kernels
def test_a_bad_length_makes_nan_of_its_sequence_alone(backend, build, batch):
    call = build(batch)
    expected = call.to(qref.attention)
    expected[slice(*call.options["query_starts"][1:3])] = qref.numerics.quiet_nan(expected.dtype)
    for length in (-1, inputs.plan_of(call).capacity + 1, 2**31 - 1, -(2**31)):
        call.options["key_lengths"][1] = length
        assert_same_bytes(call.to(OnDevice(backend).attention), expected)


@both_kernels
def test_a_bad_page_makes_nan_of_the_rows_that_see_it(backend, build, batch):
    call = build(batch)
    expected, (start, end) = call.to(qref.attention), call.options["query_starts"][1:3]
    length = batch[1][1]
    first_to_see = max(end - (length - 8 * 16), start)
    for page in (-1, len(call.inputs["k"]), 2**31 - 1, -(2**31)):
        call.options["page_table"][1, 8] = page
        out = call.to(OnDevice(backend).attention)
        assert np.isnan(out[first_to_see:end]).all()
        is_excused = np.isnan(out)
        is_excused[:start] = is_excused[end:] = False
        assert_same_bytes(np.where(is_excused, expected, out), expected)


@both_kernels
def test_bad_query_starts_write_nothing_outside_the_result(backend, build, batch):
    call, kernel = build(batch), OnDevice(backend).attention
    tokens, top = len(call.inputs["q"]), 2**31 - 1
    for starts in ([0, 1, 2, tokens + 1], [-2, 0, 1, 2], [tokens, 2, 1, 0], [0, top, -top, top]):
        call.having(query_starts=indices(starts)).to(kernel)  # which checks the guard bands
    assert_same_bytes(call.to(kernel), call.to(qref.attention))


@both_kernels
def test_a_graph_is_replayed_with_other_indices(backend, build, batch):
    call = build(batch)
    starts, lengths, table = inputs.layout_of(call)
    earlier = call.having(
        q=np.zeros_like(call.inputs["q"]),
        query_starts=indices([0, 0, starts[1], starts[-1]]),
        key_lengths=indices(lengths // 2),
        page_table=table[::-1].copy(),
    )
    workspace = torch.empty(call.to(backend.attention_workspace), dtype=torch.uint8, device="cuda")
    captured = moved(earlier).having(workspace=workspace)
    captured.to(backend.attention)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = captured.to(backend.attention)
    for each in (call, earlier):
        for name, array in each.arrays().items():
            captured.arguments[name].copy_(to_device(array))
        graph.replay()
        assert_same_bytes(to_host(out), each.to(qref.attention))


def test_a_long_prefill_stores_no_score_matrix(backend, build):
    """Its scores would take 26 GB."""
    length = 33_000
    call = build([(101, length)])
    q = np.resize(call.inputs["q"], (length, 6, 128))
    call = call.having(q=q, query_starts=indices([0, length]))
    size = call.to(backend.attention_workspace)
    assert size <= MAX_WORKSPACE
    workspace = torch.empty(size, dtype=torch.uint8, device="cuda")
    on_device = moved(call).having(workspace=workspace)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = on_device.to(backend.attention)
    assert torch.cuda.max_memory_allocated() - before <= out.nbytes + 2**22

    assert_same_bytes(to_host(out[1024:1026]), chunk(call, 1024, 1026).to(qref.attention))
    last = chunk(call, length - 1, length)
    assert_same_bytes(to_host(out[-1:]), last.to(OnDevice(backend).attention))
    assert inside(to_host(out[-1:]), last.to(attention_bound)).all()


def test_more_sequences_than_a_grid_has_rows(backend, build):
    call = build([(1, length) for length in (1, 17, 33, 64, 70)])
    choice = np.random.default_rng(0).integers(0, 5, MANY)
    chosen = {name: call.arguments[name][choice] for name in ("q", "key_lengths", "page_table")}
    many = call.having(**chosen, query_starts=indices(range(MANY + 1)))
    assert_same_bytes(many.to(OnDevice(backend).attention), call.to(qref.attention)[choice])


def test_more_heads_than_a_grid_has_rows(backend, build):
    call = build([(1, 2)], page_size=2)
    q, k, v, _ = call.inputs.values()
    kv_heads = np.random.default_rng(0).integers(0, 2, MANY)
    heads = (3 * kv_heads[:, None] + np.arange(3)).ravel()
    many = call.having(q=q.take(heads, 1), k=k.take(kv_heads, 2), v=v.take(kv_heads, 2))
    assert_same_bytes(many.to(OnDevice(backend).attention), call.to(qref.attention)[:, heads])


@pytest.mark.parametrize("queries", [1, 44])
def test_the_end_of_the_longest_sequence(backend, build, queries):
    """It has a million segments, of which a window leaves the last."""
    call = build([(queries, 8192)], page_size=4096, attention=qref.Attention(window=100))
    table = np.tile(call.options["page_table"], 2**17)
    longest = call.having(page_table=table, key_lengths=indices([2**30]))
    assert_same_bytes(longest.to(OnDevice(backend).attention), call.to(qref.attention))


def test_pages_past_element_two_to_the_32(backend):
    """An offset that wraps would land on NaN. One test does it all, since the cache takes 8 GiB."""
    first = 2**32 // (16 * 2 * 128)
    if torch.cuda.mem_get_info()[0] < 9 * 2**30:
        pytest.skip("the cache does not fit this GPU")
    cache = torch.full((first + 100, 16, 2, 128), np.nan, dtype=torch.float16, device="cuda")
    for arithmetic in ("ieee", backend.native_arithmetic()):
        for batch in (DECODE, EXTEND):
            call = inputs.ordinary_call(inputs.LAYERS["grouped"], batch, arithmetic, Generator(""))
            k = call.inputs["k"]
            cache[first : first + len(k)] = to_device(k)
            far = call.having(k=cache, v=cache, page_table=call.options["page_table"] + first)
            out = to_host(moved(far).to(backend.attention))
            assert_same_bytes(out, call.having(v=k).to(qref.attention))
    del cache, far
    torch.cuda.empty_cache()


def test_too_small_a_workspace_is_refused(backend, build):
    call = build([(1, 5000)])
    size = call.to(backend.attention_workspace)
    assert size, "a lone long sequence is split among blocks"
    workspace = torch.empty(size // 2, dtype=torch.uint8, device="cuda")
    with pytest.raises(qref.QrefError, match="workspace"):
        call.having(workspace=workspace).to(backend.attention)
