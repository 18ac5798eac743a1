"""The tiles that each arithmetic may use, and the kernel that a plan makes of one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from qref.arguments.attention import MAX_HEAD, AttentionPlan
from qref.errors import UnsupportedError
from qref.launch import Device
from qref.launch.attention import own_tensor_core, rows_each
from qref.launch.ladder import RungReport, choose_rung, survey
from qref.numerics import BFLOAT16, FLOAT16, FLOAT32, TENSOR_CORES, TensorCore
from qref.numerics.dots import Arithmetic
from qref.numerics.dtypes import DType
from qref_cuda.formats import decoder_type, is_plain, require_in_place
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import element_type, struct_literal

# Sizes are rounded up to these, so that few kernels serve every head.
_WIDTHS, _HEADS = (64, 128, 256), (64, 128, 256, 512, MAX_HEAD)
_MOST_ROW_BYTES = 512  # of a tile
_PADDING = 16  # bytes after each row in shared memory


@dataclass(frozen=True)
class Tiling:
    """See tiles.cuh."""

    rows: int
    keys: int
    warps: int
    depth: int
    resident: int
    width: int
    head: int


class Rung(NamedTuple):
    """Blocks of `rows` that take `keys` at a time, through a ring of `depth` tiles.

    Registers are rationed so that `resident` blocks share a multiprocessor. With fewer rows than
    `fewest_rows` to a sequence and KV head, a later rung is faster.
    """

    rows: int
    keys: int
    resident: int
    fewest_rows: int = 0
    warps: int = 4
    depth: int = 2

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.keys}"

    def tiling(self, plan: AttentionPlan) -> Tiling:
        """Wider values than a tile's go to several blocks, each of which works out the scores."""
        widest = _MOST_ROW_BYTES // _stored_dtype(plan).itemsize
        width = min(_size_class(max(plan.value_head, min(plan.head, 128)), _WIDTHS), widest)
        head = _size_class(max(plan.head, width), _HEADS)
        resident = self.resident if width <= 128 else min(self.resident, 2)
        return Tiling(self.rows, self.keys, self.warps, self.depth, resident, width, head)

    def shared_bytes(self, plan: AttentionPlan) -> int:
        """The kernel asserts this figure, so the compiler vouches for it."""
        tiling = self.tiling(plan)
        query = tiling.head * plan.operand_dtype.itemsize + _PADDING
        key = tiling.width * _stored_dtype(plan).itemsize + _PADDING
        return self.rows * query + self.depth * self.keys * key

    def kernel(self, plan: AttentionPlan, regular: bool = True) -> Kernel:
        """`regular`: plain caches can be read in whole, aligned eights."""
        step = plan.arithmetic.step if isinstance(plan.arithmetic, TensorCore) else 0
        engine = (element_type(_stored_dtype(plan)), step, struct_literal(self.tiling(plan)))
        formats = (decoder_type(plan.key_format), decoder_type(plan.value_format))
        arguments = (*engine, *formats, regular, self.shared_bytes(plan))
        return Kernel("ops/attention/attend.cu", "attend", arguments)


# Each ladder ends on a rung that fits 64 KiB at any head size. On tensor cores a warp has 16 rows
# or none, and those with none only fetch, so decode needs no rung of its own.
_IEEE = (
    Rung(32, 64, resident=3, fewest_rows=17),
    Rung(32, 32, resident=3, fewest_rows=17),
    Rung(8, 64, resident=5),
    Rung(8, 32, resident=5),
)
_TENSOR_CORE = (
    Rung(64, 64, resident=3),
    Rung(64, 32, resident=3),
    Rung(32, 32, resident=3),
    Rung(32, 16, resident=3),
)


def ladder(arithmetic: Arithmetic) -> tuple[Rung, ...]:
    return _TENSOR_CORE if isinstance(arithmetic, TensorCore) else _IEEE


def rung_for(plan: AttentionPlan, device: Device) -> Rung:
    return choose_rung(*_choices(plan), device)


def attention_ladder(plan: AttentionPlan, device: Device) -> list[RungReport]:
    """See `qref.backend.Backend`."""
    if isinstance(plan.arithmetic, TensorCore) and not _has_code(plan.arithmetic, device):
        raise UnsupportedError(f"{device.name} does not add up as {plan.arithmetic} does")
    return survey(*_choices(plan), device)


def _choices(
    plan: AttentionPlan,
) -> tuple[tuple[Rung, ...], Callable[[Rung], bool], Callable[[Rung], int]]:
    require_in_place(plan.key_format)
    require_in_place(plan.value_format)
    rungs, rows = ladder(plan.arithmetic), rows_each(plan)
    return rungs, lambda rung: rows >= rung.fewest_rows, lambda rung: rung.shared_bytes(plan)


def _has_code(model: TensorCore, device: Device) -> bool:
    """Without a GPU to probe, a named model goes by generation and any other by instruction."""
    native = TENSOR_CORES[own_tensor_core(device)]
    if not set(model.operand_dtypes) <= set(native.operand_dtypes):
        return False
    if model in TENSOR_CORES.values():
        return model.step == native.step
    return model.step == 8 or (model.step == 16 and device.arch >= 80)


def _stored_dtype(plan: AttentionPlan) -> DType:
    """The type of a tile. Widening is exact, so a 16-bit cache waits until it is multiplied."""
    if plan.compute_dtype == FLOAT32 and plan.key_format == plan.value_format:
        for half in (FLOAT16, BFLOAT16):
            if is_plain(plan.key_format, half):
                return half
    return plan.compute_dtype


def _size_class(size: int, classes: tuple[int, ...]) -> int:
    """The first that is large enough, or else the last."""
    return next((one for one in classes if one >= size), classes[-1])
