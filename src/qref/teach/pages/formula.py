"""Running the lines under a format page's "Arithmetic", in the notation of spec/formats/README.md.

A run can be watched. Worked examples and diagrams are what was seen, so they follow the page and
use its names. The formula shares no code with the reference's decoder, and tests compare the two.
"""

import ast
import copy
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from qref.conformance.provenance.layers import Piece
from qref.errors import QrefError
from qref.formats import Format, LayerFormat, PlainFormat, QTensor, RowFormat
from qref.formats.options import options_of
from qref.formats.parts import Part
from qref.numerics import Array, cast
from qref.numerics.dtypes import DType
from qref.teach.layout import as_parts, fields_of

_ALL = slice(None)


class Watcher:
    """Is told of each assignment and each read of stored bits. This one does nothing."""

    def before(self, step: ast.Assign, scope: "Scope") -> None: ...

    def after(self, step: ast.Assign, scope: "Scope") -> None: ...

    def read(self, piece: Piece) -> None: ...


class _Bits(int):
    """An integer that remembers the stored bits that it is."""

    piece: Piece
    watcher: Watcher

    @staticmethod
    def of(value: int, piece: Piece, watcher: Watcher) -> "_Bits":
        watcher.read(piece)
        found = _Bits(value)
        found.piece, found.watcher = piece, watcher
        return found


class Stored:
    """A field or part, or a line of one. Its numbers are Python integers or float32."""

    def __init__(
        self, part: Part, array: Array, watcher: Watcher | None, line: tuple[Any, ...] = ()
    ) -> None:
        self.part, self.array, self.watcher, self.line = part, array, watcher, line
        self.word_bits = 8 * array.itemsize

    def __len__(self) -> int:
        return len(self.array[self.line])

    def __iter__(self) -> Iterator[Any]:
        yield from self.array[self.line].tolist()

    def __getitem__(self, index: Any) -> Any:
        at = self._at(index)
        if len(at) < self.array.ndim or _ALL in at:
            return Stored(self.part, self.array, self.watcher, at)
        number, is_integer = self.array.item(at), self.array.dtype.kind in "iu"
        value = number if is_integer else np.float32(number)
        if self.watcher:
            piece = Piece(self.part, at, range(self.word_bits))
            if is_integer:
                return _Bits.of(number, piece, self.watcher)
            self.watcher.read(piece)
        return value

    def _at(self, index: Any) -> tuple[Any, ...]:
        if _ALL in self.line:
            return tuple(index if axis == _ALL else axis for axis in self.line)
        return self.line + (index if isinstance(index, tuple) else (index,))

    def stream(self, first: int, count: int) -> int:
        found = done = 0
        while done < count:
            place, low = divmod(first + done, self.word_bits)
            width, at = min(count - done, self.word_bits - low), self._at(place)
            found |= (self.array.item(at) >> low & (1 << width) - 1) << done
            done += width
            if self.watcher:
                self.watcher.read(Piece(self.part, at, range(low, low + width)))
        return found


def _bits(x: int, first: int, count: int) -> int:
    value = x >> first & (1 << count) - 1
    if isinstance(x, _Bits):
        piece = x.piece._replace(bits=x.piece.bits[first : first + count])
        return _Bits.of(value, piece, x.watcher)
    return value


_FUNCTIONS = {
    "bits": _bits,
    "stream": Stored.stream,
    "popcount": int.bit_count,
    "rounded": lambda x, type: cast(cast(np.asarray(x), type), np.float32)[()],
    "float64": np.float64,
    "ldexp": lambda mantissa, exponent: np.float32(math.ldexp(mantissa, exponent)),
    "float16_from_bits": lambda x: np.float32(np.uint16(x).view(np.float16)),
    "infinity": math.inf,
    "NaN": math.nan,
}


class Scope(dict[str, Any]):
    """The names of one run. A field that is a single number is read each time that it is named."""

    def __init__(self, names: dict[str, Any], single: dict[str, Stored]) -> None:
        super().__init__(names)
        self.single = single

    def __missing__(self, name: str) -> Any:
        return self.single[name][()]

    def evaluate(self, node: ast.expr) -> Any:
        """A piece of a watched formula, as things stand."""
        return eval(ast.unparse(_Watching().visit(copy.deepcopy(node))), self)


