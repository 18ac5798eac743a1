"""ggml's encoders, to the byte. `arithmetic.py` and `fitting.py` come first, then `k_quants.py`.

Every module here is imported, so to add an encoder is to write a module that has `ENCODERS`.
"""

import importlib
import pkgutil

from qref.encoders.declaration import Encoder
from qref.encoders.ggml.iq4 import encode_iq4_nl_for_cache

# The order of the suite's cases. A module that is not named here comes after these.
_SIMPLEST_FIRST = ("q4_0", "one_pass", "fp4", "k_quants", "iq4", "iq2_iq3", "iq1")


def _declared() -> dict[str, Encoder]:
    names = (*_SIMPLEST_FIRST, *(module.name for module in pkgutil.iter_modules(__path__)))
    encoders: dict[str, Encoder] = {}
    for name in dict.fromkeys(names):
        encoders |= getattr(importlib.import_module(f"{__name__}.{name}"), "ENCODERS", {})
    return encoders


# By the name of the format.
ENCODERS = _declared()

# The rule "ggml-cache": how llama.cpp fills a KV cache. Only IQ4_NL differs from a file's bytes.
CACHE_RULE = "ggml-cache"
CACHE_ENCODERS = {
    **{name: ENCODERS[name] for name in ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1")},
    "iq4_nl": Encoder(encode_iq4_nl_for_cache, "optional"),
}
