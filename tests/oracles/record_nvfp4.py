"""Records vLLM's two readings of NVFP4 that are neither producer's. It needs a GPU with FP8.

pip download --no-deps vllm==0.35.0
python tests/oracles/record_nvfp4.py vllm-0.35.0-*.whl
"""

import hashlib
import json
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch

RECORDED = Path(__file__).with_name("recorded") / "nvfp4.json"
EMULATION = "vllm/model_executor/layers/quantization/utils/nvfp4_emulation_utils.py"
N, K = 63, 32
# Every code under every positive scale.
CODES = np.tile(np.arange(0x10, 0x100, 0x22, np.uint8), (N, 2))
SCALES = np.arange(1, 127, dtype=np.uint8).reshape(N, 2)
# Each takes the level 3 and some scale to a tie of bfloat16, where the order of the products shows.
GLOBALS = (np.arange(257, 321, 2) / (3 * 2**20 * np.resize([9, 11, 13, 15], 32))).astype(np.float32)


def digest(weights):
    return hashlib.sha256(np.ascontiguousarray(weights, np.float32).tobytes()).hexdigest()


def reciprocal(vllm, whole):
    """How it decodes compressed-tensors' layers."""
    parts = (*map(torch.tensor, (CODES, SCALES)), torch.tensor([whole]))
    decode = vllm["dequantize_nvfp4_linear_weight"]
    return decode(*parts, [N], torch.float32, 16, invert_global_scales=True)


def element_first(vllm, whole, device="cuda"):
    """A Triton kernel that multiplies chosen rows in bfloat16: here all, by the identity."""
    codes, scales, whole = (torch.tensor(each, device=device) for each in (CODES, SCALES, [whole]))
    x, rows = torch.eye(K, device=device).bfloat16(), torch.arange(N, device=device).repeat(K, 1)
    base, out = torch.zeros(2, K, N, dtype=torch.bfloat16, device=device)
    scales = scales.view(torch.float8_e4m3fn)
    vllm["_nvfp4_gathered_bias_impl"](x, codes, scales, whole, base, rows, out, 1.0)
    return out.T.float().cpu()


def readings(wheel):
    import triton.language

    others = ("vllm.platforms", "vllm.scalar_type", "vllm.utils.torch_utils")
    modules = {name: MagicMock() for name in others}
    modules["vllm.triton_utils"] = MagicMock(tl=triton.language, triton=triton)
    with zipfile.ZipFile(wheel) as files, tempfile.TemporaryDirectory() as folder:
        path = files.extract(EMULATION, folder)  # Triton reads a kernel's source from its file
        sys.modules |= modules
        vllm = {"__name__": "emulation"}
        exec(compile(Path(path).read_text(), path, "exec"), vllm)
        return {
            name: torch.stack([read(vllm, whole) for whole in GLOBALS]).numpy()
            for name, read in (("reciprocal", reciprocal), ("elementfirst", element_first))
        }


def save(found, card):
    digests = {name: digest(weights) for name, weights in found.items()}
    recorded = {"version": "vllm 0.35.0", "card": card, "digests": digests}
    RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    save(readings(sys.argv[1]), torch.cuda.get_device_name())
