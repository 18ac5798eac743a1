"""MatMulNBits against ONNX Runtime's operator and its quantizer."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import _pybind_state as kernels
from oracles.layer_vectors import TYPE_WORDS, hard_weights
from support.helpers import assert_same_bytes

import qref
from qref.conformance import Verdict
from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import layer_tensor
from qref.formats.matmulnbits import MatMulNBits

WIDTHS = [(2, 16), (4, 32), (4, 256), (8, 64)]


def times_the_identity(w):
    (outputs, inputs), dtype = w.shape, w.parts["scales"].dtype
    node = onnx.helper.make_node(
        "MatMulNBits", ["A", *w.parts], ["Y"], domain="com.microsoft",
        K=inputs, N=outputs, bits=w.format.bits, block_size=w.format.group_size,
    )  # fmt: skip
    type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    given, result = ([onnx.helper.make_tensor_value_info(name, type, None)] for name in "AY")
    stored = [onnx.numpy_helper.from_array(part, name) for name, part in w.parts.items()]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "layer", given, result, stored),
        ir_version=10,
        opset_imports=[onnx.helper.make_opsetid(*each) for each in (("", 21), (node.domain, 1))],
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"A": np.eye(inputs, dtype=dtype)})[0].T


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("bits", "size", "zeros"),
    [(*each, zeros) for each in WIDTHS for zeros in (None, "zp", "fzp")][:-1],  # no 8-bit fzp
)
def test_decoding(bits, size, zeros, dtype):
    format = MatMulNBits(bits=bits, group_size=size, zeros=zeros, scale_type=TYPE_WORDS[dtype])
    w = layer_tensor(format, Generator(""), (19, 260))
    # A sum loses the sign of a zero.
    assert_same_bytes(qref.dequantize(w, dtype) + 0, times_the_identity(w) + 0)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("zeros", [None, "zp"])
@pytest.mark.parametrize(("bits", "size"), WIDTHS)
def test_encoding(bits, size, zeros, dtype):
    """Through the kernel that MatMulNBitsQuantizer calls, which takes a padded [K, N]."""
    x = hard_weights((64, 520)).astype(dtype)
    format = MatMulNBits(bits=bits, group_size=size, zeros=zeros, scale_type=TYPE_WORDS[dtype])
    w = qref.quantize(x, format)
    codes, scales = np.zeros_like(w.parts["B"]), np.zeros_like(w.parts["scales"])
    zero_points = np.zeros((len(x), -(-scales.shape[1] * bits // 8)), np.uint8)
    padded = np.pad(x.T, ((0, -520 % size), (0, 0))).copy()
    encode = getattr(kernels, f"quantize_matmul_{bits}bits")
    encode(codes, padded, scales, zero_points, size, *x.shape, zeros is None)
    expected = {"scales": scales, "zero_points": zero_points, "B": codes}
    for name, part in w.parts.items():
        assert_same_bytes(part, expected[name])


def test_float_zeros_have_no_encoder():
    with pytest.raises(qref.QrefError, match="has no encoder"):
        qref.quantize(np.ones((1, 32), np.float32), "matmulnbits-4bit-g32-fzp")


@pytest.mark.parametrize(("flipped", "verdict"), [(0xF0, Verdict.WITHIN_BOUND), (1, Verdict.FAIL)])
def test_an_encoder_is_free_only_in_the_padding(flipped, verdict):
    def kernel(x, format, rule):
        w = qref.quantize(x, format)
        w.parts["B"][:, -1, 6] ^= flipped  # the low half holds the last of 333 inputs
        return w

    (result,) = qref.check(kernel, "quantize/matmulnbits-4bit-g32/onnxruntime/ragged").results
    assert result.verdict == verdict
