"""The cases of RoPE, norms and activations reach what they claim, and name what is wrong."""

from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import pytest
from oracles import in_torch

import qref
from qref import Glu, Norm, Rope
from qref.config.glu import ACTIVATIONS
from qref.config.norm import KINDS, RESIDUALS, ROUNDINGS
from qref.config.rope import CASTS, LAYOUTS, PAIRINGS, SCHEDULES
from qref.conformance import manifest, select_cases
from qref.conformance.case import Misreading
from qref.conformance.inputs.conventions import ADD_NORMS, GLUS, NORMS, ROPES, SCALES
from qref.conformance.mistakes import activation, norm, rope
from qref.conformance.running.suite import run_cases
from qref.numerics import BFLOAT16, bits_of

OPERATIONS = ["rope", "norm", "add_norm", "glu", "softcap", "scale"]
MISTAKES = {each.name: each for family in (rope, norm, activation) for each in family.MISTAKES}


def built(id):
    (case,) = select_cases(id)
    return case.build()


def test_inputs_and_answers_are_those_of_the_manifest():
    cases = select_cases(*OPERATIONS, large=False) + select_cases("rope/half", "add_norm/rounded")
    assert manifest.mismatches(cases) == {}


def test_every_field_and_every_choice_is_in_some_case():
    norms = [use.norm for use in (*NORMS.values(), *ADD_NORMS.values())]
    unused = {
        f"{type(values[0]).__name__}.{field}"
        for values in ([*ROPES.values()], norms, [*GLUS.values()], [*SCALES.values()])
        for field in vars(values[0])
        if len({getattr(value, field) for value in values}) == 1
    }
    assert not unused
    for values, field, choices in [
        (ROPES.values(), "schedule", SCHEDULES),
        (ROPES.values(), "pairing", PAIRINGS),
        (ROPES.values(), "casts", CASTS),
        (ROPES.values(), "layout", LAYOUTS),
        (norms, "kind", KINDS),
        (norms, "residual", RESIDUALS),
        (GLUS.values(), "activation", ACTIVATIONS),
    ]:
        assert {getattr(value, field) for value in values} == set(choices)
    assert {step for each in norms for step in each.rounds} == set(ROUNDINGS)


@pytest.mark.parametrize("subject", ["dynamic", "longrope", "longrope-magnitudes"])
def test_the_cases_stand_on_both_sides_of_the_switch(subject):
    for name, switched in (("at-context", False), ("past-context", True)):
        call = built(f"rope/{subject}/float32/{name}")
        short = qref.rope(*call.inputs.values(), sequence_length=1)
        assert (call.to(qref.rope) != short).any() == switched


def test_positions_reach_the_limit():
    assert built("rope/half/float32/far").inputs["positions"].max() == 2**24
    assert built("rope/half/float32/negative").inputs["positions"].min() == -(2**24)


def test_every_16_bit_pattern_is_an_input():
    for case in select_cases("glu/silu/*16/every-*", "softcap/*/*16/every-*"):
        first, *_ = case.build().inputs.values()
        assert len(np.unique(bits_of(first))) == 65_536


def test_one_infinity_gives_zeros_and_one_nan():
    out = built("norm/llama/float16/one-infinity").to(qref.norm)
    assert np.isnan(out[0, 1]).sum() == 1 and (out[0, 1] == 0).sum() == 319
    assert np.isfinite(out[0, 2]).all() and out[0, 2].all()


@pytest.mark.parametrize(
    ("subject", "sums"),
    [
        ("rounded", [65504, np.inf, -65504, -np.inf]),
        ("clamped", [65504, 65504, -65504, -65504]),
        ("float32-residual", [65519.9921875, 65520, -65519.9921875, -65520]),
    ],
)
def test_sums_lie_on_both_sides_of_overflow(subject, sums):
    _, residual = built(f"add_norm/{subject}/float16/near-overflow").to(qref.add_norm)
    assert residual[..., 5].ravel()[:4].tolist() == sums


def test_no_partial_sum_of_an_order_proof_case_can_round():
    for case in select_cases("*norm/*/*/order-proof-*"):
        inputs = case.build().inputs
        x = inputs["x"].astype(np.float64) + inputs.get("residual", 0)
        assert (x == np.rint(x)).all() and (x * x).sum(axis=-1).max() < 2**24


def test_strided_cases_are_strided():
    for case in select_cases(*(f"{operation}/*/*/strided*" for operation in OPERATIONS)):
        first, *_ = case.build().inputs.values()
        assert not first.flags.c_contiguous


