"""The attention kernels' own source, run in the interpreter."""

import numpy as np
import pytest
import torch
from support.attention_calls import SMALL, every_option, expected, plain, ragged
from support.helpers import assert_same_bytes
from support.on_device import to_host

import qref
import qref_triton
from qref.conformance.runtimes._torch_arrays import to_torch
from qref.launch.ladder import force_rung
from qref.numerics.dots import find_arithmetic
from qref_triton.ops.attention.ladder import ladder

pytestmark = pytest.mark.usefixtures("interpreted")

RUNGS = [(name, rung.name) for name in ("ieee", "sm90") for rung in ladder(find_arithmetic(name))]


def as_tensors(call):
    return {
        name: to_torch(value) if isinstance(value, np.ndarray) else value
        for name, value in call.items()
    }


@pytest.mark.parametrize("call", SMALL)
@pytest.mark.parametrize("arithmetic", ["ieee", "sm90"])
def test_equals_the_reference(call, arithmetic):
    result = qref_triton.attention(**call(), arithmetic=arithmetic, dtype=np.float32)
    assert_same_bytes(result, expected(call, arithmetic))


@pytest.mark.parametrize(("arithmetic", "rung"), RUNGS)
def test_every_rung(arithmetic, rung):
    call = ragged([5], [130], heads=(1, 1), sizes=(40, 16)) | {"arithmetic": arithmetic}
    with force_rung(rung):
        assert_same_bytes(qref_triton.attention(**call), qref.attention(**call))


def test_views_workspace_and_small_grids():
    call = ragged([1, 2], [1030, 5], heads=(2, 2), sizes=(16, 16))
    call["attention"] = qref.Attention(window=9)
    tensors = as_tensors(call)
    for name in "qkv":  # heads outermost, as in [pages, kv_heads, page_size, head]
        tensors[name] = tensors[name].transpose(-2, -3).contiguous().transpose(-2, -3)
    size = qref_triton.attention_workspace(**tensors)
    out, workspace = torch.empty(3, 2, 16, dtype=torch.float16), torch.full((size,), 255).byte()
    with qref.launch.restrict(grid_limit=1):
        assert qref_triton.attention(**tensors, out=out, workspace=workspace) is out
    assert_same_bytes(to_host(out), qref.attention(**call))
    with pytest.raises(qref.QrefError, match=f"this call needs {size}"):
        qref_triton.attention(**tensors, workspace=workspace[:-16])


@pytest.mark.parametrize("longest", [20, 1030])
def test_bad_indices_on_the_device_give_nan(longest):
    call = ragged([1] * 4, [longest, 9, 9, 9], heads=(1, 1), sizes=(16, 16), page_size=8)
    call["attention"] = qref.Attention(window=9)
    right = qref.attention(**call)
    right[1:] = np.nan
    call["key_lengths"] = np.int64([longest, 9, -1, 2**32 + 9])
    call["page_table"][1, 1] = len(call["k"])
    assert_same_bytes(to_host(qref_triton.attention(**as_tensors(call))), right)


def test_bad_query_starts_on_the_device_stay_inside_the_result():
    call = ragged([2, 1, 1], [5, 5, 5], heads=(1, 1), sizes=(16, 16))
    call["query_starts"] = np.int32([-3, 9, 2, 7])
    whole = torch.ones(20, 1, 16, dtype=torch.float16)
    qref_triton.attention(**as_tensors(call), out=whole[8:12])
    assert (whole[:8] == 1).all() and (whole[12:] == 1).all()


def test_refusals():
    call = every_option()
    call["page_table"][2, 0] = -1
    with pytest.raises(qref.QrefError, match=r"page_table\[2, 0\] is -1"):
        qref_triton.attention(**call)
    with pytest.raises(qref.UnsupportedError, match="do not give the bytes of sm75"):
        qref_triton.attention(**plain(), arithmetic="sm75")
    every_other = {name: tensor[..., ::2] for name, tensor in as_tensors(plain()).items()}
    with pytest.raises(qref.QrefError, match="q needs a contiguous last axis"):
        qref_triton.attention(**every_other)


@pytest.mark.parametrize(("tokens", "keys"), [(0, 5), (2, 0)])
def test_empty(tokens, keys):
    q, k = np.ones((tokens, 1, 16), np.float16), np.ones((keys, 1, 16), np.float16)
    assert_same_bytes(qref_triton.attention(q, k, k), np.zeros_like(q))
