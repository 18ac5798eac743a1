import numpy as np
import pytest
from support.helpers import activations, assert_same_bytes

from qref.encoders.ggml.arithmetic import total


@pytest.mark.parametrize("shape", [(256, 1), (256, 2), (256, 1, 1), (32, 8, 999)])
@pytest.mark.parametrize("order", "CF")
def test_a_total_adds_in_order(shape, order):
    terms, expected = np.asarray(activations(shape, np.float32), order=order), np.float32(0)
    for term in terms:
        expected = expected + term
    assert_same_bytes(total(terms), expected)