def telling_cases(mistake, operation):
    """A few cases of each subject, among them those that tell every mistake."""
    names = ("ordinary", "tiny", "large*", "*-overflow*", "no-*", "width-1")
    cases = filter(mistake.applies_to, select_cases(operation, large=False))
    return [case for case in cases if any(fnmatchcase(case.name, name) for name in names)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "operation"),
    [(name, operation) for name, mistake in MISTAKES.items() for operation in mistake.kernels],
)
def test_a_mistake_fails_in_each_subject_and_is_the_only_finding(name, operation):
    mistake = MISTAKES[name]
    cases = telling_cases(mistake, operation)
    (finding,) = run_cases(mistake.kernels[operation], cases, name).findings
    assert finding.lead.mistake is mistake
    assert {each.case.subject for each in finding.failures} == {case.subject for case in cases}


@pytest.mark.parametrize(
    "name",
    [name for name, each in MISTAKES.items() if Misreading in map(type, each.kernels.values())],
)
def test_a_mistake_is_named_first_under_the_arithmetic_of_torch(name):
    operation, kernel = next(iter(MISTAKES[name].kernels.items()))
    cases = telling_cases(MISTAKES[name], operation)[:12]
    report = run_cases(replace(kernel, reference=getattr(in_torch, operation)), cases, name)
    assert report.findings[0].lead.mistake is MISTAKES[name]


def turned(rope, position, channels=2, **options):
    return (np.eye(1, channels, dtype=np.float32)[None], np.array([position]), rope), options


def row(*values, dtype=np.float32):
    return np.array(values, dtype)


BIG = row(40_000, 40_000, dtype=np.float16)


# Worked out by hand: (mistake, operation, arguments, element, right value, wrong value).
@pytest.mark.parametrize(
    ("name", "operation", "call", "element", "right", "wrong"),
    [
        ("rope-pairing-swapped", "rope", turned(Rope(), 1, 4), 1, 0, 0.84147),
        ("partial-rotary-ignored", "rope", turned(Rope(width=2), 1, 4), 2, 0, 0.84147),
        ("rope-angles-in-bf16", "rope", turned(Rope(), 257), 0, 0.81931, -0.03979),
        ("linear-factor-not-read", "rope", turned(ROPES["linear"], 3), 0, 0.5403, -0.98999),
        ("rope-scale-wrong-layers", "rope", turned(Rope(), 8), 0, -0.1455, 0.5403),
        (
            "yarn-mscale-pair-ignored",
            "rope",
            turned(replace(ROPES["yarn-mscale"], mscale_all_dim=1), 0),
            *(0, 1, 1.27726),
        ),
        (
            "longrope-stale-keys",
            "rope",
            turned(Rope(schedule="longrope", context=4, long_divisors=[2]), 2, sequence_length=5),
            *(0, 0.5403, -0.41615),
        ),
        ("norm-offset-missing", "norm", ((row(2), row(0), Norm(weight_offset=1)), {}), 0, 1, 0),
        ("norm-offset-twice", "norm", ((row(2), row(1), Norm()), {}), 0, 1, 2),
        (
            "norm-rounds-before-weight",
            "norm",
            ((row(3, 4, dtype=BFLOAT16), row(3, 3), Norm()), {}),
            *(1, 3.390625, 3.40625),
        ),
        ("norm-eps-hardcoded", "norm", ((row(1e-3), None, Norm(eps=1e-5)), {}), 0, 0.30151, 0.7071),
        ("norm-squares-in-f16", "norm", ((row(300), None, Norm()), {}), 0, 1, 0),
        ("norm-eps-outside-root", "norm", ((row(1e-3), None, Norm()), {}), 0, 0.70711, 0.999),
        ("norm-sample-variance", "norm", ((row(3, 1), None, Norm(kind="layer")), {}), 0, 1, 0.7071),
        ("qk-norm-per-shard", "norm", ((row(1, 3), None, Norm()), {}), 0, 0.44721, 1),
        ("fused-add-norm-f16", "add_norm", ((BIG, row(*BIG), None, Norm()), {}), 0, 1, np.nan),
        ("mlp-output-f16", "scale", ((BIG, 1.0), {"residual": row(*BIG)}), 0, 80_000, np.inf),
        ("mlp-output-f16", "glu", ((BIG, BIG, Glu()), {"dtype": "float32"}), 0, 1.6e9, np.inf),
        (
            "depth-and-logit-scale-ignored",
            "scale",
            ((row(1), SCALES["minicpm-residual"]), {"residual": row(0)}),
            *(0, 0.22136, 1),
        ),
    ],
)
def test_a_mistake_does_what_it_says(name, operation, call, element, right, wrong):
    inputs, options = call
    kernels = getattr(qref, operation), MISTAKES[name].kernels[operation]
    values = [float(np.ravel(kernel(*inputs, **options))[element]) for kernel in kernels]
    assert values == pytest.approx([right, wrong], abs=1e-5, nan_ok=True)


def with_fields(operation, argument, **fields):
    """Torch's kernel, which keeps to some conventions whatever it is asked for."""
    return Misreading(getattr(in_torch, operation), argument, lambda own: replace(own, **fields))


