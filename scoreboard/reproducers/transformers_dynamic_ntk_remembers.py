"""Convention: dynamic NTK remembers the longest call.

Past the trained length, a rotary module keeps the frequencies of the longest sequence that it has
seen, until a call is shorter than the trained length. The same positions then turn by other
angles, depending on earlier requests. The adapter builds a new module for each case.
"""

import torch
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

parameters = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
rotary = LlamaRotaryEmbedding(LlamaConfig(max_position_embeddings=1024, rope_parameters=parameters))
x, positions = torch.zeros(1), torch.tensor([[2000]])

before, _ = rotary(x, positions)
rotary(x, torch.tensor([[8000]]))
after, _ = rotary(x, positions)
print("cos at position 2000 moves by", gap := (after - before).abs().max())
assert gap > 1
