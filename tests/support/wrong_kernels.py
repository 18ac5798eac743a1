"""Decoders with mistakes that no catalogue holds."""

import qref
from qref.conformance.mistakes.decoding import decoding_kernels


def spoiling_output(spoil):
    """A decoder that changes its right answer in place, seen as [rows, width]."""

    def kernel(w, dtype):
        out = qref.dequantize(w, dtype)
        spoil(out.reshape(w.rows, w.width))
        return out

    return kernel


def spoiling_blocks(spoil):
    """A decoder that takes `spoil(blocks, right ScaledCodes)` for its scaled codes."""
    return decoding_kernels(spoil)["dequantize"]
