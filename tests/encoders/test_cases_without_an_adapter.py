"""The edge cases that no runtime's adapter takes, against their producers' own code."""

from types import SimpleNamespace

import gfloat
import gfloat.formats
import numpy as np
import pytest
import torch
from oracles.encoder_vectors import digest
from support.helpers import assert_same_bytes
from transformers.integrations import bitnet, finegrained_fp8

import qref
from qref.conformance import select_cases
from qref.conformance.runtimes import compressed_tensors
from qref.conformance.runtimes._torch_arrays import to_torch
from qref.formats import unpack


def input_of(pattern):
    (case,) = select_cases(f"quantize/{pattern}")
    return case.build().inputs["x"]


@pytest.mark.parametrize("name", ["one-sided", "tiny", "zero-ties"])
def test_zero_points_of_compressed_tensors(name):
    """It no longer has act-order, which only adds a part."""
    format = "ct.packed-5bit-g32-f16-zp"
    x = input_of(f"{format}-act/*/{name}")
    theirs = compressed_tensors.quantize(x, format, rule="compressed-tensors")
    ours = qref.quantize(x, f"{format}-act")
    for part, expected in theirs.parts.items():
        assert_same_bytes(ours.parts[part], expected)


@pytest.mark.parametrize("name", ["vanishing", "logarithm-edges"])
def test_ue8m0_scales_of_transformers(monkeypatch, name):
    format, dtype = "fp8-1x32-e5m2fnuz-ue8m0", torch.float8_e5m2fnuz
    limits = torch.finfo(dtype)
    for constant, value in {"DTYPE": dtype, "MIN": limits.min, "MAX": limits.max}.items():
        monkeypatch.setattr(finegrained_fp8, f"_FP8_{constant}", value)
    config = SimpleNamespace(weight_block_size=(1, 32), scale_fmt="ue8m0")
    encoder = finegrained_fp8.Fp8Quantize(SimpleNamespace(quantization_config=config))
    x = input_of(f"{format}/transformers/{name}")
    theirs = encoder.convert({"up.weight": to_torch(x)})
    assert digest(*qref.quantize(x, format).parts.values()) == digest(*theirs.values())


@pytest.mark.parametrize("scaling", ["div", "mul"])
def test_the_least_mean_of_bitnet(scaling):
    x = input_of(f"bitnet-{scaling}/transformers/tiny-mean")
    with torch.compiler.set_stance("force_eager"):
        theirs = bitnet.WeightQuant.apply(to_torch(x)).numpy()
    assert theirs.any()
    assert_same_bytes(qref.dequantize(qref.quantize(x, f"bitnet-{scaling}-f32")), theirs + 0)


def test_the_least_scale_of_the_mx_standard():
    x, info = input_of("ocp.mxfp4/ocp/vanishing"), gfloat.formats.format_info_mxfp4_e2m1
    numbers = unpack(qref.quantize(x, "ocp.mxfp4"))
    ours = np.hstack([numbers["scales"].reshape(-1, 1), numbers["codes"].reshape(-1, 32)])
    for values, block in zip(x.reshape(-1, 32).astype(np.float64), ours, strict=True):
        scale = gfloat.compute_scale_amax(info.etype.emax, values)
        assert block.tolist() == list(gfloat.encode_block(info, scale, values / scale))
