"""Bug: Gemma 3 ignores a `rope_scaling` that is spelled with `type`.

Its config starts from `rope_type: default`, which hides the older key. Llama's accepts both. The
global layers then run unscaled.
"""

from transformers import Gemma3TextConfig, LlamaConfig

scaling = {"type": "linear", "factor": 8.0}
llama = LlamaConfig(rope_scaling=dict(scaling)).rope_parameters["rope_type"]
gemma = Gemma3TextConfig(rope_scaling=dict(scaling)).rope_parameters["full_attention"]["rope_type"]
print(f"Llama reads {llama}, and Gemma 3 {gemma}")
assert (llama, gemma) == ("linear", "default")
