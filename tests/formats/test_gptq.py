"""GPTQ, AWQ and Marlin against their producers. Scripts in tests/oracles made the vectors."""

import hashlib
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from oracles import record_awq_kernels as kernels
from safetensors import safe_open
from safetensors.numpy import load_file
from support.helpers import activations, assert_same_bytes

import qref
from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import layer_tensor
from qref.conformance.running.verify import verify
from qref.formats import find_format, pack, repack, unpack
from qref.numerics import bits_of, dot

RECORDED = Path(__file__).parents[1] / "oracles" / "recorded"
VECTORS = load_file(RECORDED / "gptq.safetensors")
ACT_ORDER = load_file(RECORDED / "act_order.safetensors")
EXLLAMA = RECORDED / "gptq_exllamav2.safetensors"
EXLLAMA_CASES = json.loads(safe_open(EXLLAMA, "numpy").metadata()["cases"])


def recorded(prefix, *names):
    return {name: VECTORS[f"{prefix}.{name}"] for name in names}


def tensor(format, *shape):
    return layer_tensor(find_format(format), Generator(""), shape)


def assert_same_parts(actual, expected):
    assert set(actual) == set(expected)
    for name, part in expected.items():
        assert_same_bytes(actual[name], part)


@pytest.mark.parametrize("case", EXLLAMA_CASES)
def test_exllamav2s_kernel(case):
    settings = {"quant_method": "gptq", "bits": 4, **EXLLAMA_CASES[case]}
    model = qref.load(EXLLAMA, quantization=settings)
    w, expected = model[f"{case}.weight"], qref.dequantize(model[f"{case}.out"], np.float16).T
    assert w.format.act_order == settings["act_order"]
    if case == "v2_zero_borrow":  # where it departs from the format, in the way that the spec says
        assert (qref.dequantize(w, np.float16) != expected).sum() == 704
        lowered = w.parts["qzeros"] - np.int32(0x11111111)
        w = qref.QTensor("gptq-4bit-g32", w.shape, {**w.parts, "qzeros": lowered})
    assert_same_bytes(qref.dequantize(w, np.float16), expected)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(
    ("reader", "version"),
    [
        ("qlinear_cuda", "v1"),
        ("qlinear_cuda_old", "v1wrap"),
        ("gptqmodel_v1", "v1carry"),
        ("gptqmodel_v2", "v2"),
    ],
)
def test_each_version_is_one_readers_reading(bits, reader, version):
    parts, expected = (
        recorded(f"gptq{bits}", "qweight", "qzeros", "scales", "g_idx"),
        VECTORS[f"gptq{bits}.{reader}"],
    )
    name = f"gptq-{bits}bit-g32-{version}-act"
    if reader == "qlinear_cuda_old":  # it has no act-order, and does not wrap at 3 bits
        name = f"gptq-{bits}bit-g32-{'v1' if bits == 3 else version}"
        del parts["g_idx"]
    w = qref.QTensor(name, (32, 64), parts)
    values = qref.dequantize(w, np.float16)
    # AutoGPTQ gives its weights only as a product with the identity, which turns -0 into +0.
    assert_same_bytes(values + 0 if reader.startswith("qlinear") else values, expected)
    assert (unpack(w)["zeros"] == 2**bits - 1).any()


@pytest.mark.parametrize(
    ("folder", "formats"),
    [
        ("gptqmodel-v1", {"4bit-g32-v1carry", "8bit-g32-v1carry", "3bit-g32-v1carry"}),
        ("gptqmodel-v2", {"4bit-g32-v2", "2bit-g16-v2"}),
    ],
)
def test_a_checkpoint_that_gptqmodel_saved(folder, formats):
    model = qref.load(RECORDED / folder)
    layers = {name: w for name, w in model.items() if name.endswith("_proj.weight")}
    assert len(layers) == 7
    assert {w.format.name for w in layers.values()} == {f"gptq-{each}-act" for each in formats}
    for name, w in layers.items():
        digest = hashlib.sha256(qref.dequantize(w, np.float16).tobytes()).digest()
        assert digest == VECTORS[f"{folder}.{name}"].tobytes(), name
    assert layers["model.layers.0.mlp.down_proj.weight"].shape == (64, 96)
    assert model["model.embed_tokens.weight"].format.name == "f16"
    assert qref.Rope.from_config(model) == qref.Rope.from_config(RECORDED / folder / "config.json")


def test_gptqmodels_checkpoint_needs_its_own_reading_of_the_zeros():
    w = qref.load(RECORDED / "gptqmodel-v1")["model.layers.0.mlp.up_proj.weight"]
    for version in ("v1", "v1wrap"):
        other = qref.QTensor(f"gptq-4bit-g32-{version}-act", w.shape, w.parts)
        assert (qref.dequantize(other) != qref.dequantize(w)).any()


def test_verify_hands_a_backend_whole_layers_and_says_what_feeds_a_wrong_element():
    def spoiled(w, dtype):
        values = qref.dequantize(qref.QTensor(w.format.name, w.shape, w.parts), dtype)
        if w.name.endswith("down_proj.weight"):
            values[5, 70] += 1
        return values

    backend = SimpleNamespace(dequantize=spoiled, device=lambda: SimpleNamespace(name="none"))
    report = verify(qref.load(RECORDED / "gptqmodel-v2"), {"spoiled": backend}, "float32")
    (finding,) = report.backends["spoiled"].findings
    assert finding.index == (5, 70) and "qweight[8, 5] bits 24-27" in finding.remarks["Fed by"]


