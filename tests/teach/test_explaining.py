"""`qref explain` of formats and conventions: what it shows is what the reference computes."""

import json
import operator
import re
import shlex
from pathlib import Path

import gguf
import numpy as np
import pytest
from support.helpers import random_tensor, weights

import qref
from qref.conformance.generator import Generator
from qref.conformance.inputs import conventions
from qref.conformance.inputs.layer_weights import layer_tensor
from qref.formats import (
    CACHE_FORMATS,
    BlockFormat,
    Field,
    ScaledCodes,
    all_formats,
    find_format,
)
from qref.formats.bits import unpack, widen
from qref.numerics import bits_of
from qref.teach.explain.formats import explain_format, subject_of

MANUAL = Path(__file__).parents[2] / "docs" / "explaining.md"
QUICK = ["q4_k", "iq3_s", "f64", "gptq-3bit-g128-act", "bnb_int8", "kv.exl3_q3", "mlx-6bit-g32"]
NAMES = QUICK + [
    pytest.param(format.name, marks=pytest.mark.slow)
    for format in (*all_formats(), *CACHE_FORMATS)
    if format.name not in QUICK
]
OPERATORS = {"+": operator.add, "−": operator.sub, "×": operator.mul, "/": operator.truediv}


@pytest.fixture
def model(tmp_path):
    w = weights("q4_k", (3, 512))
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    for name in ("blk.0.attn_q.weight", "\x1b[2J"):
        writer.add_tensor(name, w.parts["data"], raw_dtype=gguf.GGMLQuantizationType.Q4_K)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return w


@np.errstate(all="ignore")
def assert_adds_up(w, element):
    """Redo the printed steps from the stored bits, as a reader with a calculator would."""
    known = {}

    def bits(name):
        part, word, low, high = re.fullmatch(
            r"([\w.]+)(?:\[(.*)\])?(?: bits? (\d+)-?(\d*))?", name
        ).groups()
        stored = stored_part(w, element, part)
        stored = stored[tuple(map(int, word.split(",")))] if word else stored.reshape(())
        if low is None:
            return float(stored)
        return int(bits_of(np.asarray(stored))) % 2 ** (int(high or low) + 1) >> int(low)

    for step in element["steps"]:
        formula, shown = step["formula"], float(step["value"])
        if step["dtype"] and "rounded" not in formula:
            as_type = np.dtype(step["dtype"]).type
            names = re.split(r" [+−×/] ", formula.removeprefix("−"))
            x = [as_type(known[n] if n in known else n.strip("()")) for n in names]
            symbol = re.search(r" ([+−×/]) ", formula)
            redone = OPERATORS[symbol[1]](*x) if symbol else -x[0]
        elif "rounded to" in formula:
            name, dtype = formula.split(" rounded to ")
            redone = np.dtype(dtype).type(known[name])
        elif step["pieces"] and not formula.startswith("decoded"):
            text = formula if step["name"] not in step["pieces"] else step["name"]
            for piece in sorted(step["pieces"], key=len, reverse=True):
                text = text.replace(piece, f"float('{bits(piece)}')")
            redone = eval(text.replace("×", "*").replace("−", "-"))
        else:  # a table's entry, which only the steps after it can vouch for
            redone = shown
        assert np.float32(redone) == np.float32(shown) or np.isnan([redone, shown]).all(), step
        known[step["name"]] = redone

    expected = qref.dequantize(w).reshape(-1, w.width)[element["row"], element["column"]]
    assert int(element["hexadecimal"], 16) == bits_of(np.asarray(expected))
    assert element["steps"][-1]["name"] == "value"
    assert str(expected.dtype.type(element["steps"][-1]["value"])) == str(expected)


