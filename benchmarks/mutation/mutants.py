"""Mechanical changes to the reference's source, and switching one on in a running process."""

import ast
import copy
import gc
import random
import sys
from collections import Counter
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

import qref
from qref.formats import all_formats

ROOT = Path(qref.__file__).parent
_INCLUDED = (
    "formats/**/*.py ops/*.py numerics/*.py config/frequencies.py config/axes.py "
    "encoders/caches.py encoders/ik.py encoders/plain.py encoders/layers/*.py "
    "encoders/ggml/fp4.py encoders/ggml/one_pass.py encoders/ggml/packing.py encoders/ggml/q4_0.py"
)
# These name, check or convert things, and compute no operation's answer.
_LEFT_OUT = (
    "__init__ registry options tensor selection bank repacking formats/packing "
    "calibrated probe dtypes"
)
FILES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in _INCLUDED.split()
    for path in ROOT.glob(pattern)
    if not any(path.match(f"{name}.py") for name in _LEFT_OUT.split())
)
# Nor do these functions, some of which only declare a format when it is imported.
_NOT_ARITHMETIC = (
    *("__post_init__", "bits_per_weight", "fitted", "multiples", "sizes", "_place"),
    *("softmax_factor", "from_setting", "from_runs", "_plain", "_fp8", "_exl2", "_exl3"),
)
# ExLlama's packers serve only the calibrated encoders.
_PACKERS = ("pack", "unpack", "to_tiles", "from_tiles", "_used_bits", "new_bits")

_OPERATORS = {
    ast.LShift: ("shift", ast.RShift),
    ast.RShift: ("shift", ast.LShift),
    ast.BitAnd: ("mask", ast.BitOr),
    ast.BitOr: ("mask", ast.BitAnd),
    ast.BitXor: ("mask", ast.BitOr),
    ast.Add: ("sign", ast.Sub),
    ast.Sub: ("sign", ast.Add),
    ast.Mult: ("operator", ast.Add),
    ast.Div: ("operator", ast.Mult),
    ast.FloorDiv: ("operator", ast.Mod),
    ast.Mod: ("operator", ast.FloorDiv),
}
_COMPARISONS = {ast.Lt: ast.LtE, ast.Gt: ast.GtE, ast.Eq: ast.NotEq}
_COMPARISONS |= {new: old for old, new in _COMPARISONS.items()}
_ROUNDINGS = ("rounded", "step", "unify_nans", "clamp", "np.abs", "np.rint", "np.clip")


class Mutant(NamedTuple):
    label: str  # the file, the function, and the line with «old → new» in it
    kind: str
    file: str
    source: bytes
    lines: range  # those of the statement
    constant: str | None  # the name that it sets, if it stands outside every function


def _changes(node, parent):
    """(kind, the new expression) for each way to get `node` wrong."""

    def having(**fields):
        changed = copy.copy(node)
        vars(changed).update(fields)
        return changed

    match node:
        case ast.BinOp(left, operator, right):
            if type(operator) in _OPERATORS:
                kind, other = _OPERATORS[type(operator)]
                yield kind, having(op=other())
            yield "dropped term", right if isinstance(left, ast.Constant) else left
        case ast.UnaryOp(ast.USub() | ast.Invert(), operand):
            yield "sign", operand
        case ast.Compare(_, [first, *others]) if type(first) in _COMPARISONS:
            yield "comparison", having(ops=[_COMPARISONS[type(first)](), *others])
        case ast.Call(function, [first, *_]) if ast.unparse(function) in _ROUNDINGS:
            yield "dropped term", first
        case ast.Constant(float(value)):
            yield "constant", ast.Constant(value * 1.0625 if value else 1.0)
        case ast.Constant(int(value)) if not isinstance(value, bool):
            kind = _OPERATORS.get(type(getattr(parent, "op", None)), [""])[0]
            if kind == "mask" and value:
                yield kind, ast.Constant(value & value - 1)
            elif isinstance(parent, ast.Subscript | ast.Slice | ast.Tuple):
                yield "index", ast.Constant(value + 1)
            else:
                yield kind if kind == "shift" else "constant", ast.Constant(value + 1)


def _is_refusal(node):
    return isinstance(node, ast.Raise | ast.Assert) or (
        isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise)
    )


def _is_free_axis(node, parent):
    """NumPy takes any negative size for -1."""
    is_reshape = isinstance(parent, ast.Call) and getattr(parent.func, "attr", "") == "reshape"
    return is_reshape and isinstance(node, ast.UnaryOp)


