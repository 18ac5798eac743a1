"""The tiles that each arithmetic may use, and the choice among them."""

from qref.arguments.matmul import MatmulPlan
from qref.formats import RowFormat
from qref.launch import Device, ceil_div
from qref.launch.ladder import choose_rung
from qref.numerics import TensorCore
from qref.numerics.dots import Arithmetic
from qref_cuda.ops.matmul.dense import DenseRung
from qref_cuda.ops.matmul.packed import PackedRung, span_values

Rung = PackedRung | DenseRung

# Most tokens first. Every ladder ends on a rung that fits 64 KiB in any format.
_IEEE = (
    PackedRung("fma", 64, 16, stack=4, split=1, depth=2, resident=2),
    PackedRung("fma", 32, 16, stack=4, split=1, depth=1, resident=2),
    PackedRung("fma", 32, 16, stack=1, split=4, depth=1, resident=2),
    PackedRung("fma", 32, 4, stack=1, split=4, depth=1, resident=4),
    PackedRung("fma", 32, 1, stack=1, split=16, depth=1, crowd=3),
    PackedRung("fma", 32, 1, stack=1, split=4, depth=1, resident=4),
)
_INT8 = (
    PackedRung("imma", 32, 64, stack=4, split=1, depth=2, resident=2),
    PackedRung("imma", 32, 64, stack=4, split=1, depth=1, resident=2),
    PackedRung("imma", 16, 16, stack=1, split=8, depth=1, resident=3, crowd=3),
    PackedRung("imma", 16, 16, stack=1, split=4, depth=1, resident=7),
    PackedRung("imma", 16, 8, stack=1, split=8, depth=1, resident=2, crowd=3),
    PackedRung("imma", 16, 8, stack=1, split=4, depth=1, resident=7),
    PackedRung("dp4a", 32, 1, stack=1, split=16, depth=1, crowd=0.5),
    PackedRung("dp4a", 32, 1, stack=1, split=8, depth=2, resident=2, crowd=1),
    PackedRung("dp4a", 32, 1, stack=1, split=8, depth=1, resident=2, crowd=3),
    PackedRung("dp4a", 32, 1, stack=1, split=2, depth=4, resident=4),
    PackedRung("dp4a", 32, 1, stack=1, split=4, depth=1, resident=4),
)
_TENSOR_CORE = (
    PackedRung("mma", 32, 64, stack=8, split=1, depth=2),
    PackedRung("mma", 32, 64, stack=4, split=1, depth=1, resident=2),
    PackedRung("mma", 16, 16, stack=1, split=8, depth=1, resident=2, crowd=3),
    PackedRung("mma", 16, 16, stack=1, split=4, depth=1, resident=5),
    PackedRung("mma", 16, 8, stack=1, split=8, depth=1, resident=2, crowd=3),
    PackedRung("mma", 16, 8, stack=1, split=4, depth=1, resident=7),
)
_HOPPER = (
    DenseRung(depth=5),
    PackedRung("wgmma", 16, 64, stack=8, split=1, depth=2, resident=2),
    *_TENSOR_CORE,
)


def ladder(arithmetic: Arithmetic, device: Device) -> tuple[Rung, ...]:
    if not isinstance(arithmetic, TensorCore):
        return _INT8 if arithmetic == "int8" else _IEEE
    has_wgmma = device.arch == 90 and arithmetic.step == 16
    return _HOPPER if has_wgmma else _TENSOR_CORE


def rung_for(
    plan: MatmulPlan,
    format: RowFormat,
    alignment: int,
    tokens: int,
    columns: int,
    device: Device,
    experts: int = 0,
) -> Rung:
    """The rung for one product of `plan`: `tokens` rows of x by `columns` rows of weights.

    In an expert layer, one launch has that product for each of `experts`.
    """
    rungs = ladder(plan.arithmetic, device)

    def suits(rung: Rung) -> bool:
        if isinstance(rung, DenseRung):
            return tokens > rung.tokens and 0 < plan.width < 2**31 and not experts
        if rung.instruction == "wgmma" and span_values(format) < 64:
            return False
        fewer_tokens = [other.tokens for other in rungs if other.tokens < rung.tokens]
        tiles = ceil_div(tokens, rung.tokens) * max(experts, 1)
        blocks = ceil_div(columns, rung.rows * rung.stack) * tiles
        if rung.stack > 1:
            return tokens > rung.tokens // 2 and blocks >= device.multiprocessors
        # Past four warps along K, each warp and each of its slots must have a segment to take.
        slots = rung.split * rung.depth
        is_busy = slots <= max(4, ceil_div(plan.width, plan.segment))
        has_room = blocks < rung.crowd * device.multiprocessors
        return tokens > max(fewer_tokens, default=0) and is_busy and has_room

    def shared_bytes(rung: Rung) -> int:
        return rung.shared_bytes(plan, format, alignment)

    return choose_rung(rungs, suits, shared_bytes, device)
