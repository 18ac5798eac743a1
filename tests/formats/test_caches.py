"""The KV-cache formats against ExLlama's kernels, ggml's C and PyTorch."""

import hashlib

import numpy as np
import pytest
import torch
from oracles import ggml
from oracles.exllama_vectors import recorded
from support import manual
from support.helpers import activations, assert_same_bytes

import qref
from qref.conformance import select_cases
from qref.encoders.ggml import CACHE_ENCODERS
from qref.formats import CACHE_FORMATS, find_format
from qref.formats.caches import FP8_CACHES, expanded
from qref.numerics import bits_of, unify_nans

EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16)
EXL2_MODES = {"fp8": ("fp8", "fp8"), "q4": ("q4", "q4"), "q6": ("q8", "q4"), "q8": ("q8", "q8")}


def assert_recorded(x, format, codes, scales, out):
    w = qref.quantize(x, format)
    assert_same_bytes(w.parts["codes"], codes)
    if scales is not None:
        assert_same_bytes(w.parts["scales"], unify_nans(scales.copy()))
    assert_same_bytes(qref.dequantize(w, np.float16), unify_nans(out.copy()))


@pytest.mark.parametrize("name", recorded("exl2_kv")[0])
def test_exllamav2(name):
    case = recorded("exl2_kv")[0][name]
    tokens = slice(case["offset"], case["offset"] + case["width"])

    def rows(key):  # a token at a time, since with heads of 96 a block lies in two heads
        return case[key][:, tokens].reshape(-1, np.prod(case[key].shape[2:]))

    for mode in case["modes"]:
        for side, kind in zip("kv", EXL2_MODES[mode], strict=True):
            scales = None if mode == "fp8" else rows(f"{mode}.{side}_scales")
            codes, out = rows(f"{mode}.{side}_q"), rows(f"{mode}.{side}_out")
            assert_recorded(rows(side), f"kv.exl2_{kind}", codes, scales, out)


def test_exllamav2_fp8_of_every_float16():
    codes = qref.quantize(EVERY_FLOAT16, "kv.exl2_fp8").parts["codes"]
    digest = recorded("exl2_kv")[1]["fp8_all_patterns_packed_sha256"]
    assert hashlib.sha256(codes.tobytes()).hexdigest() == digest


@pytest.mark.parametrize("name", ["typical", "dim2304", "dim96", "edge", "small_ints", "compand"])
@pytest.mark.parametrize("bits", range(2, 9))
def test_exllamav3(name, bits):
    case = recorded("exl3_kv")[0][name]
    results = (case[f"b{bits}.{suffix}"] for suffix in ("q", "scales", "out"))
    compander = f"_a{case['compand_a'] * 100:.0f}" if case["compand_a"] else ""
    assert_recorded(case["x"], f"kv.exl3_q{bits}{compander}", *results)


def test_a_companders_borders_rise_so_that_bisection_finds_the_highest():
    even = np.arange(-128, 128, dtype=np.float32) / 128
    assert all((np.diff(expanded(even, compander)) > 0).all() for compander in range(1, 100))


@pytest.mark.parametrize("format", FP8_CACHES, ids=str)
@pytest.mark.parametrize("scale", [None, 0.25, 0.0137, 300])
def test_fp8_is_torchs_cast_of_the_clamped_quotient(format, scale):
    dtype, factor = getattr(torch, format.fields[0].type), torch.tensor([float(scale or 1)])
    x = EVERY_FLOAT16[~np.isnan(EVERY_FLOAT16)]
    largest = torch.finfo(dtype).max
    codes = (torch.from_numpy(x).float() / factor.expand(len(x))).clamp(-largest, largest).to(dtype)
    w = qref.quantize(x, format, scale=scale)
    assert_same_bytes(bits_of(w.parts["codes"]), codes.view(torch.uint8).numpy())
    assert_same_bytes(qref.dequantize(w), (codes.float() * factor).numpy())
    assert np.isnan(qref.dequantize(qref.quantize(np.float32([np.nan, -np.nan]), format))).all()