class _Watching(ast.NodeTransformer):
    """Puts `_before(j)` and `_after(j)` around the `j`th assignment."""

    def __init__(self) -> None:
        self.steps: list[ast.Assign] = []

    def visit_Assign(self, node: ast.Assign) -> list[ast.AST]:
        j = len(self.steps)
        before, after = ast.parse(f"_before({j}); _after({j})").body
        self.steps.append(copy.deepcopy(node))
        return [before, self.generic_visit(node), after]

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        """A plus sign makes `_Bits` a plain integer, which NumPy does not widen a float32 for."""
        left, right = (ast.UnaryOp(ast.UAdd(), self.visit(x)) for x in (node.left, node.right))
        return ast.BinOp(left, node.op, right)


class Formula:
    """The arithmetic of `format`, as the text of its page in `folder` gives it."""

    def __init__(self, format: Format, page: str, folder: Path) -> None:
        self.format = format
        self.source, link = _lines_and_table(format, page)
        self._table = link and _table(folder / link)
        watching = _Watching()
        self._plain = compile(self.source, format.name, "exec")
        watched = ast.fix_missing_locations(watching.visit(ast.parse(self.source)))
        self._watched = compile(watched, format.name, "exec")
        self._steps = watching.steps

    def of_block(self, block: Array, watcher: Watcher | None = None) -> Callable[..., Any]:
        """uint8 [header and block] -> a function from `i=` to that element."""
        assert isinstance(self.format, RowFormat)
        if isinstance(self.format, PlainFormat):
            part = Part("x", f"uint{8 * len(block)}", (), "the stored bits", holds="x")
            x = Stored(part, block.view(part.dtype).reshape(()), watcher)
            names = {"ldexp": math.ldexp} if self.format.dtype == np.float64 else {}
            return self._runner(names, {"x": x}, watcher)
        (record,) = self.format.parse(block[None])
        single: dict[str, Stored] = {}
        arrays: dict[str, Stored] = {}
        for part in as_parts(fields_of(self.format)):
            stored = Stored(part, record[part.name].reshape(part.shape), watcher)
            (arrays if part.shape else single)[part.name] = stored
        if watcher:
            return self._runner(arrays, single, watcher)
        # With nobody to tell of each read, plain numbers and lists are much faster.
        numbers = {name: stored[()] for name, stored in single.items()}
        lists = {name: [stored[j] for j in range(len(stored))] for name, stored in arrays.items()}
        return self._runner(numbers | lists, {}, None)

    def of_layer(
        self, w: QTensor, dtype: DType, watcher: Watcher | None = None
    ) -> Callable[..., Any]:
        """A matrix -> a function from `n=` and `k=` to that element, before its cast to `dtype`."""
        assert isinstance(w.format, LayerFormat)
        names = {name: getattr(w.format, name) for name in options_of(w.format)}
        names |= {"width": names.pop("bits", None), "dtype": dtype.name}
        names |= {"N": w.shape[0], "K": w.shape[1]}
        for part in w.format.parts(*w.shape):
            names[part.name.replace(".", "_")] = Stored(part, w.parts[part.name], watcher)
        return self._runner(names, {}, watcher)

    def _runner(
        self, own: dict[str, Any], single: dict[str, Stored], watcher: Watcher | None
    ) -> Callable[..., Any]:
        names = {**_FUNCTIONS, "table": self._table, **own}

        def run(**position: int) -> Any:
            scope = Scope(names | position, single)
            if watcher:
                scope["_before"] = lambda j: watcher.before(self._steps[j], scope)
                scope["_after"] = lambda j: watcher.after(self._steps[j], scope)
            exec(self._watched if watcher else self._plain, scope)
            return scope["value"]

        return run


def _lines_and_table(format: Format, page: str) -> tuple[str, str | None]:
    """Where formats share a page, each one's lines start with a comment that names it."""
    name = format.family if isinstance(format, LayerFormat) else format.name
    is_alone = isinstance(format, RowFormat) and not format.shared_page
    comment = "" if is_alone else rf"# (?:\S+, )*{re.escape(name)}(?:, \S+)*\n"
    arithmetic = page.partition("\n## Arithmetic\n")[2]
    found = re.search(rf"```text\n{comment}(.*?)```", arithmetic, re.DOTALL)
    if not found:
        start = "" if is_alone else f", starting with the line '# {name}'"
        raise QrefError(f"give {name}'s formula in a ```text block under '## Arithmetic'{start}")
    links = re.findall(r"`table`\s+is\s+\[.*?\]\((.*?)\)", arithmetic[: found.start()])
    return found[1], links[-1] if links and "table[" in found[1] else None


def _table(path: Path) -> list[list[Any]]:
    """A number with a decimal point is a float32, and any other an integer."""
    lines = [line.split() for line in path.read_text("utf-8").splitlines()[1:]]
    return [[np.float32(word) if "." in word else int(word) for word in line] for line in lines]
