"""Weights in any format, and the options of each family that its listed members leave out."""

from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import layer_tensor
from qref.formats import LayerFormat, find_format, row_formats
from support.helpers import weights

IK_FORMATS = [format for format in row_formats() if format.name.startswith("ik.")]

UNLISTED = [
    find_format(name)
    for name in [
        "aqlm-3book-5bit-g4-o2-bf16",
        "awq-g20-f32",
        "bnb-fp4pz-g32-dq",
        "ct.int8-3x12",
        "ct.lut-2x4",
        "ct.packed-1bit-g16-zp",
        "ct.packed-7bit-zp",
        "ct.packed-8bit-g32",
        "exl2-8b4x3_6b16x1_5b32",
        "exl3-1.5bit-mul1-unfused",
        "fp8-3x5-twice",
        "gptq-2bit-g32-v1carry",
        "gptq-3bit-g32-v1carry",
        "gptq-8bit-g32-v1carry-act",
        "hqq-1bit-g32",
        "hqq-8bit-g16-f32",
        "marlin-8bit-g64",
        "matmulnbits-8bit-g16",
        "matmulnbits-8bit-g32-fzp-bf16",
        "matmulnbits-8bit-g64-zp",
        "mlx-6bit-g32-f32",
        "modelopt.nvfp4-negzero-elementfirst",
        "ct.nvfp4-elementfirst",
        "ocp.mxfp8-e5m2-swizzled",
    ]
]


def any_weights(format, shape, fill=None):
    """Of at least `shape`. `fill` is for the parts of a layer."""
    format = find_format(format)
    if isinstance(format, LayerFormat):
        return layer_tensor(format, Generator("weights"), shape, fill)
    return weights(format, shape)
