"""The arithmetic that most formats outside GGUF share: (code - zero) * scale + offset."""

from dataclasses import dataclass

import numpy as np

from qref.formats.declaration import ScaledCodes
from qref.numerics import FLOAT32, Array, cast
from qref.numerics.dtypes import DType


@dataclass(frozen=True)
class Terms:
    """What each element is made of. The arrays broadcast to the shape of `codes`.

    codes: integers, or floats such as a table's entries. zeros: integers or floats.
    The last two matter to "int8" alone, which needs codes that fit a signed byte:
    centre: what to take from codes too large for one. It is given back in the offset.
    unit: a power of two of which every code is a multiple, as 0.5 is for FP4.
    """

    codes: Array
    scales: Array
    zeros: Array | int | None = None
    offsets: Array | None = None
    centre: int = 0
    unit: float = 1

    def values(self, working: DType) -> Array:
        """The difference, the product and the sum, in that order, each rounded to `working`."""
        wide = np.dtype(np.float64) if working == np.float64 else FLOAT32

        # float32 has over twice the bits of a 16-bit type, so passing through it changes nothing.
        def rounded(step: Array) -> Array:
            return step if working == wide else _widened(cast(step, working), wide)

        values = _widened(self.codes, wide)
        if self.zeros is not None:
            values = rounded(values - _widened(self.zeros, wide))
        values = rounded(values * _widened(self.scales, wide))
        if self.offsets is not None:
            values = rounded(values + _widened(self.offsets, wide))
        return values

    def scaled_codes(self, group: int) -> ScaledCodes:
        """For "int8": [rows, columns] of codes, with one scale and offset to each `group`.

        An integer zero is taken from the codes. A float zero or a centre becomes the offset
        (centre - zero) * scale + offset, with each step rounded to float32.
        """

        def of_each_group(values: Array | int) -> Array:
            return _widened(np.broadcast_to(values, self.codes.shape)[:, ::group], FLOAT32)

        codes, scales, offsets = _widened(self.codes, FLOAT32), of_each_group(self.scales), None
        zeros = np.asarray(0 if self.zeros is None else self.zeros)
        if self.centre or zeros.dtype.kind not in "iu":
            codes, offsets = codes - self.centre, (self.centre - of_each_group(zeros)) * scales
        else:
            codes = codes - zeros
        if self.offsets is not None:
            own = of_each_group(self.offsets)
            offsets = own if offsets is None else offsets + own
        return ScaledCodes((codes / self.unit).astype(np.int8), scales * self.unit, offsets)

    def sizes(self) -> Array:
        """float64: the most that a kernel adds up for an element, if it sums the terms apart."""
        codes, scales, zeros, offsets = (
            _widened(0 if each is None else each, np.dtype(np.float64))
            for each in (self.codes, self.scales, self.zeros, self.offsets)
        )
        apart = (np.abs(codes - centre) + np.abs(zeros - centre) for centre in (0, self.centre))
        return np.asarray(np.maximum(*apart) * np.abs(scales) + np.abs(offsets))


def centre_for(bits: int) -> int:
    """`Terms.centre` for unsigned codes of `bits`. Only those of 8 do not fit a signed byte."""
    return 128 if bits == 8 else 0


def _widened(values: Array | int, dtype: DType) -> Array:
    array = np.asanyarray(values)  # `qref explain` watches the arithmetic through a subclass
    return (array if array.dtype.kind in "iu" else cast(array, FLOAT32)).astype(dtype, copy=False)
