"""Numbers and bits as a diagnosis writes them."""

from collections.abc import Sequence

import numpy as np

from qref.numerics import Array, bits_of
from qref.wording import listed, span


def number(value: Array) -> str:
    """One element, with digits enough to tell it from its neighbours."""
    if value.dtype.kind in "iub" or value.dtype == np.float64:
        return str(value)
    with np.errstate(invalid="ignore"):
        return str(value.astype(np.float32))


def hexadecimal(value: Array) -> str:
    return f"0x{int(bits_of(np.asarray(value))):0{2 * value.dtype.itemsize}x}"


def with_bits(value: Array) -> str:
    """As in "1.0 (0x3c00)"."""
    return f"{number(value)} ({hexadecimal(value)})"


def bits_in(word: str, bits: range, word_bits: int) -> str:
    """As in "qs[3] bits 4-7", or just "qs[3]" for all of its `word_bits`."""
    if len(bits) == word_bits:
        return word
    return f"{word} {'bit' if len(bits) == 1 else 'bits'} {span(bits)}"


def aligned(contents: Sequence[tuple[str, str]]) -> str:
    """A line of "name = value" for each pair, with the equals signs in a column."""
    width = max(len(name) for name, _ in contents)
    return "\n".join(f"{name:{width}} = {value}" for name, value in contents)


def misread(ignored: Sequence[str], stray: Sequence[str]) -> str:
    """What a kernel does with these bits. It completes "Your kernel ...", or is empty."""
    claims = (("ignores", ignored), ("wrongly reads", stray))
    return ", and ".join(f"{verb} {listed(names)}" for verb, names in claims if names)
