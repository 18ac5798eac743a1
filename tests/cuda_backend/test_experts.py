"""The expert layer's schedule and kernels without a GPU, and each of its rungs on one."""

import importlib
import itertools
from dataclasses import replace

import numpy as np
import pytest
from support.cuda_builds import ARCHITECTURES, assert_compiles
from support.helpers import FORMATS, activations, assert_same_bytes, weights
from support.on_device import OnDevice

import qref
import qref_cuda
from qref.arguments.experts import plan_experts
from qref.conformance.generator import Generator
from qref.conformance.inputs import experts as experts_inputs
from qref.launch import Device
from qref.launch.ladder import force_rung
from qref.numerics import FLOAT16
from qref_cuda.ops.experts.layer import ADD_RESULTS, GROUP_PAIRS, weighing_kernel
from qref_cuda.ops.experts.schedule import schedule
from qref_cuda.ops.matmul.packed import span_alignments

HOPPER, TURING = Device.of_arch("sm_90"), Device.of_arch("sm_75")


def outline(format, tokens, experts=128, hidden=2048, inner=768, **options):
    """The plan of a top-8 call. Its arrays take no memory."""

    def stack(rows, width):
        data = np.broadcast_to(np.uint8(0), (experts * rows, format.row_bytes(width)))
        return qref.QTensor(format, (experts, rows, width), {"data": data})

    bank = qref.ExpertBank(gate_up=stack(2 * inner, hidden), down=stack(hidden, inner))
    x = np.broadcast_to(np.float16(0), (tokens, hidden))
    ids, factors = (np.broadcast_to(zero, (tokens, 8)) for zero in (np.int32(0), np.float32(0)))
    return plan_experts(x, ids, factors, bank, **options)


Q4_K = qref.formats.find_format("q4_k")


@pytest.mark.parametrize("limit", [8, 9, 23, 65535])
def test_a_launch_of_pairs_ends_where_a_token_does(limit):
    device = replace(HOPPER, grid_limits=(limit,) * 3)
    with force_rung("pairs"):
        chosen = schedule(outline(Q4_K, 20_000, hidden=256, inner=256), device)
    assert (chosen.grouped, chosen.tokens) == (False, limit // 8)


def test_the_hardware_limit_cuts_the_gpu_tests_forced_pairs():
    plan = outline(qref.formats.find_format("q8_0"), 20_000, experts=12, hidden=160, inner=96)
    with force_rung("pairs"):
        assert schedule(plan, HOPPER).tokens == 8191


def test_no_routing_needs_more_tiles_than_are_launched():
    random = np.random.default_rng(0)
    for tokens, experts in itertools.product((9, 100, 3000), (8, 65)):
        chosen = schedule(outline(Q4_K, tokens, experts, arithmetic="int8"), HOPPER)
        rung, pairs = chosen.rungs["down"], 8 * tokens
        one_over = np.array([1] * (experts - 1) + [pairs - experts + 1])
        for counts in (one_over, *random.multinomial(pairs, [1 / experts] * experts, 50)):
            assert np.ceil(counts / rung.tokens).sum() <= chosen.tiles(rung, pairs)


@pytest.mark.parametrize("tiling", ["pairs", "grouped"])
@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "sm90"])
def test_scratch_is_bounded(tiling, arithmetic):
    with force_rung(tiling):
        chosen = schedule(outline(Q4_K, 10**7, arithmetic=arithmetic), HOPPER)
    padding = 128 * 64 * 4 * 2048  # a tile for each expert
    assert chosen.scratch_bytes <= 2**29 + padding


def test_every_format_has_rungs_that_fit_turing():
    for format, tokens in itertools.product(FORMATS, (1, 100, 2048)):
        for arithmetic in ("ieee", "sm75", *["int8"] * bool(format.int8_group)):
            plan = outline(format, tokens, arithmetic=arithmetic)
            for name, rung in schedule(plan, TURING).rungs.items():
                for alignment in span_alignments(format):
                    need = rung.shared_bytes(plan.routed.products[name], format, alignment)
                    assert need <= TURING.shared_bytes


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_kernels_compile(arch):
    plan = outline(Q4_K, 100, arithmetic="int8")
    rung = schedule(plan, Device.of_arch(f"sm_{arch}")).rungs["down"]
    products = rung.kernels(plan.routed.products["down"], Q4_K, 16, arch == 90, routed=True)
    for kernel in (GROUP_PAIRS, ADD_RESULTS, weighing_kernel(FLOAT16), *products):
        assert_compiles(kernel, arch)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["q4_k", "iq3_s"])
@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "native"])
def test_a_token_is_the_same_on_every_tile(arithmetic, name):
    """The experts' loads climb the ladder, and the layer is wide enough for stacked warps."""
    arithmetic = qref_cuda.native_arithmetic() if arithmetic == "native" else arithmetic
    experts, hidden, inner = 40, 1280, 256
    first, down = (
        weights(name, (experts, 2 * inner, hidden)),
        weights(name, (experts, hidden, inner)),
    )
    bank = qref.ExpertBank(gate_up=first, down=down, down_bias=activations((experts, hidden)))
    x = activations((1500, hidden), FLOAT16) / 1024
    ids = np.random.default_rng(0).integers(0, experts, (len(x), 2))
    factors, options = activations(ids.shape, seed=1), {"arithmetic": arithmetic, "dtype": "f4"}

    def first_tokens(count):
        inputs = (x[:count], ids[:count], factors[:count], bank)
        return OnDevice(qref_cuda).experts(*inputs, **options)

    def rung(count):
        plan = plan_experts(x[:count], ids[:count], factors[:count], bank, **options)
        return schedule(plan, qref_cuda.device()).rungs["gate_up"]

    assert len({rung(3), rung(300), rung(len(x))}) == 3
    whole = first_tokens(len(x))
    assert np.isfinite(whole).all()
    assert_same_bytes(
        whole[::499], qref.experts(x[::499], ids[::499], factors[::499], bank, **options)
    )
    for count in (3, 70, 300):
        assert_same_bytes(first_tokens(count), whole[:count])


@pytest.mark.gpu
@pytest.mark.parametrize("tiling", ["pairs", "grouped"])
def test_slices_change_no_byte(tiling, monkeypatch):
    module = importlib.import_module("qref_cuda.ops.experts.schedule")
    monkeypatch.setattr(module, "_MOST_PAIRS", 100)
    sizes, options = experts_inputs.Sizes(130), {"gated": True, "weight_input": True}
    arguments = experts_inputs.shared(Q4_K, Generator("slices"), sizes, **options)
    arguments["arithmetic"] = "int8"
    with force_rung(tiling):
        assert schedule(plan_experts(**arguments), qref_cuda.device()).tokens == 50
        assert_same_bytes(OnDevice(qref_cuda).experts(**arguments), qref.experts(**arguments))
