"""Putting packed fields together."""

import numpy as np

from qref.encoders.ggml.arithmetic import ungrouped
from qref.numerics import Array


def pack(pieces: Array, width: int, run: int = 1, word: type[np.integer] = np.uint8) -> Array:
    """The low `width` bits of each piece, as `bits.unpack` finds them: -> [blocks, words]."""
    pieces_per_word = 8 * np.dtype(word).itemsize // width
    runs = (pieces.astype(word) & (2**width - 1)).reshape(len(pieces), -1, pieces_per_word, run)
    words: Array = runs[:, :, 0].copy(order="K")
    for piece in range(1, pieces_per_word):
        words |= runs[:, :, piece] << (piece * width)
    return words.reshape(len(pieces), -1)


def as_bytes(codes: Array, zero: int = 0) -> Array:
    """Grouped codes [..., blocks] -> uint8 [blocks, count], with the code `zero` standing for 0."""
    return ungrouped((codes + zero).astype(np.uint8))
