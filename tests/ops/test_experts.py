"""`experts` against its formula, to the byte, and against transformers' own blocks."""

import numpy as np
import pytest
import torch
import transformers
from support.helpers import activations, assert_same_bytes, weights
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssMLP
from transformers.models.llama4.modeling_llama4 import Llama4TextMoe
from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHExperts
from transformers.models.qwen2_moe.modeling_qwen2_moe import Qwen2MoeSparseMoeBlock

import qref
from qref import ExpertBank, Router
from qref.formats.selection import select
from qref.numerics import BFLOAT16, FLOAT32, cast

EXPERTS, HIDDEN, INNER = 4, 64, 32
IDS = np.array([[3, 0, 2], [1, 1, 0], [2, 3, 1]], np.int32)
WEIGHTS = activations(IDS.shape, np.float32, seed=1)


def stack(format, height, width, seed):
    rows = weights(format, (EXPERTS * height, width), seed)
    return qref.QTensor(format, (EXPERTS, height, width), rows.parts)


def packed(up="q4_0"):
    return ExpertBank(
        gate=stack("q4_0", INNER, HIDDEN, 1),
        up=stack(up, INNER, HIDDEN, 2),
        down=stack("q5_1", HIDDEN, INNER, 3),
        gate_bias=activations((EXPERTS, INNER), seed=4),
        up_bias=activations((EXPERTS, INNER), seed=5),
        down_bias=activations((EXPERTS, HIDDEN), seed=6),
    )


def one_pair(x, bank, expert, **options):
    def project(x, name, dtype=None):
        w, bias = bank.projection(name)
        rows = np.arange(w.rows).reshape(EXPERTS, -1)[expert]
        return qref.matmul(x, select(w, rows), bias=bias[expert], dtype=dtype, **options)

    return project(qref.glu(project(x, "gate"), project(x, "up")), "down", FLOAT32)


@pytest.mark.parametrize(
    ("arithmetic", "dtype", "compute_dtype"),
    [
        ("ieee", FLOAT32, None),
        ("ieee", BFLOAT16, BFLOAT16),
        ("int8", BFLOAT16, None),
        ("sm80", FLOAT32, BFLOAT16),
        ("sm90", BFLOAT16, None),
    ],
)
def test_each_token_is_the_formula_with_every_weight_in_its_own_format(
    arithmetic, dtype, compute_dtype
):
    bank, x = packed(up="q8_0"), activations((3, HIDDEN), dtype)
    options = {"arithmetic": arithmetic, "compute_dtype": compute_dtype}
    expected = np.zeros(x.shape, np.float32)
    for (token, slot), expert in np.ndenumerate(IDS):
        expected[token] += one_pair(x[token], bank, expert, **options) * WEIGHTS[token, slot]
    assert np.isfinite(expected).all()
    assert_same_bytes(qref.experts(x, IDS, WEIGHTS, bank, **options), cast(expected, dtype))


@pytest.mark.parametrize("interleaved", [False, True])
def test_fusing_copies_rows_within_each_expert_and_changes_no_byte(interleaved):
    bank, x = packed(), activations((3, HIDDEN), np.float32)
    fused = bank.fused(interleaved=interleaved)
    rows = fused.gate_up.parts["data"].reshape(EXPERTS, 2 * INNER, -1)
    up = rows[:, 1::2] if interleaved else rows[:, INNER:]
    assert up.tobytes() == bank.up.parts["data"].tobytes()
    plain = ExpertBank(**vars(bank) | {n: qref.dequantize(getattr(bank, n)) for n in bank.names})
    for other in (fused, plain.fused(interleaved=interleaved)):
        assert_same_bytes(*(qref.experts(x, IDS, WEIGHTS, each) for each in (other, bank)))


def constants(values):
    """Experts that return these values, whatever their input."""
    values = np.array(values, np.float32)[..., None]
    zeros = np.zeros((*values.shape, 1), np.float32)
    return ExpertBank(up=zeros, down=zeros, down_bias=values)