def stored_part(w, element, name):
    if w.format in CACHE_FORMATS:
        return w.parts[name].ravel()
    if "data" not in w.parts:
        return w.parts[name][(element["row"] // w.shape[-2],) * (len(w.shape) - 2)]
    blocks = w.format.parse(w.parts["data"][element["row"]][None])
    return blocks[name][element["column"] // w.format.block_size]


def element_of(source, at):
    subject = subject_of(source, at)
    return subject.w, explain_format(subject, element_only=True).facts["element"]


@pytest.mark.parametrize("name", NAMES)
def test_the_arithmetic_shown_gives_the_reference_value(name):
    format = find_format(name)
    w, element = element_of(format, str(getattr(format, "block_size", 2000) * 2 // 3))
    assert_adds_up(w, element)
    # Only a format with nothing to multiply may be a single step.
    is_single = getattr(format, "block_size", 0) == 1 or name.startswith("exl3_trellis")
    assert len(element["steps"]) > 2 or is_single


@pytest.mark.parametrize("name", ["q4_1", "q5_0", "ggml.mxfp4"])
def test_scales_that_are_not_finite(name):
    w = random_tensor(name, (1, 32))
    for byte in (0x7C, 0xFF):
        w.parts["data"][0, :2] = byte * (byte == 0xFF), byte
        assert_adds_up(*element_of(w, "5"))


def test_a_later_matrix_of_a_stack():
    w = layer_tensor(find_format("awq-g32"), Generator("stack"), (2, 16, 64))
    assert_adds_up(*element_of(w, "21,40"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "column"), [("q5_k", 170), ("iq1_m", 77), ("tq1_0", 3)])
def test_the_bits_named_are_those_that_ggufs_decoder_notices(name, column):
    format = find_format(name)
    _, element = element_of(format, str(column))
    named = set()
    for piece in element["bits"]:
        dtype, start = format.layout.fields[piece["part"]]
        first = 8 * (start + sum(piece["word"]) * dtype.base.itemsize)
        named |= set(range(first + piece["first"], first + piece["last"] + 1))

    def decoded(blocks):
        with np.errstate(all="ignore"):
            return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()])[:, column]

    blocks = weights(name, (1024, 256)).parts["data"]
    for bit in named:
        flipped = blocks.copy()
        flipped[:, bit // 8] ^= 1 << bit % 8
        assert (decoded(flipped) != decoded(blocks)).any(), bit
    others = np.packbits([bit not in named for bit in range(8 * len(blocks[0]))], bitorder="little")
    assert (decoded(blocks ^ blocks[::-1] & others) == decoded(blocks)).all()


def test_a_format_that_nobody_has_told_it_of():
    def decode(blocks):
        codes = 3 * unpack(blocks["qs"], 2, run=4).astype(np.int8) - 4
        return ScaledCodes(codes, widen(blocks["d"]) / 7)

    fields = (Field("qs", "uint8", 8, "codes"), Field("d", "float16", 1, "scale"))
    w, element = element_of(BlockFormat("new", 999, 32, fields, decode), "21")
    assert [step["formula"] for step in element["steps"]] == [
        "3 × qs[5] bits 2-3 − 4", "float16", "d / 7", "code × step",
    ]  # fmt: skip
    assert_adds_up(w, element)


def test_the_bytes_are_drawn(explain):
    lines = [" ".join(line.split()) for line in explain("q5_0").out.splitlines()]
    assert "qs[1] | code for 17 | code for 1 |" in lines and "d | float16 for all |" in lines
    assert "qh[1] | 15 | 14 | 13 | 12 | 11 | 10 | 9 | 8 | code" in lines


def test_an_element_of_a_model(explain, model):
    for arguments in (["--element", "1,300"], ["--element", "812"]):
        facts = json.loads(explain("model.gguf", "blk.0.attn_q.weight", *arguments, "--json").out)
        assert (facts["kind"], facts["name"], facts["bits_per_weight"]) == ("format", "q4_k", 4.5)
        assert (facts["element"]["row"], facts["element"]["column"]) == (1, 300)
        assert_adds_up(model, facts["element"])
    assert "of \\x1b[2J (block 0" in explain("Q4_K", "model.gguf", "\x1b[2J").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["q4k"], "did you mean q4_k?"),
        (["yarm", "--html", "page.html"], "did you mean yarn?"),
        (["gptq-9bit"], "gptq has no option '9bit'"),
        (["q4_k", "--element", "256"], "has no element 256: it is 1 row of 256 values"),
        (["q4_k", "--element", "-1"], "an element is a number"),
        (["yarn", "--element", "1"], "only a format has elements"),
        (["f16", "--html", "/dev/null/page.html"], "cannot write '/dev/null/page.html'"),
        (["hqq-4bit-g1073741824"], "past the limit"),
        (["model.gguf", "blk.0.attn_k.weight"], "did you mean 'blk.0.attn_q.weight'?"),
        (["model.gguf"], "name a tensor after the model"),
        (["q6_k", "model.gguf", "blk.0.attn_q.weight"], "its format is q4_k, not q6_k"),
    ],
)
def test_bad_input(explain, model, arguments, message):
    result = explain(*arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


def test_every_convention_has_an_example_from_the_reference(explain):
    def rows(name):
        facts = json.loads(explain(name, "--json").out)
        assert facts["name"] == name and facts["steps"] and facts["idea"]
        return facts["example"]["rows"]

    for name, rope in conventions.ROPES.items():
        for row in rows(f"rope/{name}") if not rope.sections else ():
            turned = complex(float(row["a"]), float(row["b"]))
            angle = 100 * float(row["f"]) * (-1 if rope.reverse else 1)
            assert turned / abs(turned) == pytest.approx(np.exp(1j * angle), abs=1e-4), name
        assert not rope.sections or len(rows(f"rope/{name}")) == 9
    for operation, uses in (("norm", conventions.NORMS), ("add_norm", conventions.ADD_NORMS)):
        assert all(len(rows(f"{operation}/{name}")) == 4 for name in uses)
    for row in rows("norm/gemma"):
        expected = float(row["normalized"]) * (1 + float(row["weight"]))
        assert float(row["result"]) == pytest.approx(expected, rel=2**-10)
    for name, use in conventions.ROUTERS.items():
        chosen = [float(r["weight"]) for r in rows(f"route/{name}") if r["weight"] != "not chosen"]
        assert len(chosen) == use.router.top_k
        if use.router.normalize and not use.expert_scale:
            assert sum(chosen) == pytest.approx(use.router.scale, rel=1e-5), name


@pytest.mark.slow
def test_the_commands_of_the_manual(explain, model):
    Path("config.json").write_text(json.dumps({"model_type": "llama"}))
    blocks = re.findall(r"```(sh|console)\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    assert {kind for kind, _ in blocks} == {"sh", "console"}
    for kind, text in blocks:
        command, _, shown = text.removeprefix("$ ").partition("\n")
        for line in text.splitlines() if kind == "sh" else [command]:
            result = explain(*shlex.split(line, comments=True)[2:])
            assert result.status == 0 and (kind == "sh" or result.out == shown), result.out
    assert Path("q4_k.html").exists() and Path("wavelengths.svg").exists()
