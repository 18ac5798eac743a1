"""EXL2 and EXL3 against what ExLlama's own packers and kernels gave."""

import hashlib
import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from oracles.exllama_vectors import recorded
from safetensors.numpy import save_file
from support.helpers import activations, assert_same_bytes

import qref
from qref.conformance import Verdict, select_cases
from qref.conformance.alternatives.exllama import exllama_readings
from qref.conformance.bounds.matmul import matmul_bounds
from qref.conformance.case import Call
from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import layer_tensor
from qref.formats import exl3, find_format, pack, unpack
from qref.formats.exl2 import Exl2, bits_per_weight
from qref.formats.exl3_trellis import MULTIPLIERS, codebook_values, new_bits, to_tiles
from qref.formats.tensor import layer_of
from qref.numerics import cast, dot
from qref.numerics.hadamard import butterflies
from qref.ops.matmul import factored

EXL2, LINEAR, TRELLIS, VITERBI = (
    recorded(name)[0] for name in ("exl2", "exl3_linear", "exl3_reconstruct", "exl3_viterbi")
)
LAYER = "model.layers.0.mlp.up_proj"


def saved(folder, case, config=None, layer=LAYER, **changes):
    """The case's checkpoint arrays as a model. A change to None leaves that part out."""
    arrays = {
        f"{layer}.{name}": value
        for name, value in {**case, **changes}.items()
        if isinstance(value, np.ndarray) and not name.startswith(("out", "had"))
    }
    save_file(arrays, folder / "model.safetensors")
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return qref.load(folder)[f"{layer}.weight"]


def settings(method, **others):
    return {"quantization_config": {"quant_method": method, "bits": 3.5, **others}}


def trellis(case):
    rows, columns, _ = case["trellis"].shape
    name = f"exl3_trellis-{case['K']}bit-{case['codebook']}"
    return qref.QTensor(name, (16 * columns, 16 * rows), {"trellis": case["trellis"]})


def assert_repacks(w):
    for name, part in pack(w.format, w.shape, unpack(w)).parts.items():
        assert_same_bytes(part, w.parts[name])


@pytest.mark.parametrize("case", EXL2.values(), ids=EXL2)
def test_exl2_is_what_exllamav2_reconstructs(case, tmp_path):
    outputs, inputs = case["out_features"], case["in_features"]
    w = saved(tmp_path, case, {"intermediate_size": outputs, **settings("exl2")})
    assert w.shape == (outputs, inputs)
    assert_same_bytes(qref.dequantize(w, np.float16), case["out"].T[:outputs])
    assert_repacks(w)
    assert bits_per_weight(case["setting"], outputs, inputs) == case["bpw"]
    assert outputs % 32 or 8 * w.nbytes == case["total_bits"]
    qref.QTensor(Exl2.from_setting(case["setting"], inputs), w.shape, w.parts)  # checks q_groups


