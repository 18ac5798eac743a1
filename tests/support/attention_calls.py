"""Calls of `attention` that between them take every path of a kernel."""

from functools import cache

import numpy as np

import qref
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32
from support.helpers import activations, weights


def ragged(counts, lengths, *, heads=(4, 2), sizes=(32, 32), page_size=None, dtype=FLOAT16):
    """The arguments for sequences with these counts of queries and keys.

    Every unused slot holds NaN. Pages are shuffled, and unused entries of the table are -1.
    """
    slots = page_size or max(lengths) + 3
    needed = [-(-length // slots) if page_size else 1 for length in lengths]
    order = np.random.default_rng(1).permutation(sum(needed)) if page_size else range(len(lengths))
    table, free = np.full((len(lengths), max(needed) + 1), -1, np.int32), iter(order)
    k, v = (np.full((sum(needed), slots, heads[1], size), np.nan, dtype) for size in sizes)
    for index, length in enumerate(lengths):
        table[index, : needed[index]] = [next(free) for _ in range(needed[index])]
        page, slot = np.divmod(np.arange(length), slots)
        for seed, array in enumerate((k, v), 2 * index + 1):
            array[table[index, page], slot] = activations((length, *array.shape[2:]), dtype, seed)
    return {
        "q": activations((sum(counts), heads[0], sizes[0]), dtype) * dtype.type(2),
        "k": k,
        "v": v,
        "query_starts": np.cumsum([0, *counts], dtype=np.int32),
        "key_lengths": np.int32(lengths),
    } | ({"page_table": table} if page_size else {})


def plain():
    """One sequence, and no optional argument."""
    shapes = {"q": (70, 2, 64), "k": (70, 1, 64), "v": (70, 1, 64)}
    return {name: activations(shapes[name], seed=seed) for seed, name in enumerate(shapes)}


def every_option():
    """Paged and ragged, with an empty sequence and one whose first queries see nothing."""
    call = ragged([5, 0, 1, 4], [1090, 7, 65, 2], heads=(3, 1), sizes=(40, 24), page_size=24)
    call["page_table"][0, :40] = -1  # pages that have left the window
    attention = qref.Attention(window=100, scale=0.3, softcap=4.0)
    return call | {"attention": attention, "sinks": np.float32([-np.inf, 0.5, 9])}


def many_rows():
    """So many that one block takes all of its segments."""
    call = ragged([33], [1040], heads=(4, 1), sizes=(16, 16), dtype=BFLOAT16)
    return call | {"attention": qref.Attention(causal=False, window=40)}


def non_finite():
    call = ragged([12], [70], heads=(2, 1)) | {"attention": qref.Attention(window=5)}
    call["v"][0, 56, 0, 3], call["v"][0, 63, 0, 7], call["k"][0, 69, 0, 0] = np.inf, np.nan, np.nan
    return call


def latent():
    """The values are the first channels of the keys."""
    call = ragged([1], [20], heads=(2, 1), sizes=(576, 8))
    return call | {"v": call["k"][..., :512]}


def quantized():
    keys = weights("q8_0", (70, 96))
    values = activations((70, 1, 32)).astype(qref.formats.find_format("f8_e4m3").dtype)
    q = activations((3, 2, 96), np.float32) / np.abs(qref.dequantize(keys)).max()
    k = qref.QTensor("q8_0", (70, 1, 96), keys.parts)
    return {"q": q, "k": k, "v": values, "compute_dtype": FLOAT16}


def odd_sizes():
    call = ragged([3], [9], heads=(1, 1), sizes=(13, 1), page_size=1, dtype=FLOAT32)
    indices = ("query_starts", "key_lengths", "page_table")
    call |= {name: call[name].astype(np.int64) for name in indices}
    return call | {"compute_dtype": FLOAT16}


def long_decode():
    return ragged([1, 2], [1024, 2049], heads=(4, 2), sizes=(128, 128), page_size=16)


def long_extend():
    return ragged([140], [2100], heads=(1, 1), sizes=(128, 128), dtype=BFLOAT16)


def wide():
    return ragged([70], [200], heads=(1, 1), sizes=(256, 256))


def wider():
    """No tile holds a whole head, of either kind."""
    return ragged([70], [80], heads=(1, 1), sizes=(328, 264))


SMALL = [plain, every_option, many_rows, non_finite, latent, quantized, odd_sizes]
LARGE = [long_decode, long_extend, wide, wider]


@cache
def expected(call, arithmetic):
    return qref.attention(**call(), arithmetic=arithmetic, dtype=np.float32)
