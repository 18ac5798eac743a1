"""Numbers and lists as a diagnosis writes them."""

from collections.abc import Iterable, Sequence

import numpy as np

from qref.numerics import Array, bits_of


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Sequence[str], limit: int = 6) -> str:
    """As in "a, b and c", or "a, b and 5 more"."""
    if len(words) > limit:
        words = [*words[: limit - 1], f"{len(words) - limit + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def runs(numbers: Iterable[int]) -> list[range]:
    """Ascending integers as runs of consecutive ones."""
    found: list[range] = []
    for number in numbers:
        start = found.pop().start if found and found[-1].stop == number else number
        found.append(range(start, number + 1))
    return found


def span(run: range) -> str:
    return str(run.start) if len(run) == 1 else f"{run.start}-{run[-1]}"


def number(value: Array) -> str:
    """One element, with digits enough to tell it from its neighbours."""
    if value.dtype.kind in "iub" or value.dtype == np.float64:
        return str(value)
    with np.errstate(invalid="ignore"):
        return str(value.astype(np.float32))


def hexadecimal(value: Array) -> str:
    return f"0x{int(bits_of(np.asarray(value))):0{2 * value.dtype.itemsize}x}"


def printable(text: str) -> str:
    """One line, with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
