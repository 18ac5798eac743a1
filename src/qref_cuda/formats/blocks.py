"""Row formats that exist only on the device: what `prepare` repacks other formats into."""

from dataclasses import dataclass
from typing import Self

from qref.errors import UnsupportedError
from qref.formats import RowFormat
from qref.formats.declaration import Field
from qref.numerics import Array

_NO_GGML_TYPE = -1


@dataclass(frozen=True, repr=False)
class Blocks(RowFormat):
    """Its name is the C++ type of its decoder, and `table` is that decoder's codebook."""

    group_size: int
    has_offsets: bool
    table: bytes

    @classmethod
    def of(
        cls,
        decoder: str,
        size: int,
        nbytes: int,
        group: int,
        *,
        has_offsets: bool = False,
        table: bytes = b"",
    ) -> Self:
        """Blocks of `size` values in `nbytes`, with a scale for each `group` of values."""
        fields = (Field("bytes", "uint8", nbytes, "as the decoder lays them out"),)
        return cls(decoder, _NO_GGML_TYPE, size, fields, group, has_offsets, table)

    def values(self, data: Array) -> Array:
        raise UnsupportedError(f"only the CUDA backend reads {self}")
