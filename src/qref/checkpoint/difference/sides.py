"""Which tensor of one checkpoint stands for which of the other."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from qref.checkpoint.conversion.architectures import converter_transforms
from qref.checkpoint.conversion.transforms import Transform
from qref.checkpoint.conversion.weights import Slot, Source, Weights, as_declared
from qref.checkpoint.difference.view import View
from qref.checkpoint.files import blame
from qref.checkpoint.loading import load
from qref.checkpoint.tensors import Checkpoint, outlines
from qref.errors import QrefError

EMBEDDING, OUTPUT = Slot(None, "embedding"), Slot(None, "output")
_LAYER = re.compile(r"(?<=\.)\d{1,9}(?=\.)")


def is_known_role(role: str) -> bool:
    """Whether it is one of `names.ROLES`, and not a name that `Side` put in a role's place."""
    return not role.startswith("/")


class Side:
    """One checkpoint. A tensor without a role gets "/" and its name, with "#" for its layer."""

    def __init__(self, label: str, checkpoint: Checkpoint, weights: Weights | None) -> None:
        self.label, self.checkpoint, self.weights = label, checkpoint, weights
        self.outlines = outlines(checkpoint)
        self.sources = dict(weights.sources) if weights else {}
        for name in weights.unclaimed if weights else checkpoint:
            layer = _LAYER.search(name)
            slot = Slot(int(layer[0]) if layer else None, "/" + _LAYER.sub("#", name, 1))
            if slot in self.sources:  # as "blk.01.x" is after "blk.1.x"
                slot = Slot(None, f"//{name}")
            self.sources[slot] = Source((name,), (slot.role,))

    def name(self, slot: Slot) -> str:
        """As a report gives it: "*" for each expert's number, and the part of a fused tensor."""
        names, roles, per_expert = self.sources[slot]
        name = names[0].replace("experts.0.", "experts.*.") if per_expert else names[0]
        return name if len(roles) == 1 else f"{name} ({slot.role})"

    def view(self, slot: Slot) -> View:
        source = self.sources[slot]
        stored = [as_declared(self.checkpoint[name], slot.role) for name in source.names]
        for w in stored:
            if w.shape != stored[0].shape:
                raise w.error(f"it is {list(w.shape)}, and expert 0 is {list(stored[0].shape)}")
        if self.weights is None or len(source.roles) == 1:
            return View.of(*stored)
        return View.of(*stored, within=self.weights.rows_within(stored[0], source, slot.role))

    def bytes(self, slot: Slot) -> int:
        names, roles, _ = self.sources[slot]
        readable = (self.outlines[name] for name in names if name in self.outlines)
        return sum(w.nbytes for w in readable) // len(roles)


class Sides:
    """`target` is judged as a copy of `source`, whichever the user named first.

    The source is the Hugging Face model, or else the more precise of the two.
    """

    def __init__(self, first: Path, second: Path) -> None:
        checkpoints = load(first), load(second)
        self.converts = checkpoints[0].is_gguf != checkpoints[1].is_gguf
        weights: list[Weights | None] = []
        self.unread: list[str] = []  # why a side's tensors have no roles
        for path, checkpoint in zip((first, second), checkpoints, strict=True):
            try:
                with blame(path):
                    weights.append(Weights(checkpoint))
            except QrefError as error:
                if self.converts:
                    raise
                self.unread.append(str(error))
        if self.unread:
            weights = [None, None]  # within one container, names are enough
        self.first, self.second = map(Side, "AB", checkpoints, weights)
        self.source, self.target = sorted((self.first, self.second), key=_originality, reverse=True)

    @cached_property
    def slots(self) -> list[Slot]:
        """Every tensor of either side, a layer at a time."""
        slots = self.source.sources | self.target.sources
        return sorted(slots, key=lambda slot: -1 if slot.layer is None else slot.layer)

    def convention(self, role: str) -> tuple[Transform, ...]:
        """What the converter does to a tensor. The sizes are the source's, which is trusted."""
        if not (self.source.weights and self.target.weights) or not is_known_role(role):
            return ()
        sizes = self.source.weights.sizes
        return converter_transforms(self.target.weights.architecture, sizes, role)

    def expected(self, slot: Slot) -> View:
        """What the target should hold."""
        view = self.source.view(slot)
        return view.then(*self.convention(slot.role)) if self.converts else view

    def views(self, slot: Slot) -> tuple[View, View]:
        """Expected and actual. An output matrix that one side lacks is its embedding."""
        source, target = (
            EMBEDDING if slot not in side.sources else slot for side in (self.source, self.target)
        )
        expected, actual = self.expected(source), self.target.view(target)
        if slot in (EMBEDDING, OUTPUT) and self._may_trim and actual.rows < expected.rows:
            expected = replace(expected, within=expected.within[: actual.rows])
        return expected, actual

    def is_paired(self, slot: Slot) -> bool:
        own = (slot, EMBEDDING) if slot == OUTPUT else (slot,)
        return all(any(s in side.sources for s in own) for side in (self.source, self.target))

    def neighbours(self, slot: Slot) -> list[Slot]:
        """The source's others of this layer or of this role, the nearest layer first."""
        near = (s for s in self.source.sources if (s.layer == slot.layer) != (s.role == slot.role))
        return sorted(near, key=lambda s: abs((s.layer or 0) - (slot.layer or 0)))

    @property
    def _may_trim(self) -> bool:
        weights = self.target.weights
        return self.converts and weights is not None and weights.architecture.trims_embedding


def _originality(side: Side) -> tuple[bool, float, int]:
    """The greater is the source. Most models are trained in bfloat16, so that wins over float16."""
    tensors = side.outlines.values()
    bits = 8 * sum(w.nbytes for w in tensors) / max(sum(w.values for w in tensors), 1)
    has_bfloat16 = any(w.format.name == "bf16" for w in tensors)
    return not side.checkpoint.is_gguf, round(bits, 1), has_bfloat16