def _sites(node, parent=None, statement=None, function=""):
    """(expression, parent, statement, function), but for checks of input and for annotations."""
    name = node.name if isinstance(node, ast.FunctionDef) else ""
    if _is_refusal(node) or name in _NOT_ARITHMETIC or "check" in name:
        return
    if isinstance(node, ast.JoinedStr | ast.arguments) or _is_free_axis(node, parent):
        return
    statement = node if isinstance(node, ast.stmt) else statement
    function = function or name or "lambda" * isinstance(node, ast.Lambda)
    if isinstance(node, ast.expr):
        yield node, parent, statement, function
    for field, value in ast.iter_fields(node):
        if field not in ("annotation", "returns", "decorator_list"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _sites(child, node, statement, function)


def mutants_of(file):
    source = (ROOT / file).read_bytes()
    lines, tree, seen = source.splitlines(keepends=True), ast.parse(source), Counter()
    for node, parent, statement, function in _sites(tree):
        if file.startswith("formats/exl") and function in _PACKERS:
            continue
        constant = None if function else _constant_set_by(statement, tree)
        for kind, new in _changes(node, parent) if function or constant else ():
            head, tail = b"".join(lines[: node.lineno - 1]), b"".join(lines[node.end_lineno :])
            before = lines[node.lineno - 1][: node.col_offset]
            after = lines[node.end_lineno - 1][node.end_col_offset :]
            old, new = ast.unparse(node), ast.unparse(new)
            # The dead branch keeps a closure's variables, and the breaks keep the line numbers.
            breaks = "\n" * (node.end_lineno - node.lineno)
            text = head + before + f"(({new}) if 1 else ({old}){breaks})".encode() + after + tail
            line = f"{before.decode()}«{old} → {new}»{after.decode()}".partition("  #")[0].strip()
            label = f"{file} {function or constant}: {line}"
            seen[label] += 1
            label += f" ({seen[label]})" * (seen[label] > 1)
            last = node.end_lineno if hasattr(statement, "body") else statement.end_lineno
            yield Mutant(label, kind, file, text, range(statement.lineno, last + 1), constant)


def _constant_set_by(statement, tree):
    """Numbers and tables count. A format's declaration does not: a wrong size is only refused."""
    match statement:
        case ast.Assign([ast.Name(name)], value) if statement in tree.body:
            called = [ast.unparse(n.func) for n in ast.walk(value) if isinstance(n, ast.Call)]
            if all(each.startswith(("np.", "single", "Decimal")) for each in called):
                return None if "SLICE" in name else name
    return None


def sample(seed, count, files=FILES):
    """A file's share goes by the root of its number of mutants, so that small files count too."""
    keyed = []
    for file in files:
        mutants = list(mutants_of(file))
        for mutant in mutants:  # by its label, so that an edit elsewhere leaves the sample alone
            chance = random.Random(f"{seed} {mutant.label}")
            keyed.append((chance.expovariate(len(mutants) ** -0.5), mutant))
    return [mutant for _, mutant in sorted(keyed, key=lambda pair: pair[0])[:count]], len(keyed)


def _modules():
    return [module for name, module in sys.modules.items() if name.startswith("qref.")]


class Process:
    """What this process has loaded of the reference: its functions, and what they remember."""

    def __init__(self):
        self.functions = [each for each in gc.get_objects() if type(each) is FunctionType]
        computing = {str(ROOT / file) for file in (*FILES, "arguments/rope.py")}
        self.caches = [
            value
            for module in _modules()
            if module.__file__ in computing
            for value in vars(module).values()
            if hasattr(value, "cache_clear") and value.__module__ == module.__name__
        ]
        self.properties = [
            (format, name)
            for format in all_formats()
            for name in dir(type(format))
            if isinstance(getattr(type(format), name), cached_property)
        ]

    def forget(self):
        for cache in self.caches:
            cache.cache_clear()
        for format, name in self.properties:
            vars(format).pop(name, None)

    def patches(self, mutant):
        """(object, attribute, the right value, the wrong one) for all that `mutant` changes."""
        path = str(ROOT / mutant.file)
        if mutant.constant:
            name, line = mutant.constant, mutant.lines.start
            (own,) = (vars(module) for module in _modules() if module.__file__ == path)
            (value,) = (each.value for each in ast.parse(mutant.source).body if each.lineno == line)
            wrong = eval(ast.unparse(value), own)
            users = [module for module in _modules() if vars(module).get(name) is own[name]]
            return [(module, name, own[name], wrong) for module in users]
        codes = {_key(code): code for code in _codes(compile(mutant.source, path, "exec"))}
        return [
            (function, "__code__", code, codes[_key(code)])
            for function in self.functions
            if (code := function.__code__).co_filename == path
        ]

    def switch(self, patches, on):
        for owner, attribute, right, wrong in patches:
            setattr(owner, attribute, wrong if on else right)
        self.forget()


def _codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _key(code):
    return code.co_qualname, code.co_firstlineno