@pytest.mark.parametrize("group_size", [32, 64, 128])
@pytest.mark.parametrize("layout", ["gemm", "gemv", "gemv_fast"])
def test_autoawqs_packers(group_size, layout):
    case, family = f"awq{group_size}", f"awq_{layout}".removesuffix("_gemm")
    numbers = recorded(case, "codes", "zeros", "scales")
    if layout == "gemv_fast":
        numbers["offsets"] = -(numbers.pop("zeros") * numbers["scales"])
    w = pack(f"{family}-g{group_size}", (32, 128), numbers)
    assert_same_parts(w.parts, recorded(f"{case}.{layout}", "qweight", "qzeros", "scales"))
    assert_same_parts(unpack(w), numbers)
    if layout != "gemv_fast":
        assert_same_bytes(qref.dequantize(w, np.float16), VECTORS[f"{case}.out"])


@pytest.mark.parametrize(("case", "format"), kernels.CASES.items())
def test_autoawqs_kernels(case, format):
    w = qref.QTensor(format, (kernels.N, kernels.K), kernels.random_parts(format))
    theirs = json.loads(kernels.RECORDED.read_text("utf-8"))["digests"][case]
    # A product with the identity turns -0 into +0.
    assert kernels.digest(qref.dequantize(w, np.float16) + 0) == theirs
    if format.startswith("awq_gemv_fast"):  # the vector tells one rounding from two
        assert kernels.digest(qref.dequantize(w).astype(np.float16) + 0) != theirs


def test_the_fast_layout_rounds_once():
    # 3 * 683 is midway between two float16, and float32 has no room for the offset that tips it.
    numbers = {"scales": np.full((4, 1), 683, np.float16), "codes": np.full((4, 64), 3)}
    w = pack("awq_gemv_fast", (4, 64), {**numbers, "offsets": np.full((4, 1), 2**-24, np.float16)})
    assert (qref.dequantize(w, np.float16) == 2050).all()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("groups", [1, 2])
def test_vllms_marlin_packers_both_ways(bits, groups):
    case, options = f"marlin{bits}x{groups}", f"{bits}bit-g{32 // groups}"
    gptq = pack(f"gptq-{options}-v2", (128, 32), recorded(case, "codes", "zeros", "scales"))
    marlin = qref.QTensor(f"marlin-{options}-zp", (128, 32), recorded(case, "B", "s", "zp"))
    assert_same_parts(repack(gptq, marlin.format).parts, marlin.parts)
    assert_same_parts(repack(marlin, gptq.format).parts, gptq.parts)
    assert_same_bytes(qref.dequantize(marlin), qref.dequantize(gptq))


@pytest.mark.parametrize("bits", [4, 8])
def test_vllms_marlin_with_act_order(bits):
    def parts(*names):
        return {name: ACT_ORDER[f"marlin{bits}.{name}"] for name in names}

    w = qref.QTensor(f"marlin-{bits}bit-g32-act", (64, 96), parts("B", "s", "g_idx_sort_indices"))
    digest = hashlib.sha256(qref.dequantize(w, np.float16).tobytes()).digest()
    assert digest == ACT_ORDER[f"marlin{bits}.out"].tobytes()
    gptq, source = repack(w, f"gptq-{bits}bit-g32-act"), parts("qweight", "scales", "g_idx")
    assert_same_parts({name: gptq.parts[name] for name in source}, source)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("gptq-4bit-g32-v2-act", "marlin-4bit-g32-zp-act"),
        ("gptq-4bit-g32-v1carry", "awq-g32"),
        ("gptq-2bit-g32-v1carry", "gptq-2bit-g32-v1wrap"),
        ("awq-g64", "awq_gemv-g64"),
        ("marlin-8bit-bf16", "gptq-8bit-bf16"),
    ],
)
def test_repacking_changes_no_result_and_can_be_undone(source, target):
    w = tensor(source, 64, 512)
    other, x = repack(w, target), activations((2, 512))
    assert_same_parts(repack(other, source).parts, w.parts)
    assert_same_bytes(qref.dequantize(other), qref.dequantize(w))
    for arithmetic in ("ieee", "int8"):
        assert_same_bytes(*(qref.matmul(x, each, arithmetic=arithmetic) for each in (other, w)))


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("gptq-4bit-g32", "gptq-4bit-g32-v2", "cannot hold the zero 16 of output"),
        ("awq-g32", "gptq-4bit-g32", "cannot hold the zero 0 of output"),
        ("awq-g32", "marlin-4bit-g32", "cannot hold the zero"),
        ("gptq-4bit-g32-v2-act", "awq-g32", "it has act-order"),
        ("awq-g32", "awq-g64", "differ in group_size"),
        ("awq-g32", "awq_gemv_fast-g32", "not awq_gemv_fast"),
        ("awq-g32", "q4_k", "not q4_k"),
    ],
)
def test_repacking_refuses_to_lose_anything(source, target, message):
    with pytest.raises(qref.QrefError, match=message):
        repack(tensor(source, 64, 128), target)


def test_act_order_sums_in_the_stable_order_of_the_groups():
    w, x = tensor("gptq-4bit-g32-act", 8, 512), activations((4, 512), np.float32)
    order, weights = sorted(range(512), key=w.parts["g_idx"].__getitem__), qref.dequantize(w)
    first, second = (dot(x[:, k], weights[:, k]) for k in (order[:256], order[256:]))
    assert_same_bytes(qref.matmul(x, w), first + second)
    assert (bits_of(qref.matmul(x, weights)) != bits_of(first + second)).any()
