"""The cases are fixed, and reach what they claim to."""

from fractions import Fraction

import numpy as np
import pytest
from support.helpers import BLOCK_FORMATS, FORMATS

import qref
from qref.conformance import Verdict, manifest, select_cases
from qref.conformance.alternatives.misreadings import with_parts
from qref.conformance.catalogue import all_cases
from qref.conformance.generator import Generator
from qref.conformance.inputs import numbers
from qref.conformance.inputs.row_weights import scales_of
from qref.formats import codebooks, find_format
from qref.numerics import FLOAT16, FLOATS, bits_of


def tensor(id):
    (case,) = select_cases(id)
    return case.build().inputs["w"]


def test_the_generator_is_splitmix64():
    generator = Generator("")
    generator._seed = 1234567  # the seed of the algorithm's usual test vector
    words = [*generator.words(2), *generator.words(1)]
    assert words == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_ids_are_unique_and_cover_every_format_and_dtype():
    ids = [case.id for case in all_cases()]
    assert len(set(ids)) == len(ids)
    assert all(id == id.lower() and id.count("/") == 3 for id in ids)
    assert {id.rpartition("/")[0] for id in ids} >= {
        f"{operation}/{format}/{dtype}"
        for operation in ("dequantize", "gather")
        for format in FORMATS
        for dtype in format.output_dtypes
    }


def test_the_manifest_has_a_line_for_each_group_and_tier():
    assert sum(entry.cases for entry in manifest.committed().values()) == len(all_cases())


@pytest.mark.parametrize("operation", ["dequantize", "gather"])
def test_inputs_and_answers_are_those_of_the_manifest(operation):
    # `qref conform` checks the large cases of every format. Here they are of one of each kind.
    kinds = [f"{operation}/{name}" for name in ("q4_k", "iq1_m", "nvfp4", "f16")]
    assert manifest.mismatches(select_cases(operation, large=False) + select_cases(*kinds)) == {}


def test_the_manifest_notices_other_outputs_and_other_inputs(monkeypatch):
    cases = select_cases("dequantize/q8_0", large=False)
    with monkeypatch.context() as patch:
        patch.setattr("qref.formats.ggml.q8.widen", lambda d: np.abs(d.astype(np.float32)))
        assert "other outputs" in manifest.mismatches(cases)["dequantize/q8_0:small"]
    monkeypatch.setattr("qref.conformance.case.Generator", lambda name: Generator(name + "!"))
    assert "other inputs" in manifest.mismatches(cases)["dequantize/q8_0:small"]


