"""The machinery that families share: names, checks on parts, streams, windows and diagnoses."""

import tracemalloc

import numpy as np
import pytest
from support.helpers import activations, assert_same_bytes

import qref
from qref.conformance import select_cases
from qref.conformance.alternatives.misreadings import top_first, with_layout, with_options
from qref.conformance.generator import Generator
from qref.conformance.inputs.layer_weights import layer_tensor
from qref.conformance.provenance.layers import feeding_pieces
from qref.formats import BlockFormat, Field, ScaledCodes, find_format, pack, stack, unpack
from qref.formats.gptq import Gptq
from qref.formats.parts import Part
from qref.formats.selection import select


def tensor(format, *shape):
    return layer_tensor(find_format(format), Generator(""), shape)


def test_a_name_is_read_in_any_order_and_written_in_one():
    format = find_format("GPTQ-act-v2-g64-f16-3bit")
    assert format == Gptq(bits=3, group_size=64, version="v2", act_order=True)
    assert format.name == "gptq-3bit-g64-v2-act"
    assert [find_format(name).name for name in ("mxfp4", "nvfp4")] == ["ggml.mxfp4", "ggml.nvfp4"]


W = tensor("gptq-4bit-g32-act", 8, 64)
NUMBERS = unpack(W)


def with_parts(shape=W.shape, **parts):
    return qref.QTensor(W.format, shape, {**W.parts, **parts}, "w")


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        ("gptq needs its bits: add one of 2bit, 3bit", lambda: find_format("gptq")),
        ("gptq has no option '5bit'", lambda: find_format("gptq-5bit")),
        ("gptq has no option 'g0'", lambda: find_format("gptq-4bit-g0")),
        ("gives gptq's version twice", lambda: find_format("gptq-4bit-v1-v2")),
        ("did you mean gptq-4bit-g128", lambda: find_format("gtpq-4bit-g128")),
        ("did you mean bnb-nf4", lambda: find_format("NF4")),
        ("choices are tensor, channel, <outputs>x<inputs>; e4m3", lambda: find_format("fp8-128")),
        ("past the limit of 1024", lambda: find_format("gptq-4bit-g" + "9" * 5000)),
        ("group_size is past the limit of 2", lambda: find_format("awq-g" + "9" * 40)),
        ("at most 256 codebooks", lambda: find_format("aqlm-1000000book-8bit")),
        ("65 runs of groups are past", lambda: find_format(f"exl2-{'4b32x1_' * 64}2b32")),
        (r"did you mean dequantize/gptq-\*", lambda: select_cases("dequantize/gptq")),
        (r"did you mean matmul/\*-nf4\*", lambda: select_cases("matmul/nf4")),
        ("no group_size of -1", lambda: Gptq(bits=4, group_size=-1)),
        ("'w': the parts of .* are qweight, qzeros, scales, g_idx", lambda: with_parts(data=0)),
        ("scales must be an array, not list", lambda: with_parts(scales=[1.0])),
        (
            r"scales is float32 \[2, 8\], .* needs float16",
            lambda: with_parts(scales=np.ones((2, 8), "f4")),
        ),
        ("needs a multiple of 8 outputs, not 9", lambda: with_parts((9, 64))),
        ("holds matrices", lambda: with_parts((512,))),
        ("g_idx does not deal the 64 inputs", lambda: with_parts(g_idx=W.parts["g_idx"] + 1)),
        (
            "codes must lie between 0 and 15",
            lambda: pack(W.format, W.shape, {**NUMBERS, "codes": NUMBERS["codes"] + 1}),
        ),
        (
            "scales must be float16",
            lambda: pack(W.format, W.shape, {**NUMBERS, "scales": np.ones((8, 2))}),
        ),
        ("the numbers of .* are codes, zeros", lambda: pack(W.format, W.shape, {})),
        ("stack takes a list", lambda: stack(iter([W]))),
        ("cannot be stacked", lambda: stack([W, tensor("awq", 8, 64)])),
        ("one matrix at a time", lambda: select(stack([W, W]), slice(4, 12))),
        (
            "only by whole rows",
            lambda: qref.matmul(activations((1, 32)), select(W, slice(8), slice(32))),
        ),
        (
            "int8 needs a multiple of 32",
            lambda: qref.matmul(activations((1, 40)), tensor("awq", 8, 40), arithmetic="int8"),
        ),
        (
            "int8 needs integer codes",
            lambda: qref.matmul(activations((1, 64)), tensor("awq-g8", 8, 64), arithmetic="int8"),
        ),
    ],
)
def test_what_is_refused(message, attempt):
    with pytest.raises(qref.QrefError, match=message):
        attempt()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
