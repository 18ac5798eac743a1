"""Mistakes that real runtimes have made with FP8, MX, NVFP4 and compressed-tensors' integers."""

from dataclasses import replace

import numpy as np

from qref.conformance.alternatives.misreadings import (
    members,
    misreading,
    with_layout,
    with_options,
    with_parts,
)
from qref.conformance.case import Mistake
from qref.formats import QTensor
from qref.formats.compressed_tensors import CtPacked
from qref.formats.fp8 import Fp8
from qref.formats.mx import Mx, Mxfp4
from qref.formats.nvfp4 import CtNvfp4, Nvfp4
from qref.formats.parts import Index, Part
from qref.integers import ceil_div
from qref.numerics import Array
from qref.ops.quantize import quantize


def _unscaled(w: QTensor) -> QTensor:
    scales = w.parts["weight_scale"]
    one = 127 if scales.dtype == np.uint8 else 1  # a byte holds an exponent plus 127
    return with_parts(w, weight_scale=np.full_like(scales, one))


def _even_tiles(w: QTensor) -> QTensor:
    grid = w.parts["weight_scale"].shape[-2:]
    if 0 in grid:
        return w
    rows, columns = (ceil_div(size, count) for size, count in zip(w.shape[-2:], grid, strict=True))
    return with_options(w, tile=f"{rows}x{columns}")


def _as_fn(w: QTensor) -> QTensor:
    assert isinstance(w.format, Fp8)
    parts = {**w.parts, "weight": w.parts["weight"].view("float8_e4m3fn")}
    return QTensor(replace(w.format, element="e4m3"), w.shape, parts)


def _in_gguf_order(part: Part) -> Part:
    return replace(part, place=lambda n, k: (n, k // 32 * 32 + k % 16 * 2 + k % 32 // 16))


def _by_rows(part: Part) -> Part:
    def place(n: Array, block: Array) -> Index:
        return np.unravel_index(n * part.shape[1] * 4 + block, part.shape)

    return replace(part, place=place)


@np.errstate(all="ignore")
def _inverted(w: QTensor) -> QTensor:
    return with_parts(w, weight_global_scale=1 / w.parts["weight_global_scale"])


def _largest_global(w: QTensor) -> QTensor:
    scales = w.parts["weight_global_scale"]
    return with_parts(w, weight_global_scale=np.full_like(scales, scales.max()))


def _twos_complement(w: QTensor) -> QTensor:
    top_bits = np.uint32(0x8888_8888).view(np.int32)
    return with_parts(w, weight_packed=w.parts["weight_packed"] ^ top_bits)


def _scale_rounded_last(x: Array, format: str, rule: str | None = None) -> Array:
    w = quantize(x, format, rule=rule)
    assert isinstance(w.format, Fp8)
    codes = quantize(x, replace(w.format, scale_type="f32")).parts["weight"]
    return np.concatenate([codes.view(np.uint8).ravel(), w.parts["weight_scale"].ravel()])


MISTAKES = (
    Mistake(
        "fp8-scale-ignored",
        wrong="The FP8 weight is cast to a wider type, and its scale is never applied.",
        symptom="Weights are hundreds of times too large, and the output is noise.",
        fix="Multiply by weight_scale or weight_scale_inv. A lenient loader drops them silently.",
        source="https://github.com/Lightricks/LTX-2/pull/172",
        subjects=members(Fp8),
        kernels=misreading(_unscaled),
    ),
    Mistake(
        "fp8-tile-from-shapes",
        wrong="A tile's size is taken to be the weight's size over the number of scales.",
        symptom="Only layers with a size that is no multiple of 128 are wrong, near tile edges.",
        fix="Read weight_block_size. Every tile is whole but the last.",
        source="https://github.com/NVIDIA/TensorRT-Model-Connect/pull/1115",
        subjects=members(Fp8, lambda format: format.tile == "128x128"),
        kernels=misreading(_even_tiles),
    ),
    Mistake(
        "fnuz-weight-read-as-fn",
        wrong="Bytes written as E4M3FNUZ are decoded as E4M3FN.",
        symptom="Every weight is twice its size, and the largest are NaN.",
        fix="FNUZ has a bias of 8 and its NaN at 0x80. FN has 7, and NaN at 0x7F and 0xFF.",
        source="https://github.com/vllm-project/vllm/pull/45720",
        subjects=members(Fp8, lambda format: format.element == "e4m3fnuz"),
        kernels=misreading(_as_fn),
    ),
    Mistake(
        "ue8m0-rounded-after-quantizing",
        wrong="The codes are found with the exact scale, and only the stored one is rounded up.",
        symptom="Each tile is too large, by its own factor between 1 and 2.",
        fix="Round the scale up to a power of two first, and quantize with that.",
        source="https://github.com/huggingface/transformers/pull/46763",
        subjects=members(Fp8, lambda format: format.scale_type == "ue8m0"),
        kernels={"quantize": _scale_rounded_last},
    ),
    Mistake(
        "mxfp4-nibbles-split",
        wrong="Byte j of a block is taken for elements j and j + 16, as GGUF packs MXFP4.",
        symptom="Each block has the right values in the wrong order.",
        fix="In safetensors the low nibble of byte j is element 2j, and the high nibble 2j + 1.",
        source="https://github.com/mattn/tensai/pull/165",
        subjects=members(Mxfp4),
        kernels=misreading(lambda w: with_layout(w, "codes", _in_gguf_order)),
    ),
    Mistake(
        "swizzled-scales-read-by-rows",
        wrong="Swizzled scales are read as padded rows.",
        symptom="The codes are right, and most blocks have another block's scale.",
        fix="Swizzle exactly once, and only for a kernel that reads tiles of 128 × 4.",
        source="https://github.com/vllm-project/vllm/issues/50084",
        subjects=members(Mx, lambda format: format.is_swizzled)
        + members(Nvfp4, lambda format: format.is_swizzled),
        kernels=misreading(lambda w: with_layout(w, "scales", _by_rows)),
    ),
    Mistake(
        "nvfp4-global-scale-inverted",
        wrong="compressed-tensors' global scale is used as a multiplier, as ModelOpt's is.",
        symptom="Every weight is too large by the square of the global scale.",
        fix="Divide by weight_global_scale, and multiply by weight_scale_2.",
        source="https://github.com/modular/modular/issues/6600",
        subjects=members(CtNvfp4),
        kernels=misreading(_inverted),
    ),
    Mistake(
        "fused-global-scale-max",
        wrong="Matrices that are joined all get the largest of their global scales.",
        symptom="The weights of every matrix but one are too small, each by its own factor.",
        fix="Keep each matrix's own global scale.",
        source="https://github.com/vllm-project/vllm/pull/47515",
        subjects=members(CtNvfp4),
        kernels=misreading(_largest_global),
    ),
    Mistake(
        "offset-codes-as-twos-complement",
        wrong="The signed 4-bit codes are taken to be in two's complement.",
        symptom="Every weight is off by 8 scales, and those near 0 become the largest.",
        fix="A stored nibble is the code plus 8. Subtract, and extend no sign.",
        source="https://github.com/1bit-MONSTER/1bit-MONSTER/pull/572",
        subjects=members(CtPacked, lambda format: format.bits == 4),
        kernels=misreading(_twos_complement),
    ),
)
