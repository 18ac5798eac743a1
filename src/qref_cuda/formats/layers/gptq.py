"""The decoders of gptq.cuh, for a format's options."""

from dataclasses import replace

from qref.formats.awq import Awq, AwqGemv, AwqGemvFast
from qref.formats.gptq import Gptq
from qref.formats.marlin import Marlin
from qref_cuda.formats.layers.decoder import Decoder, Ordering, Reads, describe
from qref_cuda.formats.layers.terms import group_of, grouped
from qref_cuda.runtime.spelling import instance


@describe.register
def _(format: Gptq, out: str) -> Decoder:
    ordering = Ordering("g_idx", "groups", group_of(format)) if format.act_order else None
    return replace(grouped(format, "Gptq", f"Zeros::{format.version}"), ordering=ordering)


@describe.register
def _(format: Awq, out: str) -> Decoder:
    return grouped(format, "AwqGemv" if isinstance(format, AwqGemv) else "Awq")


@describe.register
def _(format: AwqGemvFast, out: str) -> Decoder:
    decoder, rule = grouped(format, "AwqGemvFast"), instance("FusedOffset", out)
    return replace(decoder, reads=Reads(extras="offsets"), extra="f16", rule=rule, offsets=True)


@describe.register
def _(format: Marlin, out: str) -> Decoder:
    decoder = grouped(format, "Marlin", format.has_zeros, has_zeros=format.has_zeros)
    ordering = Ordering("g_idx_sort_indices", "inputs") if format.act_order else None
    return replace(decoder, ordering=ordering)
