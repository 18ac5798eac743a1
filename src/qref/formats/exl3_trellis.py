"""EXL3's trellis: 16 × 16 tiles, each a ring of bits that is read through a sliding window.

Each of a tile's 256 positions adds `bits` bits to the ring. The last 16 bits so far are its state,
and a hash of the state is its value. `exl3.py` rotates these values into the weight.
"""

from dataclasses import KW_ONLY, dataclass
from functools import cache

import numpy as np

from qref.errors import QrefError
from qref.formats.layers import Layer, LayerFormat
from qref.formats.options import option
from qref.formats.parts import Part
from qref.formats.terms import Terms
from qref.numerics import FLOAT16, Array, bits_of, cast

TILE = 16
POSITIONS = TILE * TILE
STATE_BITS = 16
RATES = (1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8)
MULTIPLIERS = {"3inst": 89226354, "mcg": 0xCBAC1FED, "mul1": 0x83DCD12D}


@cache
def codebook_values(codebook: str) -> Array:
    """float16 [65536]: the value of each state. They are close to normally distributed."""
    hashed = np.arange(2**STATE_BITS, dtype=np.uint32) * np.uint32(MULTIPLIERS[codebook])
    if codebook == "3inst":
        hashed += 64248484
    if codebook == "mul1":
        byte_sums = hashed.view(np.uint8).reshape(-1, 4).sum(axis=1)
        values = cast((1024 + byte_sums) * (887 / 2**17) - 10.3828125, FLOAT16)  # exact until cast
    else:
        # Each half keeps its sign, its fraction and two bits of its exponent.
        halves = ((hashed & 0x8FFF8FFF) ^ 0x3B603B60).view(np.float16)
        values = halves[0::2] + halves[1::2]
    values.flags.writeable = False
    return values


def position_in_tile(n: Array, k: Array) -> Array:
    """The order in which a warp's 32 threads hold a tensor core's operand, 8 values each."""
    thread = 4 * (n % 8) + k % 8 // 2
    return np.asarray(8 * thread + 4 * (n % 16 // 8) + 2 * (k % 16 // 8) + k % 2)


def bits_through(position: Array, rate: float) -> Array:
    """The ring's length up to and with a position. At a half rate, odd ones add the extra bit."""
    return np.asarray((position + 1) * int(2 * rate) // 2)


def new_bits(rate: float, positions: int = POSITIONS) -> Array:
    """How many bits each position adds."""
    return np.diff(bits_through(np.arange(positions), rate), prepend=0)


def to_tiles(matrix: Array) -> Array:
    """[N, K] -> [K / 16, N / 16, 256], each tile in the order of its positions."""
    outputs, inputs = matrix.shape
    tiles = np.empty((inputs // TILE, outputs // TILE, POSITIONS), matrix.dtype)
    squares = matrix.reshape(outputs // TILE, TILE, inputs // TILE, TILE).transpose(2, 0, 1, 3)
    tiles[..., position_in_tile(*np.indices((TILE, TILE)))] = squares
    return tiles


def from_tiles(tiles: Array) -> Array:
    """The inverse of `to_tiles`."""
    squares = tiles[..., position_in_tile(*np.indices((TILE, TILE)))]
    return squares.transpose(1, 2, 0, 3).reshape(TILE * tiles.shape[1], TILE * tiles.shape[0])


@dataclass(frozen=True, kw_only=True, repr=False)
class Trellis(LayerFormat):
    """The weight in the rotated basis, which is what ExLlamaV3's `reconstruct` returns."""

    family = "exl3_trellis"
    page = "exl3"

    bits: float = option("{}bit", RATES)
    codebook: str = option("{}", tuple(MULTIPLIERS), convention=True)

    @property
    def multiples(self) -> tuple[int, int]:
        return TILE, TILE

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        shape = (inputs // TILE, outputs // TILE, int(16 * self.bits))
        rings = _Rings(
            "trellis", "int16", shape, "a ring of bits for each tile",
            holds="codes", extent=(outputs, inputs), rate=self.bits,
        )  # fmt: skip
        return (rings,)

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        def half_word(index: Array) -> Array:
            """The ring runs down each 32-bit word from the top, so the high half comes first."""
            stored = w.read("codes", k // TILE, n // TILE, (index % int(16 * self.bits)) ^ 1)
            return bits_of(stored).astype(np.uint32)

        # The window ends in the half-word `last`, `end` bits below its top one. It starts in the
        # one before, or at the top of the same.
        last, end = np.divmod(bits_through(position_in_tile(n, k), self.bits) - 1, 16)
        state = ((half_word(last - 1) << 16 | half_word(last)) >> (15 - end)) & 0xFFFF
        return Terms(codebook_values(self.codebook)[state], np.ones((), np.float32))


@dataclass(frozen=True)
class _Rings(Part):
    """`trellis`. Its numbers are [N, K] codes: the bits that each element adds to its ring."""

    _: KW_ONLY
    rate: float

    def _used_bits(self) -> Array:
        """bool [256, 8]: which bits of each position's byte are in the ring, top bit first."""
        return np.asarray(np.arange(8, 0, -1) <= new_bits(self.rate)[:, None])

    def unpack(self, stored: Array) -> Array:
        codes = np.empty((*self.shape[:2], POSITIONS), np.uint8)
        bits = np.zeros((self.shape[1], POSITIONS, 8), np.uint8)
        for row, rings in enumerate(stored):
            top_first = rings.view("<u4").astype(">u4").view(np.uint8)
            bits[:, self._used_bits()] = np.unpackbits(top_first, axis=-1)
            codes[row] = np.packbits(bits, axis=-1)[..., 0]
        return from_tiles(codes)

    def pack(self, numbers: Array) -> Array:
        self._check_fit(numbers)
        stored = np.empty(self.shape, np.int16)
        for row, codes in enumerate(to_tiles(numbers)):
            if np.any(codes >> new_bits(self.rate).astype(np.int8)):
                raise QrefError(f"a code does not fit the bits that it has at rate {self.rate}")
            bits = np.unpackbits(codes.astype(np.uint8)[..., None], axis=-1)[:, self._used_bits()]
            top_first = np.ascontiguousarray(np.packbits(bits, axis=-1))
            stored[row] = top_first.view(">u4").astype("<u4").view(np.int16)
        return stored


LISTED = (
    Trellis(bits=3, codebook="mul1"),
    Trellis(bits=2.5, codebook="mul1"),
    Trellis(bits=8, codebook="mcg"),
    Trellis(bits=1, codebook="3inst"),
)
