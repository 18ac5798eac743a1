"""Describing a matrix to Hopper's copy engine."""

from qref_cuda.runtime.arrays import Matrix
from qref_cuda.runtime.driver import call
from qref_cuda.runtime.libraries import ffi

NO_TENSOR_MAP = (0,) * 16

_UNSIGNED_TYPES = {2: 1, 4: 2}  # CUtensorMapDataType, by size
_SWIZZLE_128, _PROMOTE_128, _PROMOTE_256 = 3, 2, 3


def can_map(matrix: Matrix, row_bytes: int) -> bool:
    aligned = matrix.address % 16 == matrix.pitch % 16 == 0
    return aligned and 0 < row_bytes <= matrix.pitch < 2**31 and 0 < matrix.rows < 2**31


def tensor_map(
    matrix: Matrix, value_bytes: int, box: tuple[int, int], swizzled: bool = False
) -> tuple[int, ...]:
    """The 16 words of a map whose copies are `box`: (values, rows)."""
    memory = ffi().new("long long[24]")
    words = memory + -int(ffi().cast("size_t", memory)) % 64 // 8  # the driver wants it aligned
    geometry = ([matrix.width, matrix.rows], [matrix.pitch], list(box), [1, 1])
    # Swizzled boxes walk along long rows, where L2 may as well fetch 256 bytes at a time.
    swizzle, promotion = (_SWIZZLE_128, _PROMOTE_256) if swizzled else (0, _PROMOTE_128)
    no_interleave = fill_with_zeros = 0
    options = (no_interleave, swizzle, promotion, fill_with_zeros)
    value_type = _UNSIGNED_TYPES[value_bytes]
    call("cuTensorMapEncodeTiled", words, value_type, 2, matrix.address, *geometry, *options)
    return tuple(words[0:16])
