"""The fixed tables that some formats index. Each is a text file here, an entry to a line."""

from functools import cache
from pathlib import Path

import numpy as np

from qref.numerics import Array


@cache
def codebook(name: str) -> Array:
    """int8 [entries, values per entry], read-only."""
    return _load(name, np.int8)


@cache
def float_codebook(name: str) -> Array:
    """The same for a table of floats: float32 [entries, values per entry], read-only."""
    return _load(name, np.float32)


def _load(name: str, dtype: type[np.generic]) -> Array:
    table: Array = np.loadtxt(Path(__file__).with_name(f"{name}.txt"), dtype=dtype, ndmin=2)
    table.flags.writeable = False
    return table


def look_up(name: str, indices: Array) -> Array:
    """Lay the entries end to end: [blocks, count] -> int8 [blocks, count * values per entry]."""
    table = codebook(name)
    blocks, count = indices.shape
    return table.take(indices, axis=0).reshape(blocks, count * table.shape[1])
