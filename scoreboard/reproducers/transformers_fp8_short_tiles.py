"""Bug: FP8 weights with a short last tile can be decoded with the wrong scales.

`Fp8Dequantize` takes the tile to be the shape divided by the grid of scales, and never reads
`weight_block_size`. It refuses most such shapes. But 192 rows in tiles of 128 divide into two tiles
of 96, so 32 rows get the other tile's scale with no error. The adapter declines short tiles.
"""

import torch
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

quantizer = FineGrainedFP8HfQuantizer(FineGrainedFP8Config(weight_block_size=(128, 128)))
codes, scales = torch.ones(192, 128).to(torch.float8_e4m3fn), torch.tensor([[1.0], [2.0]])
weight = Fp8Dequantize(quantizer).convert({"weight": codes, "weight_scale_inv": scales})["weight"]
print("rows under the first scale:", count := (weight[:, 0] == 1).sum().item(), "and not 128")
assert count == 96
