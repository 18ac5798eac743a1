"""Launching packed.cu, which multiplies straight from packed weights."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from qref.arguments.matmul import MatmulPlan
from qref.formats import BlockFormat, Format
from qref.formats.codebooks import codebook
from qref.launch import Device, ceil_div
from qref.numerics import TensorCore
from qref_cuda.formats import codebook_address, decoder_type, element_type, row_alignment
from qref_cuda.ops.matmul.operands import Operands, cut, rows_per_slice
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.tensor_maps import NO_TENSOR_MAP, can_map, tensor_map

_PADDED_TO = 256  # activations.cuh
_BARRIER_BYTES = 8
_INT8_ENGINES = {"dp4a": ("Dp4a", "CodeTile"), "imma": ("IntegerMma", "CodeFragmentTile")}


class _Engine(NamedTuple):
    """C++ names, and the room that 32 activations take in the tile."""

    type: str
    tile: str
    bytes_per_32: int
    scratch_bytes: int = 0


@dataclass(frozen=True)
class PackedRung:
    """A warp takes `rows` weight rows and `tokens` tokens; packed.cu explains the rest.

    `resident` blocks must fit the registers of a multiprocessor together.
    """

    instruction: Literal["fma", "dp4a", "imma", "mma"]
    rows: int
    tokens: int
    stack: int
    split: int
    depth: int
    resident: int = 1

    @property
    def name(self) -> str:
        warps = f"{self.stack}x{self.split}"
        return f"{self.instruction}-{self.rows}x{self.tokens}-{warps}-{self.depth}"

    def shared_bytes(self, plan: MatmulPlan, format: Format, alignment: int) -> int:
        """The kernel asserts this figure, so the compiler vouches for it."""
        values = span_bytes(format) // format.block_bytes * format.block_size
        engine = self._engine(plan, format)
        activations = self.tokens * values // 32 * engine.bytes_per_32
        weights = self.stack * self.rows * _staged_pitch(format, alignment)
        slots = self.depth * ceil_div(weights + activations + _BARRIER_BYTES, 128) * 128
        board = 2 * 4 * self.split * self.rows * self.tokens if self.split > 1 else 0
        per_level = board + self.split * engine.scratch_bytes
        return self.split * slots + self.stack * per_level + _codebook_bytes(format)

    def scratch_bytes(self, plan: MatmulPlan, format: Format, tokens: int, columns: int) -> int:
        row_bytes = self._arranged_row_bytes(plan, format)
        padded = ceil_div(tokens, self.tokens) * self.tokens
        return min(padded, rows_per_slice(row_bytes, self.tokens)) * row_bytes

    def run(self, call: Call, whole: Operands, scratch: int) -> None:
        plan, alignment = whole.plan, span_alignment(whole)
        boxes = self._boxes(whole) if call.device.arch == 90 else NO_TENSOR_MAP
        arrange, multiply = self.kernels(plan, whole.format, alignment, boxes != NO_TENSOR_MAP)
        length = rows_per_slice(self._arranged_row_bytes(plan, whole.format), self.tokens)
        for part in map(whole.with_tokens, cut(whole.x.rows, length)):
            token_blocks = ceil_div(part.x.rows, self.tokens)
            down = math.gcd(self.tokens, 4)
            blocks = (ceil_div(plan.width, _PADDED_TO), token_blocks * self.tokens // down)
            call.launch(arrange, blocks, (_PADDED_TO // 4, down), (*part.x, scratch), early=True)
            blocks = (ceil_div(part.w.rows, self.stack * self.rows), token_blocks)
            operands = (codebook_address(call, part.format), *part.w, scratch)
            arguments = (*operands, *part.result_argument(), part.settled, *boxes)
            needed = self.shared_bytes(plan, part.format, alignment)
            reserved = max(needed, _fair_share(math.prod(blocks), call.device))
            call.launch(
                multiply, blocks, (32 * self.split, self.stack), arguments, reserved, early=True
            )

    def kernels(
        self, plan: MatmulPlan, format: Format, alignment: int, bulk: bool
    ) -> tuple[Kernel, Kernel]:
        engine = self._engine(plan, format)
        arrange = (element_type(plan.x_dtype), engine.tile, engine.bytes_per_32)
        warps = (self.stack, self.split, self.depth)
        sizes = (_codebook_bytes(format), self.shared_bytes(plan, format, alignment), self.resident)
        multiply = (decoder_type(format), engine.type, *warps, alignment, bulk, *sizes)
        return (
            Kernel("ops/matmul/arrange.cu", "arrange", arrange),
            Kernel("ops/matmul/packed.cu", "multiply_packed", multiply),
        )

    def _boxes(self, operands: Operands) -> tuple[int, ...]:
        """A tensor map over the packed weights as 32-bit words, if they lie so that one can be."""
        format, w = operands.format, operands.w
        row_bytes = format.row_bytes(w.width)
        if row_bytes % 4 or not can_map(w, row_bytes):
            return NO_TENSOR_MAP
        box = (_staged_pitch(format, span_alignment(operands)) // 4, self.stack * self.rows)
        return tensor_map(w._replace(width=row_bytes // 4), 4, box)

    def _engine(self, plan: MatmulPlan, format: Format) -> _Engine:
        compute, tokens = element_type(plan.compute_dtype), self.tokens
        size = f"{self.rows // (16 if 'mma' in self.instruction else 32)}, {tokens}"
        if isinstance(plan.arithmetic, TensorCore):
            half = f"{compute}, {plan.arithmetic.step}"
            return _Engine(f"HalfMma<{half}, {size}>", f"HalfTile<{half}, {tokens}>", 64)
        if plan.arithmetic == "ieee" or not isinstance(format, BlockFormat):
            return _Engine(f"Fma<{compute}, {size}>", f"FloatTile<{tokens}>", 128)
        groups = 32 // min(format.group_size, 32)
        sums = groups if format.has_offsets else 0
        scratch = self.rows * 40 * (groups + sums) if self.instruction == "imma" else 0
        engine, tile = _INT8_ENGINES[self.instruction]
        names = (f"{engine}<{decoder_type(format)}, {size}>", f"{tile}<{tokens}, {sums}>")
        return _Engine(*names, 36 + 4 * sums, scratch)

    def _arranged_row_bytes(self, plan: MatmulPlan, format: Format) -> int:
        padded = ceil_div(plan.width, _PADDED_TO) * _PADDED_TO
        return padded // 32 * self._engine(plan, format).bytes_per_32


def _fair_share(blocks: int, device: Device) -> int:
    """Shared memory that stops a multiprocessor taking more than its share of `blocks`.

    A kernel that starts early would otherwise pile onto those that happen to be free first.
    """
    return device.shared_bytes // (ceil_div(blocks, device.multiprocessors) + 1)


def span_bytes(format: Format) -> int:
    """What a warp copies of a row at a time; see staging.cuh."""
    return format.row_bytes(256) if isinstance(format, BlockFormat) else 256


def _staged_pitch(format: Format, alignment: int) -> int:
    return 16 * (ceil_div(span_bytes(format) + 16 - alignment, 16) | 1)


def span_alignment(operands: Operands) -> int:
    return math.gcd(16, span_bytes(operands.format), operands.w.address, operands.w.pitch)


def span_alignments(format: Format) -> list[int]:
    """What `span_alignment` may be, wherever the weights lie."""
    least, most = math.gcd(16, row_alignment(format)), math.gcd(16, span_bytes(format))
    return [alignment for alignment in (1, 2, 4, 8, 16) if least <= alignment <= most]


def _codebook_bytes(format: Format) -> int:
    name = format.codebook
    return 0 if name is None else codebook(name).nbytes