def test_results_are_added_in_the_tokens_order_and_the_shared_one_last():
    bank, x = constants([2**24, 1, 1, -(2**24)]), np.ones((3, 1), np.float32)
    ids, ones = np.array([[0, 1, 2, 3], [1, 2, 0, 3], [0, 3, 1, 2]]), np.ones((3, 4), np.float32)
    assert qref.experts(x, ids, ones, bank).ravel().tolist() == [0, 2, 2]
    assert qref.experts(x, ids, ones, bank, shared=constants(0.5))[0] == 0.5


def test_slices_and_leading_axes_change_no_byte(monkeypatch):
    bank, x = packed(), activations((3, HIDDEN), np.float32)
    shared = ExpertBank(up=weights("q8_0", (32, HIDDEN)), down=weights("q4_1", (HIDDEN, 32)))
    logits = activations((3, 1))
    whole = qref.experts(x, IDS, WEIGHTS, bank, shared=shared, shared_logits=logits)
    monkeypatch.setattr("qref.ops.experts._SLICE_RESULTS", 2 * 3 * HIDDEN)
    arrays = x[None], IDS[None], WEIGHTS[None]
    sliced = qref.experts(*arrays, bank, shared=shared, shared_logits=logits[None])
    assert_same_bytes(sliced, whole[None])
    assert qref.experts(x[:0], IDS[:0], WEIGHTS[:0], bank).shape == (0, HIDDEN)


def test_a_token_that_routing_spoiled_is_nan_and_alone():
    logits = np.array([[0, 1], [np.nan, 0]], np.float32)
    routed = qref.route(logits, Router(experts=2, top_k=1, normalize=True))
    result = qref.experts(np.ones((2, 1), np.float16), *routed, constants([3, 5]))
    assert_same_bytes(result, np.array([[5], [np.nan]], np.float16))


SIZES = {"hidden_size": 32, "intermediate_size": 24, "num_experts_per_tok": 2}
X = activations((20, 32), np.float32)


def filled(module):
    torch.manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter.normal_(std=0.5)
    return module.eval(), {name: value.numpy() for name, value in module.state_dict().items()}


def mlp(state, prefix):
    return ExpertBank(**{n: state[f"{prefix}.{n}_proj.weight"] for n in ("gate", "up", "down")})


def assert_near(ours, theirs):
    theirs = theirs.numpy().reshape(ours.shape)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2**-18 * np.abs(theirs).max())


def test_qwen_with_a_gated_shared_expert():
    inner = {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 40}
    config = transformers.Qwen2MoeConfig(**SIZES, **inner, num_experts=6)
    block, state = filled(Qwen2MoeSparseMoeBlock(config))
    ours = qref.experts(
        X,
        *qref.route(qref.matmul(X, state["gate.weight"]), Router(experts=6, top_k=2)),
        ExpertBank(gate_up=state["experts.gate_up_proj"], down=state["experts.down_proj"]),
        shared=mlp(state, "shared_expert"),
        shared_logits=qref.matmul(X, state["shared_expert_gate.weight"]),
    )
    assert_near(ours, block(torch.tensor(X)[None]))


def transposed(state):
    return {name: state[f"experts.{name}_proj"].swapaxes(1, 2) for name in ("gate_up", "down")}


def test_gpt_oss_with_interleaved_rows_and_biases():
    config = transformers.GptOssConfig(**SIZES, num_local_experts=6)
    block, state = filled(GptOssMLP(config))
    biases = {f"{name}_bias": state[f"experts.{name}_proj_bias"] for name in ("gate_up", "down")}
    logits = qref.matmul(X, state["router.weight"], bias=state["router.bias"])
    ours = qref.experts(
        X,
        *qref.route(logits, Router(experts=6, top_k=2, choose_first=True)),
        ExpertBank(**transposed(state), **biases, interleaved=True),
        qref.Glu.from_config(config, "expert"),
    )
    assert_near(ours, block(torch.tensor(X)[None])[0])


