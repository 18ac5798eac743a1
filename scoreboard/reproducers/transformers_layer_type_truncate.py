"""Bug: YaRN's `truncate: false` is ignored in parameters that are given by layer type.

`_compute_yarn_parameters` looks for the key in the outer dictionary, and every other key in the
layer type's own. The ends of the ramp are then rounded after all.
"""

from transformers import Gemma3TextConfig, LlamaConfig
from transformers.models.gemma3.modeling_gemma3 import Gemma3RotaryEmbedding
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

YARN = {"rope_type": "yarn", "rope_theta": 150000.0, "factor": 32.0}
YARN["original_max_position_embeddings"] = 4096
SIZES = {"head_dim": 64, "max_position_embeddings": 131072}


def flat(truncate):
    config = LlamaConfig(**SIZES, rope_parameters=YARN | {"truncate": truncate})
    return LlamaRotaryEmbedding(config).inv_freq


by_type = {"full_attention": YARN | {"truncate": False}}
config = Gemma3TextConfig(**SIZES, rope_parameters=by_type)
nested = Gemma3RotaryEmbedding(config).full_attention_inv_freq
print("frequencies are off by up to", (nested / flat(False) - 1).abs().max())
assert nested.equal(flat(True)) and not nested.equal(flat(False))
