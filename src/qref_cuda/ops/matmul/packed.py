"""Launching packed.cu, which multiplies straight from packed weights."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from qref.arguments.matmul import MatmulPlan
from qref.formats import BlockFormat, PlainFormat, RowFormat
from qref.integers import round_up
from qref.launch import Device, ceil_div
from qref.numerics import TensorCore
from qref_cuda.formats import codebook_address, codebook_bytes, decoder_type, row_alignment
from qref_cuda.formats.blocks import Blocks
from qref_cuda.ops.matmul.operands import Operands, cut, rows_per_slice
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import element_type
from qref_cuda.runtime.tensor_maps import NO_TENSOR_MAP, can_map, tensor_map

_PADDED_TO = 256  # activations.cuh
_BARRIER_BYTES = 8
_IMMA_SCRATCH = 40  # bytes to a row for each float of a Run; see IntegerMma::Scratch in int8.cuh
_INT8_ENGINES = {"dp4a": ("Dp4a", "CodeTile"), "imma": ("IntegerMma", "CodeFragmentTile")}


class _Engine(NamedTuple):
    """C++ names, and the room that 32 activations take in the tile."""

    type: str
    tile: str
    bytes_per_32: int
    scratch_bytes: int = 0
    alignment: int = 16  # of its tiles in shared memory


@dataclass(frozen=True)
class PackedRung:
    """A warp takes `rows` weight rows and `tokens` tokens; packed.cu explains the rest.

    `resident` blocks must fit the registers of a multiprocessor together. From `crowd` blocks to a
    multiprocessor on, rows alone keep the GPU busy, and a rung with less `split` is faster.
    """

    instruction: Literal["fma", "dp4a", "imma", "mma", "wgmma"]
    rows: int
    tokens: int
    stack: int
    split: int
    depth: int
    resident: int = 1
    crowd: float = math.inf

    @property
    def name(self) -> str:
        warps = f"{self.stack}x{self.split}"
        return f"{self.instruction}-{self.rows}x{self.tokens}-{warps}-{self.depth}"

    def shared_bytes(self, plan: MatmulPlan, format: RowFormat, alignment: int) -> int:
        """The kernel asserts this figure, so the compiler vouches for it."""
        engine = self._engine(plan, format)
        activations = self.tokens * span_values(format) // 32 * engine.bytes_per_32
        weights = self.stack * self.rows * _staged_pitch(format, alignment)
        used = round_up(weights, engine.alignment) + activations + _BARRIER_BYTES
        slots = self.depth * round_up(used, max(engine.alignment, 128))
        board = 2 * 4 * self.split * self.rows * self.tokens if self.split > 1 else 0
        per_level = board + self.split * engine.scratch_bytes
        return self.split * slots + self.stack * per_level + len(codebook_bytes(format))

    def scratch_bytes(self, plan: MatmulPlan, format: RowFormat, tokens: int, columns: int) -> int:
        row_bytes = self.arranged_row_bytes(plan, format)
        padded = round_up(tokens, self.tokens)
        return min(padded, rows_per_slice(row_bytes, self.tokens)) * row_bytes

    def run(self, call: Call, whole: Operands, scratch: int) -> None:
        length = rows_per_slice(self.arranged_row_bytes(whole.plan, whole.format), self.tokens)
        for part in map(whole.with_tokens, cut(whole.x.rows, length)):
            tiles = ceil_div(part.x.rows, self.tokens)
            self.arrange(call, part, tiles, scratch)
            self.multiply(call, part, tiles, scratch)

    def arrange(
        self, call: Call, operands: Operands, tiles: int, scratch: int, early: bool = True
    ) -> None:
        """Fill `tiles` tiles with the rows of x that the routing gives them."""
        down = math.gcd(self.tokens, 4)
        blocks = (ceil_div(operands.plan.width, _PADDED_TO), tiles * self.tokens // down)
        pairs_per_row = operands.out.rows // operands.x.rows
        arguments = (*operands.x, scratch, pairs_per_row, *operands.routing.argument())
        kernel = self.arranging_kernel(operands.plan, operands.format, operands.is_routed)
        call.launch(kernel, blocks, (_PADDED_TO // 4, down), arguments, early=early)

    def multiply(self, call: Call, operands: Operands, tiles: int, scratch: int) -> None:
        plan, format, alignment = operands.plan, operands.format, span_alignment(operands)
        boxes = self._boxes(operands) if call.device.arch == 90 else NO_TENSOR_MAP
        _, kernel = self.kernels(
            plan, format, alignment, boxes != NO_TENSOR_MAP, operands.is_routed
        )
        blocks = (ceil_div(operands.out.width, self.stack * self.rows), tiles)
        inputs = (codebook_address(call, format), *operands.w, scratch)
        outputs = (*operands.result_argument(), *operands.routing.argument())
        needed = self.shared_bytes(plan, format, alignment)
        reserved = max(needed, _fair_share(math.prod(blocks), call.device))
        arguments = (*inputs, *outputs, operands.settled, *boxes)
        early = plan.width > 0  # or else no `arrange` stands between it and the routing's writer
        call.launch(kernel, blocks, (32 * self.split, self.stack), arguments, reserved, early)

    def kernels(
        self, plan: MatmulPlan, format: RowFormat, alignment: int, bulk: bool, routed: bool = False
    ) -> tuple[Kernel, Kernel]:
        types = (decoder_type(format), self._engine(plan, format).type)
        warps = (self.stack, self.split, self.depth)
        sizes = (len(codebook_bytes(format)), self.shared_bytes(plan, format, alignment))
        multiply = (*types, *warps, alignment, bulk, routed, *sizes, self.resident)
        return (
            self.arranging_kernel(plan, format, routed),
            Kernel("ops/matmul/packed.cu", "multiply_packed", multiply),
        )

    def arranging_kernel(self, plan: MatmulPlan, format: RowFormat, routed: bool) -> Kernel:
        engine = self._engine(plan, format)
        arguments = (element_type(plan.x_dtype), engine.tile, engine.bytes_per_32, routed)
        return Kernel("ops/matmul/arrange.cu", "arrange", arguments)

    def arranged_row_bytes(self, plan: MatmulPlan, format: RowFormat) -> int:
        return round_up(plan.width, _PADDED_TO) // 32 * self._engine(plan, format).bytes_per_32

    def _boxes(self, operands: Operands) -> tuple[int, ...]:
        """A tensor map over the packed weights as 32-bit words, if they lie so that one can be."""
        format, w = operands.format, operands.w
        row_bytes = format.row_bytes(w.width)
        if row_bytes % 4 or not can_map(w, row_bytes):
            return NO_TENSOR_MAP
        box = (_staged_pitch(format, span_alignment(operands)) // 4, self.stack * self.rows)
        return tensor_map(w._replace(width=row_bytes // 4), 4, box)

    def _engine(self, plan: MatmulPlan, format: RowFormat) -> _Engine:
        compute, tokens = element_type(plan.compute_dtype), self.tokens
        size = f"{self.rows // (16 if 'mma' in self.instruction else 32)}, {tokens}"
        if self.instruction == "wgmma":
            names = (f"WarpgroupMma<{compute}, {tokens}>", f"SwizzledTile<{compute}, {tokens}>")
            return _Engine(*names, 64, alignment=1024)
        if isinstance(plan.arithmetic, TensorCore):
            half = f"{compute}, {plan.arithmetic.step}"
            return _Engine(f"HalfMma<{half}, {size}>", f"HalfTile<{half}, {tokens}>", 64)
        if plan.arithmetic == "ieee" or not isinstance(format, BlockFormat | Blocks):
            return _Engine(f"Fma<{compute}, {size}>", f"FloatTile<{tokens}>", 128)
        groups = 32 // min(format.group_size, 32)
        sums = groups if format.has_offsets else 0
        scratch = self.rows * _IMMA_SCRATCH * (groups + sums) if self.instruction == "imma" else 0
        engine, tile = _INT8_ENGINES[self.instruction]
        names = (f"{engine}<{decoder_type(format)}, {size}>", f"{tile}<{tokens}, {sums}>")
        return _Engine(*names, 32 + 4 * (1 + sums), scratch)  # the codes, their scale, their sums


def _fair_share(blocks: int, device: Device) -> int:
    """Shared memory that stops a multiprocessor taking more than its share of `blocks`.

    A kernel that starts early would otherwise pile onto those that happen to be free first.
    """
    return device.shared_bytes // (ceil_div(blocks, device.multiprocessors) + 1)


def span_bytes(format: RowFormat) -> int:
    """What a warp copies of a row at a time; see staging.cuh."""
    return 256 if isinstance(format, PlainFormat) else format.row_bytes(256)


def span_values(format: RowFormat) -> int:
    return span_bytes(format) // format.block_bytes * format.block_size


def _staged_pitch(format: RowFormat, alignment: int) -> int:
    return 16 * (ceil_div(span_bytes(format) + 16 - alignment, 16) | 1)


def span_alignment(operands: Operands) -> int:
    return math.gcd(16, span_bytes(operands.format), operands.w.address, operands.w.pitch)


def span_alignments(format: RowFormat) -> list[int]:
    """What `span_alignment` may be, wherever the weights lie."""
    most = math.gcd(16, span_bytes(format))
    least = math.gcd(most, row_alignment(format))
    return [alignment for alignment in (1, 2, 4, 8, 16) if least <= alignment <= most]
