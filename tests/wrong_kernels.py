"""Decoders with mistakes that no catalogue holds."""

from dataclasses import replace

import qref


def spoiling_output(spoil):
    """A decoder that changes its right answer in place, seen as [rows, width]."""

    def kernel(w, dtype):
        out = qref.dequantize(w, dtype)
        spoil(out.reshape(w.rows, w.width))
        return out

    return kernel


def spoiling_blocks(spoil):
    """A decoder that takes `spoil(blocks, right ScaledCodes)` for its scaled codes."""

    def kernel(w, dtype):
        right = w.format
        wrong = replace(right, decode=lambda blocks: spoil(blocks, right.decode(blocks)))
        return qref.dequantize(qref.QTensor(wrong, w.shape, w.parts), dtype)

    return kernel