def test_bits_per_weight_of_large_layers():
    assert round(bits_per_weight("0.05:3b_64g/0.95:2b_64g s4", 53248, 16384), 2) == 2.11
    assert bits_per_weight("0.05:6b_32g/0.2:3b_64g/0.75:2b_64g", 4096, 4096) == 41880768 / 2**24
    assert Exl2.from_setting("0.05:3b_64g/0.95:2b_64g s4", 16384).name == "exl2-3b64x13_2b64"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("1:7b_32g", "is like"),
        ("1:4b_32g s6", "is like"),
        ("0.5:4b_32g/0.4:3b_32g", "add up to 1"),
        ("1:3b_16g", "no whole words"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    with pytest.raises(qref.QrefError, match=message):
        bits_per_weight(setting, 64, 64)


def test_exl2_sums_in_stored_order(tmp_path):
    case = EXL2["b4"]
    x, stored_x, stored_w = activations((3, 256)), np.empty((3, 256), "f2"), case["out"].copy()
    stored_x[:, case["q_invperm"]], stored_w[case["q_invperm"]] = x, case["out"]
    actual = qref.matmul(x, saved(tmp_path, case), compute_dtype=np.float16, dtype=np.float32)
    assert_same_bytes(actual, dot(stored_x, stored_w.T))


@pytest.mark.parametrize("codebook", MULTIPLIERS)
def test_every_state_has_exllamav3s_value(codebook):
    expected = recorded("exl3_reconstruct")[1][f"codebook_sha256_{codebook}"]
    assert hashlib.sha256(codebook_values(codebook)).hexdigest() == expected


@pytest.mark.parametrize("name", TRELLIS)
def test_the_trellis_is_what_exllamav3_reconstructs_and_packs(name):
    w = trellis(TRELLIS[name])
    assert_same_bytes(qref.dequantize(w, np.float16), TRELLIS[name]["out"].T)
    assert_repacks(w)
    case = VITERBI[name]
    own_bits = case["states"] & 2 ** new_bits(case["K"]) - 1
    assert np.array_equal(to_tiles(unpack(trellis(case))["codes"])[0], own_bits)


@pytest.mark.parametrize("case", LINEAR.values(), ids=LINEAR)
def test_exl3_gives_both_of_exllamav3s_full_weights(case, tmp_path):
    w = saved(tmp_path, case, settings("exl3", codebook=case["codebook"]))
    assert_same_bytes(qref.dequantize(w, np.float16), case["out_fused"].T)
    unfused = qref.QTensor(replace(w.format, rounding="unfused"), w.shape, w.parts)
    assert_same_bytes(qref.dequantize(unfused, np.float16), case["out_weight"].T)
    assert_repacks(w)


@pytest.mark.parametrize("case", LINEAR.values(), ids=LINEAR)
def test_exl3_matmul_rotates_as_exllamav3_does(case, tmp_path):
    w, x = saved(tmp_path, case), case["had_pre_in"]
    inner, _, after = factored(w)
    assert (
        hashlib.sha256(qref.dequantize(inner, "float16").T.copy()).hexdigest()
        == case["inner_sha256"]
    )
    totals = qref.matmul(case["out_had_pre"], inner, dtype=np.float32)
    assert_same_bytes(qref.matmul(x, w, dtype=np.float32), after(totals))
    # The recorded output rotation is in float16, so it rounds once before the scales.
    scales = case["svh"] if "svh" in case else 1 - 2 * unpack(w)["output_signs"].astype("f2")
    rotated = exl3.rotated(case["had_post_in"].astype(np.float32))
    assert_same_bytes(rotated.astype(np.float16) * scales, case["out_had_post"])
    assert_same_bytes(after(case["had_post_in"].astype(np.float32)), rotated * scales)


def test_exl3_padding_is_cut_off_by_the_config(tmp_path):
    case, config = LINEAR["k3_mul1"], {"hidden_size": 200, "intermediate_size": 72}
    whole, w = saved(tmp_path, case), saved(tmp_path, case, config)
    assert_same_bytes(qref.dequantize(w, np.float16), case["out_fused"].T[:72, :200])
    x = activations((2, 200))
    assert_same_bytes(qref.matmul(x, w), qref.matmul(np.pad(x, ((0, 0), (0, 56))), whole)[:, :72])
    assert saved(tmp_path, case, config, "model.visual.layers.0.mlp.up_proj").shape == (128, 256)


@pytest.mark.parametrize("rounding", ["fused", "unfused"])
def test_the_full_weight_on_the_page_gives_the_recorded_bytes(rounding):
    def butterflies(x, strides, dtype):
        index = np.arange(128)
        for stride in strides:
            partners = x[:, index ^ stride]
            x = rounded(np.where(index & stride, partners - x, x + partners), dtype)
        return x

    def rounded(x, dtype):
        return cast(cast(np.asarray(x), dtype), np.float32)

    page = (Path(__file__).parents[2] / "spec/formats/exl3.md").read_text("utf-8")
    case, r = LINEAR["k2p5_mul1"], np.float32(128**-0.5)
    scope = {
        "rounding": rounding, "r": r, "T": qref.dequantize(trellis(case)),
        "H": butterflies(np.eye(128), (1, 2, 4, 8, 16, 32, 64), "float32") * r,
        "suh": case["suh"], "svh": case["svh"][:, None], "chains": lambda a, b: dot(a, b.T),
        "butterflies": butterflies, "rounded": rounded, "transpose": np.transpose,
    }  # fmt: skip
    exec(re.search(r"```text\n# exl3\n(.*?)```", page, re.DOTALL)[1], scope)
    expected = case["out_fused" if rounding == "fused" else "out_weight"]
    assert_same_bytes(scope["value"].astype(np.float16), expected.T)


def test_the_bound_of_a_rotated_matmul_takes_both_ways_and_no_wrong_one():
    def dense(x, w, **options):
        return qref.matmul(x, qref.dequantize(w, np.float16), **options)

    def rounding_totals(x, w, **options):
        inner, before, after = factored(w)
        totals = qref.matmul(before(x), inner, dtype=np.float16)
        return after(totals.astype(np.float32)).astype(np.float16).astype(np.float32)

    def one_in_twenty(x, w, **options):
        return qref.matmul(x, w, **options) * np.float32(1.05)

    pattern = "matmul/exl3-4bit-mul1/*/few-rows"
    for kernel, verdict in (
        (dense, Verdict.WITHIN_BOUND),
        (rounding_totals, Verdict.WITHIN_BOUND),
        (one_in_twenty, Verdict.FAIL),
    ):
        assert {result.verdict for result in qref.check(kernel, pattern).results} == {verdict}


def test_large_rotation_fails_only_a_rotation_that_sums_in_float16():
    def dense(x, w, **options):
        return x.astype(np.float32) @ qref.dequantize(w, np.float16).astype(np.float32).T

    def rotating(x, w, *, sums, **options):
        """With float16 between the steps, as in ExLlamaV3."""
        inner, _, after = factored(w)
        scaled = x * w.format.scales(layer_of(w), "input", np.arange(w.width))
        rotated = butterflies(scaled.astype(sums), (1, 2, 4, 8, 16, 32, 64)) / 128**0.5
        return after(qref.matmul(rotated.astype(np.float16), inner).astype(np.float32))

    for kernel, verdict in (
        (dense, Verdict.WITHIN_BOUND),
        (partial(rotating, sums=np.float32), Verdict.WITHIN_BOUND),
        (partial(rotating, sums=np.float16), Verdict.FAIL),
    ):
        results = qref.check(kernel, "matmul/*/*/large-rotation").results
        assert {(result.verdict, result.problem) for result in results} == {(verdict, "")}


@pytest.mark.parametrize("case", select_cases("matmul/exl3-*", "matmul/exl2*"), ids=lambda c: c.id)
def test_the_reference_keeps_to_the_bound_or_is_exact(case):
    call = case.build()
    actual, (x, w) = call.to(qref.matmul), call.inputs.values()
    if case.bounds:
        ((value, radius),) = case.bounds(call)
        assert (np.abs(actual - value) <= radius).all()
    else:
        weights = qref.dequantize(w, np.float16 if case.variant == "sm90" else np.float32)
        assert np.array_equal(actual, x.astype(np.float64) @ weights.astype(np.float64).T)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("options", [{}, {"arithmetic": "sm90", "compute_dtype": "float16"}])
def test_a_rotated_matmul_of_other_types_keeps_to_the_bound(dtype, options, tmp_path):
    inputs = {"x": activations((2, 256), dtype), "w": saved(tmp_path, LINEAR["k3_mul1"])}
    call = Call(inputs, {"bias": activations((128,), np.float32), **options})
    ((value, radius),) = matmul_bounds(call)
    assert (np.abs(call.to(qref.matmul).astype(np.float64) - value) <= radius).all()


@pytest.mark.parametrize("name", ["exl2-4b128", "exl3_trellis-3bit-mul1"])
@pytest.mark.parametrize("which", [0, 1])
def test_another_reading_is_named(name, which):
    def kernel(w, dtype):
        return qref.dequantize(list(exllama_readings(w))[which][1], dtype)

    text, _ = list(exllama_readings(layer_tensor(find_format(name), Generator(""), (32, 32))))[
        which
    ]
    report = qref.check(kernel, f"dequantize/{name}/float16/groups")
    assert text in " ".join(str(report).split())


def test_the_other_full_weight_is_named():
    def kernel(w, dtype):
        return qref.dequantize(qref.QTensor(f"{w.format}-unfused", w.shape, w.parts), dtype)

    report = qref.check(kernel, "dequantize/exl3-4bit-mul1/float16/one-block")
    assert "get_weight_tensor" in str(report)


MIX, MUL1 = EXL2["mix_6_3_2"], LINEAR["k3_mul1"]


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        (MIX, {"q_scale": None}, "q_scale is missing"),
        (MIX, {"q_invperm": MIX["q_invperm"] // 2}, "not a permutation"),
        (MIX, {"q_groups": MIX["q_groups"] + 1}, "width of 7 bits"),
        (MIX, {"q_groups": MIX["q_groups"][:-1]}, "pairs of int16"),
        (MIX, {"q_invperm": MIX["q_invperm"][:64]}, "does not deal the 64 inputs"),
        (MIX, {"q_weight": MIX["q_weight"][:-1]}, r"q_weight is int32 \[57, 64\]"),
        (MUL1, {"svh": None}, "svh is missing"),
        (MUL1, {"mul1": None}, "marker is missing"),
        (MUL1, {"mul1": np.array(5, np.int32)}, "multiplier 0x5"),
        (MUL1, {"mcg": MUL1["mul1"]}, "two codebooks"),
        (MUL1, {"trellis": MUL1["trellis"][..., :20].copy()}, "16 × bits"),
        (MUL1, {"suh": MUL1["suh"][:128]}, r"suh is float16 \[128\]"),
    ],
)
def test_a_bad_layer_is_refused_by_name(case, changes, message, tmp_path):
    config = settings("exl2") if case is MIX else settings("exl3", codebook="mul1")
    with pytest.raises(qref.QrefError, match=f"{LAYER}.*{message}"):
        saved(tmp_path, case, config, **changes)


@pytest.mark.parametrize("name", ["exl2-3b32x1_2b32", "exl3_trellis-2.5bit-mul1"])
@pytest.mark.parametrize("code", [-1, 4, 256])
def test_a_code_too_wide_for_its_place_is_refused(name, code):
    w = layer_tensor(find_format(name), Generator(""), (32, 64))
    with pytest.raises(qref.QrefError, match="code"):
        pack(name, w.shape, {**unpack(w), "codes": np.full(w.shape, code)})
