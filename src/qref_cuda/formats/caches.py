"""Handing KV caches to the decoders of caches.cuh."""

from typing import NamedTuple

from qref.formats import CacheFormat, QTensor
from qref_cuda.runtime.arrays import Matrix
from qref_cuda.runtime.call import Call


class CacheParts(NamedTuple):
    """A cache on the device. `codes` has its width in values, and `scales` is an address or 0."""

    codes: Matrix
    scales: int

    @classmethod
    def of(cls, call: Call, w: QTensor) -> "CacheParts":
        assert isinstance(w.format, CacheFormat)
        parts = {name: call.read(part, name) for name, part in w.parts.items()}
        for name, part in parts.items():
            if part.strides is not None:
                raise w.error(f"the {name} of a {w.format} cache must be contiguous")
        codes, *scales = (part.address for part in parts.values())
        alignment = 1 if w.format.block_size == 1 else 8 if w.format.bits == 8 else 4
        if codes % alignment:
            raise w.error(f"the codes of a {w.format} cache must be aligned to {alignment} bytes")
        rows = Matrix(codes, w.rows, w.width, w.width * w.format.bits // 8)
        return cls(rows, scales[0] if scales else 0)

    @property
    def decoder(self) -> tuple[int, int]:
        """The members of its decoder."""
        return self.codes.address, self.scales


def in_whole_eights(format: CacheFormat, address: int, width: int) -> bool:
    """Whether a cache with its codes at `address` is `regular`. Blocks always are."""
    return format.block_size > 1 or address % 8 == width % 8 == 0
