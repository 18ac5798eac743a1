"""Worked examples: a page's own formula, run on fixed bytes with the numbers put in."""

import ast
import copy
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from qref.conformance.inputs.row_weights import as_tensor, field_bits
from qref.conformance.provenance.layers import Piece
from qref.conformance.wording import hexadecimal, number
from qref.errors import QrefError
from qref.formats import LayerFormat, PlainFormat, QTensor, RowFormat
from qref.numerics import FLOAT32, Array, bits_of
from qref.ops.dequantize import dequantize
from qref.teach.pages.formula import Formula, Scope, Stored, Watcher
from qref.teach.pages.markdown import fenced
from qref.teach.samples import sample_block, sample_layer
from qref.teach.text import aligned
from qref.wording import span

_LINE_WIDTH = 96
_MOST_ROUNDS = 3  # of a loop, before its middle is left out

# Late enough to be past the first group, run of bytes and word, where wrong decoders agree.
_LAYER_SHAPE, _OUTPUT, _INPUT = (16, 256), 13, 165


def show(**arrays: Any) -> None:
    """Print numbers, and floats with their bits too. The examples of the operations call it."""
    for name, array in arrays.items():
        values = np.ravel(array)
        numbers, bits = list(map(number, values)), list(map(hexadecimal, values))
        if values.dtype.kind == "i":
            print(name, "=", *numbers)
        elif len(values) == 1:
            print(f"{name} = {numbers[0]} ({bits[0]})")
        else:
            print(*aligned([[f"{name} =", *numbers], ["", *bits]]), sep="\n")


def block_example(formula: Formula) -> str:
    """A whole block in hexadecimal, one element step by step, and a checksum of them all."""
    format = formula.format
    assert isinstance(format, RowFormat)
    block = sample_block(format)
    w = as_tensor(format, block[None])
    if isinstance(format, PlainFormat):
        steps = _Steps(formula)
        results = _results(w, (0, 0), formula.of_block(block, steps)())
        x = hexadecimal(block.view(f"u{len(block)}")[0])
        opening = f"The bytes `{block.tobytes().hex(' ')}` are `x` = `{x}`:"
        return "\n\n".join([opening, fenced(steps.lines()), results])

    values, steps = dequantize(w, FLOAT32)[0], _Steps(formula)
    start = 5 * format.block_size // 8 + 5  # late in the block, as `_INPUT` is in a row
    i = start + int(np.flatnonzero(values[start:])[0])
    results = _results(w, (0, i), formula.of_block(block, steps)(i=i))
    (record,) = format.parse(block[None])
    header = ", after its row's header" * bool(format.header)
    return "\n\n".join([
        f"A block of random codes{header}, as hexadecimal bytes in the order of the file:",
        fenced(aligned(list(_dump(format, block)))),
        f"Element `i` = {i} reads these numbers:",
        fenced(steps.reads(lambda piece: record[piece.part.name][piece.word or 0])),
        "The arithmetic is then:",
        fenced(steps.lines()),
        f"{results}\nThe block starts with {', '.join(map(number, values[:4]))}.\n"
        f"Its {len(values)} values, as float32 bytes, have the CRC-32 "
        f"`0x{zlib.crc32(values.tobytes()):08x}`.",
    ])  # fmt: skip


def layer_example(formula: Formula) -> str:
    """The words that one element of a matrix reads, and that element step by step."""
    format, steps = formula.format, _Steps(formula)
    assert isinstance(format, LayerFormat)
    w = sample_layer(format, _LAYER_SHAPE, shuffled=True)
    k = _INPUT + int(np.flatnonzero(dequantize(w, FLOAT32)[_OUTPUT, _INPUT:])[0])
    results = _results(w, (_OUTPUT, k), formula.of_layer(w, FLOAT32, steps)(n=_OUTPUT, k=k))
    return "\n\n".join([
        f"In `{format}` with N = {w.shape[0]} and K = {w.shape[1]}, the element at "
        f"`n` = {_OUTPUT} and `k` = {k} reads:",
        fenced(steps.reads(lambda piece: w.parts[piece.part.name][piece.word])),
        "The arithmetic for a float32 result is then:",
        fenced(steps.lines()),
        results,
    ])  # fmt: skip


def _dump(format: RowFormat, block: Array) -> Iterator[tuple[str, str, str]]:
    for field, bits in field_bits(format):
        first, stop = bits.min() // 8, bits.max() // 8 + 1
        for start in range(first, stop, 16):
            line = range(start, min(start + 16, stop))
            yield span(line), field.name * int(start == first), block[line].tobytes().hex(" ")


