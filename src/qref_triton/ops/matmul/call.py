"""`matmul` as callers see it: checks, transfers, scratch, and which arithmetics a card has."""

from functools import cache
from typing import Any

import torch

from qref.arguments.matmul import MatmulPlan, plan_matmul
from qref.errors import UnsupportedError
from qref.launch import Device
from qref.launch.ladder import force_rung
from qref.numerics import FLOAT32, TENSOR_CORES, Array, TensorCore, behaves_like
from qref.numerics.dots import Arithmetic
from qref_triton.numerics import dot_arithmetic
from qref_triton.ops.matmul.product import product_bytes, product_launches
from qref_triton.runtime import arrays
from qref_triton.runtime.launch import Launch, device
from qref_triton.runtime.weights import product_weights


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
    """See `qref.matmul`. Without a `workspace`, scratch comes from torch's allocator."""
    plan = plan_matmul(
        x, w, bias=bias, arithmetic=arithmetic, compute_dtype=compute_dtype, dtype=dtype
    )
    with arrays.working_on(stream):
        require_arithmetic(plan.arithmetic)
        result = arrays.output(out, plan.shape, plan.dtype)
        for launch in schedule(plan, x, bias, result, workspace):
            launch.run()
        weights = (array for part in plan.parts for array in part.tensor.parts.values())
        return arrays.delivered(result, out, x, bias, *weights)


def matmul_workspace(
    x: Any,
    w: Any,
    *,
    bias: Any = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> int:
    """The bytes of `workspace` that `matmul` needs: a slice's 128 MiB, and a 16-bit copy of x.

    Smaller calls need less. In "int8" the copy has its scales, and rows padded to 1024 values.
    A format with an order of its own takes another copy of x, and EXL3 a float32 result too.
    """
    plan = plan_matmul(
        x, w, bias=bias, arithmetic=arithmetic, compute_dtype=compute_dtype, dtype=dtype
    )
    return product_bytes(plan)


def native_arithmetic() -> str:
    """The tensor-core arithmetic that this card is seen to follow, or else "ieee"."""
    target = device()
    names = (dot_arithmetic(target.arch), "sm90", "sm80")
    follows = (name for name in names if name != "ieee" and _follows(target, TENSOR_CORES[name]))
    return next(follows, "ieee")


def schedule(
    plan: MatmulPlan, x: Any, bias: Any, out: torch.Tensor, workspace: Any
) -> list[Launch]:
    """Bring a call's arrays to the device, as matrices, and list its launches."""
    return product_launches(
        plan,
        arrays.as_rows(x, (plan.rows, plan.width), "x"),
        [product_weights(part.tensor) for part in plan.parts],
        None if bias is None else arrays.as_rows(bias, (1, plan.columns), "bias")[0],
        out.view(plan.rows, plan.columns),
        workspace,
    )


def require_arithmetic(arithmetic: Arithmetic) -> None:
    target = device()
    if isinstance(arithmetic, TensorCore) and not _follows(target, arithmetic):
        choices = ", ".join(dict.fromkeys(["ieee", "int8", native_arithmetic()]))
        raise UnsupportedError(
            f"Triton's kernels do not give the bytes of {arithmetic} on {target.name}: "
            f"the choices there are {choices}"
        )


@cache
def _follows(target: Device, model: TensorCore) -> bool:
    """Whether both kernels, which may use different instructions, behave like `model`."""

    def product(a: Array, b: Array) -> Array:
        plan = plan_matmul(a, b, arithmetic=model, dtype=FLOAT32)
        result = arrays.empty(plan.shape, FLOAT32)
        for launch in schedule(plan, a, None, result, None):
            launch.run()
        return arrays.download(result)

    if dot_arithmetic(target.arch) == "ieee":
        return False
    for rung in ("few", "many-small"):
        with force_rung(rung):
            if not behaves_like(product, model):
                return False
    return True
