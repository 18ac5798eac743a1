"""What the tests of FP8, MX, NVFP4 and compressed-tensors share with their recording script."""

import hashlib
from pathlib import Path

import numpy as np

from qref.conformance import select_cases
from qref.conformance.cases.quantize_layers import RECIPES
from qref.conformance.generator import Generator
from qref.conformance.runtimes._torch_arrays import from_torch

RECORDED = Path(__file__).with_name("recorded") / "encoders.json"


def matrix(recipe, shape=(32, 256)):
    return RECIPES[recipe][1](Generator(recipe), shape)


def suite_inputs():
    """The cases that are recorded. The packers take only whole groups, and outputs by the 32."""
    patterns = ("awq*", "ocp.mxfp4/modelopt", "gptq-4bit-g128-v2/*/one-sided")
    for case in select_cases(*(f"quantize/{pattern}" for pattern in patterns)):
        x = case.build().inputs["x"]
        if case.variant != "modelopt":
            rows = x.reshape(-1, x.shape[-1])[:, : x.shape[-1] // 128 * 128]
            x = np.resize(rows, (len(rows) + -len(rows) % 32, rows.shape[1]))
        yield case, x


def digest(*arrays):
    data = (each if isinstance(each, np.ndarray) else from_torch(each) for each in arrays)
    return hashlib.sha256(b"".join(each.tobytes() for each in data)).hexdigest()[:16]
