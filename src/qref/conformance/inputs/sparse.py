"""Arrays whose few elements lie gigabytes apart, for offsets that do not fit in 32 bits.

Their gaps are the holes of a file, which cost nothing for as long as nobody reads or writes them.
"""

from numpy.lib.array_utils import byte_bounds

from qref.numerics import Array

_MOST_GAP_BYTES = 2**30


def is_sparse(array: Array) -> bool:
    """Whether its gaps are too wide to be copied or filled."""
    start, stop = byte_bounds(array)
    return stop - start - array.nbytes > _MOST_GAP_BYTES
