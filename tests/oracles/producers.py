"""What the tests of FP8, MX, NVFP4 and compressed-tensors share with their recording script."""

import hashlib
from pathlib import Path

import numpy as np

from qref.conformance.cases.quantize_layers import RECIPES
from qref.conformance.generator import Generator
from qref.conformance.runtimes._torch_arrays import from_torch

RECORDED = Path(__file__).with_name("recorded") / "encoders.json"


def matrix(recipe, shape=(32, 256)):
    return RECIPES[recipe][1](Generator(recipe), shape)


def digest(*arrays):
    data = (each if isinstance(each, np.ndarray) else from_torch(each) for each in arrays)
    return hashlib.sha256(b"".join(each.tobytes() for each in data)).hexdigest()[:16]