@pytest.mark.parametrize("bits", range(1, 9))
def test_a_stream_is_one_long_integer(dtype, bits):
    part = Part("part", dtype, (7, 2), "", holds="codes", bits=bits, axis=0)
    stored = Generator("").bytes(part.nbytes).view(dtype).reshape(part.shape)
    whole, count = int.from_bytes(stored[:, 1].tobytes(), "little"), part.slots[0]
    numbers = part.unpack(stored)
    assert numbers[:, 1].tolist() == [whole >> bits * i & 2**bits - 1 for i in range(count)]
    packed = int.from_bytes(part.pack(numbers)[:, 1].tobytes(), "little")
    assert packed == whole % 2 ** (bits * count)


def test_the_bits_that_are_read_are_those_that_matter():
    w = tensor("gptq-3bit-g32", 32, 64)
    pieces = feeding_pieces(w, 21, 10)  # its code and its zero both cross into a second word
    assert list(map(str, pieces)) == [
        "qweight[0, 21] bits 30-31",
        "qweight[1, 21] bit 0",
        "qzeros[0, 1] bit 31",
        "qzeros[0, 2] bits 0-1",
        "scales[0, 21]",
    ]
    rest = {name: ~part.view(f"u{part.itemsize}") for name, part in w.parts.items()}
    for part, word, bits in pieces:
        rest[part.name][word] ^= sum(1 << bit for bit in bits)
    flipped = {name: part.view(w.parts[name].dtype) for name, part in rest.items()}
    other = qref.QTensor(w.format, w.shape, flipped)
    assert qref.dequantize(other)[21, 10] == qref.dequantize(w)[21, 10]


@pytest.mark.parametrize(
    ("misread", "told"),
    [
        (lambda w: with_options(w, version="v1wrap"), "This is the reading gptq-4bit-g128-v1wrap."),
        (lambda w: with_layout(w, "zeros", top_first), "qzeros with the numbers of each word in"),
        (
            lambda w: qref.QTensor(
                w.format, w.shape, {**w.parts, "qweight": w.parts["qweight"] & 0x77777777}
            ),
            "your kernel ignores qweight[0, ",
        ),
    ],
)
def test_a_diagnosis_follows_from_the_declaration(misread, told):
    def kernel(w, dtype):
        return qref.dequantize(misread(w), dtype)

    report = qref.check(kernel, "dequantize/gptq-4bit-g128/float32/groups")
    assert told in " ".join(str(report).split())


@pytest.mark.parametrize("name", ["gptq-4bit-g32-act", "marlin-4bit-g32-zp-act"])
def test_a_kernel_that_ignores_act_order_is_told_so(name):
    def kernel(w, dtype):
        return qref.dequantize(with_options(w, act_order=False), dtype)

    assert "without act-order" in str(qref.check(kernel, f"dequantize/{name}/float32/groups"))


def test_no_rows_can_be_quantized_with_act_order():
    assert qref.quantize(np.ones((0, 64), np.float32), W.format).shape == (0, 64)


def test_slices_change_nothing_and_bound_the_scratch():
    w = tensor("gptq-4bit-g128-act", 2304, 2048)
    x = activations((1, 2048))
    tracemalloc.start()
    values = qref.dequantize(w, np.float16)
    assert tracemalloc.get_traced_memory()[1] < values.nbytes + 2**23
    tracemalloc.reset_peak()
    product = qref.matmul(x, w, arithmetic="int8")
    assert tracemalloc.get_traced_memory()[1] < values.nbytes + 2**26
    tracemalloc.stop()
    rows = np.array([0, 127, 128, 2047, 2048, 2303])
    assert_same_bytes(values[rows], qref.gather(w, rows, np.float16))
    assert_same_bytes(product[:, rows], qref.matmul(x, select(w, rows), arithmetic="int8"))


def test_a_rows_header_reaches_each_of_its_blocks():
    def decode(blocks):
        return ScaledCodes(blocks["qs"], blocks["d"].astype(np.float32))

    codes, scale = Field("qs", "int8", 2, ""), Field("d", "uint8", 1, "")
    format = BlockFormat("headed", -1, 2, (codes,), decode, header=(scale,))
    w = qref.QTensor(format, (2, 4), {"data": bytes([2, 1, 2, 3, 4, 10, 5, 6, 7, 8])})
    assert qref.dequantize(w).tolist() == [[2, 4, 6, 8], [50, 60, 70, 80]]
    assert qref.dequantize(select(w, slice(1, 2), slice(2, 4))).tolist() == [[70, 80]]
