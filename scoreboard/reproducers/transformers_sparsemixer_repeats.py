"""Limit: Phi-MoE's router can choose one expert twice when no logit is finite.

It hides its first choice under -infinity, which does not set it apart from other logits of
-infinity. The weights of such a token are NaN in any case.
"""

import torch
from transformers.models.phimoe.modeling_phimoe import sparsemixer

_, ids = sparsemixer(torch.full((1, 4), -torch.inf), jitter_eps=0.01, training=False)
print("it chooses", ids.tolist())
assert ids.tolist() == [[0, 0]]
