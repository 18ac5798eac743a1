"""The decoder of trellis.cuh, for a format's options."""

from qref.formats.exl3 import Exl3
from qref.formats.exl3_trellis import Trellis
from qref_cuda.formats.layers.decoder import Decoder, TrellisDecoder, describe
from qref_cuda.runtime.spelling import instance


@describe.register
def _(format: Trellis | Exl3, out: str) -> Decoder:
    """EXL3's is that of its trellis, which kernels then rotate."""
    doubled, hash = int(2 * format.bits), f"Hash{format.codebook.capitalize()}"
    return TrellisDecoder(type=instance("Trellis", doubled), element=hash, doubled_rate=doubled)
