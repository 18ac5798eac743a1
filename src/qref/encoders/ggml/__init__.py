"""ggml's encoders, to the byte. `arithmetic.py` and `fitting.py` come first, then `k_quants.py`."""

from functools import partial

from qref.encoders.declaration import Encoder
from qref.encoders.ggml import fp4, iq1, iq2_iq3, iq4, k_quants, one_pass, q4_0

ENCODERS = {
    "q4_0": Encoder(partial(q4_0.encode_centred, bits=4), "optional", reads_rows=True),
    "q5_0": Encoder(partial(q4_0.encode_centred, bits=5), "optional", reads_rows=True),
    "q4_1": Encoder(partial(q4_0.encode_with_minimum, bits=4), "optional", reads_rows=True),
    "q5_1": Encoder(partial(q4_0.encode_with_minimum, bits=5), "optional", reads_rows=True),
    "q8_0": Encoder(one_pass.encode_q8_0),
    "q8_1": Encoder(one_pass.encode_q8_1),
    "q8_k": Encoder(one_pass.encode_q8_k),
    "q1_0": Encoder(one_pass.encode_q1_0),
    "q2_0": Encoder(one_pass.encode_q2_0),
    "tq1_0": Encoder(one_pass.encode_tq1_0),
    "tq2_0": Encoder(one_pass.encode_tq2_0),
    "ggml.mxfp4": Encoder(fp4.encode_mxfp4),
    "ggml.nvfp4": Encoder(fp4.encode_nvfp4),
    "q2_k": Encoder(k_quants.encode_q2_k, "optional"),
    "q3_k": Encoder(k_quants.encode_q3_k, "optional"),
    "q4_k": Encoder(k_quants.encode_q4_k, "optional"),
    "q5_k": Encoder(k_quants.encode_q5_k, "optional"),
    "q6_k": Encoder(k_quants.encode_q6_k, "optional"),
    "iq4_nl": Encoder(iq4.encode_iq4_nl, "optional"),
    "iq4_xs": Encoder(iq4.encode_iq4_xs, "optional"),
    "iq3_s": Encoder(iq2_iq3.encode_iq3_s, "optional"),
    "iq3_xxs": Encoder(iq2_iq3.encode_iq3_xxs, "optional"),
    "iq2_s": Encoder(iq2_iq3.encode_iq2_s, "optional"),
    "iq2_xs": Encoder(iq2_iq3.encode_iq2_xs, "required"),
    "iq2_xxs": Encoder(iq2_iq3.encode_iq2_xxs, "required"),
    "iq1_m": Encoder(iq1.encode_iq1_m, "optional"),
    "iq1_s": Encoder(iq1.encode_iq1_s, "required"),
}

# The rule "ggml-cache": how llama.cpp fills a KV cache. Only IQ4_NL differs from a file's bytes.
CACHE_RULE = "ggml-cache"
CACHE_ENCODERS = {
    **{name: ENCODERS[name] for name in ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1")},
    "iq4_nl": Encoder(iq4.encode_iq4_nl_for_cache, "optional"),
}
