"""An element's working: the steps from its bits to its value, read back from a recording."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from qref.conformance.provenance.layers import Piece
from qref.conformance.wording import hexadecimal
from qref.numerics import FLOAT16, FLOAT32, Array, cast, unify_nans
from qref.teach.decoder_trace.recording import Place, Recording, identities, varies
from qref.teach.decoder_trace.specimen import Source, Specimen, is_whole
from qref.teach.diagram import Read
from qref.teach.text import written
from qref.wording import listed

# A rotation adds up dozens of like terms. Past this many steps, one of each like pair is shown.
_MOST_STEPS = 24


class Step(NamedTuple):
    """name = formula = numbers = value. `pieces` are the stored bits that it takes directly."""

    name: str
    formula: str
    numbers: str
    value: str
    dtype: str = ""  # what an operation rounds to
    pieces: Sequence[Piece] = ()


class Working(NamedTuple):
    """`reads` are all the stored bits that feed the value, each with the term that it goes into."""

    row: int
    column: int
    value: Array
    steps: list[Step]
    reads: list[Read]

    @property
    def pieces(self) -> list[Piece]:
        return list({str(read.piece): read.piece for read in self.reads}.values())


class _Node(NamedTuple):
    """A number, and the operation that made it. Without operands it is stored, or a constant.

    `key` is its identity over all runs. With an operand and no `symbol`, it is a rounding.
    """

    place: Place
    value: Array
    key: bytes
    is_constant: bool
    symbol: str = ""
    operands: tuple["_Node", ...] = ()
    dtype: str = ""

    def stored(self, names: Mapping[bytes, str], term: str = "") -> Iterator[tuple[Place, str]]:
        """Each stored number that it is made from, and the nearest named term that takes it in."""
        term = names.get(self.key, term)
        if not self.operands and not self.is_constant:
            yield self.place, term
        for operand in self.operands:
            yield from operand.stored(names, term)

    @property
    def size(self) -> int:
        return 1 + sum(operand.size for operand in self.operands)


class _Tracer:
    """Follows a number back through a recording."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._results = [_columns(operation.result) for operation in recording.operations]
        self._traced: dict[Place, _Node] = {}

    @cached_property
    def _rounded_results(self) -> list[dict[bytes, int]]:
        return [_columns(cast(each.result, FLOAT16)) for each in self._recording.operations]

    def node(self, place: Place) -> _Node:
        if place not in self._traced:
            self._traced[place] = self._trace(place)
        return self._traced[place]

    def _trace(self, place: Place) -> _Node:
        runs = self._recording.at(place)
        [key] = identities(runs)
        node = _Node(place, runs[0], key, is_constant=not varies(runs))
        if node.is_constant:
            return node
        earlier = range(len(self._results))[: place.operation]
        for index in reversed(earlier):
            if key in self._results[index]:
                return self._made(index, self._results[index][key], node)
        for index in reversed(earlier):  # a cast is not recorded, so look for its result too
            if key in self._rounded_results[index]:
                made = self._made(index, self._rounded_results[index][key], node)
                return node._replace(operands=(made,), dtype=str(FLOAT16))
        return node

    def _made(self, index: int, column: int, node: _Node) -> _Node:
        symbol, operands, result = self._recording.operations[index]
        made = tuple(self.node(Place(index, each, column)) for each in range(len(operands)))
        runs = result.reshape(len(result), -1)[:, column]
        [key] = identities(runs)
        same = (operand for operand in made if operand.key == key)  # as after multiplying by 1
        return next(same, _Node(node.place, runs[0], key, False, symbol, made, str(result.dtype)))


def _columns(numbers: Array) -> dict[bytes, int]:
    return {key: column for column, key in enumerate(identities(numbers))}


def workings(specimen: Specimen, elements: Sequence[int]) -> list[Working]:
    """Those of some of a specimen's elements."""
    recording, tracer = specimen.recording, _Tracer(specimen.recording)
    names = {key: name for name, term in recording.terms.items() for key in identities(term)}
    roots = {element: tracer.node(Place(None, 0, element)) for element in elements}
    terms = {element: dict(root.stored(names)) for element, root in roots.items()}
    # Finding sources takes many runs of the decoder, so all are asked for at once.
    stored = [(element, place) for element in roots for place in terms[element]]
    sources = dict(zip(stored, specimen.sources(stored), strict=True))
    found = []
    for element, root in roots.items():
        position, value = specimen.positions[element], recording.values[0, element]
        if value.dtype.kind not in "iu":
            value = unify_nans(cast(np.array(value), FLOAT32))
        own = {place: sources[element, place] for place in terms[element]}
        steps = _Writer(specimen, own, names, root.size > _MOST_STEPS).all(root, value)
        reads = [
            Read(position, piece, term)
            for place, term in terms[element].items()
            for piece in own[place].pieces
        ]
        found.append(_with_indices(Working(*position, value, steps, reads), specimen, element))
    return found


