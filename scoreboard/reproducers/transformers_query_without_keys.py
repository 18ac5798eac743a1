"""Convention: in eager attention, a query that sees no key gets the mean of the values.

Its mask adds the least finite number, so a row that is all masked has equal weights. qref and
PyTorch give 0. Such a query is padding, whose result a model does not read.
"""

from types import SimpleNamespace

import torch
from transformers.masking_utils import eager_mask
from transformers.models.gemma2.modeling_gemma2 import eager_attention_forward

q, k, v = torch.ones(1, 1, 1, 1), torch.ones(1, 1, 2, 1), torch.tensor([[[[1.0], [3.0]]]])
mask = eager_mask(1, 1, 2, attention_mask=torch.tensor([[False, False]]))
module = SimpleNamespace(training=False, num_key_value_groups=1)
out, _ = eager_attention_forward(module, q, k, v, mask, scaling=1.0)
print("with the values 1 and 3 both masked, the result is", out.item())
assert out.item() == 2
