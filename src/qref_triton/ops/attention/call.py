"""`attention` as callers see it: checks, transfers, scratch and the choice of a rung."""

from functools import partial
from typing import Any

from qref.arguments.attention import AttentionPlan, check_indices, plan_attention
from qref.config import Attention
from qref.errors import UnsupportedError
from qref.formats import QTensor
from qref.launch import Device
from qref.launch.ladder import RungReport, choose_rung, survey
from qref.numerics.dots import Arithmetic, find_arithmetic
from qref_triton.numerics import dot_arithmetic
from qref_triton.ops.attention.ladder import ladder, suits
from qref_triton.ops.attention.schedule import Schedule, device_cache, device_input, partials
from qref_triton.ops.matmul.call import require_arithmetic
from qref_triton.runtime import arrays
from qref_triton.runtime.allocation import allocated_bytes
from qref_triton.runtime.launch import device
from qref_triton.runtime.workspace import carved, size_of


def attention(
    q: Any,
    k: Any,
    v: Any,
    attention: Attention | None = None,
    *,
    query_starts: Any = None,
    key_lengths: Any = None,
    page_table: Any = None,
    sinks: Any = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
    out: Any = None,
    stream: Any = None,
    workspace: Any = None,
) -> Any:
    """See `qref.attention`. Without a `workspace`, scratch comes from torch's allocator."""
    batch = {"query_starts": query_starts, "key_lengths": key_lengths, "page_table": page_table}
    types = {"arithmetic": arithmetic, "compute_dtype": compute_dtype, "dtype": dtype}
    plan = plan_attention(q, k, v, attention, sinks=sinks, **batch, **types)
    check_indices(plan, **batch)
    given = {name: array for name, array in (batch | {"sinks": sinks}).items() if array is not None}
    with arrays.working_on(stream):
        require_arithmetic(plan.arithmetic)
        target = device()
        schedule = Schedule(
            plan,
            device_input("q", q),
            device_cache("k", k, plan.key_format, plan),
            device_cache("v", v, plan.value_format, plan),
            arrays.output(out, plan.shape, plan.dtype),
            carved(partials(plan, target), workspace),
            **{name: device_input(name, array) for name, array in given.items()},
        )
        if plan.tokens:
            rung = choose_rung(
                ladder(plan.arithmetic),
                partial(suits, plan),
                lambda rung: schedule.attending(rung).shared_bytes(target),
                target,
            )
            for launch in schedule.launches(rung):
                launch.run()
        caches = [
            part
            for cache in (k, v)
            for part in (cache.parts.values() if isinstance(cache, QTensor) else [cache])
        ]
        return arrays.delivered(schedule.out, out, q, *caches, *given.values())


def attention_workspace(
    q: Any,
    k: Any,
    v: Any,
    attention: Attention | None = None,
    *,
    query_starts: Any = None,
    key_lengths: Any = None,
    page_table: Any = None,
    sinks: Any = None,
    arithmetic: Arithmetic = "ieee",
    compute_dtype: object = None,
    dtype: object = None,
) -> int:
    """The bytes of `workspace` that `attention` needs: at most 128 MiB, and often none."""
    batch = {"query_starts": query_starts, "key_lengths": key_lengths, "page_table": page_table}
    types = {"arithmetic": arithmetic, "compute_dtype": compute_dtype, "dtype": dtype}
    plan = plan_attention(q, k, v, attention, sinks=sinks, **batch, **types)
    return size_of(partials(plan, device()))


def attention_ladder(plan: AttentionPlan, device: Device) -> list[RungReport]:
    """Each rung as compiled for `device`, and the one that `plan` would take. It needs no GPU."""
    if plan.arithmetic not in ("ieee", find_arithmetic(dot_arithmetic(device.arch))):
        raise UnsupportedError(f"Triton has no {plan.arithmetic} code for {device.name}")
    schedule = Schedule.without_memory(plan, device)
    return survey(
        ladder(plan.arithmetic),
        partial(suits, plan),
        lambda rung: allocated_bytes(schedule.attending(rung).variant(), device.arch),
        device,
    )
