"""A checkpoint's tensors by layer and role."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qref.checkpoint.conversion import names
from qref.checkpoint.conversion.architectures import (
    architecture_of,
    converter_transforms,
    sizes_of,
    widths_of,
)
from qref.checkpoint.conversion.transforms import Transform, take_rows
from qref.checkpoint.tensors import Checkpoint
from qref.config.reading.settings import Settings, whole
from qref.config.reading.sources import read_settings
from qref.errors import QrefError
from qref.formats import QTensor, RowFormat, stack
from qref.formats.bank import ExpertBank
from qref.formats.selection import select


class Slot(NamedTuple):
    layer: int | None
    role: str


class Source(NamedTuple):
    """Where a role is stored: one tensor, or one for each expert. `roles` is all that they hold."""

    names: tuple[str, ...]
    roles: tuple[str, ...]
    per_expert: bool = False


class Weights:
    """See the package's docstring."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.settings = read_settings(checkpoint)
        self.is_gguf = self.settings.is_gguf
        self.architecture = architecture_of(self.settings)
        self.sizes = sizes_of(self.settings, self.architecture)
        tokens = checkpoint.metadata.get("tokenizer.ggml.tokens")
        self.widths = widths_of(self.settings, self.architecture, tokens)
        self.layers = layer_count(checkpoint, self.settings)
        self.sources = self._sources()
        claimed = {name for source in self.sources.values() for name in source.names}
        self.unclaimed = tuple(name for name in checkpoint if name not in claimed)

    @property
    def has_prediction_blocks(self) -> bool:
        return any(slot.role == "prediction_input" for slot in self.sources)

    def get(self, role: str, layer: int | None = None) -> QTensor | None:
        """The tensor in its container's convention, or None if the model has none."""
        if role not in names.ROLES and role.removesuffix("_bias") not in names.ROLES:
            raise QrefError(f"{role!r} is not the role of a tensor")
        if (source := self.sources.get(Slot(layer, role))) is None:
            return None
        tensors = [self.checkpoint[name] for name in source.names]
        w = stack(tensors) if source.per_expert else as_declared(tensors[0], role)
        return w if len(source.roles) == 1 else _part(w, self.rows_within(w, source, role))

    def require(self, role: str, layer: int | None = None) -> QTensor:
        if (w := self.get(role, layer)) is None:
            where = "" if layer is None else f" in layer {layer}"
            raise QrefError(f"there is no {role} tensor{where}")
        return w

    def original(self, role: str, layer: int | None = None) -> QTensor | None:
        """The tensor in Hugging Face's convention, or None."""
        w = self.get(role, layer)
        for transform in reversed(self.transforms(role)):
            w = None if w is None else transform.undo(w)
        return w

    def transforms(self, role: str) -> tuple[Transform, ...]:
        """What the stored tensor has been through: nothing, unless it is in a GGUF file."""
        return converter_transforms(self.architecture, self.sizes, role) if self.is_gguf else ()

    def bank(self, layer: int, kind: str = "expert") -> ExpertBank | None:
        """A layer's routed ("expert") or "shared" experts. A fused gate and up stay fused."""
        down, gate = self.get(f"{kind}_down", layer), self.sources.get(Slot(layer, f"{kind}_gate"))
        if down is None:
            return None
        if gate and len(gate.roles) == 2:
            return ExpertBank(gate_up=self.checkpoint[gate.names[0]], down=down)
        parts = {part: self.get(f"{kind}_{part}", layer) for part in ("gate", "up")}
        return ExpertBank(gate=parts["gate"], up=parts["up"], down=down)

    def rows_within(self, w: QTensor, source: Source, role: str) -> range:
        """Which rows of each matrix of `w` are the role's."""
        total, sizes = (w.shape[-2] if len(w.shape) > 1 else w.width), self.sizes
        # The rows of every role but the first, which has the rest.
        if len(source.roles) == 3:  # Q, K and V
            later = [sizes.kv_heads * sizes.head] * 2
        elif source.roles[0] == "delta_qkv":
            later = [sizes.delta_value_heads * sizes.delta_value_head] * (len(source.roles) - 1)
        else:
            later = [total // 2] * (len(source.roles) - 1)
        if later and total <= sum(later):
            raise w.error(f"its {total} rows are too few for {', '.join(source.roles)}")
        ends = [0, *itertools.accumulate([total - sum(later), *later])]
        position = source.roles.index(role)
        return range(ends[position], ends[position + 1])

    def _sources(self) -> dict[Slot, Source]:
        places = {name: names.parse(name, self.is_gguf, self.layers) for name in self.checkpoint}
        delta_layers = {place.layer for place in places.values() if place.stem.startswith("ssm_")}
        tables = {
            (in_layer, is_delta): names.roles_by_stem(
                self.is_gguf, self.architecture.renamed, in_layer=in_layer, is_delta=is_delta
            )
            for in_layer, is_delta in itertools.product((False, True), repeat=2)
        }
        found: dict[tuple[int | None, tuple[str, ...]], dict[int | None, str]] = {}
        for name, (layer, stem, expert) in places.items():
            if roles := tables[layer is not None, layer in delta_layers].get(stem):
                found.setdefault((layer, roles), {}).setdefault(expert, name)
        sources: dict[Slot, Source] = {}
        for (layer, roles), by_expert in found.items():
            per_expert = None not in by_expert
            # Experts after a gap in the numbers are left unclaimed, so that the gap shows.
            run = itertools.takewhile(by_expert.__contains__, itertools.count())
            stored = (
                tuple(by_expert[expert] for expert in run) if per_expert else (by_expert[None],)
            )
            for role in roles if stored else ():
                sources.setdefault(Slot(layer, role), Source(stored, roles, per_expert))
        return sources


def layer_count(checkpoint: Checkpoint, settings: Settings) -> int:
    if not settings.is_gguf:
        return settings.require("num_hidden_layers", whole)
    return settings.require("block_count", whole) - counted_prediction_blocks(checkpoint)


def counted_prediction_blocks(checkpoint: Checkpoint) -> int:
    """How many of a GGUF file's `block_count` blocks predict further tokens, and are no layers.

    Some architectures count them and some do not, so the table of tensors decides.
    """
    blocks, declared = (
        _integer(checkpoint.metadata, key) for key in ("block_count", "nextn_predict_layers")
    )
    if not 0 < declared < blocks:
        return 0
    places = (names.parse(name, is_gguf=True) for name in checkpoint)
    last = [p.stem for p in places if p.layer is not None and blocks - declared <= p.layer < blocks]
    is_counted = not last or any(stem.startswith("nextn.") for stem in last)
    return declared if is_counted else 0


def _integer(metadata: Mapping[str, object], key: str) -> int:
    value = metadata.get(f"{metadata.get('general.architecture')}.{key}")
    return value if isinstance(value, int) else 0


def as_declared(w: QTensor, role: str) -> QTensor:
    """In the shape that `names.ROLES` gives. The containers disagree on two axes of size 1."""
    shape = declared_shape(w.shape, role)
    return w if shape == w.shape else QTensor(w.format, shape, w.parts, w.name)


def declared_shape(stored: tuple[int, ...], role: str) -> tuple[int, ...]:
    if role == "delta_convolution" or (role == "shared_router" and len(stored) == 1):
        return math.prod(stored[:-1]), stored[-1]
    return stored


def _part(w: QTensor, rows: range) -> QTensor:
    """The same rows of each matrix."""
    if len(w.shape) == 1:
        return take_rows(w, np.asarray(rows))
    if len(w.shape) == 2:
        return select(w, slice(rows.start, rows.stop))
    if not isinstance(w.format, RowFormat):
        raise w.error(f"a stack of {w.format} cannot be split while it is packed")
    firsts = range(0, w.rows, w.shape[-2])
    return stack([select(w, slice(at + rows.start, at + rows.stop)) for at in firsts])
