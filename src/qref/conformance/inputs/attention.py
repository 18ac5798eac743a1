"""Queries and caches for the attention cases: an ordinary call, and changes to make to one."""

import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qref.arguments.attention import AttentionPlan, batch_layout, plan_attention
from qref.config import Attention
from qref.conformance.case import Call
from qref.conformance.generator import Generator
from qref.conformance.inputs.recipes import ordinary
from qref.encoders.ggml import CACHE_RULE
from qref.formats import CacheFormat, PlainFormat, QTensor, find_format
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, Array, cast
from qref.numerics.dtypes import DType
from qref.ops.quantize import quantize

Batch: TypeAlias = Sequence[tuple[int, int]]  # each sequence's number of queries, and of keys

_POSITION_BITS = 13
_DISTANT = 2**29  # elements from page to page: page 4 is past int32, and page 8 past uint32


class Layer(NamedTuple):
    """What a kernel may be compiled for. The cases of one subject differ only in their data."""

    heads: int
    kv_heads: int
    head: int
    value_head: int
    attention: Attention = Attention()
    q_dtype: DType = FLOAT16
    formats: tuple[str, str] = ("f16", "f16")
    page_size: int | None = 16  # with None, the cache is contiguous
    index_dtype: type | None = np.int32  # with None, there are no index arrays
    dtype: DType | None = FLOAT32  # which shows every bit
    has_sinks: bool = False
    is_latent: bool = False  # the values are the keys' first channels


_IN_BFLOAT16: dict[str, Any] = {"q_dtype": BFLOAT16, "formats": ("bf16", "bf16")}

LAYERS = {
    "grouped": Layer(6, 2, 128, 128),
    "plain": Layer(2, 2, 32, 32, page_size=None, index_dtype=None, dtype=None),
    "sinks": Layer(8, 2, 64, 64, Attention(window=128), has_sinks=True, **_IN_BFLOAT16),
    "softcap": Layer(
        4, 1, 256, 256, Attention(window=100, scale=1 / 12, softcap=5), page_size=None
    ),
    "latent": Layer(
        16, 1, 576, 512, Attention(scale=0.07), dtype=None, is_latent=True, **_IN_BFLOAT16
    ),
    "float32": Layer(4, 2, 80, 40, q_dtype=FLOAT32, formats=("f32", "f32"), index_dtype=np.int64),
    "q8_0-q4_0": Layer(8, 2, 96, 96, formats=("q8_0", "q4_0")),
    "f8_e4m3": Layer(8, 2, 64, 64, formats=("f8_e4m3", "f8_e4m3")),
}


def plan_of(call: Call) -> AttentionPlan:
    return plan_attention(*call.inputs.values(), **call.options)


def layout_of(call: Call) -> tuple[Array, Array, Array]:
    """`query_starts`, `key_lengths` and `page_table`, whether the call gives them or not."""
    plan, given = plan_of(call), call.options.get
    starts, lengths = batch_layout(plan, given("query_starts"), given("key_lengths"))
    return starts, lengths, given("page_table", np.arange(plan.sequences)[:, None])


