"""Decoders for the formats that store a matrix as several arrays. `gptq.py` is the first to read.

They read the producer's own arrays, so nothing is repacked. A decoder takes a *run* of inputs:

    decode(w, n, k, lane, format, dtype) -> values, codes, scale, offset

The run is inputs `k + lane` of output `n`, all of which broadcast to three axes. Mostly `lane` is
0 to 7 on the last axis and `k` a multiple of 8, so that the run shares its words and its scale.
Where sizes or an order of the inputs rule that out, or a `Tile` lays threads across the outputs,
`lane` is just 0 and `k` may be anything.

`values` still have to be rounded to `dtype`. The other three are the terms of "int8", and the
compiler drops whichever a kernel leaves unused.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import triton.language as tl

from qref.formats import LayerFormat
from qref.formats.options import options_of
from qref.numerics import Array

# Indices within a matrix are int32, and some count bits.
MOST_SIDE = 2**24
MOST_VALUES = 2**31 - 1


class Tile(NamedTuple):
    """With `across` above 1, a thread takes that many outputs of one input, and no run of inputs.

    That pays where each input has a group or a place of its own, which the outputs then share.
    """

    outputs: int
    inputs: int
    across: int = 1


class Family(NamedTuple):
    """Declaring one in this package registers it for the reference's families of those `names`.

    is_input_major: neighbouring outputs lie together in memory, and not neighbouring inputs.
    tile: format -> the shape in which it is quickest to dequantize.
    reads_runs: it calls `read_run`, so a layer whose parts are aligned gets a kernel of its own.
    bands: format -> how many equal bands of outputs share the same words of memory.
    constants: format -> what the decoder finds in its `format` besides the options. Setting an
        option to None here lets the formats that differ only in it share their kernels.
    stretches: format, N, K -> the lengths that a run must not straddle, besides K and a group.
    tables: format, K -> constant arrays, which the decoder reads as if they were parts.
    """

    names: tuple[str, ...]
    decode: Any
    is_input_major: bool = False
    tile: Callable[[Any], Tile] = lambda format: Tile(4, 1024)
    reads_runs: bool = False
    bands: Callable[[Any], int] = lambda format: 1
    constants: Callable[[Any], Mapping[str, Any]] = lambda format: {}
    stretches: Callable[[Any, int, int], tuple[int, ...]] = lambda format, *shape: ()
    tables: Callable[[Any, int], Mapping[str, Array]] = lambda format, inputs: {}

    def decoder(
        self, format: LayerFormat, outputs: int, inputs: int, is_aligned: bool
    ) -> "LayerDecoder":
        """`is_aligned`: whether every part starts at a multiple of 16 bytes."""
        options = {name: getattr(format, name) for name in options_of(format)}
        group_size = options["group_size"] = min(options.get("group_size") or MOST_SIDE, MOST_SIDE)
        stretches = (inputs, group_size, *self.stretches(format, outputs, inputs))
        if self.reads_runs:
            options["is_aligned"] = is_aligned
        return LayerDecoder(
            self.decode,
            Constants(**options | dict(self.constants(format))),
            run=1 if any(length % 8 for length in stretches) else 8,
            parts=2 if format.int8_group == 16 else 1,
            is_input_major=self.is_input_major,
            tile=self.tile(format),
            bands=self.bands(format),
        )


class Constants(SimpleNamespace):
    """A format's options. A `group_size` for the whole row is a number too large to matter."""

    def __init__(self, **values: Any) -> None:
        # Triton passes a number on to another function as it is, but a string only if wrapped.
        strings = [name for name, value in values.items() if isinstance(value, str)]
        super().__init__(**values | {name: tl.constexpr(values[name]) for name in strings})

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(vars(self).items()))


@dataclass(frozen=True, repr=False)
class LayerDecoder:
    """What a kernel knows about a layer when it is compiled. See `Decoder`, too."""

    decode: Any
    format: Constants
    run: int  # the inputs of one call of `decode`: 8, or 1
    parts: int  # how many scales lie under 32 values
    is_input_major: bool
    tile: Tile
    bands: int
    is_indirect: bool = False  # whether the part "columns" says which k to decode for each column

    is_layer: ClassVar[bool] = True
    is_plain: ClassVar[bool] = False
    has_offsets: ClassVar[bool] = True  # a decoder without any returns 0, which changes no result

    def __repr__(self) -> str:
        facts = (self.format, self.run, self.parts, self.is_indirect)
        return "_".join([self.decode.__name__, *map(str, facts)])
