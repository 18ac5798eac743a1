"""What an adapter could work out from a case's arguments, and should not have to."""

import inspect
import math
from typing import Any

from qref.arguments.attention import plan_attention
from qref.arguments.matmul import plan_matmul
from qref.arguments.rope import plan_rope
from qref.conformance.case import Call, Kernel, Operation
from qref.formats import CacheFormat, LayerFormat, find_format, find_row_format


def defaults(operation: Operation, call: Call) -> dict[str, Any]:
    """The arguments that the call leaves out."""
    parameters = inspect.signature(operation.reference).parameters.values()
    left_out = (each for each in parameters if each.name not in call.arguments)
    return {each.name: each.default for each in left_out if each.default is not each.empty}


def constants(operation: Operation, call: Call) -> dict[str, Any]:
    """What a host works out before it launches a kernel."""
    derive = _DERIVATIONS.get(operation.name)
    return call.to(derive) if derive else {}


def _of_rope(*inputs: Any, **options: Any) -> dict[str, Any]:
    plan = plan_rope(*inputs, **options)
    table = {name: getattr(plan.table, name) for name in _ROPE_TABLE}
    return {"start": plan.start, "width": plan.width, **table}


def _of_matmul(*inputs: Any, **options: Any) -> dict[str, Any]:
    return {"compute_dtype": plan_matmul(*inputs, **options).compute_dtype}


def _of_attention(*inputs: Any, **options: Any) -> dict[str, Any]:
    plan = plan_attention(*inputs, **options)
    return {"compute_dtype": plan.compute_dtype, "sequences": plan.sequences}


def _of_quantize(x: Any, name: str, **options: Any) -> dict[str, Any]:
    format = find_format(name)
    if isinstance(format, LayerFormat):
        matrices = math.prod(x.shape[:-2])
        sizes = {part.name: matrices * part.nbytes for part in format.checked_parts(x.shape)}
    elif isinstance(format, CacheFormat):
        parts = format.parts(x.shape).items()
        sizes = {part: dtype.itemsize * math.prod(shape) for part, (dtype, shape) in parts}
    else:
        return {"ggml_type": find_row_format(format).ggml_type}
    return {"parts": list(sizes), "part_bytes": list(sizes.values())}


_ROPE_TABLE = ("frequencies", "axes", "cos_scale", "sin_scale")
_DERIVATIONS: dict[str, Kernel] = {
    "rope": _of_rope,
    "matmul": _of_matmul,
    "attention": _of_attention,
    "quantize": _of_quantize,
}