@pytest.mark.parametrize("name", CACHE_ENCODERS)
def test_ggmls_cache_writers(name):
    for case in select_cases(f"quantize/{name}/unweighted", large=False):
        x = case.build().inputs["x"]
        ours = qref.quantize(x, name, rule="ggml-cache").parts["data"]
        values = np.ascontiguousarray(x, np.float32)
        function = f"quantize_row_{name}_ref"
        theirs = ggml.call_row_function(function, values, np.empty_like(ours), x.size)
        ours, theirs = (each.reshape(-1, find_format(name).block_bytes) for each in (ours, theirs))
        if name == "iq4_nl":  # where ggml leaves the codes unwritten
            theirs[np.abs(values).reshape(-1, 32).max(axis=1) < 1e-15, 2:] = 0x88
        assert_same_bytes(ours, theirs)


@pytest.mark.parametrize("format", CACHE_FORMATS, ids=str)
def test_attention_reads_what_dequantize_gives(format):
    options = {"scale": 0.3} if format.shared else {}
    q = activations((2, 4, 64))
    k, v = (
        qref.quantize(activations((3, 2, 2, 64), seed=seed), format, **options) for seed in (1, 2)
    )
    batch = {"page_table": np.array([[2, 0]]), "key_lengths": np.array([3])}
    decoded = (qref.dequantize(cache) for cache in (k, v))
    assert_same_bytes(qref.attention(q, k, v, **batch), qref.attention(q, *decoded, **batch))


@pytest.mark.parametrize("format", ["kv.e5m2", "kv.exl2_q4", "kv.exl3_q5"])
def test_slices_of_the_work_do_not_show(format):
    x = activations((2**17 + 2**10,))
    whole, rows = (qref.quantize(each, format) for each in (x, x.reshape(-1, 64)))
    assert_same_bytes(qref.dequantize(whole), qref.dequantize(rows).reshape(-1))
    last = qref.dequantize(qref.quantize(x[-64:], format))
    assert_same_bytes(qref.gather(rows, [rows.rows - 1])[0], last)


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("kv.exl2_q4", {}, "96 values is no multiple of kv.exl2_q4's block of 64"),
        ("kv.exl2_q6", {}, "keys in kv.exl2_q8 and values in kv.exl2_q4"),
        ("kv.exl3_q4_a0.65", {}, "01 to 99 hundredths, as in kv.exl3_q4_a65"),
        ("kv.exl3_q4_a00", {}, "01 to 99 hundredths"),
        ("kv.exl3_q4", {"scale": 2}, "takes no scale="),
        ("q8_0", {"scale": 2}, "takes no scale="),
        ("kv.e4m3", {"scale": 0}, "scale must be positive"),
        ("kv.e4m3", {"scale": np.array(np.nan, np.float32)}, "scale must be a finite number"),
        ("kv.e4m3", {"scale": np.ones(2, np.float32)}, r"no axes, not float32 \[2\]"),
        ("kv.e4m3", {"scale": torch.tensor(1.0)}, "the reference reads NumPy arrays"),
        ("kv.e4m3", {"importance": np.ones(96, np.float32)}, "without an importance"),
        ("iq4_nl", {"importance": np.ones(96, np.float32), "rule": "ggml-cache"}, "without an"),
    ],
)
def test_bad_arguments(format, options, message):
    with pytest.raises(qref.QrefError, match=message):
        qref.quantize(activations((2, 96)), format, **options)


def test_the_manual_runs_and_its_appended_tokens_can_be_read():
    exec(manual.code("caches.md", "python"), names := {})
    stored = qref.dequantize(names["cache"])[names["pages"], names["slots"]]
    assert_same_bytes(stored, qref.dequantize(names["values"]))


def test_codes_of_another_fp8_type_are_refused():
    parts = qref.quantize(activations((2, 8)), "kv.e4m3fnuz").parts
    with pytest.raises(qref.QrefError, match=r"codes is float8_e4m3fnuz .* needs float8_e4m3fn"):
        qref.QTensor("kv.e4m3", (2, 8), parts)
