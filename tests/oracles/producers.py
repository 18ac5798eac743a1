"""What the tests of FP8, MX, NVFP4 and compressed-tensors share with their recording script."""

import hashlib
from pathlib import Path

import numpy as np
import torch

from qref.conformance.cases.quantize_layers import RECIPES
from qref.conformance.generator import Generator
from qref.numerics import as_dtype

RECORDED = Path(__file__).with_name("recorded") / "encoders.json"


def matrix(recipe, shape=(32, 256)):
    return RECIPES[recipe][1](Generator(recipe), shape)


def tensor_of(array):
    integers = torch.from_numpy(array.view(f"i{array.itemsize}").copy())
    return integers.view(getattr(torch, array.dtype.name))


def array_of(tensor):
    integers = tensor.detach().contiguous().view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return integers.numpy().view(as_dtype(tensor.dtype))


def digest(*arrays):
    data = (each if isinstance(each, np.ndarray) else array_of(each) for each in arrays)
    return hashlib.sha256(b"".join(each.tobytes() for each in data)).hexdigest()[:16]
