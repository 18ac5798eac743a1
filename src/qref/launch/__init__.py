"""Launch planning that both backends use. It is pure Python, so it is tested without a GPU."""

from qref.integers import ceil_div
from qref.launch.device import Device, restrict, restricted
from qref.launch.grid import Chunk, grid_chunks

__all__ = ["Chunk", "Device", "ceil_div", "grid_chunks", "restrict", "restricted"]