def _with_indices(working: Working, specimen: Specimen, element: int) -> Working:
    """An index, such as GPTQ's `g_idx`, takes no part in the arithmetic but picks its operands."""
    known = set(map(str, working.pieces))
    indices = [p for p in specimen.read_for(element) if p.part.example and str(p) not in known]
    steps = [
        Step(str(piece), "says where to look", "", written(specimen.contents(piece)), "", [piece])
        for piece in reversed(indices)
    ]
    reads = [Read((working.row, working.column), piece, "") for piece in indices]
    return working._replace(steps=steps + working.steps, reads=working.reads + reads)


class _Writer:
    """Turns one element's tree of numbers into steps, each after those that it needs."""

    def __init__(
        self,
        specimen: Specimen,
        sources: dict[Place, Source],
        names: dict[bytes, str],
        is_long: bool,
    ) -> None:
        self._specimen, self._sources, self._names = specimen, sources, names
        self._is_long = is_long
        self._steps: list[Step] = []
        self._spare_names = (f"t{index}" for index in count(1))

    def all(self, root: _Node, value: Array) -> list[Step]:
        # The last operation's result may yet be narrowed, or be a zero that takes a stored sign.
        if written(root.value) == written(value):
            self._write(root, "value")
            return self._steps
        how = "with the stored sign" if root.value == 0 else "rounded to float32"
        name = self._write(root, next(self._spare_names))
        self._steps.append(Step("value", f"{name} {how}", "", written(value)))
        return self._steps

    def _write(self, node: _Node, name: str = "") -> str:
        """Add the steps that make a number, and return what it is called."""
        if node.is_constant and not name:
            return written(node.value)
        name = name or self._names.get(node.key, "")
        if not node.operands:
            return self._stored(node, name)
        first, *rest = node.operands
        operands = [self._write(first)]
        for other in rest:
            if self._is_long and node.symbol in "+−" and other.size == first.size:
                operands.append(next(self._spare_names))
                alike = f"as {operands[0]}, from other codes"
                self._steps.append(Step(operands[1], alike, "", written(other.value)))
            else:
                operands.append(self._write(other))
        name = name or next(self._spare_names)
        if node.symbol:
            values = [written(each.value) for each in node.operands]
            formula = _applied(node.symbol, operands)
            numbers = _applied(node.symbol, values) if rest else ""  # a negation needs none
        else:
            formula, numbers = f"{operands[0]} rounded to {node.dtype}", ""
        self._steps.append(Step(name, formula, numbers, written(node.value), node.dtype))
        return name

    def _stored(self, node: _Node, name: str) -> str:
        source, value = self._sources.get(node.place, Source([])), written(node.value)
        labels = [str(piece) for piece in source.pieces]
        contents = [self._specimen.contents(piece) for piece in source.pieces]
        if source.weights is None:
            known = [f"{a} ({written(b)})" for a, b in zip(labels, contents, strict=True)]
            known += [f"a whole tile of {part}" for part in source.whole_parts]
            formula, numbers = f"decoded from {listed(known, limit=_MOST_STEPS)}", ""
        elif source.weights == [1] and not source.constant:
            piece, word = source.pieces[0], contents[0]
            formula = labels[0]
            numbers = hexadecimal(word) if is_whole(piece) else f"0b{int(word):0{len(piece.bits)}b}"
            if is_whole(piece) and name in ("", formula):
                name, formula = formula, piece.part.dtype
        else:
            formula, numbers = _sum(source, labels), _sum(source, list(map(written, contents)))
        name = name or next(self._spare_names)
        self._steps.append(Step(name, formula, numbers, value, "", source.pieces))
        return name


def _applied(symbol: str, operands: Sequence[str]) -> str:
    *first, last = operands
    last = f"({last})" if last.startswith("-") else last
    return f"{first[0]} {symbol} {last}" if first else f"{symbol}{last}"


def _sum(source: Source, terms: Sequence[str]) -> str:
    """As in "low + 16 × high − 32"."""
    assert source.weights is not None
    signed = [
        (weight, term if abs(weight) == 1 else f"{abs(weight):.10g} × {term}")
        for weight, term in zip(source.weights, terms, strict=True)
    ]
    signed += [(source.constant, f"{abs(source.constant):.10g}")] * bool(source.constant)
    signed.sort(key=lambda each: each[0] < 0)
    text = " ".join(f"{'−' if weight < 0 else '+'} {term}" for weight, term in signed)
    return text.removeprefix("+ ")
