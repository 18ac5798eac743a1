"""What `select` gives for less than a whole layer, whose parts cannot be cut."""

from dataclasses import dataclass

from qref.errors import QrefError
from qref.formats.layers import Layer, LayerFormat, Rotation
from qref.formats.parts import Part
from qref.formats.terms import Terms
from qref.numerics import Array
from qref.numerics.dtypes import DType


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Window(LayerFormat):
    """Some rows and columns of a layer, in any order. It stores nothing of its own."""

    family = "window"
    whole: Layer
    rows: Array
    columns: Array

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"a window on {self.whole.format}")

    @property
    def int8_group(self) -> int | None:
        return self.whole.format.int8_group

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        return ()

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        return self.whole.format.decode(self.whole, self.rows[n], self.columns[k])

    def values(self, w: Layer, n: Array, k: Array, dtype: DType) -> Array:
        return self.whole.format.values(self.whole, self.rows[n], self.columns[k], dtype)

    def order(self, w: Layer) -> Array | None:
        order = self.whole.format.order(self.whole)
        if order is not None:
            self._require_whole_rows()
        return order

    def rotation(self, w: Layer) -> Rotation | None:
        rotation = self.whole.format.rotation(self.whole)
        if rotation is None:
            return None
        self._require_whole_rows()
        return rotation._replace(after=lambda totals: rotation.after(totals)[:, self.rows])

    def _require_whole_rows(self) -> None:
        if len(self.columns) != self.whole.shape[1]:
            raise QrefError(f"{self.whole.format} multiplies only by whole rows")
