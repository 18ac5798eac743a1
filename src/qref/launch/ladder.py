"""Choosing a tile by what it really needs, from a ladder that goes down to Turing's 64 KiB."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Protocol, TypeVar

from qref.errors import UnsupportedError
from qref.launch.device import Device


class Named(Protocol):
    @property
    def name(self) -> str: ...


Rung = TypeVar("Rung", bound=Named)

_forced: ContextVar[str | None] = ContextVar("forced_rung", default=None)


@contextmanager
def force_rung(name: str | None) -> Iterator[None]:
    """Use the rung called `name` whatever the shapes. Only speed may depend on the choice."""
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


def choose_rung(
    ladder: Sequence[Rung],
    suits: Callable[[Rung], bool],
    shared_bytes: Callable[[Rung], int],
    device: Device,
) -> Rung:
    """The first rung that `suits` the shapes and whose `shared_bytes` fit the device.

    `shared_bytes` is asked only as far down as needed, so it may compile.
    """
    forced = _forced.get()
    candidates = [
        rung for rung in ladder if (suits(rung) if forced is None else rung.name == forced)
    ]
    if not candidates:
        names = ", ".join(rung.name for rung in ladder)
        raise UnsupportedError(f"no rung {forced or 'suits these shapes'}: the ladder has {names}")
    for rung in candidates:
        if shared_bytes(rung) <= device.shared_bytes:
            return rung
    smallest = min(candidates, key=shared_bytes)
    raise UnsupportedError(
        f"no rung fits {device.name}: the smallest, {smallest.name}, needs "
        f"{shared_bytes(smallest) - device.shared_bytes} bytes of shared memory more than its "
        f"{device.shared_bytes}"
    )


class RungReport(NamedTuple):
    """How a rung fares on one device and shape."""

    name: str
    shared_bytes: int
    suits: bool
    fits: bool
    is_chosen: bool


def survey(
    ladder: Sequence[Rung],
    suits: Callable[[Rung], bool],
    shared_bytes: Callable[[Rung], int],
    device: Device,
) -> list[RungReport]:
    """Every rung, and the one that `choose_rung` takes, if any fits."""
    needs = {rung.name: shared_bytes(rung) for rung in ladder}
    try:
        chosen = choose_rung(ladder, suits, lambda rung: needs[rung.name], device)
    except UnsupportedError:
        chosen = None
    return [
        RungReport(rung.name, need, suits(rung), need <= device.shared_bytes, rung is chosen)
        for rung, need in zip(ladder, needs.values(), strict=True)
    ]
