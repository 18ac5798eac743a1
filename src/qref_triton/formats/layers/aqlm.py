"""AQLM. A tile has `out_group_size` outputs and `group_size` inputs.

codes [rows, columns, books]    codebooks [books, 2^bits, *tile]    scales [rows, 1, 1, 1]
"""

import triton
import triton.language as tl
from triton.language import tensor

from qref_triton.formats.layers import Family
from qref_triton.formats.layers.reading import Layer, address, read, read_float, read_run
from qref_triton.formats.layers.terms import Decoded, round_step, without_codes
from qref_triton.numerics import rounded


@triton.jit
def decode_aqlm(
    w: Layer, n: tensor, k: tensor, lane: tensor, format: tl.constexpr, dtype: tl.constexpr
) -> Decoded:
    row, column = n // format.out_group_size, k // format.group_size
    in_tile = n % format.out_group_size * format.group_size + k % format.group_size
    total = 0.0
    books: tl.constexpr = format.books
    for book in tl.static_range(books):
        code = read(w, w.parts.codes, row, column * books + book).to(tl.int32) & 2**format.bits - 1
        entry = code * (format.out_group_size * format.group_size)
        start = address(w, w.parts.tables, book, entry + in_tile)
        total += rounded(read_run(start, lane, format), tl.float32)
    stored: tl.constexpr = w.parts.scales.data.dtype.element_ty
    return without_codes(round_step(total, stored, dtype) * read_float(w, w.parts.scales, row))


AQLM = Family(("aqlm",), decode_aqlm, reads_runs=True)
