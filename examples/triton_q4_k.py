"""A first draft of a Triton decoder for Q4_K. It has three bugs, which docs/checking.md mends.

    TRITON_INTERPRET=1 qref conform dequantize/q4_k --small \
        --kernel examples/triton_q4_k.py:dequantize --arrays torch

On a GPU, leave out TRITON_INTERPRET and say `--arrays torch:cuda`.
"""

import torch
import triton
import triton.language as tl

TILE = 64  # blocks to a program


@triton.jit
def byte(pointer, mask):
    return tl.load(pointer, mask, other=0).to(tl.int32)


@triton.jit
def half(pointer, mask):
    bits = byte(pointer, mask) | byte(pointer + 1, mask) << 8
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def decode(data, out, blocks, per_row, row_stride, TILE: tl.constexpr):
    """A block is 144 bytes: half d, half dmin, uint8 scales[12], uint8 qs[128]."""
    block = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    at = tl.arange(0, 256)[None, :]
    group, mask = at // 32, block < blocks
    start = data + block * 144

    scales = start + 4 + group % 4
    first, second, third = byte(scales, mask), byte(scales + 4, mask), byte(scales + 8, mask)
    scale = tl.where(group < 4, first & 63, (first >> 6) << 4 | third & 15)
    minimum = tl.where(group < 4, second & 63, (first >> 6) << 4 | third >> 4)
    code = byte(start + 16 + at // 2, mask) >> at % 2 * 4 & 15

    value = half(start, mask) * scale * code - half(start + 2, mask) * minimum
    tl.store(out + block * 256 + at, value, mask)


def decode_q4_k(data):
    """uint8 [rows, bytes in a row] -> float32 [rows, width]"""
    rows, per_row = data.shape[0], data.shape[1] // 144
    out = torch.empty(rows, per_row * 256, device=data.device)
    blocks = rows * per_row
    decode[(triton.cdiv(blocks, TILE),)](data, out, blocks, per_row, data.stride(0), TILE)
    return out


def dequantize(w, dtype):
    """The adapter: qref.dequantize's signature, around the kernel's own."""
    return decode_q4_k(w.parts["data"]).reshape(w.shape).to(dtype)
