"""Bug: DeepSeek-V2's router ignores `norm_topk_prob`.

The config has the key, and the router never reads it. The default is false, so it matters only to
a checkpoint that sets it.
"""

import torch
from transformers import DeepseekV2Config
from transformers.models.deepseek_v2.modeling_deepseek_v2 import DeepseekV2TopkRouter

config = DeepseekV2Config(norm_topk_prob=True, num_experts_per_tok=2, routed_scaling_factor=1.0)
_, weights, _ = DeepseekV2TopkRouter(config)(torch.zeros(1, config.hidden_size))
print("the weights add up to", total := weights.sum().item())
assert total < 0.5
