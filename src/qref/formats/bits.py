"""Taking packed fields apart."""

import numpy as np

from qref.numerics import Array


def unpack(words: Array, width: int, run: int = 1) -> Array:
    """Cut unsigned words into pieces of `width` bits: [blocks, words] -> uint8 [blocks, pieces].

    Each `run` of consecutive words gives all its lowest pieces, then all its next pieces, and
    so on. With two nibbles to a byte, high nibble on the left:

        bytes    Ba Dc Fe Hg
        run=1    a B c D e F g H     neighbours share a byte
        run=2    a c B D e g F H
        run=4    a c e g B D F H     all the low nibbles come first

    Bits left over at the top of a word are dropped.
    """
    blocks, count = words.shape
    runs = np.ascontiguousarray(words).reshape(blocks, count // run, run)
    pieces_per_word = 8 * words.itemsize // width
    pieces = np.empty((blocks, count // run, pieces_per_word, run), np.uint8)
    for piece in range(pieces_per_word):
        pieces[:, :, piece] = (runs >> (piece * width)) & (2**width - 1)
    return pieces.reshape(blocks, count * pieces_per_word)


def centred(codes: Array, zero: int) -> Array:
    """Unsigned codes below 128 -> int8, with the code `zero` standing for 0."""
    return codes.astype(np.int8) - np.int8(zero)


def widen(field: Array) -> Array:
    """A float16 scale or a small integer, exactly, as float32."""
    return field.astype(np.float32)