def _results(w: QTensor, at: tuple[int, int], value: Any) -> str:
    """The reference's bits in each type, once the page is seen to agree."""
    results = {dtype: dequantize(w, dtype)[at] for dtype in w.format.output_dtypes}
    dtype, expected = next(iter(results.items()))
    if np.asarray(value).astype(dtype).tobytes() != expected.tobytes():
        raise QrefError(f"the formula of {w.format} gives {value}, but its decoder {expected}")
    bits = ", ".join(f"`{hexadecimal(result)}` in {dtype}" for dtype, result in results.items())
    return f"The result is {bits}."


class _Steps(Watcher):
    """Writes each assignment with the places that it reads, with what they hold, and its result."""

    def __init__(self, formula: Formula) -> None:
        self.source = formula.source
        self.words: dict[str, Piece] = {}
        self.steps: list[tuple[ast.Assign, list[str]]] = []

    def read(self, piece: Piece) -> None:
        word = piece._replace(bits=range(piece.part.word_bits))
        self.words[str(word)] = word

    def before(self, step: ast.Assign, scope: Scope) -> None:
        places = _Numbers(self.source, scope, reading=False)
        contents = _Numbers(self.source, scope, reading=True)
        stages = [places.written(step.value), contents.written(step.value)]
        self.steps.append((step, stages + contents.last_step(step.value)))

    def after(self, step: ast.Assign, scope: Scope) -> None:
        self.steps[-1][1].append(_written(scope.evaluate(step.targets[0])))

    def reads(self, stored: Callable[[Piece], Array]) -> list[str]:
        """Floats with their value, and integers with their bits from the highest down."""
        rows = []
        for name, word in self.words.items():
            held = np.asarray(stored(word))
            binary = f"{int(bits_of(held)):0{10 * held.itemsize - 1}_b}".replace("_", " ")
            meaning = binary if held.dtype.kind in "iu" else number(held)
            rows.append((name, hexadecimal(held), meaning))
        return aligned(rows)

    def lines(self) -> list[str]:
        rounds, seen = Counter(step for step, _ in self.steps), Counter[ast.Assign]()
        width = max(len(_bare(step.targets[0])) for step in rounds)
        lines = []
        for step, stages in self.steps:
            seen[step] += 1
            if _MOST_ROUNDS <= seen[step] < rounds[step]:
                lines += ["..."] * (seen[step] == _MOST_ROUNDS)
                continue
            lines.append(_bare(step.targets[0]).ljust(width))
            for stage in dict.fromkeys(stages):
                if len(lines[-1]) + len(stage) > _LINE_WIDTH and "=" in lines[-1]:
                    lines.append(" " * width)
                lines[-1] += f" = {stage}"
        return lines


class _Numbers(ast.NodeTransformer):
    """Puts in the values of names and indices, and if `reading`, those of stored bits too."""

    def __init__(self, source: str, scope: Scope, reading: bool) -> None:
        self.source, self.scope, self.reading = source, scope, reading

    def written(self, node: ast.expr) -> str:
        changed = self.visit(copy.deepcopy(node))
        return changed.id.strip("()") if isinstance(changed, ast.Name) else _bare(changed)

    def last_step(self, node: ast.expr) -> list[str]:
        """Arithmetic on floats with both operands worked out, since each of them was rounded."""
        if not (isinstance(node, ast.BinOp) and isinstance(self._value(node), np.floating)):
            return []
        return [_bare(ast.BinOp(self._number(node.left), node.op, self._number(node.right)))]

    def _value(self, node: ast.expr) -> Any:
        return self.scope.evaluate(node)

    def _number(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Slice):
            return node
        if isinstance(node, ast.Tuple):
            return ast.Tuple([self._number(each) for each in node.elts])
        text = _written(self._value(node))
        return ast.Name(f"({text})" if text.startswith("-") else text)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Name(ast.get_source_segment(self.source, node) or "")  # hexadecimal stays so

    def visit_Name(self, node: ast.Name) -> ast.expr:
        value = self._value(node)
        is_stored = node.id in self.scope.single and not self.reading
        is_number = isinstance(value, int | float | np.number | str)
        return self._number(node) if is_number and not is_stored else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self.visit(node.body if self._value(node.test) else node.orelse)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if self.reading and not isinstance(self._value(node), Stored):
            return self._number(node)
        return ast.Subscript(self.visit(node.value), self._number(node.slice))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) not in ("bits", "stream"):
            return self.generic_visit(node)
        if self.reading:
            return self._number(node)
        return ast.Call(
            node.func, [self.visit(node.args[0]), *map(self._number, node.args[1:])], []
        )


def _bare(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text[1:-1] if isinstance(node, ast.Tuple) else text


def _written(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_written, value))
    return f'"{value}"' if isinstance(value, str) else str(value)
