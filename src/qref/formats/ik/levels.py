"""What the _K, _KS and _KT types share."""

import numpy as np

from qref.formats.codebooks import look_up
from qref.formats.declaration import Field
from qref.numerics import Array

ROW_FLOAT16 = (Field("d", "float16", 1, "scale of the whole row"),)
ROW_FLOAT32 = (Field("d", "float32", 1, "scale of the whole row"),)

_SHIFTS = {"ik_iq2": 5, "ik_iq3": 4, "iq4": 4, "ik_iq5": 2, "ik_iq6": 1}


def shifted_levels(codebook: str, indices: Array, is_shifted: Array) -> Array:
    """Indices [blocks, 256] and a bit for each group [blocks, groups] -> int8 [blocks, 256].

    The bit raises all of a group's levels a little, which gives the encoder a second table to try.
    """
    shifts = _SHIFTS[codebook] * is_shifted.astype(np.int8)
    levels: Array = look_up(codebook, indices) + shifts.repeat(256 // shifts.shape[1], axis=1)
    return levels
