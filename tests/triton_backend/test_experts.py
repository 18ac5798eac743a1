"""The expert layer's own source in the interpreter."""

import math

import numpy as np
import pytest
import torch
import triton.language as tl
from support.helpers import activations, assert_same_bytes, weights
from support.on_device import to_host

import qref
import qref_triton
from qref import ExpertBank, Glu
from qref.conformance.runtimes._torch_arrays import to_torch
from qref.launch import restrict
from qref.launch.ladder import force_rung
from qref.numerics import BFLOAT16, FLOAT32, quiet_nan
from qref_triton.ops.dequantize import rows as row_decoding
from qref_triton.ops.experts import grouped, ladders, scratch
from qref_triton.ops.matmul import scratch as matmul_scratch
from qref_triton.runtime.launch import Launch

pytestmark = pytest.mark.usefixtures("interpreted", "small_tiles")

RUNGS = ["pairs", "grouped"]
IDS = np.array([[2, 0], [0, 0]], np.int32)  # expert 1 has no pair, and one id repeats


@pytest.fixture
def small_tiles(monkeypatch):
    """The interpreter pays for every row of a tile, and for every program."""
    own = ladders.ladder

    def ladder(arithmetic):
        return [rung._replace(rows=min(rung.rows, 2), columns=32) for rung in own(arithmetic)]

    monkeypatch.setattr(ladders, "ladder", ladder)
    monkeypatch.setattr(row_decoding, "_ROWS", 128)
    monkeypatch.setattr(row_decoding, "COLUMNS", tl.constexpr(256))  # whole blocks


def packed(format, *shape, seed=0):
    rows = weights(format, (math.prod(shape[:-1]), shape[-1]), seed)
    return qref.QTensor(format, shape, rows.parts)


def bank_of(formats=("q4_0", "q4_0", "q8_0"), stack=(3,), hidden=32, inner=32, biases=False):
    shapes = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
    fields = {}
    for seed, (name, format) in enumerate(zip(shapes, formats, strict=True)):
        shape = (*stack, *shapes[name])
        if isinstance(format, str):
            fields[name] = packed(format, *shape, seed=seed)
        elif format is not None:
            fields[name] = activations(shape, format, seed)
        if biases and format is not None:
            fields[f"{name}_bias"] = activations(shape[:-1], BFLOAT16, seed + 3)
    return ExpertBank(**fields)


def inputs(bank, ids=IDS, dtype=BFLOAT16):
    x = activations((*ids.shape[:-1], bank.down.shape[-2]), dtype)
    return x, ids, activations(ids.shape, np.float32, seed=1), bank


def assert_equals_reference(rung, *arguments, **options):
    """With a workspace of the stated size, which starts as NaN and has a guard band."""
    expected = qref.experts(*arguments, **options)
    assert np.isfinite(expected.astype(np.float32)).all()
    with force_rung(rung):
        size = qref_triton.experts_workspace(*arguments, **options)
        memory = torch.full((size + 64,), 0xFF, dtype=torch.uint8)
        result = qref_triton.experts(*arguments, **options, workspace=memory[:size])
    assert_same_bytes(result, expected)
    assert (memory[size:] == 0xFF).all()


@pytest.fixture
def launches(monkeypatch):
    """What a call would launch. Nothing runs."""

    def of(rung, *arguments, **options):
        found = []
        qref_triton.native_arithmetic()  # its probe has to run
        with monkeypatch.context() as patch, force_rung(rung):
            patch.setattr(Launch, "run", lambda launch: found.append(launch))
            qref_triton.experts(*arguments, **options)
        return found

    return of


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "sm90"])
def test_each_weight_has_its_own_format_and_bias(arithmetic, rung):
    bank = bank_of(("q4_1", "q8_0", "q5_0"), inner=64, biases=True)
    assert_equals_reference(rung, *inputs(bank), arithmetic=arithmetic, dtype=FLOAT32)


