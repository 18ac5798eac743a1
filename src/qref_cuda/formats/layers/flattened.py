"""The decoders of flattened.cuh, for a format's options."""

from qref.formats.bitnet import BitNet
from qref.formats.bnb import Bnb
from qref.formats.hqq import Hqq
from qref_cuda.formats.layers.decoder import WHOLE_AXIS, Decoder, Reads, describe
from qref_cuda.formats.layers.terms import table_terms, unsigned, working_type
from qref_cuda.runtime.spelling import instance

_NESTED_SCALES = Reads(
    scales="scale_codes", extras="nested_offset", factors="nested_scales", tables="nested_table"
)


@describe.register
def _(format: Bnb, out: str) -> Decoder:
    decoder = instance("Bnb", format.group_size, format.nested)
    reads = _NESTED_SCALES if format.nested else Reads()
    return Decoder(type=decoder, reads=reads, group=format.group_size, **table_terms(format.table))


@describe.register
def _(format: Hqq, out: str) -> Decoder:
    bits, group, scale = format.bits, format.group_size, format.scale_type
    return unsigned(
        "Hqq", bits, group, scale, format.axis,
        bits=bits, group=group if format.axis else 1, scale=scale, extra=scale, offsets=True,
        rule=instance("LessZero", working_type(scale, out)),
        bands=1 if format.axis else min(group, 128),
    )  # fmt: skip


@describe.register
def _(format: BitNet, out: str) -> Decoder:
    options = (format.scale_type, format.scaling == "div")
    return unsigned("BitNet", *options, bits=2, group=WHOLE_AXIS, extra="Constant<1>")
