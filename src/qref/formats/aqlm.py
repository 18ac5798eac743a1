"""AQLM: each small tile of weights is a sum of entries, one from each of the layer's codebooks.

    value = (codebooks[0][code 0] + codebooks[1][code 1] + ...) * scale

The codebooks are learned, so there is no round-to-nearest encoder.
"""

from dataclasses import dataclass, replace

import numpy as np

from qref.errors import QrefError
from qref.formats.layers import Layer, LayerFormat
from qref.formats.options import DTYPE_NAMES, option
from qref.formats.parts import Part
from qref.formats.terms import Terms
from qref.numerics import FLOAT32, Array, cast
from qref.numerics.dtypes import DType


@dataclass(frozen=True, kw_only=True, repr=False)
class Aqlm(LayerFormat):
    family = "aqlm"
    page = "aqlm"

    books: int = option("{}book", int)
    bits: int = option("{}bit", int)
    group_size: int = option("g{}", int, default=8)  # a tile's inputs
    out_group_size: int = option("o{}", int, default=1)  # and its outputs
    scale_type: str = option("{}", tuple(DTYPE_NAMES), default="f16")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bits > 16:
            raise QrefError(f"aqlm's codes have at most 16 bits, not {self.bits}")
        if self.books > 256:  # each is a pass over the matrix
            raise QrefError(f"aqlm has at most 256 codebooks, not {self.books}")

    @property
    def multiples(self) -> tuple[int, int]:
        return self.out_group_size, self.group_size

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        floats, tile = DTYPE_NAMES[self.scale_type], (self.out_group_size, self.group_size)
        rows, columns = outputs // tile[0], inputs // tile[1]
        codes = Part(
            "codes", "int8" if self.bits <= 8 else "int16", (rows, columns, self.books),
            "by tile and codebook. Only the low bits count", holds="codes",
        )  # fmt: skip
        tables = Part(
            "codebooks", floats, (self.books, 2**self.bits, *tile), "a tile for each code",
            holds="tables", is_scale=True,
        )  # fmt: skip
        scales = Part(
            "scales", floats, (rows, 1, 1, 1), "one for each row of tiles",
            holds="scales", is_scale=True,
        )  # fmt: skip
        return codes, tables, scales

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        row, output = np.divmod(n, self.out_group_size)
        column, input = np.divmod(k, self.group_size)
        total = np.zeros((), FLOAT32)
        for book in range(self.books):
            code = w.read("codes", row, column, book).astype(np.int32) % 2**self.bits
            total = total + cast(w.read("tables", book, code, output, input), FLOAT32)
        return Terms(total, w.read("scales", row, 0, 0, 0))

    def values(self, w: Layer, n: Array, k: Array, dtype: DType) -> Array:
        """In the codebooks' own type, the finished sum is rounded before it is scaled."""
        terms = self.decode(w, n, k)
        if dtype == DTYPE_NAMES[self.scale_type]:
            terms = replace(terms, codes=cast(terms.codes, dtype))
        return terms.values(FLOAT32)


LISTED = (Aqlm(books=1, bits=16), Aqlm(books=2, bits=8))
