"""The tiles that each arithmetic may use, and the choice among them."""

from qref.arguments.matmul import MatmulPlan
from qref.formats import Format
from qref.launch import Device, ceil_div
from qref.launch.ladder import choose_rung
from qref.numerics import TensorCore
from qref.numerics.dots import Arithmetic
from qref_cuda.ops.matmul.dense import DenseRung
from qref_cuda.ops.matmul.packed import PackedRung

Rung = PackedRung | DenseRung

# Most tokens first. Every ladder ends on a rung that fits 64 KiB in any format.
_IEEE = (
    PackedRung("fma", 64, 16, stack=4, split=1, depth=2, resident=2),
    PackedRung("fma", 32, 16, stack=4, split=1, depth=1, resident=2),
    PackedRung("fma", 32, 16, stack=1, split=4, depth=1, resident=2),
    PackedRung("fma", 32, 4, stack=1, split=4, depth=1, resident=4),
    PackedRung("fma", 32, 1, stack=1, split=16, depth=1),
    PackedRung("fma", 32, 1, stack=1, split=4, depth=1, resident=4),
)
_INT8 = (
    PackedRung("imma", 32, 64, stack=4, split=1, depth=2, resident=2),
    PackedRung("imma", 32, 64, stack=4, split=1, depth=1, resident=2),
    PackedRung("imma", 16, 16, stack=1, split=8, depth=1, resident=2),
    PackedRung("imma", 16, 16, stack=1, split=4, depth=1, resident=7),
    PackedRung("imma", 16, 8, stack=1, split=8, depth=1, resident=2),
    PackedRung("imma", 16, 8, stack=1, split=4, depth=1, resident=7),
    PackedRung("dp4a", 32, 1, stack=1, split=16, depth=1),
    PackedRung("dp4a", 32, 1, stack=1, split=4, depth=1, resident=4),
)
_TENSOR_CORE = (
    PackedRung("mma", 32, 64, stack=8, split=1, depth=2),
    PackedRung("mma", 32, 64, stack=4, split=1, depth=1, resident=2),
    PackedRung("mma", 16, 16, stack=1, split=8, depth=1, resident=2),
    PackedRung("mma", 16, 16, stack=1, split=4, depth=1, resident=5),
    PackedRung("mma", 16, 8, stack=1, split=8, depth=1, resident=2),
    PackedRung("mma", 16, 8, stack=1, split=4, depth=1, resident=7),
)


def ladder(arithmetic: Arithmetic, device: Device) -> tuple[Rung, ...]:
    if not isinstance(arithmetic, TensorCore):
        return _INT8 if arithmetic == "int8" else _IEEE
    has_wgmma = device.arch == 90 and arithmetic.step == 16
    return (DenseRung(depth=5), *_TENSOR_CORE) if has_wgmma else _TENSOR_CORE


def rung_for(
    plan: MatmulPlan, format: Format, alignment: int, tokens: int, columns: int, device: Device
) -> Rung:
    """The rung for one product of `plan`: `tokens` rows of x by `columns` rows of weights."""
    rungs = ladder(plan.arithmetic, device)

    def suits(rung: Rung) -> bool:
        if isinstance(rung, DenseRung):
            return tokens > rung.tokens and 0 < plan.width < 2**31
        fewer_tokens = [other.tokens for other in rungs if other.tokens < rung.tokens]
        blocks = ceil_div(columns, rung.rows * rung.stack) * ceil_div(tokens, rung.tokens)
        if rung.stack > 1:
            return tokens > rung.tokens // 2 and blocks >= device.multiprocessors
        # More than four warps along K pay only where rows alone would leave the GPU idle.
        starved = blocks < 3 * device.multiprocessors
        return tokens > max(fewer_tokens, default=0) and (rung.split <= 4 or starved)

    def shared_bytes(rung: Rung) -> int:
        return rung.shared_bytes(plan, format, alignment)

    return choose_rung(rungs, suits, shared_bytes, device)
