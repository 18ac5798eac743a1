"""Limit: casting a model to bfloat16 after it is built rounds its RoPE frequencies.

`inv_freq` is a buffer, so `.to(torch.bfloat16)` leaves it 8 bits, and fast pairs are off by whole
radians within 2,048 positions. The adapter casts only the input.
"""

import torch
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

rotary, x, positions = LlamaRotaryEmbedding(LlamaConfig()), torch.zeros(1), torch.arange(2048)[None]
before, _ = rotary(x, positions)
after, _ = rotary.to(torch.bfloat16)(x, positions)
print("cos moves by", gap := (after - before).abs().max())
assert gap > 1
