"""Short ways to name the elements and extras of terms.cuh."""

import math
from typing import Any

import numpy as np

from qref.formats.gptq import GroupedFormat
from qref.numerics import Array
from qref_cuda.formats.layers.decoder import WHOLE_AXIS, Decoder
from qref_cuda.runtime.spelling import instance


def unsigned(template: str, *arguments: str | int, bits: int, **terms: Any) -> Decoder:
    element = instance("Unsigned", bits)
    return Decoder(type=instance(template, *arguments), element=element, bits=bits, **terms)


def table_terms(values: Array, per_one: int = 0) -> dict[str, Any]:
    """The terms of a Table. `per_one` is what makes its values whole, if int8 can take them."""
    bits, table = int(math.log2(len(values))), (values * per_one).astype(np.int8).tobytes()
    element = instance("Table", bits, per_one or 1)
    return {"element": element, "bits": bits, "table": table + values.tobytes()}


def zero_type(is_stored: bool, bits: int) -> str:
    return "i16" if is_stored else instance("Constant", 2 ** (bits - 1))


def working_type(scale: str, out: str) -> str:
    """A producer that computes in its scales' type is followed when that type is asked for."""
    return out if out == scale else "f32"


def group_of(format: GroupedFormat) -> int:
    return min(format.group_size or WHOLE_AXIS, WHOLE_AXIS)


def grouped(
    format: GroupedFormat, template: str, *options: str | int, has_zeros: bool = True
) -> Decoder:
    bits, group, scale = format.bits, group_of(format), format.scale_type
    return unsigned(
        template, bits, group, scale, *options,
        bits=bits, group=group, scale=scale, extra=zero_type(has_zeros, bits), offsets=bits == 8,
    )  # fmt: skip
