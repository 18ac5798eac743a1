"""What a GPU allows, and how to make a large one stand in for a smaller one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from qref.errors import QrefError, UnsupportedError

# The most shared memory that one block can opt in to, by compute capability (sm_75 is 75).
SHARED_BYTES = {
    75: 64 * 1024,
    80: 163 * 1024,
    86: 99 * 1024,
    89: 99 * 1024,
    90: 227 * 1024,
    100: 227 * 1024,
    120: 99 * 1024,
}

# Blocks along x, y and z. They are the same on every card, and y and z are easily reached.
GRID_LIMITS = (2**31 - 1, 65_535, 65_535)


@dataclass(frozen=True)
class Device:
    """The limits that a launch must respect. `arch` is the architecture to compile for."""

    name: str
    arch: int
    shared_bytes: int
    multiprocessors: int
    grid_limits: tuple[int, ...] = GRID_LIMITS

    @classmethod
    def of_arch(cls, arch: str, multiprocessors: int = 40) -> "Device":
        """A card of an architecture such as "sm_75", for planning and compiling without one."""
        numbers = {f"sm_{number}": number for number in SHARED_BYTES}
        if arch not in numbers:
            raise QrefError(f"unknown architecture {arch!r}: the choices are {', '.join(numbers)}")
        return cls(arch, numbers[arch], SHARED_BYTES[numbers[arch]], multiprocessors)


_restriction: ContextVar[tuple[Device | None, int | None]] = ContextVar(
    "restriction", default=(None, None)
)


@contextmanager
def restrict(arch: str | None = None, grid_limit: int | None = None) -> Iterator[None]:
    """Make the backends use an older `arch`'s code and shared memory, or smaller grids."""
    if grid_limit is not None and grid_limit < 1:
        raise QrefError(f"a grid limit must be at least 1, not {grid_limit}")
    token = _restriction.set((None if arch is None else Device.of_arch(arch), grid_limit))
    try:
        yield
    finally:
        _restriction.reset(token)


def restricted(device: Device) -> Device:
    """`device` as the enclosing `restrict` wants it to be seen."""
    older, grid_limit = _restriction.get()
    if older is not None and older.arch != device.arch:
        if older.arch > device.arch:
            raise UnsupportedError(f"{device.name} cannot run {older.name} code")
        if older.arch == 90:
            raise UnsupportedError(f"sm_90 code uses wgmma, which {device.name} lacks")
        device = replace(
            device,
            name=f"{older.name} code on {device.name}",
            arch=older.arch,
            shared_bytes=min(older.shared_bytes, device.shared_bytes),
        )
    if grid_limit is not None:
        device = replace(device, grid_limits=tuple(min(grid_limit, n) for n in device.grid_limits))
    return device
