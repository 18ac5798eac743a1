"""The reference against PyTorch in float64, and what its order promises."""

import numpy as np
import pytest
import torch
from support.attention_calls import LARGE, SMALL, expected, non_finite, plain, ragged
from support.helpers import activations, assert_same_bytes

import qref
from qref.conformance.bounds.attention import attention_bound
from qref.numerics import BFLOAT16, FLOAT32, dot, exp2, fma
from qref.ops import attention as reference

ARITHMETICS = ["ieee", "sm90"]


def double(array):
    array = qref.dequantize(array) if isinstance(array, qref.QTensor) else array
    return torch.from_numpy(array.astype(np.float64))


def in_torch(q, k, v, attention=None, *, sinks=None, compute_dtype=None, **batch):
    """Sequence by sequence. The cap comes in as a bias, and the sink as a key and value of 0."""
    attention = attention or qref.Attention()
    q, k, v = double(q), double(k), double(v)
    k, v = (cache[None] if cache.ndim == 3 else cache for cache in (k, v))
    starts = batch.get("query_starts", [0, len(q)])
    results = []
    for index, length in enumerate(batch.get("key_lengths", [k.shape[1]])):
        pages = batch["page_table"][index].tolist() if "page_table" in batch else [index]
        queries = q[starts[index] : starts[index + 1]].transpose(0, 1)
        keys, values = (
            torch.nn.functional.pad(cache[pages].flatten(0, 1)[:length], (0, 0, 0, 0, 0, 1))
            .nan_to_num()  # in pages that have left the window
            .repeat_interleave(q.shape[1] // k.shape[2], dim=1)
            .transpose(0, 1)
            for cache in (k, v)
        )
        scale = attention.scale or q.shape[-1] ** -0.5
        scores = scale * queries @ keys.mT
        cap = attention.softcap
        bias = cap * torch.tanh(scores / cap) - scores if cap else torch.zeros_like(scores)
        distance = torch.arange(length - queries.shape[1], length)[:, None] - torch.arange(
            length + 1
        )
        hidden = (distance.abs() >= (attention.window or 2**31)) | attention.causal & (distance < 0)
        bias.masked_fill_(hidden, -torch.inf)
        bias[..., -1] = -torch.inf if sinks is None else double(sinks)[:, None]
        attend = torch.nn.functional.scaled_dot_product_attention
        results.append(attend(queries, keys, values, bias, scale=scale).transpose(0, 1))
    return torch.cat(results).numpy()


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("call", [call for call in SMALL + LARGE if call is not non_finite])
def test_agrees_with_torch_within_the_derived_bound(call, arithmetic):
    right = in_torch(**call())
    error = np.abs(expected(call, arithmetic) - right)
    assert (error <= attention_bound(**call(), arithmetic=arithmetic, dtype=FLOAT32).radius).all()
    # That bound allows the worst order. Ours stays within a few roundings of its operands.
    is_narrow = arithmetic != "ieee" or "compute_dtype" in call()
    spacing = 2.0**-7 if call()["q"].dtype == BFLOAT16 else 2.0**-10
    assert error.max() <= 2 * (spacing if is_narrow else 2.0**-20) * np.abs(right).max()


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("window", [None, 70])
def test_a_token_has_the_same_bytes_however_it_is_run(arithmetic, window, monkeypatch):
    options = {"attention": qref.Attention(window=window), "arithmetic": arithmetic}
    options |= {"sinks": np.float32([1, -2]), "dtype": FLOAT32}
    shape = {"heads": (2, 1), "sizes": (8, 8)}
    call = ragged([1100], [1100], **shape)
    prefill = qref.attention(**call, **options)

    monkeypatch.setattr(reference, "_SLICE_ROWS", 7)
    q, k, v = call["q"], call["k"][0], call["v"][0]
    for start, end in [(0, 1), (63, 65), (1020, 1030), (1099, 1100)]:
        chunk = qref.attention(q[start:end], k[:end], v[:end], **options)
        assert_same_bytes(chunk, prefill[start:end])
    batch = ragged([2, 3], [1100, 9], page_size=5, **shape)
    batch["q"][:2] = q[-2:]
    assert_same_bytes(qref.attention(**batch, **options)[:2], prefill[-2:])


def test_the_order_of_the_specification():
    """Every key of every step from key 0 on, with nothing skipped."""
    q, k, v = (activations((n, 1, 8), seed=n + i) for i, n in enumerate((1, 1200, 1200)))
    scores = dot(q[0], k[:, 0], arithmetic="sm80") * np.float32(np.log2(np.e) / np.sqrt(8))
    scores[0, :-300] = -np.inf
    values = np.hstack([v[:, 0], np.ones((1200, 1), np.float16)])
    lowest = np.finfo(np.float32).min
    top, total = lowest, np.zeros((1, 9), np.float32)
    for segment in (0, 1024):
        maximum, sums = lowest, np.zeros_like(total)
        for start in range(segment, min(segment + 1024, 1200), 64):
            step = slice(start, start + 64)
            previous, maximum = maximum, max(maximum, scores[0, step].max())
            weights = exp2(scores[:, step] - maximum).astype(np.float16)
            sums = sums * exp2(previous - maximum)
            sums = dot(weights, values[step].T, arithmetic="sm80", start=sums)
        previous, top = top, max(top, maximum)
        total = fma(sums, exp2(maximum - top), total * exp2(previous - top))
    result = qref.attention(q, k, v, qref.Attention(window=300), arithmetic="sm80", dtype=FLOAT32)
    assert_same_bytes(result[0], total[:, :8] / total[:, 8:])


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
def test_what_is_not_finite_reaches_only_the_queries_that_see_it(arithmetic):
    call = non_finite()  # the queries stand at 58 to 69, with a window of 5
    clean = call | {name: np.nan_to_num(call[name], posinf=0) for name in "kv"}
    right = qref.attention(**clean, arithmetic=arithmetic, dtype=FLOAT32)
    right[:3, :, 3] = right[5:10, :, 7] = right[11] = np.nan
    assert_same_bytes(expected(non_finite, arithmetic), right)


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize(
    ("key", "sink", "result"),
    [
        (-60000, -np.inf, 3),
        (60000, -np.inf, 3),
        (0, 0, 1.5),
        (-np.inf, -np.inf, 0),
        (np.inf, -np.inf, np.nan),
        (1, np.inf, np.nan),
        (1, np.nan, np.nan),
    ],
)
def test_one_key(arithmetic, key, sink, result):
    q, k, v = (np.float16([[[value]]]) for value in (60000, key, 3))
    actual = qref.attention(q, k, v, sinks=np.float32([sink]), arithmetic=arithmetic)
    assert_same_bytes(actual, np.float16([[[result]]]))


@pytest.mark.parametrize(
    ("key", "value", "softcap", "sink", "result"),
    [
        (3e38, 3, None, -np.inf, np.nan),  # finite until it is multiplied by log2(e)
        (-3e38, 3, None, -np.inf, 0),
        (1, 3, None, 3e38, np.nan),
        (np.inf, 3, 50.0, -np.inf, 3),
        (-np.inf, np.inf, None, -np.inf, np.nan),
    ],
)
def test_special_values_go_by_the_score_in_base_two(key, value, softcap, sink, result):
    q, k, v = (np.float32([[[number]]]) for number in (1, key, value))
    actual = qref.attention(q, k, v, qref.Attention(softcap=softcap), sinks=np.float32([sink]))
    assert_same_bytes(actual, np.float32([[[result]]]))


def test_a_query_before_the_first_key_gives_zeros():
    q, k = activations((3, 1, 4)), -np.ones((1, 1, 4), np.float16)
    assert_same_bytes(qref.attention(q, k, k), np.float16([[[0] * 4], [[0] * 4], [[-1] * 4]]))
    assert_same_bytes(qref.attention(q, k[:0], k[:0]), np.zeros_like(q))
    assert qref.attention(q[:0], k, k).shape == (0, 1, 4)


def test_sequences_share_the_tokens_evenly_by_default():
    q, k = activations((6, 2, 8)), activations((3, 5, 2, 8), seed=1)
    apart = [qref.attention(q[2 * i : 2 * i + 2], k[i], k[i]) for i in range(3)]
    assert_same_bytes(qref.attention(q, k, k), np.concatenate(apart))


def test_packed_sequences_are_pages_of_one_slot():
    q, k, v = (activations((9, 2, 8), seed=seed) for seed in range(3))
    starts = np.int32([0, 2, 2, 9])
    lengths = np.diff(starts)
    table = starts[:-1, None] + np.arange(lengths.max())
    batch = {"query_starts": starts, "key_lengths": lengths, "page_table": table}
    apart = [qref.attention(q[part], k[part], v[part]) for part in (slice(2), slice(2, 9))]
    assert_same_bytes(qref.attention(q, k[:, None], v[:, None], **batch), np.concatenate(apart))


def test_a_cache_of_several_parts_is_unsupported():
    v = qref.quantize(activations((8, 128)), "gptq-4bit-g128")
    with pytest.raises(qref.UnsupportedError, match="v is gptq-4bit-g128, and a cache must"):
        qref.attention(**plain() | {"v": v})


def zeros(*shape, dtype=np.float16):
    return np.broadcast_to(np.zeros((), dtype), shape)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": zeros(70, 64)}, r"q must be \[tokens, heads, head\]"),
        ({"q": [1.0]}, "q must be an array"),
        ({"q": torch.zeros(70, 2, 64)}, "reads NumPy arrays; q is a Tensor"),
        ({"k": zeros(70, 64)}, r"k must be \[slots, kv_heads, head\] or"),
        ({"k": zeros(70, 1, 64, dtype=np.uint8)}, "packed bytes go in a QTensor"),
        ({"k": zeros(70, 1, 32)}, "q has heads of 64 channels, and k has heads of 32"),
        ({"v": zeros(69, 1, 64)}, "only the last axis may differ"),
        ({"v": zeros(70, 1, 577)}, "v has heads of 577 channels"),
        (dict.fromkeys("kv", zeros(70, 3, 64)), "2 heads cannot be shared out evenly among k's 3"),
        (dict.fromkeys("kv", zeros(3, 70, 1, 64)), "query_starts must say whose they are"),
        (dict.fromkeys("kv", zeros(0, 70, 1, 64)), "the cache has no sequence"),
        (dict.fromkeys("kv", zeros(2**30 + 1, 1, 64)), r"limit of 2\^30"),
        ({"query_starts": np.int32([0, 69])}, "must go from 0 to the 70 tokens"),
        ({"query_starts": np.int32([0, 71, 70]), "page_table": np.int32([[0], [0]])}, "never fall"),
        ({"query_starts": np.int32([0, 1, 70])}, r"query_starts must have shape \[2\]"),
        ({"key_lengths": np.int32([71])}, "holds 71, and a sequence has 70 slots"),
        ({"key_lengths": np.float32([70])}, "key_lengths must be int32 or int64"),
        ({"page_table": np.int32([0])}, r"page_table must be \[sequences, pages of each\]"),
        ({"page_table": np.int32([[0, 1]])}, r"page_table\[0, 1\] is 1, and the cache has 1"),
        ({"sinks": zeros(3)}, r"sinks must have shape \[2\]"),
        ({"arithmetic": "int8"}, "attention has no int8"),
        ({"arithmetic": "sm75", "q": zeros(70, 2, 64, dtype=BFLOAT16)}, "q is bfloat16, so sm75"),
        ({"attention": qref.Norm()}, "expected a qref.Attention"),
        ({"attention": qref.Attention(softcap=3e38)}, "outside the range of float32"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(qref.QrefError, match=message):
        qref.attention(**plain() | changes)


@pytest.mark.parametrize("field", [{"window": 0}, {"scale": 0.0}, {"softcap": -1}, {"causal": 1}])
def test_bad_conventions(field):
    with pytest.raises(qref.QrefError, match=f"Attention.{next(iter(field))} must be"):
        qref.Attention(**field)
