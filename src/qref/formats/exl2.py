"""EXL2: inputs in order of importance, in groups of falling width, under quantized scales.

    value = (code - 2^(width - 1)) * ((nibble + 1)^2 * (largest scale of the group / 256))

Each output's codes are one stream of bits that runs down its column of `q_weight`.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qref.errors import QrefError
from qref.formats.layers import Layer, LayerFormat, int8_group_of
from qref.formats.options import option
from qref.formats.parts import Part, transposed
from qref.formats.terms import Terms
from qref.integers import ceil_div, round_up
from qref.numerics import FLOAT16, FLOAT32, Array, bits_of, cast

OUTPUT_PADDING = 32
_MOST_RUNS = 64
_RUN = "[234568]b[1-9][0-9]{0,5}"


class Run(NamedTuple):
    """Neighbouring groups of one width and size."""

    bits: int
    group_size: int
    groups: int


class Place(NamedTuple):
    """Where the code at a stored position lies in its output's stream."""

    group: Array
    width: Array
    first_bit: Array


@dataclass(frozen=True, kw_only=True, repr=False)
class Exl2(LayerFormat):
    family = "exl2"
    page = "exl2"

    # "3b64x2_2b32" is two groups of 64 inputs at 3 bits, then groups of 32 at 2 bits to the end.
    mix: str = option(
        "{}", f"(?:{_RUN}x[1-9][0-9]{{0,5}}_)*{_RUN}",
        described="<bits>b<size>x<groups>_..._<bits>b<size>",
    )  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.runs) > _MOST_RUNS:
            raise QrefError(f"{len(self.runs)} runs of groups are past the limit of {_MOST_RUNS}")
        for bits, size, _ in self.runs:
            if size * bits % 32:
                raise QrefError(f"a group of {size} inputs at {bits} bits fills no whole words")

    @classmethod
    def from_runs(cls, runs: Iterable[Run]) -> "Exl2":
        *closed, last = runs
        words = [f"{bits}b{size}x{groups}" for bits, size, groups in closed]
        return cls(mix="_".join([*words, f"{last.bits}b{last.group_size}"]))

    @classmethod
    def from_setting(cls, setting: str, inputs: int) -> "Exl2":
        """What ExLlamaV2 makes of "0.05:3b_64g/0.95:2b_64g s4": shares of the inputs, in turn."""
        word = r"([0-9]*\.?[0-9]+):([234568])b_([1-9][0-9]{0,5})g"
        if not isinstance(setting, str) or not re.fullmatch(f"{word}(/{word})*( s4)?", setting):
            raise QrefError(f"an EXL2 setting is like '0.1:3b_64g/0.9:2b_64g s4', not {setting!r}")
        found = re.findall(word, setting)
        shares = [(float(share), int(bits), int(size)) for share, bits, size in found]
        if not math.isclose(sum(share for share, _, _ in shares), 1):
            raise QrefError(f"the shares of {setting!r} do not add up to 1")
        if not isinstance(inputs, int) or not 0 < inputs < 2**31:
            raise QrefError(f"an EXL2 setting needs from 1 to 2^31 - 1 inputs, not {inputs!r}")
        runs, left = [], inputs
        for share, bits, size in shares:
            if (groups := math.ceil(min(inputs * share, left) / size)) > 0:
                runs.append(Run(bits, size, groups))
                left -= groups * size
        return cls.from_runs(runs)

    @cached_property
    def runs(self) -> tuple[Run, ...]:
        """The last has 0 groups, which stands for as many as it takes."""
        found = re.findall("([0-9])b([0-9]+)x?([0-9]*)", self.mix)
        return tuple(Run(int(bits), int(size), int(groups or 0)) for bits, size, groups in found)

    @property
    def multiples(self) -> tuple[int, int]:
        return 1, 16

    @property
    def int8_group(self) -> int | None:
        return int8_group_of(math.gcd(*(run.group_size for run in self.runs)))

    def place(self, position: Array | int) -> Place:
        bits, sizes, groups = np.array(self.runs).T
        inputs_before, groups_before, bits_before = (
            np.cumsum(counts) - counts for counts in (groups * sizes, groups, groups * sizes * bits)
        )
        run = np.searchsorted(inputs_before, position, side="right") - 1
        within = position - inputs_before[run]
        group = groups_before[run] + within // sizes[run]
        return Place(group, bits[run], bits_before[run] + within * bits[run])

    def group_count(self, inputs: int) -> int:
        return int(self.place(inputs - 1).group) + 1 if inputs else 0

    def stream_bits(self, inputs: int) -> int:
        """The length of each output's stream of codes."""
        return int(self.place(inputs).first_bit)

    def group_starts(self, inputs: int) -> Array:
        """The stored position at which each group begins."""
        return np.flatnonzero(np.diff(self.place(np.arange(inputs)).group, prepend=-1))

    def group_table(self, inputs: int) -> Array:
        """What `q_groups` holds."""
        _, widths, first_bits = self.place(self.group_starts(inputs))
        return np.stack([widths, first_bits // 32], axis=1).reshape(-1).astype(np.int16)

    def parts(self, outputs: int, inputs: int) -> tuple[Part, ...]:
        outputs, groups = round_up(outputs, OUTPUT_PADDING), self.group_count(inputs)
        words = ceil_div(self.stream_bits(inputs), 32)
        codes = _MixedStream(
            "q_weight", "int32", (words, outputs), "a stream of codes for each output",
            holds="codes", axis=0, extent=(outputs, inputs), format=self,
        )  # fmt: skip
        scales = Part(
            "q_scale", "int32", (groups, outputs // 8), "a stream of scale nibbles for each group",
            holds="scales", bits=4, extent=(outputs, groups), place=transposed,
        )  # fmt: skip
        largest = Part(
            "q_scale_max", "float16", (groups,), "the scale that nibble 15 stands for",
            holds="largest_scales", is_scale=True,
        )  # fmt: skip
        table = Part(
            "q_groups", "int16", (2 * groups,), "each group's width and first row of `q_weight`",
            holds="groups", example=lambda random: self.group_table(inputs),
        )  # fmt: skip
        positions = Part(
            "q_invperm", "int32", (inputs,), "the position at which each input is stored",
            holds="positions", example=lambda random: random.permutations(inputs),
        )  # fmt: skip
        return codes, scales, largest, table, positions

    def decode(self, w: Layer, n: Array, k: Array) -> Terms:
        position = w.read("positions", k)
        _, width, first_bit = self.place(position)
        codes = w.read_bits("codes", (first_bit, n), width)
        return Terms(codes, self.scale(w, n, position), zeros=2 ** (width - 1))

    def scale(self, w: Layer, n: Array, position: Array) -> Array:
        group = self.place(position).group
        return scale_of(w.read("scales", n, group), w.read("largest_scales", group))

    def order(self, w: Layer) -> Array:
        return np.argsort(w.parts["q_invperm"])

    def check(self, w: Layer) -> None:
        inputs = w.shape[1]
        if not np.array_equal(np.sort(w.parts["q_invperm"]), np.arange(inputs)):
            raise QrefError(f"q_invperm is not a permutation of the {inputs} inputs")
        if not np.array_equal(w.parts["q_groups"], self.group_table(inputs)):
            raise QrefError(f"q_groups does not list the groups of {self} for {inputs} inputs")


def scale_of(nibbles: Array, largest: Array) -> Array:
    """float16, rounded twice. From 5 bits up the first step is often subnormal and loses bits."""
    step = cast(cast(largest, FLOAT32) / 256, FLOAT16)
    return cast(((nibbles + 1) ** 2).astype(np.float32) * cast(step, FLOAT32), FLOAT16)


def bits_per_weight(setting: str, outputs: int, inputs: int) -> float:
    """The figure that ExLlamaV2 prints for a setting: every part, but no padding."""
    format = Exl2.from_setting(setting, inputs)
    if not isinstance(outputs, int) or outputs < 1:
        raise QrefError(f"an EXL2 setting needs a positive number of outputs, not {outputs!r}")
    q_weight, q_invperm = outputs * format.stream_bits(inputs), 32 * inputs
    per_group = 4 * outputs + 16 + 32  # q_scale, q_scale_max and q_groups
    return (q_weight + q_invperm + format.group_count(inputs) * per_group) / (outputs * inputs)


@dataclass(frozen=True)
class _MixedStream(Part):
    """`q_weight`. Its numbers are [N, K] codes in stored order, each as wide as its group says."""

    _: KW_ONLY
    format: Exl2

    def unpack(self, stored: Array) -> Array:
        codes = np.empty(self.numbers_shape, np.uint8)
        outputs, inputs = map(np.arange, codes.shape)
        _, widths, first_bits = self.format.place(inputs)
        for position in inputs:
            codes[:, position] = self.read_bits(
                stored, (first_bits[position], outputs), widths[position]
            )
        return codes

    def pack(self, numbers: Array) -> Array:
        self._check_fit(numbers)
        _, widths, first_bits = self.format.place(np.arange(numbers.shape[1]))
        stored = np.zeros(self.shape, np.int32)
        for position, codes in enumerate(numbers.T):
            width, first = int(widths[position]), int(first_bits[position])
            if np.any(codes.astype(np.int32) >> width):
                raise QrefError(f"codes of {width} bits must lie between 0 and {2**width - 1}")
            word, shift = divmod(first, 32)
            bits_of(stored)[word] |= codes.astype(np.uint32) << shift
            if shift + width > 32:
                bits_of(stored)[word + 1] |= codes.astype(np.uint32) >> (32 - shift)
        return stored


LISTED = (
    Exl2(mix="4b128"),
    Exl2(mix="3b64x1_2b16"),
    Exl2(mix="8b32x1_6b32x1_5b64x1_4b32x1_3b32x2_2b64"),
)