@pytest.mark.parametrize("format", [f for f in BLOCK_FORMATS if f.codebook], ids=str)
def test_every_codebook_entry_shows_in_the_output(format, monkeypatch):
    table, used = codebooks.codebook(format.codebook), []

    class Spy(np.ndarray):
        def take(self, indices, axis):
            used.append(indices)
            return table.take(indices, axis=axis)

    w = tensor(f"dequantize/{format}/float32/every-code")
    monkeypatch.setattr(codebooks, "codebook", lambda name: table.view(Spy))
    decoded = format.scaled_codes(w.parts["data"])
    (indices,) = used
    visible = np.isfinite(decoded.scales) & (decoded.scales != 0)
    visible = visible.repeat(indices.shape[1] // visible.shape[1], axis=1)
    assert set(indices[visible].tolist()) == set(range(len(table)))


@pytest.mark.parametrize(
    "format", [f for f in BLOCK_FORMATS if scales_of(f)[0].dtype == FLOAT16], ids=str
)
def test_every_float16_scale_is_reached_beside_a_finite_one(format):
    w = tensor(f"dequantize/{format}/float32/many-rows")
    assert w.rows > 65_535
    blocks = format.parse(w.parts["data"])
    if format.name == "iq1_m":
        top = blocks["scales"] >> 12
        halves = [(top[:, 0] | top[:, 1] << 4 | top[:, 2] << 8 | top[:, 3] << 12).view(FLOAT16)]
    else:
        halves = [blocks[name][:, 0] for name in ("d", "dmin", "m") if name in blocks.dtype.names]
    for which, half in enumerate(halves):
        unhidden = np.isfinite(halves[1 - which]) if len(halves) == 2 else slice(None)
        assert len(np.unique(bits_of(half[unhidden]))) == 65_536


@pytest.mark.parametrize(("name", "field"), [("mxfp4", "e"), ("nvfp4", "d")])
def test_every_byte_scale_is_reached_in_every_place(name, field):
    w = tensor(f"dequantize/{name}/bfloat16/{field}-every-value")
    for column in w.format.parse(w.parts["data"])[field].T:
        assert sorted(column) == list(range(256))


@pytest.mark.parametrize("format", BLOCK_FORMATS, ids=str)
def test_a_field_case_varies_that_field_alone(format):
    for field in format.fields:
        blocks = format.parse(
            tensor(f"dequantize/{format}/float32/field-{field.name}").parts["data"]
        )
        varied = [
            other.name
            for other in format.fields
            if (bits_of(blocks[other.name]) != bits_of(blocks[other.name])[0]).any()
        ]
        assert varied == [field.name]


@pytest.mark.parametrize("source", ["f64", "i32", "i64"])
@pytest.mark.parametrize("target", FLOATS, ids=str)
def test_near_ties_hold_ties_that_round_each_way(source, target):
    w = tensor(f"dequantize/{source}/{target}/near-ties")
    stored, rounded = qref.dequantize(w, w.format.dtype)[0], qref.dequantize(w, target)[0]
    directions = set()
    for step in (-1, 1):
        neighbours = (bits_of(rounded).astype(int) + step).astype(f"u{target.itemsize}")
        with np.errstate(invalid="ignore"):
            pairs = np.stack([rounded, neighbours.view(target)], axis=1).astype(np.float64)
        for value, pair in zip(stored.tolist(), pairs, strict=True):
            if np.isfinite(pair).all() and 2 * Fraction(value) == sum(map(Fraction, pair)):
                directions.add(step)
    assert directions == {-1, 1}


def test_near_ties_straddle_the_overflow_of_float16():
    for name in ("f32", "f64", "i32"):
        values = numbers.near_ties(find_format(name).dtype)
        assert 65520 in values
        assert ((values >= 65519) & (values < 65520)).any()


def test_high_positions_alone_show_a_signed_16_bit_permutation():
    def kernel(w, dtype):
        positions = w.parts["q_invperm"]
        as_stored = qref.dequantize(with_parts(w, q_invperm=np.sort(positions)), dtype)
        return np.take_along_axis(as_stored, positions.astype(np.int16)[..., None, :], axis=-1)

    report = qref.check(kernel, "dequantize/exl2-4b128/float16")
    failing = [each.case.name for each in report.results if each.verdict != Verdict.EXACT]
    assert failing == ["high-positions"]


def test_strided_cases_are_strided():
    for case in select_cases("dequantize/*/float32/strided", "gather/*/float32/strided"):
        assert not any(array.flags.c_contiguous for array in case.build().arrays().values())


@pytest.mark.parametrize(
    ("pattern", "first"),
    [
        ("dequantize/Q4_K/", "dequantize/q4_k/float32/one-block"),
        ("gather/mxfp4", "gather/ggml.mxfp4/float32/one-id"),
        ("dequantize/iq2*/float16/ragged", "dequantize/iq2_xxs/float16/ragged"),
    ],
)
def test_patterns(pattern, first):
    assert select_cases(pattern)[0].id == first


def test_a_pattern_matches_whole_parts():
    assert {case.subject for case in select_cases("dequantize/iq2_xs")} == {"iq2_xs"}


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        ("dequantize/q4k", "did you mean dequantize/q4_k"),
        ("q4_k", "did you mean dequantize/q4_k"),
        ("dequantise", "did you mean dequantize"),
        ("zzz", "qref list cases"),
        ("dequantize/q4_k/float32/one-block/more", "did you mean"),
        (["dequantize"], "a pattern is a string"),
    ],
)
def test_a_pattern_that_matches_nothing_is_an_error(pattern, hint):
    with pytest.raises(qref.QrefError, match=hint):
        select_cases("gather", pattern)
