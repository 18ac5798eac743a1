"""Scales that AWQ and SmoothQuant move between neighbouring tensors, to no effect on the model.

Output j of a producer is multiplied by s[j], and input j of all its consumers is divided by it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qref.checkpoint.conversion.transforms import FoldedOffset
from qref.checkpoint.conversion.weights import Slot
from qref.checkpoint.difference.sides import Sides
from qref.checkpoint.difference.view import View, dots, lengths, spread
from qref.errors import QrefError
from qref.numerics import Array

# Norms come first: a matrix's own scales are measured with theirs taken into account.
_CONSUMERS = {
    "input_norm": "query key value delta_qkv delta_gate delta_alpha delta_beta",
    "mlp_norm": "gate up router expert_gate expert_up shared_router shared_gate shared_up",
    "value": "attention_output",
    "up": "down",
    "expert_up": "expert_down",
    "shared_up": "shared_down",
}
TOLERANCE = 2**-6  # for the 16-bit roundings of a scale, and of what it multiplies
_PROBED_ROWS = 32


class Fold(NamedTuple):
    """scales: [matrices, outputs]. The consumers that have been divided by them, and the rest."""

    scales: Array
    divided: tuple[str, ...]
    forgotten: tuple[str, ...]


class Folding:
    """The folds of one layer. One counts only if it brings some consumer closer to its original."""

    def __init__(self, sides: Sides, layer: int | None) -> None:
        self.sides, self.layer = sides, layer
        self.folds: dict[str, Fold] = {}
        for producer, roles in _CONSUMERS.items():
            consumers = [role for role in roles.split() if self._is_comparable(role)]
            if consumers and self._is_comparable(producer):
                scales = self._scales(producer)
                divided = tuple(role for role in consumers if self._helps(role, scales))
                forgotten = tuple(role for role in consumers if role not in divided)
                if divided:
                    self.folds[producer] = Fold(scales, divided, forgotten)

    def views(self, role: str) -> tuple[View, View]:
        """Expected and actual, with the folded scales in what is expected."""
        expected, actual = self.sides.views(Slot(self.layer, role))
        if self._gain_lacks_its_one(role):
            expected, actual = expected.then(FoldedOffset()), actual.then(FoldedOffset())
        own = self.folds.get(role.removesuffix("_bias"))
        incoming = [fold.scales for fold in self.folds.values() if role in fold.divided]
        of_columns = self._divisors(incoming[0], expected) if incoming else None
        return replace(expected, scales=(own.scales if own else None, of_columns)), actual

    def touches(self, role: str) -> bool:
        is_divided = any(role in fold.divided for fold in self.folds.values())
        return is_divided or role.removesuffix("_bias") in self.folds

    def _is_comparable(self, role: str) -> bool:
        slot = Slot(self.layer, role)
        if not self.sides.is_paired(slot):
            return False
        try:
            expected, actual = self.sides.views(slot)
            return expected.shape == actual.shape and expected.read(np.arange(1)).size > 0
        except (QrefError, IndexError):
            return False

    def _gain_lacks_its_one(self, role: str) -> bool:
        """A scale multiplies the gain 1 + w, and a Hugging Face model stores only w."""
        is_folded = FoldedOffset() in self.sides.convention(role)
        return is_folded and not self.sides.target.checkpoint.is_gguf

    def _scales(self, producer: str) -> Array:
        """The slope of each row against its original."""
        expected, actual = self.views(producer)
        scales = np.ones(expected.rows, np.float32)
        for rows in expected.chunks():
            original = expected.read(rows)
            slopes = dots(original, actual.read(rows)) / dots(original, original)
            scales[rows] = np.where(np.isfinite(slopes) & (slopes > 0), slopes, 1)
        return scales.reshape(expected.shape[:2])

    def _divisors(self, scales: Array, consumer: View) -> Array | None:
        """[matrices, width]: 1 / s. Where query heads share a value head, they share its scales."""
        matrices, _, width = consumer.shape
        if scales.shape[1] != width:
            assert self.sides.source.weights
            sizes = self.sides.source.weights.sizes
            if (scales.size, width) != (sizes.kv_heads * sizes.head, sizes.heads * sizes.head):
                return None
            shared = np.arange(sizes.heads) * sizes.kv_heads // sizes.heads
            scales = scales.reshape(-1, sizes.head)[shared].reshape(1, -1)
        is_usable = len(scales) in (1, matrices)
        return np.broadcast_to(1 / scales, (matrices, width)) if is_usable else None

    def _helps(self, consumer: str, scales: Array) -> bool:
        """Rows are compared by direction, because they may have scales of their own."""
        expected, actual = self.sides.views(Slot(self.layer, consumer))
        rows = spread(np.arange(expected.rows), _PROBED_ROWS)
        plain, stored = expected.read(rows), actual.read(rows)
        divided = replace(expected, scales=(None, self._divisors(scales, expected))).read(rows)

        def distance(values: Array) -> float:
            if consumer in _CONSUMERS:
                values = values * (lengths(stored) / lengths(values))[:, None]
            return float(np.nansum((lengths(stored - values) / lengths(stored)) ** 2))

        return distance(divided) < 0.999 * distance(plain)
