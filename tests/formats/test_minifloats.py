"""FP8, MX and NVFP4, both ways, against transformers, torchao, gfloat and ModelOpt."""

import json
from fractions import Fraction
from types import SimpleNamespace

import gfloat
import gfloat.formats
import numpy as np
import pytest
import torch
from oracles import record_nvfp4
from oracles.encoder_vectors import digest, matrix
from oracles.rational import rounded
from safetensors.torch import save_file
from support.helpers import assert_same_bytes
from torchao.prototype.mx_formats.utils import to_blocked
from transformers.integrations import finegrained_fp8, mxfp4

import qref
from qref.conformance.cases.quantize_layers import RECIPES
from qref.conformance.generator import Generator
from qref.conformance.inputs import layer_weights
from qref.conformance.runtimes import torchao
from qref.conformance.runtimes._torch_arrays import from_torch, to_torch
from qref.formats import find_format, pack, unpack
from qref.formats.minifloats import ELEMENTS
from qref.numerics import FLOATS, bits_of, cast, unify_nans

TORCHAO = ("ocp.mxfp4", "ocp.mxfp6", "ocp.mxfp6-e3m2", "ocp.mxfp8", "ocp.mxfp8-e5m2")
GFLOAT = dict(
    zip(
        [*TORCHAO, "ocp.mxint8"],
        ["mxfp4_e2m1", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8_e4m3", "mxfp8_e5m2", "mxint8"],
        strict=True,
    )
)


def random(format, *shape, fill=layer_weights.any_bits):
    return layer_weights.layer_tensor(find_format(format), Generator(""), shape, fill)


def assert_decodes_to(w, expected):
    values = from_torch(expected)
    assert_same_bytes(qref.dequantize(w, values.dtype), unify_nans(values))


def every_size():
    """A row for each binade of float32, subnormals included."""
    x = matrix("scale-edges", (272, 32))
    return np.ldexp(x, np.arange(-147, 125)[:, None])


def matrices():
    return [cast(matrix(recipe), np.float32) for recipe in RECIPES]


@pytest.mark.parametrize("element", ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"])
@pytest.mark.parametrize("scale_type", ["f32", "ue8m0"])
@pytest.mark.parametrize("tile", ["tensor", "channel", "16x128"])
def test_fp8_is_that_of_transformers(monkeypatch, element, scale_type, tile):
    """Its code is for any FP8 type, though it is only ever set to E4M3."""
    dtype, format = getattr(torch, ELEMENTS[element]), f"fp8-{tile}-{element}-{scale_type}"
    for name, value in (
        ("DTYPE", dtype),
        ("MIN", torch.finfo(dtype).min),
        ("MAX", torch.finfo(dtype).max),
    ):
        monkeypatch.setattr(finegrained_fp8, f"_FP8_{name}", value)
    block = {"tensor": None, "channel": (1, 256), "16x128": (16, 128)}[tile]
    config = SimpleNamespace(weight_block_size=block, scale_fmt=scale_type)
    owner = SimpleNamespace(quantization_config=config)
    for x in matrices():
        theirs = finegrained_fp8.Fp8Quantize(owner).convert({"up.weight": to_torch(x)})
        assert digest(*qref.quantize(x, format).parts.values()) == digest(*theirs.values())
    w = random(format, 32, 256)
    codes, scales = map(to_torch, w.parts.values())
    scales = scales.view(torch.float8_e8m0fnu) if scale_type == "ue8m0" else scales
    for result in (torch.float32, torch.float16, torch.bfloat16):
        decoder = finegrained_fp8.Fp8Dequantize(owner)
        assert_decodes_to(w, decoder._dequantize_one(codes, scales, result))


def assert_encodes_as_torchao_does(x, format, rule):
    ours, theirs = qref.quantize(x, format, rule=rule), torchao.quantize(x, format, rule=rule)
    for name, part in ours.parts.items():
        assert_same_bytes(bits_of(part), bits_of(theirs.parts[name]))
    return ours


@pytest.mark.parametrize("format", TORCHAO)
@pytest.mark.parametrize("mode", ["floor", "ceil", "even", "rceil"])
def test_mx_encodes_as_torchao_does(format, mode):
    for x in (*matrices(), every_size()):
        assert_encodes_as_torchao_does(x, format, f"torchao-{mode}")


@pytest.mark.parametrize("format", TORCHAO)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_mx_decodes_as_torchao_does(format, dtype):
    w = random(format, 256, 256)
    assert_same_bytes(qref.dequantize(w, dtype), unify_nans(torchao.dequantize(w, dtype)))


@pytest.mark.parametrize("format", GFLOAT)
def test_mx_is_the_standards_as_gfloat_has_it(format):
    info = getattr(gfloat.formats, f"format_info_{GFLOAT[format]}")
    x = np.concatenate([every_size()[::5], *(each[:4, :32] for each in matrices())])
    numbers = unpack(qref.quantize(x, format))
    ours = np.concatenate([numbers["scales"], bits_of(numbers["codes"])], axis=1)
    for values, block in zip(x.astype(np.float64), ours, strict=True):
        scale = gfloat.compute_scale_amax(info.etype.emax, values)
        assert block.tolist() == list(gfloat.encode_block(info, scale, values / scale))
    w = random(format, 64, 32)
    blocks = np.concatenate([w.parts["weight_scale"], bits_of(unpack(w)["codes"])], axis=1)
    theirs = np.array([list(gfloat.decode_block(info, block)) for block in blocks.tolist()])
    assert_same_bytes(qref.dequantize(w), cast(theirs, np.float32))


@pytest.mark.parametrize("format", ["ocp.mxfp8", "modelopt.nvfp4"])
def test_swizzled_scales_are_torchaos(format):
    w = random(format, 200, 224)
    again = pack(f"{format}-swizzled", w.shape, unpack(w))
    theirs = to_blocked(to_torch(bits_of(w.parts["weight_scale"])))
    assert_same_bytes(bits_of(again.parts["weight_scale"]).ravel(), from_torch(theirs).ravel())


@pytest.mark.parametrize("recipe", RECIPES)
def test_nvfp4_is_torchaos(recipe):
    x = cast(matrix(recipe), np.float32)
    w = assert_encodes_as_torchao_does(x, "modelopt.nvfp4-negzero", "torchao")
    assert_same_bytes(qref.dequantize(w), torchao.dequantize(w, "float32"))


def under_ties(format, whole):
    """Every code under every positive scale."""
    arrays = (record_nvfp4.CODES, record_nvfp4.SCALES.view(ELEMENTS["e4m3"]), np.array(whole))
    shape = (record_nvfp4.N, record_nvfp4.K)
    names = [part.name for part in find_format(format).parts(*shape)]
    return qref.QTensor(format, shape, dict(zip(names, arrays, strict=True)))


@pytest.mark.parametrize(
    ("reading", "family", "dtype"),
    [("reciprocal", "ct.nvfp4", "float32"), ("elementfirst", "modelopt.nvfp4", "bfloat16")],
)
def test_vllms_readings_of_nvfp4(reading, family, dtype):
    def decoded(format):
        layers = (under_ties(format, whole) for whole in record_nvfp4.GLOBALS)
        return record_nvfp4.digest([qref.dequantize(w, dtype) for w in layers])

    theirs = json.loads(record_nvfp4.RECORDED.read_text("utf-8"))["digests"][reading]
    assert decoded(f"{family}-{reading}") == theirs != decoded(family)


@pytest.mark.parametrize(
    ("format", "factor"),
    [
        ("modelopt.nvfp4-elementfirst", lambda whole: whole),
        ("ct.nvfp4-elementfirst", lambda whole: 1 / whole),
        ("ct.nvfp4-elementfirst-reciprocal", lambda whole: Fraction(rounded(1 / whole, "float32"))),
    ],
)
def test_element_first_rounds_the_exact_value_once(format, factor):
    whole = record_nvfp4.GLOBALS[1]
    products = qref.dequantize(under_ties("modelopt.nvfp4", np.float32(1)))  # which are exact
    distinct, places = np.unique(products, return_inverse=True)
    exact = (Fraction(each) * factor(Fraction(float(whole))) for each in distinct.tolist())
    expected = np.float32([rounded(each, "float32") for each in exact])[places]
    assert_same_bytes(qref.dequantize(under_ties(format, whole)) + 0, expected)


def test_the_conventions_of_nvfp4_differ_only_in_the_last_bits():
    w = qref.quantize(matrix("ordinary"), "ct.nvfp4")
    for words in ("reciprocal", "elementfirst", "elementfirst-reciprocal"):
        other = qref.dequantize(qref.QTensor(f"ct.nvfp4-{words}", w.shape, w.parts))
        steps = np.abs(other.view(np.int32) - qref.dequantize(w).view(np.int32))
        assert 1 <= steps.max() <= 3


def saved(folder, arrays, settings, file="config.json", key="quantization_config"):
    tensors = {name: to_torch(array) for name, array in arrays.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / file).write_text(json.dumps({key: settings}))
    return qref.load(folder)


@pytest.mark.parametrize("original", [False, True])
def test_gpt_oss_is_what_transformers_reads(tmp_path, original):
    w = random("ocp.mxfp4", 3, 8, 96, fill=layer_weights.ordinary)
    blocks, scales = w.parts["weight"].reshape(3, 8, 3, 16), w.parts["weight_scale"]
    name, joint = ("mlp.mlp1_weight", ".") if original else ("mlp.experts.gate_up_proj", "_")
    arrays = {f"{name}{joint}blocks": blocks, f"{name}{joint}scales": scales}
    model = saved(tmp_path, arrays, None if original else {"quant_method": "mxfp4"})
    theirs = mxfp4.convert_moe_packed_tensors(to_torch(blocks), to_torch(scales))
    assert list(model) == [name]
    assert_decodes_to(model[name], theirs.transpose(1, 2))


BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
MODELOPT = {"quant_method": "modelopt"}


@pytest.mark.parametrize(
    ("format", "settings", "scale_name", "change"),
    [
        ("fp8-128x128", BLOCKS, "weight_scale_inv", None),
        ("fp8-128x128-ue8m0", BLOCKS, "scale", lambda s: s.view("float8_e8m0fnu")),
        ("fp8", BLOCKS, "weight_scale", np.ravel),
        ("fp8-e5m2-bf16", {"quant_method": "fp8"}, "weight_scale", np.squeeze),
        ("fp8-channel", {"quant_method": "fbgemm_fp8"}, "weight_scale", None),
        ("fp8-channel-twice", MODELOPT, "weight_scale", np.ravel),
        ("fp8-128x128-twice", MODELOPT, "weight_scale", lambda s: s[:, None, :, None]),
        ("ocp.mxfp8", MODELOPT, "weight_scale", None),
        ("modelopt.nvfp4", MODELOPT, "weight_scale", None),
    ],
)
def test_scales_under_each_name_and_shape(tmp_path, format, settings, scale_name, change):
    w = random(format, 200, 288)
    parts = dict(w.parts)
    parts[scale_name] = (change or np.asarray)(parts.pop("weight_scale"))
    model = saved(tmp_path, {f"up.{name}": part for name, part in parts.items()}, settings)
    assert list(model) == ["up.weight"] and model["up.weight"].format == w.format
    for dtype in FLOATS:
        assert_same_bytes(qref.dequantize(model["up.weight"], dtype), qref.dequantize(w, dtype))


def test_modelopts_own_settings_file(tmp_path):
    arrays = {f"up.{name}": part for name, part in random("modelopt.nvfp4", 8, 64).parts.items()}
    model = saved(tmp_path, arrays, {"quant_algo": "NVFP4"}, "hf_quant_config.json", "quantization")
    assert model["up.weight"].format.name == "modelopt.nvfp4"


def test_stacked_fp4_experts_in_an_fp8_model(tmp_path):
    w = random("ocp.mxfp4", 2, 8, 64, fill=layer_weights.ordinary)
    codes, scales = w.parts["weight"].view(np.int8), w.parts["weight_scale"].view("float8_e8m0fnu")
    model = saved(tmp_path, {"e.down_proj": codes, "e.down_proj_scale_inv": scales}, BLOCKS)
    decoder = finegrained_fp8.Fp8Dequantize(None)
    theirs = decoder._dequantize_one(to_torch(codes), to_torch(scales), torch.float32)
    assert_decodes_to(model["e.down_proj"], theirs)


@pytest.mark.parametrize(
    ("format", "settings", "dropped", "cause"),
    [
        ("fp8-128x128", BLOCKS, "weight_scale", "weight_scale_inv is missing"),
        ("fp8-64x64", BLOCKS, "", r"weight_scale is float32 \[4, 5\], and fp8-128x128"),
        ("fp8-64x64", {**BLOCKS, "weight_block_size": [64]}, "", "two positive integers"),
        ("modelopt.nvfp4", MODELOPT, "weight_scale_2", "weight_scale_2 is missing"),
        ("modelopt.nvfp4", {**MODELOPT, "quant_algo": "W4A8_AWQ"}, "", "quant_algo is 'w4a8_awq'"),
        ("ct.nvfp4", None, "", "no quantization settings"),
    ],
)
def test_a_bad_layer_names_its_cause(tmp_path, format, settings, dropped, cause):
    parts = random(format, 200, 288).parts
    arrays = {f"up.{name}": part for name, part in parts.items() if name != dropped}
    with pytest.raises(qref.QrefError, match=f"up.weight.*{cause}"):
        saved(tmp_path, arrays, settings)["up.weight"]
