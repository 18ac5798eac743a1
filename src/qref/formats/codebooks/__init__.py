"""The fixed tables that some formats index. Each is a text file here, an entry to a line."""

from functools import cache
from pathlib import Path

import numpy as np

from qref.numerics import Array


@cache
def codebook(name: str) -> Array:
    """int8 [entries, values per entry], read-only."""
    table = np.loadtxt(Path(__file__).with_name(f"{name}.txt"), dtype=np.int8, ndmin=2)
    table.flags.writeable = False
    return table


@cache
def float_codebook(name: str) -> Array:
    """The same for a table of floats: float32 [entries, values per entry], read-only."""
    table = np.loadtxt(Path(__file__).with_name(f"{name}.txt"), dtype=np.float32, ndmin=2)
    table.flags.writeable = False
    return table


def look_up(name: str, indices: Array) -> Array:
    """Lay the entries end to end: [blocks, count] -> int8 [blocks, count * values per entry]."""
    table = codebook(name)
    blocks, count = indices.shape
    return table.take(indices, axis=0).reshape(blocks, count * table.shape[1])
