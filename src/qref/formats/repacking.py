"""Moving a matrix among the layouts of a `GroupedFormat` without changing any weight."""

from typing import NamedTuple

import numpy as np

from qref.errors import QrefError
from qref.formats.awq import AwqGemvFast
from qref.formats.declaration import Format
from qref.formats.gptq import Gptq, GroupedFormat
from qref.formats.marlin import Marlin
from qref.formats.packing import pack, unpack
from qref.formats.registry import find_format
from qref.formats.tensor import QTensor, layer_of
from qref.numerics import Array


class _Numbers(NamedTuple):
    """What the layouts have in common: [N, K], the true zeros [N, G], [N, G] and [K]."""

    codes: Array
    zeros: Array
    scales: Array
    groups: Array


def repack(w: QTensor, format: str | Format) -> QTensor:
    """The same weights in another layout, as in repack(w, "marlin-4bit-g128").

    A zero or an order of inputs that the other layout cannot hold is refused.
    """
    if not isinstance(w, QTensor):
        raise QrefError(f"expected a QTensor, not {type(w).__name__}")
    source, target = _layout(w.format), _layout(find_format(format))
    for name in ("bits", "group_size", "scale_type"):
        if getattr(source, name) != getattr(target, name):
            raise w.error(f"{source} and {target} differ in {name}, which repacking keeps")
    target.checked_parts(w.shape)
    numbers, in_order = _numbers(w), source.group_of(np.arange(w.width))
    if not getattr(target, "act_order", False) and not np.array_equal(numbers.groups, in_order):
        raise w.error(f"it has act-order, which {target} cannot hold")
    result = pack(target, w.shape, _stored(target, numbers), w.name)
    if (lost := np.argwhere(_zeros(result) != numbers.zeros)).size:
        output, group = lost[0]
        zero = numbers.zeros[output, group]
        raise w.error(f"{target} cannot hold the zero {zero} of output {output}, group {group}")
    return result


def _layout(format: Format) -> GroupedFormat:
    if not isinstance(format, GroupedFormat) or isinstance(format, AwqGemvFast):
        raise QrefError(f"repack is for gptq, awq, awq_gemv, marlin and ct.packed, not {format}")
    return format


def _zeros(w: QTensor) -> Array:
    """[N, G], as its decoder reads them."""
    format = _layout(w.format)
    shape = (w.rows, format.group_count(w.width))
    return np.broadcast_to(format.zero(layer_of(w), *np.ix_(*map(np.arange, shape))), shape)


def _numbers(w: QTensor) -> _Numbers:
    stored = unpack(w)
    codes = stored["codes"]
    groups = stored.get("groups", _layout(w.format).group_of(np.arange(w.width)))
    if "order" in stored:  # Marlin's codes are sorted by group
        position = np.argsort(stored["order"])
        codes, groups = codes[:, position], groups[position]
    return _Numbers(codes, _zeros(w), stored["scales"], groups)


def _stored(format: GroupedFormat, numbers: _Numbers) -> dict[str, Array]:
    """What `pack` takes. A zero that does not fit wraps around, and `repack` then notices."""
    stored = numbers._asdict()
    if isinstance(format, Gptq) and format.version != "v2":
        stored["zeros"] = numbers.zeros - _borrowed(format, numbers.zeros) - 1
    stored["zeros"] = stored["zeros"] % 2**format.bits
    if isinstance(format, Marlin) and format.act_order:
        stored["order"] = np.argsort(numbers.groups, kind="stable")
        stored["codes"] = numbers.codes[:, stored["order"]]
    return {part.holds: stored[part.holds] for part in format.parts(*numbers.codes.shape)}


def _borrowed(format: Gptq, zeros: Array) -> Array:
    """[N, G]: 1 where taking 1 from every zero of a word at once borrows from this one."""
    borrowed, per_word = np.zeros_like(zeros), 32 // format.bits
    if format.version == "v1carry" and format.bits != 3:
        for slot in range(1, per_word):
            lower = slice(slot - 1, None, per_word)
            borrowed[slot::per_word] = zeros[lower] - borrowed[lower] < 1
    return borrowed
