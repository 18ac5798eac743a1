"""The decoders of learned.cuh, for a format's options."""

from qref.formats.aqlm import Aqlm
from qref.formats.compressed_tensors import CtLut
from qref_cuda.formats.layers.decoder import Decoder, describe
from qref_cuda.formats.layers.terms import working_type
from qref_cuda.runtime.spelling import instance


@describe.register
def _(format: CtLut, out: str) -> Decoder:
    return Decoder(type=instance("CtLut", *format.scaled_shape), element="Decoded")


@describe.register
def _(format: Aqlm, out: str) -> Decoder:
    tile, scale = (format.out_group_size, format.group_size), format.scale_type
    decoder = instance("Aqlm", format.books, format.bits, *tile, scale, working_type(scale, out))
    return Decoder(type=decoder, element="Decoded")
