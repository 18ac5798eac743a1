"""Every rung of attention gives the reference's bytes, here and as Turing code."""

from dataclasses import replace

import numpy as np
import pytest
from support.attention_calls import (
    every_option,
    expected,
    latent,
    long_decode,
    long_extend,
    ragged,
    wide,
)
from support.helpers import FORMATS, activations, assert_same_bytes, weights
from support.on_device import OnDevice

import qref
import qref_cuda
from qref.launch.ladder import force_rung
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32
from qref.numerics.dots import find_arithmetic
from qref_cuda.ops.attention.ladder import ladder

pytestmark = pytest.mark.gpu

RUNGS = [(name, rung.name) for name in ("ieee", "sm90") for rung in ladder(find_arithmetic(name))]
attention = OnDevice(qref_cuda).attention


def native(arithmetic):
    return "ieee" if arithmetic == "ieee" else qref_cuda.native_arithmetic()


def turings(arithmetic):
    """Turing's instruction takes steps of 8, at this card's width."""
    if arithmetic == "ieee":
        return arithmetic
    model = find_arithmetic(qref_cuda.native_arithmetic())
    return replace(model, name="steps of 8", step=8, operand_dtypes=(FLOAT16,))


def assert_exact(call, arithmetic):
    result = attention(**call(), arithmetic=arithmetic, dtype=FLOAT32)
    assert_same_bytes(result, expected(call, arithmetic))


def across_segments():
    """Many rows at the end of a segment, and values that only some of them must see."""
    call = ragged([45, 3], [1050, 2], heads=(3, 1), sizes=(96, 72), page_size=24)
    for key, channel, value in ((830, 3, np.inf), (1023, 70, np.nan), (1040, 9, -np.inf)):
        call["v"][call["page_table"][0, key // 24], key % 24, 0, channel] = value
    return call | {"attention": qref.Attention(window=200), "sinks": np.float16([1, -2, 0])}


def widest():
    return ragged([35], [130], heads=(1, 1), sizes=(576, 576))


@pytest.mark.parametrize(("arithmetic", "rung"), RUNGS)
def test_on_this_card(arithmetic, rung):
    with force_rung(rung):
        for call in (across_segments, long_decode):
            assert_exact(call, native(arithmetic))


@pytest.mark.parametrize(("arithmetic", "rung"), RUNGS)
def test_as_turing(arithmetic, rung):
    arithmetic = turings(arithmetic)
    with qref.launch.restrict("sm_75", grid_limit=3), force_rung(rung):
        assert_exact(every_option, arithmetic)


@pytest.mark.parametrize("arithmetic", ["ieee", "sm90"])
@pytest.mark.parametrize("call", [across_segments, wide, latent, widest])
def test_large_heads_as_turing(call, arithmetic):
    arithmetic = turings(arithmetic)
    with qref.launch.restrict("sm_75"):
        assert_exact(call, arithmetic)


@pytest.mark.parametrize("arithmetic", ["ieee", "sm90"])
@pytest.mark.parametrize("call", [long_extend, widest])
def test_the_chosen_rung(call, arithmetic):
    if call is long_extend and native(arithmetic) == "sm75":
        pytest.skip("Turing's tensor cores have no bfloat16")
    assert_exact(call, native(arithmetic))


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_every_format(format):
    size = max(format.block_size, 64)
    k, v = (
        qref.QTensor(format, (35, 2, size), weights(format.name, (70, size), seed).parts)
        for seed in (1, 2)
    )
    # A small scale keeps more than one key in the softmax, however large the format's values.
    options = qref.Attention(scale=0.1 / float(np.abs(qref.dequantize(k, FLOAT32)).max()))
    q = activations((2, 4, size), FLOAT32)
    assert_same_bytes(attention(q, k, v, options), qref.attention(q, k, v, options))


@pytest.mark.parametrize("arithmetic", ["ieee", "sm90"])
def test_odd_sizes_and_alignments(arithmetic):
    call = ragged([3, 1], [70, 9], sizes=(38, 6))
    call |= {name: call[name][..., 1:] for name in "qkv"}
    call |= {"arithmetic": native(arithmetic), "dtype": BFLOAT16}
    assert_same_bytes(attention(**call), qref.attention(**call))


@pytest.mark.parametrize("longest", [20, 1030])
def test_bad_indices_give_nan(longest):
    call = ragged([1] * 4, [longest, 9, 9, 9], page_size=8)
    right = qref.attention(**call)
    right[1:] = np.nan
    call["key_lengths"] = np.int64([longest, 9, -1, 2**32 + 9])
    call["page_table"][1, 1] = len(call["k"])
    assert_same_bytes(attention(**call), right)


def test_a_cache_without_pages_is_not_read():
    q, k = activations((1, 1, 32)), activations((0, 8, 1, 32))
    assert np.isnan(attention(q, k, k, page_table=np.int32([[0]]))).all()


@pytest.mark.parametrize("starts", [[-3, 9, 2, 7], [4, 0, 4, 0], [0, 2**40, 1, 4]])
def test_bad_query_starts_stay_inside_the_result(starts):
    """`OnDevice` checks the bands around the result and the workspace."""
    call = ragged([2, 1, 1], [1030, 5, 5]) | {"query_starts": np.int64(starts)}
    assert attention(**call).shape == call["q"].shape


def test_a_strided_last_axis_is_refused():
    q = activations((2, 1, 32))
    with pytest.raises(qref.QrefError, match="last axis of k"):
        attention(q, activations((2, 1, 64))[..., ::2], q)