@pytest.mark.parametrize(
    ("arithmetic", "inner", "rung"),
    [
        ("ieee", 288, "pairs"),
        ("ieee", 288, "grouped"),
        ("int8", 1280, "pairs"),
        ("int8", 512, "grouped"),
        ("sm90", 1056, "pairs"),
    ],
)
def test_past_the_end_of_a_segment(monkeypatch, arithmetic, inner, rung):
    tall = ladders.ladder(arithmetic)
    monkeypatch.setattr(ladders, "ladder", lambda _: [each._replace(columns=128) for each in tall])
    formats, hidden = (("q8_0", "q2_k"), 32) if arithmetic == "int8" else ((BFLOAT16, "q4_0"), 3)
    arguments = inputs(bank_of((None, *formats), (2,), hidden, inner), np.array([[1]]))
    assert_equals_reference(rung, *arguments, arithmetic=arithmetic)


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize(
    ("weight_dtype", "x_dtype", "options"),
    [
        (np.float16, np.float32, {"arithmetic": "sm90", "compute_dtype": np.float16}),
        (np.float32, np.float16, {"compute_dtype": BFLOAT16}),
        (BFLOAT16, BFLOAT16, {"glu": Glu(activation="relu2", sparsity=0.5)}),
    ],
)
def test_plain_weights_of_ragged_shapes(weight_dtype, x_dtype, options, rung):
    bank = bank_of([weight_dtype] * 3, hidden=11, inner=7)
    assert_equals_reference(rung, *inputs(bank, IDS[None], x_dtype), **options)


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("interleaved", [False, True])
def test_fused_gate_and_up(interleaved, rung):
    bank = bank_of(biases=True).fused(interleaved=interleaved)
    assert_equals_reference(rung, *inputs(bank), arithmetic="sm90", dtype=FLOAT32)


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize(
    "options",
    [
        {"weight_input": True, "arithmetic": "int8"},
        {"shared_logits": activations((2, 1)), "shared_glu": Glu(activation="gelu")},
    ],
    ids=["weight_input", "gated"],
)
def test_a_shared_expert(options, rung):
    shared = bank_of(("q8_0",) * 3, stack=(), inner=64, biases=True)
    assert_equals_reference(rung, *inputs(bank_of()), shared=shared, dtype=FLOAT32, **options)


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("limit", [1, 5])
def test_small_grids_change_no_byte(limit, rung):
    bank, shared = (bank_of([FLOAT32] * 3, stack, 5, 3, biases=True) for stack in [(3,), ()])
    ids = np.array([[2, 0], [1, 2], [0, 1]])
    options = {"shared": shared, "shared_logits": activations((3, 1)), "weight_input": limit == 1}
    with restrict(grid_limit=limit):
        assert_equals_reference(rung, *inputs(bank, ids), **options)


@pytest.mark.parametrize("arithmetic", ["int8", "sm90"])
@pytest.mark.parametrize("rows", [20, 70], ids=["part of an expert", "two experts"])
def test_banks_are_decoded_in_slices(monkeypatch, arithmetic, rows):
    monkeypatch.setattr(matmul_scratch, "SLICE_BYTES", rows * (80 if arithmetic == "int8" else 64))
    bank = bank_of((None, "q4_1", "q8_0"), biases=True)
    ids = np.array([[2, 1], [0, 2]])
    assert_equals_reference("grouped", *inputs(bank, ids), arithmetic=arithmetic, dtype=FLOAT32)


@pytest.mark.parametrize("arithmetic", ["ieee", "int8"])
def test_one_busy_expert_takes_several_rounds_of_several_lanes(arithmetic):
    ids = np.full((3, 5), 4)  # 14 pairs, and lanes for 8
    ids[1, 3] = 1
    arguments = inputs(bank_of((None, "q8_0", "q4_0"), stack=(5,)), ids)
    assert_equals_reference("grouped", *arguments, arithmetic=arithmetic, dtype=FLOAT32)


def test_more_slots_than_the_sum_takes_at_once():
    bank = bank_of([None, FLOAT32, FLOAT32], stack=(11,), hidden=3, inner=1)
    assert_equals_reference("pairs", *inputs(bank, np.array([[7] * 9 + [10]]), np.float32))


def test_sorting_more_pairs_than_one_scan():
    ids = torch.from_numpy(np.random.default_rng(0).integers(0, 5, (700, 4)))[:, :3]
    starts, order = torch.full((7,), -1).int(), torch.full((2100,), -1).int()
    with restrict(grid_limit=4):
        Launch(grouped.sort_kernel, (6,), (ids, 4, 3, 6, 2100, starts, order)).run()
    flat = ids.numpy().reshape(-1)
    assert order.tolist() == np.argsort(flat, kind="stable").tolist()
    assert starts.tolist() == np.searchsorted(np.sort(flat), np.arange(7)).tolist()