def ordinary_call(layer: Layer, batch: Batch, arithmetic: str, generator: Generator) -> Call:
    """Scores a few units apart, and shuffled pages. Unused slots look like any other."""
    counts, lengths = np.array(batch, np.int64).T
    page_size = layer.page_size or max(int(lengths.max()), 1)
    indices = {"query_starts": np.append(0, counts.cumsum()), "key_lengths": lengths}
    slots: tuple[int, ...] = (len(batch), page_size)
    if layer.page_size:
        indices["page_table"] = _page_table(generator, -(-lengths // page_size))
        slots = (int(indices["page_table"].max(initial=0)) + 2, page_size)
    elif len(batch) == 1:
        slots = (page_size,)

    q = ordinary(generator, layer.q_dtype, (int(counts.sum()), layer.heads, layer.head), exponent=2)
    k = _cache(generator, layer.formats[0], *slots, layer.kv_heads, layer.head)
    if layer.is_latent:
        v = k[..., : layer.value_head]
    else:
        v = _cache(generator, layer.formats[1], *slots, layer.kv_heads, layer.value_head)

    options: dict[str, Any] = {"arithmetic": arithmetic}
    if layer.index_dtype:
        options |= {name: array.astype(layer.index_dtype) for name, array in indices.items()}
    if layer.has_sinks:
        options["sinks"] = cast(generator.integers(-16, 64, layer.heads) / 8, layer.q_dtype)
    if arithmetic == "sm75" and layer.q_dtype != FLOAT16:
        options["compute_dtype"] = FLOAT16
    if layer.dtype is not None:
        options["dtype"] = layer.dtype
    return Call({"q": q, "k": k, "v": v, "attention": layer.attention}, options)


def _page_table(generator: Generator, pages: Array) -> Array:
    """Page 0 is nobody's, and stands in the entries that a sequence does not need."""
    is_needed = np.arange(max(pages.max(), 1)) < pages[:, None]
    table = np.zeros(is_needed.shape, np.int64)
    table[is_needed] = 1 + generator.permutations(int(pages.sum()))
    return table


def _cache(generator: Generator, name: str, *shape: int) -> Any:
    format, values = find_format(name), ordinary(generator, FLOAT32, shape)
    if isinstance(format, PlainFormat):
        return values.astype(format.dtype)
    if not isinstance(format, CacheFormat):
        return quantize(values, format, rule=CACHE_RULE)
    scale = int(generator.integers(600, 2400, 1)[0]) / 2**16 if format.shared else None
    return quantize(values, format, scale=scale)


def slot_positions(call: Call) -> Array:
    """[pages, page_size], or [page_size]: the key in each slot, or -1 if no query sees it."""
    plan, (starts, lengths, table) = plan_of(call), layout_of(call)
    positions = np.full((plan.pages, plan.page_size), -1)
    for count, length, pages in zip(np.diff(starts), lengths, table, strict=True):
        keys = np.arange(max(length - count - plan.before, 0), length if count else 0)
        positions[pages[keys // plan.page_size], keys % plan.page_size] = keys
    return positions.reshape(call.inputs["k"].shape[:-2])


def _query_positions(call: Call) -> tuple[Array, Array]:
    """[tokens]: where each query stands, and how many keys its sequence has."""
    starts, lengths, _ = layout_of(call)
    ends, lengths = (np.repeat(each, np.diff(starts)) for each in (starts[1:], lengths))
    return lengths - ends + np.arange(starts[-1]), lengths


def unused_slots_nan(call: Call, generator: Generator) -> Call:
    """NaN in each slot that no query sees: every bit set, or the one NaN that FNUZ has."""
    is_unused = slot_positions(call) < 0
    for cache in (call.inputs["k"], call.inputs["v"]):
        if isinstance(cache, QTensor):
            for part in (part for part in cache.parts.values() if part.ndim):
                nan = 0x80 if part.dtype.name.endswith("fnuz") else 0xFF
                part.view(np.uint8).reshape(*is_unused.shape, -1)[is_unused] = nan
        else:
            cache.view(np.uint8)[is_unused] = 0xFF
    return call


def unused_pages_gone(call: Call, generator: Generator) -> Call:
    """Entries of the page table that no query sees are -1, or far past the cache."""
    table = call.options["page_table"]
    is_gone = (slot_positions(call)[table] < 0).all(axis=2)
    table[is_gone] = np.resize([-1, 2**31 - 1], is_gone.sum())
    return unused_slots_nan(call, generator)


def shared_prefix(call: Call, generator: Generator) -> Call:
    table = call.options["page_table"]
    table[:, :3] = table[0, :3]
    return call


def strided(call: Call, generator: Generator) -> Call:
    """q is cut from a fused projection, and the caches are the halves of one, with heads first."""
    q, k, v, _ = call.inputs.values()
    both = np.ascontiguousarray(np.stack([k, v], axis=1).swapaxes(2, 3)).swapaxes(2, 3)
    fused = np.concatenate([np.full_like(q[:, :2], np.nan), q], axis=1)
    return call.having(q=fused[:, 2:], k=both[:, 0], v=both[:, 1])


def distant_pages(call: Call, generator: Generator) -> Call:
    """The pages in use, each with its values after its keys, in a file that is nearly all holes."""
    pages = int(call.options["page_table"].max()) + 1
    both = np.stack([call.inputs[name][:pages] for name in "kv"], axis=1)
    stride = _DISTANT * both.itemsize
    # A system may refuse more anonymous memory than it has, even if none of it is touched.
    with tempfile.TemporaryFile() as file:
        memory = np.memmap(file, mode="w+", shape=(pages - 1) * stride + both[0].nbytes)
    spread = np.ndarray(both.shape, both.dtype, memory, strides=(stride, *both.strides[1:]))
    spread[...] = both
    return call.having(k=spread[:, 0], v=spread[:, 1])


def needles(call: Call, generator: Generator) -> Call:
    """Each query gives a score of 0 to one key that it sees, and one below -300 to the others.

    A key spells its position in bits and in their complements, and a query penalizes each bit that
    differs from its needle's. The first head takes the last key in sight, and the second the first.
    """

    def spelled(positions: Array) -> Array:
        bits = positions[..., None] >> np.arange(_POSITION_BITS) & 1
        return np.concatenate([bits, 1 - bits], axis=-1)

    plan, (positions, lengths) = plan_of(call), _query_positions(call)
    low = np.maximum(positions - plan.before, 0)
    high = np.minimum(positions + plan.after + 1, lengths)
    wanted = low[:, None] + generator.integers(0, 2**31, *plan.shape[:2]) % (high - low)[:, None]
    wanted[:, 0], wanted[:, 1] = high - 1, low
    q, k = call.inputs["q"], call.inputs["k"]
    channels = generator.permutations(plan.head)[: 2 * _POSITION_BITS]
    q[...] = 0
    q[..., channels] = -8192 * (1 - spelled(wanted))
    k[..., channels] = spelled(slot_positions(call))[..., None, :]
    return call


def census(call: Call, generator: Generator) -> Call:
    """Equal scores, and values that are 1 in one channel: the result counts the keys in sight."""
    q, v = call.inputs["q"], call.inputs["v"]
    q[...] = 0
    v[...] = (slot_positions(call) % v.shape[-1])[..., None, None] == np.arange(v.shape[-1])
    return call


def rising_scores(call: Call, generator: Generator) -> Call:
    """Scores climb with the position in even heads, and fall in odd ones, by 45 a segment."""
    q, k = call.inputs["q"], call.inputs["k"]
    q[:, 0::2, 0], q[:, 1::2, 0] = 8, -8
    k[..., 0] = slot_positions(call)[..., None] / 16
    return call


def huge_products(call: Call, generator: Generator, *, sign: int) -> Call:
    """Every q·k is past 65,504, and those of any 16 neighbouring keys are far apart."""
    q, k = call.inputs["q"], call.inputs["k"]
    q[...] = 48 * sign
    k[...] = (48 + 4 * (slot_positions(call) * 7 % 16))[..., None, None]
    return call


def scaled_values(call: Call, generator: Generator, *, exponent: int) -> Call:
    """Nearly even weights. One channel is -0, and one is positive, so that its sums only grow."""
    q, v = call.inputs["q"], call.inputs["v"]
    q /= 8
    v[...] = ordinary(generator, v.dtype, v.shape, exponent)
    v[..., 0], v[..., 1] = -0.0, np.abs(v[..., 1])
    return call


def non_finite(call: Call, generator: Generator, *, name: str) -> Call:
    """Two infinities and a NaN in one head of `name`, late in each sequence."""
    array, lengths = call.inputs[name], layout_of(call)[1]
    positions = _query_positions(call)[0] if name == "q" else slot_positions(call)
    for back, channel, value in ((30, 3, np.inf), (20, 17, -np.inf), (3, -1, np.nan)):
        array[np.isin(positions, lengths - back), 0, channel] = value
    return call


def awkward_sinks(call: Call, generator: Generator) -> Call:
    call.options["sinks"][:] = [-np.inf, np.inf, np.nan, 200, -200, 0, 60, -1e30]
    return call


def heavy_sinks(call: Call, generator: Generator) -> Call:
    """Values near 2^-100 get weights near 2^-86: each is normal, and their product is nothing."""
    call.options["sinks"][:] = 60
    return scaled_values(call, generator, exponent=-100)
