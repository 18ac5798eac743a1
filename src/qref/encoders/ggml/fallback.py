"""What llama-quantize writes when a row is no multiple of the block of the type asked for."""

from qref.formats import BlockFormat, Format, find_format

_SMALLER_BLOCK = {
    **dict.fromkeys(("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s"), "iq4_nl"),
    **dict.fromkeys(("iq3_xxs", "iq3_s", "iq4_xs"), "iq4_nl"),
    **dict.fromkeys(("q2_0", "q2_k", "q3_k", "tq1_0", "tq2_0"), "q4_0"),
    "q4_k": "q5_0",
    "q5_k": "q5_1",
    "q6_k": "q8_0",
}


def fallback_for(format: BlockFormat, width: int) -> Format | None:
    """The format that rows of `width` get: `format` if they fit, None if llama.cpp gives up."""
    if width % format.block_size == 0:
        return format
    if format.block_size > 32 and format.name not in _SMALLER_BLOCK:
        return None
    return find_format(_SMALLER_BLOCK[format.name] if width % 32 == 0 else "f16")
