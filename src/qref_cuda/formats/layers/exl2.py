"""The decoder of exl2.cuh, for a format's options."""

import math

import numpy as np

from qref.formats.exl2 import Exl2
from qref_cuda.formats.layers.decoder import Decoder, Ordering, Reads, describe
from qref_cuda.formats.layers.terms import unsigned, zero_type


@describe.register
def _(format: Exl2, out: str) -> Decoder:
    widest = max(run.bits for run in format.runs)
    return unsigned(
        "Exl2", widest, bits=widest, group=math.gcd(*(run.group_size for run in format.runs)),
        scale="f16", extra=zero_type(False, widest), ordering=Ordering("q_invperm", "places"),
        table=np.array(format.runs, np.uint32).tobytes(), reads=Reads(factors="largest_scales"),
    )  # fmt: skip
