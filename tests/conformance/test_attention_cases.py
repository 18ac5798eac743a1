"""The attention cases pass every right kernel, whatever its order, and name each wrong one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from support.helpers import assert_same_bytes
from torch.nn.attention import SDPBackend, sdpa_kernel

import qref
from qref.conformance import Verdict, manifest, select_cases
from qref.conformance.catalogue import all_mistakes
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.inputs.attention import plan_of, slot_positions
from qref.conformance.judge import inside
from qref.conformance.mistakes import attention as mistakes
from qref.numerics import cast

MISTAKES = {mistake.name: mistake for mistake in mistakes.MISTAKES}


def tensor(array, dtype=torch.float32):
    values = qref.dequantize(array, np.float32) if isinstance(array, qref.QTensor) else array
    return torch.from_numpy(values.astype(np.float32)).to(dtype)


def in_torch(attend, q, k, v, attention, *, arithmetic, compute_dtype=None, dtype=None, **arrays):
    """A runtime's plumbing around `attend`, which gets one sequence as [heads, tokens, size]."""
    operand = "float32" if arithmetic == "ieee" else np.dtype(compute_dtype or q.dtype).name
    as_operand = partial(tensor, dtype=getattr(torch, operand))
    k, v = (as_operand(cache).reshape(-1, *cache.shape[-3:]) for cache in (k, v))
    table = arrays.get("page_table", np.arange(len(k))[:, None]).astype(np.int64)
    starts = arrays.get("query_starts", np.arange(len(table) + 1) * len(q) // len(table))
    lengths = arrays.get("key_lengths", [k.shape[1]] * len(table))
    sinks = tensor(arrays["sinks"]) if "sinks" in arrays else None
    window, out = attention.window or 2**31, np.zeros((*q.shape[:2], v.shape[-1]), np.float32)
    for pages, start, end, length in zip(table, starts, starts[1:], lengths, strict=False):
        distance = np.arange(length - end + start, length)[:, None] - np.arange(length)
        mask = (abs(distance) < window) & ((distance >= 0) | (not attention.causal))
        if len(seen := np.flatnonzero(mask.any(axis=0))):
            slots = pages[seen // k.shape[1]], seen % k.shape[1]
            operands = [x.transpose(0, 1) for x in (as_operand(q[start:end]), k[slots], v[slots])]
            attended = attend(*operands, torch.from_numpy(mask[:, seen]), attention, sinks)
            out[start:end] = attended.transpose(0, 1).float().numpy()
    return cast(out, dtype or q.dtype)


def sdpa(q, k, v, mask, attention, sinks, *, backend):
    if sinks is not None or attention.softcap:
        raise NotImplementedError
    if backend == SDPBackend.FLASH_ATTENTION and k.shape != v.shape:
        raise NotImplementedError
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(
            q[None], k[None], v[None], mask, scale=attention.scale, enable_gqa=True
        )[0]


def eager(q, k, v, mask, attention, sinks):
    """Unlike qref, it rounds the scaled queries, and divides the weights before it rounds them."""
    k, v = (x.repeat_interleave(len(q) // len(k), dim=0) for x in (k, v))
    scores = (q * (attention.scale or q.shape[-1] ** -0.5)).float() @ k.float().mT
    if attention.softcap:
        scores = torch.tanh(scores / attention.softcap) * attention.softcap
    sinks = torch.full([len(q)], -torch.inf) if sinks is None else sinks
    sinks = sinks[:, None, None].expand(-1, q.shape[1], 1)
    scores = torch.cat([scores.masked_fill(~mask, -torch.inf), sinks], dim=-1)
    weights = scores.softmax(-1).masked_fill((scores == -torch.inf).all(-1, keepdim=True), 0)
    return weights[..., :-1].to(v.dtype).float() @ v.float()


third_party = partial(in_torch, eager)
FUSED = {
    backend.name: partial(in_torch, partial(sdpa, backend=backend))
    for backend in (SDPBackend.MATH, SDPBackend.FLASH_ATTENTION)
}


def sampled(pattern):
    return select_cases(f"attention/{pattern}", large=False)


@pytest.mark.parametrize(
    "pattern",
    [
        "grouped/ieee/[fhlnt]*",
        "grouped/sm90/[ehlrt]*",
        "plain/sm90",
        "float32/ieee/[ps]*",
        "latent/*/prefill",
        "sinks/ieee",
        "sinks/sm90",
        "softcap/*/prefill",
        "q8_0-q4_0/sm90/unused*",
        "f8_e4m3/sm75/*-extend",
    ],
)
def test_the_reference_and_torch_are_within_the_bound(pattern):
    for case in sampled(pattern):
        trial = Trial.of(case)
        for kernel in (third_party, *FUSED.values()):
            assert trial.run(kernel, False, [], patterns=False).verdict != Verdict.FAIL, case.id
        (expected,), (bound,) = trial.expected, trial.bounds
        finite = np.isfinite(expected)
        assert finite.all() != case.name.startswith(("non-f", "awkward", "sums-over")), case.id
        assert inside(expected, bound)[finite].all(), case.id


@pytest.mark.parametrize(
    "pattern", ["[fs]*/ieee/prefill", "sinks/sm90/prefill", "grouped/sm90/huge*"]
)
def test_strictness_alone_accuses_torch_of_nothing(pattern):
    for case in sampled(pattern):
        suspects = [each for each in all_mistakes() if each.applies_to(case)]
        result = Trial.of(case).run(third_party, True, suspects)
        assert not (result.mistake or result.convention), case.id


def test_a_needle_is_the_value_of_its_key():
    for case in sampled("[fg]*/ieee/needles*"):
        call = case.build()
        plan, out, v = plan_of(call), call.to(third_party), call.inputs["v"]
        values = cast(v.astype(np.float32) + 0, plan.dtype)[slot_positions(call) >= 0]
        assert {row.tobytes() for row in out.reshape(-1, plan.value_head)} <= {
            row.tobytes() for row in values.reshape(-1, plan.value_head)
        }
        last = values[slot_positions(call)[slot_positions(call) >= 0].argmax(), 0]
        assert_same_bytes(out[-1, 0], last)


def test_unused_slots_are_nan_and_strided_cases_strided():
    for case in sampled("*/sm90/unused-nan-*"):
        call = case.build()
        for cache in (call.inputs["k"], call.inputs["v"]):
            is_nan = tensor(cache).isnan().numpy()
            assert (is_nan == (slot_positions(call) < 0)[..., None, None]).all(), case.id
            assert is_nan.any(), case.id
    for case in sampled("*/ieee/strided*"):
        assert not any(case.build().inputs[name].flags.c_contiguous for name in "qkv")


def spoiled(**changes):
    """Torch's kernel, after a change to some of its arguments."""

    def kernel(q, k, v, attention, **options):
        given = {"q": q, "k": k, "v": v, "attention": attention, **options}
        changed = {name: change(given[name]) for name, change in changes.items()}
        return third_party(**given | changed)

    return kernel


def with_fields(**fields):
    return spoiled(attention=lambda own: replace(own, **fields))


def through(dtype):
    return lambda array: cast(cast(array, dtype), array.dtype)


@pytest.mark.parametrize(
    ("pattern", "kernel"),
    [
        ("float32/ieee/prefill", spoiled(q=through("float16"))),
        ("float32/ieee/prefill", spoiled(v=through("float16"))),
        ("grouped/sm90/prefill", spoiled(v=through("bfloat16"))),
        ("plain/sm90/tiny-values", spoiled(v=lambda v: v * (abs(v) >= 2.0**-14))),
        ("grouped/sm90/census-decode", spoiled(key_lengths=lambda n: np.minimum(n, 2048))),
        ("grouped/sm90/census-decode", with_fields(window=2048)),
        ("grouped/sm90/needles-decode", with_fields(window=2048)),
        ("grouped/ieee/non-finite-v", spoiled(v=np.nan_to_num)),
        ("grouped/ieee/non-finite-k", spoiled(k=np.nan_to_num)),
    ],
)
def test_less_than_the_declared_precision_or_one_key_lost_fails(pattern, kernel):
    (case,) = sampled(pattern)
    assert Trial.of(case).run(kernel, False, [], patterns=False).difference


def top_left(q, k, v, mask, attention, sinks):
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    )


def tiled_heads(q, k, v, *rest):
    return eager(q, *(x.repeat(len(q) // len(k), 1, 1) for x in (k, v)), *rest)


@pytest.mark.parametrize(
    ("pattern", "kernel", "text"),
    [
        ("grouped/ieee/prefill", with_fields(causal=False), "attention without the causal mask"),
        ("grouped/sm90/window-64", with_fields(window=65), "a window that does not count"),
        ("grouped/sm90/window-65", with_fields(window=64), "a window that is one key short"),
        ("sinks/sm90/decode", with_fields(window=None), "attention without a window"),
        ("softcap/sm90/prefill", with_fields(softcap=None), "scores without a softcap"),
        ("latent/ieee/prefill", with_fields(scale=None), "the default scale"),
        ("grouped/ieee/extend", partial(in_torch, top_left), "a causal mask that puts the first"),
        ("f8_e4m3/sm90/prefill", partial(in_torch, tiled_heads), "query head h reading KV head"),
        ("sinks/sm90/prefill", spoiled(sinks=lambda s: s - np.inf), "attention without the sinks"),
        ("sinks/sm90/prefill", spoiled(sinks=lambda s: s / 8), "sinks that are scaled"),
        ("sinks/ieee/decode", spoiled(sinks=lambda s: s * np.log(2)), "sinks taken as scores in"),
    ],
)
def test_another_convention_is_named(pattern, kernel, text):
    (finding,) = qref.check(kernel, f"attention/{pattern}").findings
    assert finding.lead.convention.startswith(text) and not finding.lead.mistake


CAUGHT_BY = {
    "masked-values-times-nan": ["*/sm90/unused-nan-extend", "sinks/ieee/unused-nan-decode"],
    "finite-mask-value": ["grouped/*/huge-negative-products"],
    "attention-scores-f16": ["grouped/*/huge*products", "float32/ieee/prefill"],
}


@pytest.mark.parametrize("name", MISTAKES)
def test_each_mistake_is_caught_and_named(name):
    patterns = [f"attention/{pattern}" for pattern in CAUGHT_BY[name]]
    report = qref.check(MISTAKES[name].kernels["attention"], *patterns)
    assert all(result.mistake is MISTAKES[name] for result in report.results)
    assert len(report.findings) == 1 and MISTAKES[name].source in str(report)


def test_float16_scores_are_named_in_a_scaling_too():
    mistake = MISTAKES["attention-scores-f16"]
    (finding,) = qref.check(mistake.kernels["scale"], "scale/attention").findings
    assert finding.lead.mistake is mistake


def in_float16(q, k, v, mask, attention, sinks):
    k, v = (x.repeat_interleave(len(q) // len(k), dim=0) for x in (k, v))
    scores = (q.float() @ k.float().mT).half().float() * q.shape[-1] ** -0.5
    return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ v.float()


def finitely_masked(q, k, v, mask, attention, sinks):
    k, v = (x.repeat_interleave(len(q) // len(k), dim=0) for x in (k, v))
    products = (q.float() @ k.float().mT).masked_fill(~mask, -torch.inf)
    top = products.amax(-1, keepdim=True).clamp(min=-5e4)
    weights = ((products - top) * q.shape[-1] ** -0.5).exp()
    return weights @ v.float() / weights.sum(-1, keepdim=True).clamp(min=1e-30)


def in_whole_pages(q, k, v, attention, *, key_lengths, page_table, **options):
    """Decoding, in which a mask alone keeps the rest of each last page out."""
    out = []
    for query, length, pages in zip(q, key_lengths, page_table, strict=True):
        keys, values = (tensor(x[pages[: -(-length // 16)]]).flatten(0, 1) for x in (k, v))
        operands = (x.transpose(0, 1) for x in (tensor(query[None]), keys, values))
        out.append(eager(*operands, torch.arange(len(keys)) < length, attention, None)[:, 0])
    return torch.stack(out)


@pytest.mark.parametrize(
    ("name", "pattern", "kernel"),
    [
        ("attention-scores-f16", "grouped/ieee/huge-products", partial(in_torch, in_float16)),
        ("attention-scores-f16", "float32/ieee/prefill", partial(in_torch, in_float16)),
        ("finite-mask-value", "grouped/sm90/huge-negative*", partial(in_torch, finitely_masked)),
        ("masked-values-times-nan", "grouped/ieee/unused-nan-decode", in_whole_pages),
    ],
)
def test_a_mistake_is_named_in_a_kernel_that_really_makes_it(name, pattern, kernel):
    (finding,) = qref.check(kernel, f"attention/{pattern}").findings
    assert finding.lead.mistake is MISTAKES[name]


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_can_be_tried_on_any_kind_of_call(name):
    for case in select_cases("attention/*/sm75/prefill", "attention/*/sm75/[nf][oe][-w]*"):
        if MISTAKES[name].applies_to(case):
            plan = plan_of(call := case.build())
            wrong = call.to(MISTAKES[name].kernels["attention"])
            assert (wrong.shape, wrong.dtype) == (plan.shape, plan.dtype), case.id


def test_an_unknown_mistake_is_traced_to_its_keys():
    def kernel(*inputs, **options):
        out = qref.attention(*inputs, **options)
        out[10, 4, 0] += 1
        return out

    text = " ".join(str(qref.check(kernel, "attention/grouped/sm90/window-64")).split())
    assert "position 116 of sequence 0, which sees keys 53 to 116 of KV head 1" in text


def test_inputs_and_answers_are_those_of_the_manifest():
    # `qref conform` checks every subject.
    cases = select_cases("attention/sinks", "attention/q8_0-q4_0", "attention/softcap")
    assert manifest.mismatches(cases) == {}


def test_a_sum_that_may_overflow_excuses_no_finite_error():
    (case,) = select_cases("attention/float32/ieee/sums-overflow")
    trial = Trial.of(case)
    (bound,) = trial.bounds
    right = bound.value.astype(np.float32)
    for result, passes in ((right, True), (np.inf, True), (np.nan, True), (right / 2, False)):
        output = np.where(bound.may_overflow, result, trial.expected[0]).astype(np.float32)
        assert trial.accepts((output,)) == passes
