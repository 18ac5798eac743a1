"""Counts and lists as a report writes them."""

from collections.abc import Iterable, Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Sequence[str], limit: int = 6) -> str:
    """As in "a, b and c", or "a, b and 5 more"."""
    if len(words) > limit:
        words = [*words[: limit - 1], f"{len(words) - limit + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def some(names: list[str], most: int = 4) -> str:
    """The first few, quoted, as in "'a', 'b' and 7 more"."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def runs(numbers: Iterable[int]) -> list[range]:
    """Ascending integers as runs of consecutive ones."""
    found: list[range] = []
    for number in numbers:
        start = found.pop().start if found and found[-1].stop == number else number
        found.append(range(start, number + 1))
    return found


def span(run: range) -> str:
    return str(run.start) if len(run) == 1 else f"{run.start}-{run[-1]}"


def spans(numbers: Iterable[int]) -> str:
    """Ascending integers, as in "0-3, 7 and 9-11"."""
    return listed([span(run) for run in runs(numbers)], limit=16)


def printable(text: str) -> str:
    """One line, with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