@pytest.mark.parametrize("rung", RUNGS)
def test_a_bad_id_is_an_error_on_the_host_and_a_nan_row_on_the_device(rung):
    bank = bank_of([FLOAT32] * 3, hidden=5, inner=3, biases=True)
    x, ids, scores, _ = inputs(bank, np.array([[0, 1], [2, 1], [1, 0], [1, 2]]))
    expected = qref.experts(x, ids, scores, bank)
    ids[0, 1], ids[1, 0], ids[3, 0] = 3, -(2**40), 2**32 + 1
    expected[[0, 1, 3]] = quiet_nan(x.dtype)
    with force_rung(rung):
        result = qref_triton.experts(x, torch.from_numpy(ids), scores, bank)
    assert_same_bytes(to_host(result), expected)
    with pytest.raises(qref.QrefError, match="ids holds 3"):
        qref_triton.experts(x, ids, scores, bank)


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("axis", ["tokens", "top_k", "hidden", "inner"])
@pytest.mark.parametrize("arithmetic", ["ieee", "int8"])
def test_empty_axes(arithmetic, axis, rung):
    sizes = {"tokens": 1, "top_k": 1, "hidden": 32, "inner": 32} | {axis: 0}
    bank = bank_of(stack=(1,), hidden=sizes["hidden"], inner=sizes["inner"], biases=True)
    ids = np.zeros((sizes["tokens"], sizes["top_k"]), np.int32)
    assert_equals_reference(rung, *inputs(bank, ids), arithmetic=arithmetic)


@pytest.mark.parametrize("rung", RUNGS)
def test_a_prepared_bank_and_strided_rows_fill_out(rung):
    bank = bank_of((np.float16, "q4_0", "q8_0"), biases=True)
    wide = inputs(bank, np.array([[2, 0, 9], [1, 2, 9]]))
    arguments = (activations((2, 40))[:, 3:35], wide[1][:, :2], wide[2][:, 1:])
    prepared, out = qref_triton.prepare(bank), torch.empty(2, 32)
    assert all(map(torch.is_tensor, (prepared.gate, prepared.up.parts["data"], prepared.up_bias)))
    with force_rung(rung):
        views = (to_torch(array) for array in arguments)
        assert qref_triton.experts(*views, prepared, dtype=FLOAT32, out=out) is out
    assert_same_bytes(out.numpy(), qref.experts(*arguments, bank, dtype=FLOAT32))


def test_a_short_workspace_is_refused():
    arguments = inputs(bank_of())
    size = qref_triton.experts_workspace(*arguments)
    with pytest.raises(qref.QrefError, match=f"needs {size}"):
        qref_triton.experts(*arguments, workspace=torch.empty(size - 1, dtype=torch.uint8))


@pytest.mark.parametrize("rung", RUNGS)
@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "sm90"])
def test_scratch_is_bounded_for_a_huge_layer(arithmetic, rung):
    def outline(*shape, dtype=torch.float16):
        return torch.empty(shape, dtype=dtype, device="meta")

    def bank(*stack):
        data = {"data": outline(math.prod(stack) * 32_768 * 6144 // 256 * 144, dtype=torch.uint8)}
        up = qref.QTensor("q4_k", (*stack, 32_768, 6144), data)
        return ExpertBank(gate=up, up=up, down=qref.QTensor("q4_k", (*stack, 6144, 32_768), data))

    x, ids = outline(10**6, 6144), outline(10**6, 8, dtype=torch.int32)
    options = {"shared": bank(), "weight_input": True, "arithmetic": arithmetic}
    with force_rung(rung):
        size = qref_triton.experts_workspace(x, ids, outline(10**6, 8), bank(64), **options)
    assert scratch.MOST_BYTES // 2 < size <= scratch.MOST_BYTES == 512 * 2**20


@pytest.mark.parametrize(
    ("tokens", "pairs"), [(8191, [65_528]), (8192, [65_528, 8]), (20_000, [65_528, 65_528, 28_944])]
)
def test_pairs_lie_on_the_z_axis_and_split_at_whole_tokens(launches, tokens, pairs):
    arguments = inputs(bank_of(stack=(8,)), np.zeros((tokens, 8), np.int32))
    found = launches("pairs", *arguments, arithmetic="int8")
    along_z = [launch.blocks[2] for launch in found if len(launch.blocks) == 3]
    assert along_z == [count for count in pairs for _ in ("gate", "up", "down")]


@pytest.mark.parametrize("rung", RUNGS)
def test_sizes_do_not_multiply_kernels(launches, rung):
    def variants(tokens, top_k, experts):
        arguments = inputs(bank_of(stack=(experts,)), np.zeros((tokens, top_k), np.int32))
        return {launch.variant() for launch in launches(rung, *arguments, arithmetic="int8")}

    assert variants(1, 2, 3) == variants(16, 8, 16) == variants(131, 1, 2)