def test_llama_4_with_the_weight_on_the_input():
    block, state = filled(Llama4TextMoe(transformers.Llama4TextConfig(**SIZES)))
    router = Router(experts=16, top_k=2, score="sigmoid", choose_first=True)
    routed = qref.route(qref.matmul(X, state["router.weight"]), router)
    bank, shared = ExpertBank(**transposed(state)), mlp(state, "shared_expert")
    ours = qref.experts(X, *routed, bank, shared=shared, weight_input=True)
    assert_near(ours, block(torch.tensor(X))[0])


def test_nemotron_without_a_gate():
    config = transformers.NemotronHConfig(**SIZES, moe_intermediate_size=16)
    block, state = filled(NemotronHExperts(config))
    bank = ExpertBank(up=state["up_proj"], down=state["down_proj"])
    ours = qref.experts(X[:3], IDS, WEIGHTS, bank, qref.Glu(activation="relu2"))
    assert_near(ours, block(torch.tensor(X[:3]), torch.tensor(IDS).long(), torch.tensor(WEIGHTS)))


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"up": None}, "was given gate, down"),
        ({"interleaved": True}, "no meaning without gate_up"),
        ({"interleaved": "no"}, "interleaved must be true or false"),
        ({"gate_up_bias": zeros(4, 64)}, "no meaning without gate_up"),
        ({"down": zeros(64)}, r"down must be \[experts, out, in\]"),
        ({"up": zeros(4, 64, 32)}, r"up has shape \[4, 64, 32\].* needs \[4, 32, 64\]"),
        ({"down_bias": zeros(64)}, r"down_bias has shape \[64\]"),
        ({"gate": [1.0]}, "gate must be a QTensor or an array"),
        ({"up": stack("q8_0", INNER, HIDDEN, 0)}, "gate and up cannot be joined"),
        ({"up_bias": None}, "float16 and absent"),
        ({"gate": None, "gate_bias": None}, "only a bank with separate gate and up"),
    ],
)
def test_bad_banks(changes, message):
    with pytest.raises(qref.QrefError, match=message):
        ExpertBank(**vars(packed()) | changes).fused()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ids": np.array([[2]])}, "ids holds 2, which is outside the 2 experts"),
        ({"ids": np.array([[-1]])}, "ids holds -1"),
        ({"ids": zeros(1, 1)}, "ids must be int32 or int64"),
        ({"ids": np.array([0])}, "needs k for each row"),
        ({"ids": np.array([[0, 0, 1]]), "weights": zeros(1, 3)}, "3 experts for each token"),
        ({"weights": zeros(1, 2)}, "weights has shape"),
        ({"x": zeros(1, 2)}, r"needs \[experts, 2, in\]"),
        ({"x": torch.zeros(1, 1)}, "the reference reads NumPy arrays"),
        ({"bank": zeros(1)}, "bank must be a qref.ExpertBank"),
        ({"bank": constants([0] * 1025)}, "past the limit of 1024"),
        ({"shared": constants([0])}, r"shared.down has shape \[1, 1, 1\]"),
        ({"shared_logits": zeros(1, 1)}, "without a shared expert"),
        ({"shared": constants(0), "shared_logits": zeros(1)}, r"must have shape \[1, 1\]"),
        ({"arithmetic": "int8"}, "bank.up: .* int8 needs integer codes"),
        ({"glu": qref.Glu(up_offset=1)}, "need up"),
    ],
)
def test_bad_arguments(changes, message):
    usual = {"x": zeros(1, 1), "ids": np.array([[0]]), "weights": zeros(1, 1)}
    with pytest.raises(qref.QrefError, match=message):
        qref.experts(**usual | {"bank": constants([1, 2])} | changes)
