from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qref.launch import Chunk, Device, ceil_div, grid_chunks

TURING = Device.of_arch("sm_75")


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=3).map(tuple),
    st.tuples(*[st.integers(1, 10)] * 3),
)
def test_the_fewest_launches_run_every_block_once(blocks, limits):
    chunks = list(grid_chunks(blocks, replace(TURING, grid_limits=limits)))
    runs = np.zeros([count + 1 for count in blocks], int)  # the margin shows an overrun
    for first, size in chunks:
        assert all(0 < count <= limit for count, limit in zip(size, limits, strict=False))
        runs[tuple(map(slice, first, np.add(first, size)))] += 1
    assert np.array_equal(runs, np.pad(np.ones(blocks, int), (0, 1)))
    assert len(chunks) == np.prod(np.ceil(np.divide(blocks, limits[: len(blocks)])))


def test_the_real_limits():
    assert list(grid_chunks((2**31,), TURING)) == [
        Chunk((0,), (2**31 - 1,)),
        Chunk((2**31 - 1,), (1,)),
    ]
    assert len(list(grid_chunks((1, 65_535, 65_535), TURING))) == 1
    # 8192 tokens routed to 8 experts each are one too many for the z axis.
    assert list(grid_chunks((4, 1, 8192 * 8), TURING))[1:] == [Chunk((0, 0, 65_535), (4, 1, 1))]


def test_an_empty_grid_is_not_walked():
    assert list(grid_chunks((1, 2**60, 0), TURING)) == []


def test_ceil_div_is_exact_past_the_reach_of_floats():
    assert [ceil_div(count, 2) for count in (0, 1, 2, 2**60 + 1)] == [0, 1, 1, 2**59 + 1]
