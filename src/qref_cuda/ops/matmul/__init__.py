"""Matrix multiplication: from a call's arguments to plain products, each on its rung."""

from functools import cache
from typing import Any

import numpy as np

from qref.arguments.matmul import MatmulPlan, Part, plan_matmul
from qref.errors import UnsupportedError
from qref.launch import Device
from qref.launch.ladder import force_rung
from qref.numerics import BFLOAT16, FLOAT32, Array, TensorCore
from qref.numerics.dots import Arithmetic, find_arithmetic
from qref.numerics.probe import behaves_like
from qref_cuda.formats import decodable, is_settled, packed_rows
from qref_cuda.ops.matmul.ladder import ladder, rung_for
from qref_cuda.ops.matmul.operands import Operands, read_bias
from qref_cuda.ops.matmul.packed import span_alignment, span_alignments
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
        format, size = decodable(part.format), (tokens, len(part.columns))
        for alignment in span_alignments(format):  # the weights may not be placed yet
            rung = rung_for(plan, format, alignment, *size, device())
            needs.append(rung.scratch_bytes(plan, format, *size))
    return max(needs)


def native_arithmetic() -> str:
    """This GPU's tensor-core arithmetic, or "ieee" if a probe shows that the model is not its."""
    found = device()
    name = next(f"sm{first}" for first in (100, 90, 80, 75) if found.arch >= first)
    return name if _can_run(find_arithmetic(name), found) else "ieee"


def require_arithmetic(arithmetic: Arithmetic) -> None:
    """Refuse the tensor cores of another card."""
    if isinstance(arithmetic, TensorCore) and not _can_run(arithmetic, device()):
        raise UnsupportedError(f"{device().name} does not add up as {arithmetic} does")


def _multiply(plan: MatmulPlan, x: Any, bias: Any, out: Any, stream: Any, workspace: Any) -> Any:
    weights = [data for part in plan.parts for data in part.tensor.parts.values()]
    call = Call([x, bias, *weights], out, stream)
    steps, scratch_bytes = [], 0
    for operands in _products(call, plan, x, bias):
        format, size = operands.format, (operands.out.rows, operands.out.width)
        rung = rung_for(plan, format, span_alignment(operands), *size, call.device)
        steps.append((rung, operands))
        scratch_bytes = max(scratch_bytes, rung.scratch_bytes(plan, format, *size))
    scratch = call.scratch(scratch_bytes, workspace)
    for rung, operands in steps:
        rung.run(call, operands, scratch)
    return call.result()


def _products(call: Call, plan: MatmulPlan, x: Any, bias: Any) -> list[Operands]:
    activations = call.read(x, "x").matrix("x")
    bias_argument = read_bias(call, bias, "bias")
    weights = {part: packed_rows(call, part.tensor) for part in plan.parts}
    target = call.output(plan.shape, plan.dtype).matrix("out")

    def whole(part: Part) -> Operands:
        w = (weights[part], is_settled(part.tensor))
        return Operands(plan, decodable(part.format), activations, *w, target, *bias_argument)

    return [
        whole(one.part).with_tokens(one.rows).with_columns(one.weight_rows, one.part.columns)
        for one in plan.products()
    ]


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

    return all(map(passes, {rung.instruction: rung.name for rung in ladder(model, found)}.values()))
