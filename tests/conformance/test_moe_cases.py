"""The cases of `route` and `experts` pass every right answer, and name what is wrong."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import moe_in_torch
from support.helpers import BLOCK_FORMATS

import qref
from qref import ExpertBank, Router
from qref.config.router import GROUP_RANKS, SCORES
from qref.conformance import Verdict, manifest, select_cases
from qref.conformance.bounds.routing import Routing
from qref.conformance.case import Call, Misreading
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.inputs.conventions import ROUTERS
from qref.conformance.mistakes import experts, routing
from qref.conformance.running.suite import run_cases

MISTAKES = {each.name: each for family in (routing, experts) for each in family.MISTAKES}


def floats(*values):
    return np.array(values, np.float32)


def test_inputs_and_answers_are_those_of_the_manifest():
    # `qref conform` checks every format.
    kinds = [f"experts/{name}" for name in ("f16", "i32", "q5_1")]
    assert manifest.mismatches(select_cases("route") + select_cases(*kinds, large=False)) == {}


def test_every_field_and_every_choice_of_a_router_is_in_some_case():
    routers = [use.router for use in ROUTERS.values()]
    values = {field: {getattr(router, field) for router in routers} for field in vars(routers[0])}
    assert all(len(each) > 1 for each in values.values())
    assert (values["score"], values["group_rank"]) == (set(SCORES), set(GROUP_RANKS))


def test_torch_passes_every_routing_with_its_own_ties_and_order():
    report = qref.check(moe_in_torch, "route", large=False)
    assert report.ok, str(report)
    assert report.counts[Verdict.WITHIN_BOUND] > report.counts[Verdict.EXACT]


def test_torch_passes_every_kind_of_bank_and_routing():
    patterns = ["q4_k/int8/[!l]*", "q4_k/ieee/[ar]*", "q4_k/sm90/sparse*", "q8_0/int8", "f16/sm90"]
    report = qref.check(moe_in_torch, *(f"experts/{each}" for each in patterns), large=False)
    assert report.ok, str(report)


def test_tie_cases_tie_at_the_cut():
    for case in select_cases("route/*/float32/ties"):
        routing = Routing(**case.build().arguments)
        keys, top_k = -np.sort(-routing.keys.value), routing.router.top_k
        assert (keys[:, top_k - 1] == keys[:, top_k]).sum() >= 10, case.id


def verdict(logits, router, ids, weights, strict=False, **options):
    (case,) = select_cases("route/mixtral/float32/ordinary")
    trial = Trial.of(case, Call({"logits": floats(logits), "router": router}, options))
    return trial.judge((np.array([ids], np.int32), floats(weights)), strict).verdict


NEXT = float(np.nextafter(np.float32(1), 2))


@pytest.mark.parametrize(
    ("logits", "ids", "due"),
    [
        ([1, 1, 1, 0], [0, 1], Verdict.EXACT),
        ([1, 1, 1, 0], [2, 0], Verdict.WITHIN_BOUND),
        ([NEXT, NEXT, 1, 0], [1, 2], Verdict.WITHIN_BOUND),
        ([1.0001, 1.0001, 1, 1], [2, 3], Verdict.FAIL),
        ([1, 1, 1, 0], [0, 0], Verdict.FAIL),
        ([1, 1, 1, 0], [0, 3], Verdict.FAIL),
        ([1, 1, 0, 1], [0, 4], Verdict.FAIL),
        ([1, 1, 0, 1], [0, -1], Verdict.FAIL),
        ([np.nan, 1, 1, 0], [3, 2], Verdict.WITHIN_BOUND),
        ([np.nan, 1, 1, 0], [3, 3], Verdict.FAIL),
    ],
)
def test_only_a_tie_or_a_near_one_excuses_another_choice(logits, ids, due):
    router = Router(experts=4, top_k=2, normalize=True)
    assert verdict(logits, router, ids, [0.5, 0.5]) == due
    strictly = verdict(logits, router, ids, [0.5, 0.5], strict=True)
    assert strictly == (due if due == Verdict.EXACT else Verdict.FAIL)


def test_a_weight_has_to_be_that_of_the_expert_beside_it():
    router, bias = Router(experts=2, top_k=1, score="sigmoid"), floats(0.5, 0)
    assert verdict([0, 100], router, [1], [1], bias=bias) == Verdict.WITHIN_BOUND
    assert verdict([0, 100], router, [1], [0.5], bias=bias) == Verdict.FAIL
    both = replace(router, top_k=2)
    assert verdict([0, 100], both, [0, 1], [0.5, 1]) == Verdict.WITHIN_BOUND
    assert verdict([0, 100], both, [0, 1], [1, 0.5]) == Verdict.FAIL


def test_choosing_by_logit_leaves_no_tie_among_saturated_scores():
    router = Router(experts=2, top_k=1, score="sigmoid")
    assert verdict([50, 60], router, [1], [1]) == Verdict.WITHIN_BOUND
    assert verdict([50, 60], replace(router, choose_first=True), [0], [1]) == Verdict.FAIL


def tops(values, count):
    """Every way to take the `count` largest."""
    best = sorted(values, reverse=True)[:count]
    subsets = itertools.combinations(range(len(values)), count)
    return [each for each in subsets if sorted((values[i] for i in each), reverse=True) == best]


@settings(max_examples=150)
@given(
    st.lists(st.integers(-2, 2), min_size=8, max_size=8),
    st.integers(1, 3),
    st.sampled_from(GROUP_RANKS),
    st.booleans(),
)
def test_the_permitted_choices_are_those_of_some_order_among_ties(keys, kept, rank, zero_dropped):
    grouping = {"groups": 4, "top_groups": kept, "group_rank": rank, "zero_dropped": zero_dropped}
    router = Router(experts=8, top_k=2, choose_first=True, **grouping)
    ranks = [(max if rank == "max" else sum)(keys[i : i + 2]) for i in range(0, 8, 2)]
    right = set()
    for groups in tops(ranks, kept):
        dropped = 0 if zero_dropped else -np.inf
        right |= {*tops([key if i // 2 in groups else dropped for i, key in enumerate(keys)], 2)}
    choices = list(itertools.combinations(range(8), 2))
    permitted = Routing(floats(*[keys] * len(choices)), router).permits(np.array(choices))
    assert {choice for choice, (yes,) in zip(choices, permitted, strict=True) if yes} == right


def test_no_step_of_an_order_proof_case_can_round():
    for case in select_cases("experts/*/*/order-proof*"):
        call = case.build()
        x, ids, weights, bank, _ = call.inputs.values()
        gate, up, down = (qref.dequantize(getattr(bank, name))[ids] for name in bank.names)
        gate, up = (np.einsum("tkih,th->tki", w, x.astype(float)) for w in (gate, up))
        inner = np.maximum(gate, 0) * up
        assert (abs(gate) == 256).all() and (inner == np.rint(inner)).all()
        assert (abs(inner).reshape(-1, 32).max(axis=1) == 127).all()
        terms = down * inner[:, :, None] * weights[..., None, None]
        assert 8 * abs(terms).sum(axis=(1, 3)).max() < 2**24
        assert (call.to(qref.experts) == terms.sum(axis=(1, 3))).all()


def test_a_sparse_case_holds_even_int8_to_a_tenth():
    for case in select_cases(*(f"experts/{format}/int8/sparse" for format in BLOCK_FORMATS)):
        ((value, radius),) = case.bounds(case.build())
        assert np.median(radius) < np.median(abs(value)) / 10, case.id


def test_the_large_cases_pass_the_grid_limit_with_tokens_that_differ():
    for case in select_cases("experts/*/*/pairs-*"):
        x, ids, *_ = case.build().inputs.values()
        assert ids.size == int(case.name.removeprefix("pairs-")) > 65_535
        assert len(np.unique(x, axis=0)) == len(x)


ROUTING = ("route/*/float32/ordinary", "route/*/float32/negative-keys")
TELLING = dict.fromkeys((each.name for each in routing.MISTAKES), ROUTING) | {
    "gate-up-joined-across-experts": ("experts/q[48]_0/int8/sparse",),
    "expert-pool-one-stride": ("experts/q4_k/int8/mixed-down",),
    "gate-up-interleave-as-halves": ("experts/q4_k/int8/interleaved",),
    "routed-pairs-on-grid-z": ("experts/q8_0/int8/pairs-65536",),
    "chunk-offset-wrong": ("experts/q8_0/int8/pairs-65536",),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_fails_in_each_subject_and_is_the_only_finding(name):
    mistake = MISTAKES[name]
    cases = [case for case in select_cases(*TELLING[name]) if mistake.applies_to(case)]
    (kernel,) = mistake.kernels.values()
    runs = [(kernel, cases)]
    if isinstance(kernel, Misreading) and not cases[0].large:
        in_torch = getattr(moe_in_torch, cases[0].operation.name)
        runs.append((replace(kernel, reference=in_torch), cases[:2]))
    for kernel, cases in runs:
        (finding,) = run_cases(kernel, cases, name).findings
        assert finding.lead.mistake is mistake
        assert {each.case.subject for each in finding.failures} == {case.subject for case in cases}


SIGMOID = Router(experts=4, top_k=1, score="sigmoid")
PAIR = replace(SIGMOID, top_k=2, normalize=True)
GROUPED = replace(SIGMOID, groups=2)
HASHED = {"token_ids": np.array(0), "table": np.array([[257], [300]])}


# Worked out by hand. Every logit is 0, so every sigmoid is a half.
@pytest.mark.parametrize(
    ("name", "router", "options", "right", "wrong"),
    [
        (
            "routing-table-through-float",
            replace(SIGMOID, experts=384, hashed=True),
            *(HASHED, {257: 0.5}, {256: 0.5}),
        ),
        (
            "selection-bias-in-weights",
            *(PAIR, {"bias": floats(1, 0, -1, -1)}, {0: 0.5, 1: 0.5}, {0: 0.75, 1: 0.25}),
        ),
        (
            "dropped-groups-masked-with-zero",
            *(GROUPED, {"bias": floats(-0.6, -0.7, -1.3, -1.4)}, {0: 0.5}, {2: 0.5}),
        ),
        ("group-ranked-by-max", GROUPED, {"bias": floats(0.4, -0.4, 0.1, 0.1)}, {2: 0.5}, {0: 0.5}),
        (
            "topk-renorm-default",
            *(replace(PAIR, score="softmax"), {}, {0: 0.5, 1: 0.5}, {0: 0.25, 1: 0.25}),
        ),
        ("routed-scale-twice", replace(PAIR, top_k=1, scale=2.5), {}, {0: 2.5}, {0: 6.25}),
    ],
)
def test_a_routing_mistake_does_what_it_says(name, router, options, right, wrong):
    for kernel, due in ((qref.route, right), (MISTAKES[name].kernels["route"], wrong)):
        ids, weights = kernel(np.zeros(router.experts, np.float32), router, **options)
        assert dict(zip(ids.tolist(), weights.tolist(), strict=True)) == due


def test_joining_end_to_end_moves_all_but_the_first_gate_and_the_last_up():
    def stack(*values):
        return qref.QTensor("f32", (3, 1, 1), {"data": floats(*values)})

    bank = ExpertBank(gate=stack(1, 2, 3), up=stack(4, 5, 6), down=stack(1, 1, 1))
    wrong = MISTAKES["gate-up-joined-across-experts"].kernels["experts"].change(bank)
    assert qref.dequantize(bank.fused().gate_up).ravel().tolist() == [1, 4, 2, 5, 3, 6]
    assert qref.dequantize(wrong.gate_up).ravel().tolist() == [1, 2, 3, 4, 5, 6]


def with_router(**fields):
    return Misreading(moe_in_torch.route, "router", lambda own: replace(own, **fields))


def with_options(operation, **changes):
    return lambda *inputs, **options: getattr(moe_in_torch, operation)(*inputs, **options | changes)


def swapped(bank):
    return replace(bank, gate=bank.up, up=bank.gate)


@pytest.mark.parametrize(
    ("pattern", "kernel", "text"),
    [
        ("route/olmoe/*/ordinary", with_router(score="sigmoid"), "the sigmoid score"),
        ("route/olmoe/*/ordinary", with_router(normalize=True), "weights that are divided by"),
        ("route/deepseek-v2/*/ordinary", with_router(group_rank="top2"), "ranking each group by"),
        ("route/deepseek-v3/*/ordinary", with_router(scale=1), "weights without the routed"),
        ("route/kolibri/*/ordinary", with_router(choose_first=False), "scoring every expert"),
        ("route/lfm2/*/low", with_router(eps=0, floor=2**-14), "llama.cpp's guard"),
        ("route/ernie/*/ordinary", with_options("route", bias=None), "routing without the bias"),
        (
            "experts/q4_k/ieee/weight-input",
            with_options("experts", weight_input=False),
            "the weight on each expert's result",
        ),
        ("experts/q4_k/ieee/shared", with_options("experts", shared=None), "the layer without"),
        (
            "experts/q4_0/int8/sparse",
            Misreading(moe_in_torch.experts, "bank", swapped),
            "gate and up in the other order",
        ),
    ],
)
def test_another_convention_is_named(pattern, kernel, text):
    report = qref.check(kernel, pattern)
    assert len(report.findings) == 1
    assert f"This is {text}" in str(report)


def test_strictness_alone_accuses_torch_of_no_mistake():
    report = qref.check(
        moe_in_torch, "route/deep*/*/ordinary", "experts/q8_0/int8/sparse", strict=True
    )
    assert not [result.case.id for result in report.results if result.mistake]


def test_a_wrong_weight_is_told_as_one_whatever_the_order():
    def kernel(logits, router):
        ids, weights = qref.route(logits, router)
        weights[3, 1] += 0.001
        return ids[:, ::-1], weights[:, ::-1]

    report = qref.check(kernel, "route/qwen3/float32/ordinary")
    assert "1 of 296 elements of output 1, first at [3, 1]" in str(report)
    assert "Best keys" in str(report)
