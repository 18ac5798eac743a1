"""Sizes in whole steps."""


def ceil_div(count: int, step: int) -> int:
    """The quotient, rounded up."""
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    """The least multiple of `step` that is `count` or more."""
    return ceil_div(count, step) * step
