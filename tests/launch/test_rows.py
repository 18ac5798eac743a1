import numpy as np
import pytest

import qref
from qref.launch.rows import require_distinct, row_layout

WHOLE = np.arange(4 * 6 * 12).reshape(4, 6, 12)


def strides(view):
    return tuple(stride // view.itemsize for stride in view.strides)


@pytest.mark.parametrize(
    ("view", "width"),
    [
        (WHOLE, 12),
        (WHOLE[:, 1:4], 12),
        (WHOLE[:, 1:4], 3),
        (WHOLE[:, 2, 1::2], 2),
        (WHOLE[::-1, :1, :5], 5),
        (WHOLE.transpose(2, 0, 1), 6),
        (np.broadcast_to(WHOLE[0], (3, 6, 12)), 12),
    ],
)
def test_a_layout_finds_every_value(view, width):
    pitch, step, run, gap = row_layout("x", view.shape, strides(view), width)
    row, column = np.ogrid[: view.size // width, :width]
    offsets = row * pitch + row // run * gap + column * step
    assert np.array_equal(view.flat[0] + offsets, view.reshape(-1, width))


def test_three_spacings_are_refused():
    view = WHOLE[:, :5, :8]
    with pytest.raises(qref.QrefError, match=r"x has shape.*two spacings"):
        row_layout("x", view.shape, strides(view), 4)


def test_an_output_may_be_a_view_but_not_overlap():
    require_distinct((4, 3, 6), strides(WHOLE[:, :3, ::2]))
    for overlapping in [(0, 1), (5, 1), (6, 0)]:
        with pytest.raises(qref.QrefError, match="overlap"):
            require_distinct((4, 6), overlapping)
