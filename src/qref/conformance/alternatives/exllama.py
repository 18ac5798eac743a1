"""Other ways to read ExLlama's layouts, for a diagnosis to try."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qref.conformance.alternatives.misreadings import with_parts
from qref.formats import QTensor
from qref.formats.exl2 import Exl2
from qref.formats.exl3 import BLOCK, Exl3
from qref.formats.exl3_trellis import Trellis


def exllama_readings(w: QTensor) -> Iterator[tuple[str, QTensor]]:
    """What completes "This is ...", and the tensor that rightly decodes to the same."""
    if isinstance(w.format, Exl2):
        positions = w.parts["q_invperm"]
        inverse = np.argsort(positions).astype(np.int32)
        yield "exl2 with q_invperm taken for its inverse", with_parts(w, q_invperm=inverse)
        yield "exl2 left in stored order", with_parts(w, q_invperm=np.sort(positions))
    if isinstance(w.format, Exl3 | Trellis):
        rings = w.parts["trellis"]
        swapped = with_parts(w, trellis=rings[..., np.arange(rings.shape[-1]) ^ 1])
        yield "the trellis read as 16-bit words, not 32-bit ones", swapped
        *stack, rows, columns, length = rings.shape
        by_output = rings.reshape(*stack, columns, rows, length).swapaxes(-3, -2)
        yield "the trellis with its tiles by output, not by input", with_parts(w, trellis=by_output)
    # The other full weight takes 256 FMAs an element, so only a single block is tried.
    if isinstance(w.format, Exl3) and max(w.shape) <= BLOCK:
        unfused = QTensor(replace(w.format, rounding="unfused"), w.shape, w.parts)
        yield "exl3 with the rounding of get_weight_tensor", unfused