@pytest.mark.parametrize(
    ("pattern", "kernel", "text"),
    [
        ("norm/rms", with_fields("norm", "norm", weight_offset=1), "the 1+w norm"),
        ("norm/layer-unbiased", with_fields("norm", "norm", kind="rms"), "the RMS norm"),
        ("norm/gated-first", with_fields("norm", "norm", gate_first=False), "the gate after"),
        ("rope/half", with_fields("rope", "rope", pairing="adjacent"), "adjacent pairing ("),
        ("rope/reversed", with_fields("rope", "rope", reverse=False), "rotation by the positive"),
        ("rope/interleaved", with_fields("rope", "rope", layout="sectioned"), "the sectioned"),
        ("rope/yarn-untruncated", with_fields("rope", "rope", truncate=True), "YaRN with its ramp"),
        (
            "rope/llama3",
            lambda x, p, rope: in_torch.rope(x, p, Rope(base=5e5, schedule="linear", factor=8)),
            "the linear schedule",
        ),
        (
            "rope/longrope",
            lambda *inputs, sequence_length: in_torch.rope(*inputs, 1),
            "the rotation for a sequence within",
        ),
        (
            "add_norm/float32-residual",
            with_fields("add_norm", "norm", kind="layer"),
            "the layer norm",
        ),
        ("rope/ntk-mixed", with_fields("rope", "rope", mixed_b=1), "fixed NTK"),
        ("rope/proportional", with_fields("rope", "rope", factor=1), "proportional RoPE without"),
        ("rope/yarn", with_fields("rope", "rope", context=131_072), "a ramp placed by the ext"),
        (
            "rope/yarn-attention-factor",
            with_fields("rope", "rope", beta_fast=32, beta_slow=1),
            "YaRN with the default betas",
        ),
        ("rope/partial-leading", with_fields("rope", "rope", base=10), "partial rotation at the"),
        ("rope/half", lambda x, p, rope: in_torch.rope(x, p + 1, rope), "positions that count"),
        ("rope/half", lambda x, p, rope: in_torch.rope(x, np.arange(13), rope), "each token's"),
        ("norm/gemma", lambda x, w, norm: in_torch.norm(x, None, Norm()), "the norm without a w"),
        ("norm/layer", lambda *inputs, bias: in_torch.norm(*inputs), "the norm without a bias"),
        ("norm/per-head", lambda x, w, norm: in_torch.norm(x, w[0], norm), "the first head's"),
        ("glu/gelu", with_fields("glu", "glu", activation="gelu_tanh"), "the gelu_tanh"),
        ("glu/silu", lambda gate, up, glu: in_torch.glu(up, gate, glu), "gate and up in the other"),
        ("scale/minicpm-logits", with_fields("scale", "factor", divide=False), "multiplication"),
    ],
)
def test_another_convention_is_named(pattern, kernel, text):
    report = qref.check(kernel, f"{pattern}/*/ordinary")
    assert len(report.findings) == 1
    assert f"This is {text}" in str(report)
    assert report.to_json()["findings"][0]["convention"].startswith(text)


@pytest.mark.parametrize(
    ("name", "root"),
    [
        ("norm-eps-outside-root", lambda x, eps: x.std(-1, keepdims=True) + eps),
        ("norm-sample-variance", lambda x, eps: np.sqrt(x.var(-1, keepdims=True, ddof=1) + eps)),
    ],
)
def test_a_wrong_root_is_named_under_the_arithmetic_of_numpy(name, root):
    def kernel(x, weight, norm):
        wide = x.astype(np.float64)
        with np.errstate(all="ignore"):
            return ((wide - wide.mean(-1, keepdims=True)) / root(wide, norm.eps)).astype(x.dtype)

    results = qref.check(kernel, "norm/layer-weightless").results
    assert {each.mistake.name for each in results if each.mistake} == {name}


def test_an_order_of_rounding_within_the_bound_is_named_in_strict_mode():
    def kernel(x, weight, norm):
        return qref.norm(x, weight, replace(norm, rounds=()))

    assert qref.check(kernel, "norm/llama/bfloat16/ordinary").ok
    report = qref.check(kernel, "norm/llama/bfloat16/ordinary", strict=True)
    assert "This is rounding of the result alone" in str(report)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_strictness_alone_accuses_torch_of_no_mistake(operation):
    report = qref.check(in_torch, f"{operation}/*/*/ordinary", strict=True)
    assert not [result.case.id for result in report.results if result.mistake]


def test_an_unknown_mistake_is_one_finding_and_is_traced_to_its_pair():
    def kernel(*inputs, **options):
        out = qref.rope(*inputs, **options)
        out[-1, 1, 70] += 100
        return out

    report = qref.check(kernel, "rope/*/float32/ordinary")
    assert len(report.findings) == 1
    assert not any(result.mistake or result.convention for result in report.results)
    assert "pair 6, channels 6 and 70 of x, at position 2047" in str(report)
