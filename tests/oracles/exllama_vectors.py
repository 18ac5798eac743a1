"""What the unmodified kernels of exllamav2 0.3.2 and exllamav3 1.6.5 returned on an H200.

Each file's metadata names the functions, the build and the cases. Weights are [in, out].
"""

import json
from functools import cache
from pathlib import Path

from safetensors import safe_open


@cache
def recorded(name):
    """{case: its parameters and its arrays, by suffix}, and the file's metadata."""
    with safe_open(Path(__file__).with_name("recorded") / f"{name}.safetensors", "np") as file:
        metadata, keys = file.metadata(), file.keys()
        cases = json.loads(metadata["cases"])
        for key in keys:
            case, suffix = key.split(".", 1)
            cases[case][suffix] = file.get_tensor(key)
    return cases, metadata
