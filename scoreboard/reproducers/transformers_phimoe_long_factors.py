"""Bug: Phi-MoE keeps LongRoPE's short factors past the original context.

`PhimoeRotaryEmbedding.forward` works the frequencies out again without the sequence length, so
`long_factor` is never used. Only the magnitude switches. Phi-3's class takes the long factors.
"""

import torch
from transformers import PhimoeConfig
from transformers.models.phimoe.modeling_phimoe import PhimoeRotaryEmbedding


def cos_past_the_context(long_factor):
    parameters = {"rope_type": "longrope", "rope_theta": 1e4, "factor": 32.0}
    parameters |= {"short_factor": [1.0] * 64, "long_factor": [long_factor] * 64}
    parameters |= {"short_mscale": 1.0, "long_mscale": 1.0}
    parameters["original_max_position_embeddings"] = 4096
    rotary = PhimoeRotaryEmbedding(PhimoeConfig(rope_parameters=parameters))
    return rotary(torch.zeros(1), torch.tensor([[5000]]))[0]


same = cos_past_the_context(1.0).equal(cos_past_the_context(32.0))
print("long factors of 1 and of 32 give the same cos:", same)
assert same
