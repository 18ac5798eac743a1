"""Matrix multiplication: from a call's arguments to plain products, each on its rung."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from qref.arguments.matmul import MatmulPlan, plan_matmul
from qref.errors import UnsupportedError
from qref.launch import Device
from qref.launch.attention import own_tensor_core
from qref.launch.ladder import force_rung
from qref.numerics import BFLOAT16, FLOAT32, Array, TensorCore
from qref.numerics.dots import Arithmetic, find_arithmetic
from qref.numerics.probe import behaves_like
from qref_cuda.ops.matmul.ladder import Rung, ladder, rung_for
from qref_cuda.ops.matmul.operands import Operands, cut, read_bias, rows_per_slice
from qref_cuda.ops.matmul.packed import span_alignment, span_alignments
from qref_cuda.ops.matmul.transforms import Inner
from qref_cuda.ops.weights import place
from qref_cuda.runtime.call import Call, device


def matmul(
    x: Any,
    w: Any,
    *,
    bias: Any = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
    workspace: Any = None,
) -> Any:
    """See `qref.matmul` and `qref.backend.Backend`."""
    plan = plan_matmul(
        x, w, bias=bias, arithmetic=arithmetic, compute_dtype=compute_dtype, dtype=dtype
    )
    require_arithmetic(plan.arithmetic)
    return _multiply(plan, x, bias, out, stream, workspace)


def matmul_workspace(
    x: Any,
    w: Any,
    *,
    bias: Any = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> int:
    """How many bytes of `workspace` are enough for this call of `matmul`."""
    plan = plan_matmul(
        x, w, bias=bias, arithmetic=arithmetic, compute_dtype=compute_dtype, dtype=dtype
    )
    tokens, needs = plan.rows // max(plan.batch, 1), [0]
    for part in plan.parts if tokens else ():
        inner = Inner.of(plan, part)
        for alignment in span_alignments(inner.format):  # the weights may not be placed yet
            needs.append(_Step.of(inner, alignment, tokens, device()).scratch_bytes)
    return max(needs)


def native_arithmetic() -> str:
    """This GPU's tensor-core arithmetic, or "ieee" if a probe shows that the model is not its."""
    found = device()
    name = own_tensor_core(found)
    return name if _can_run(find_arithmetic(name), found) else "ieee"


def require_arithmetic(arithmetic: Arithmetic) -> None:
    """Refuse the tensor cores of another card."""
    if isinstance(arithmetic, TensorCore) and not _can_run(arithmetic, device()):
        raise UnsupportedError(f"{device().name} does not add up as {arithmetic} does")


class _Step(NamedTuple):
    """How one product runs: `tokens` at a time, with the transforms' scratch before the rung's."""

    inner: Inner
    rung: Rung
    tokens: int

    @classmethod
    def of(cls, inner: Inner, alignment: int, tokens: int, found: Device) -> "_Step":
        if inner.row_bytes:
            tokens = min(tokens, rows_per_slice(inner.row_bytes, 128))
        rung = rung_for(inner.plan, inner.format, alignment, tokens, inner.columns, found)
        return cls(inner, rung, tokens)

    @property
    def scratch_bytes(self) -> int:
        inner, rung, tokens = self
        own = rung.scratch_bytes(inner.plan, inner.format, tokens, inner.columns)
        return tokens * inner.row_bytes + own

    def run(self, call: Call, whole: Operands, scratch: int) -> None:
        inner, rung, tokens = self
        multiply = partial(rung.run, call, scratch=scratch + tokens * inner.row_bytes)
        for part in map(whole.with_tokens, cut(whole.out.rows, tokens)):
            inner.run(call, part, scratch, multiply)


def _multiply(plan: MatmulPlan, x: Any, bias: Any, out: Any, stream: Any, workspace: Any) -> Any:
    weights = [data for part in plan.parts for data in part.tensor.parts.values()]
    call = Call([x, bias, *weights], out, stream)
    steps = [
        (_Step.of(inner, span_alignment(operands), operands.out.rows, call.device), operands)
        for inner, operands in _products(call, plan, x, bias)
    ]
    scratch = call.scratch(max((step.scratch_bytes for step, _ in steps), default=0), workspace)
    for step, operands in steps:
        step.run(call, operands, scratch)
    return call.result()


def _products(call: Call, plan: MatmulPlan, x: Any, bias: Any) -> Iterator[tuple[Inner, Operands]]:
    activations = call.read(x, "x").matrix("x")
    bias_argument = read_bias(call, bias, "bias")
    weights = {part: place(call, part.tensor, plan.compute_dtype) for part in plan.parts}
    target = call.output(plan.shape, plan.dtype).matrix("out")
    for one in plan.products():
        inner, columns = Inner.of(plan, one.part), one.part.columns
        w = weights[one.part].matrix(one.weight_rows.start // len(columns), inner.columns)
        operands = Operands.of(plan, activations, w, target, bias_argument)
        yield inner, operands.with_tokens(one.rows).with_columns(range(inner.columns), columns)


@cache
def _can_run(model: TensorCore, found: Device) -> bool:
    """Whether each instruction that would serve `model` exists here and gives its bytes."""
    on_turing = model.step == 8 and BFLOAT16 not in model.operand_dtypes
    if not (on_turing if found.arch < 80 else model.step in (8, 16)):
        return False

    def product(a: Array, b: Array) -> Array:
        plan = plan_matmul(a, b, arithmetic=model, dtype=FLOAT32)
        return np.asarray(_multiply(plan, a, None, None, None, None))

    def passes(rung_name: str) -> bool:
        with force_rung(rung_name):
            return behaves_like(product, model)

    one_of_each = {rung.instruction: rung.name for rung in ladder(model, found)}
    return all(map(passes, one_of_each.values()))
