"""ik_llama.cpp's types against its own library, and rows that start with a header."""

import hashlib
import json

import numpy as np
import pytest
from oracles import ik
from support.helpers import assert_same_bytes, weights

import qref
from qref.conformance.mistakes.ik import MISTAKES
from qref.conformance.provenance.blocks import explain_element
from qref.formats.codebooks import codebook
from qref.formats.selection import select

RECORDED = json.loads(ik.DIGESTS.read_text())["types"]
GAIN, CUBIC = MISTAKES


def bare(format):
    return format.name.removeprefix("ik.")


@pytest.fixture(scope="module")
def model():
    return qref.load(ik.MODEL)


def test_each_type_id_has_upstreams_name(model):
    assert len(model) == 17
    assert {name: bare(w.format) for name, w in model.items()} == {name: name for name in RECORDED}


@pytest.mark.parametrize("format", ik.FORMATS, ids=str)
def test_the_bytes_are_those_of_upstreams_row_decoder(format, model):
    # For IQ6_K that takes the same scales, indices and shifts through upstream's cubic.
    decode = CUBIC.kernels["dequantize"] if format.name in CUBIC.subjects else qref.dequantize
    for name, w in (("model", model[bare(format)]), ("any_bits", ik.any_bits(format))):
        assert ik.digest(decode(w, np.float32)) == RECORDED[bare(format)][name], name


def test_iq6_k_has_the_cubic_rounded_to_integers():
    w = ik.any_bits(qref.formats.find_format("iq6_k"))
    blocks = w.format.parse(w.parts["data"])
    blocks["d"], blocks["scales"] = 1, 1
    levels = qref.dequantize(w)
    assert np.array_equal(levels, np.rint(CUBIC.kernels["dequantize"](w, np.float32)))
    assert set(codebook("ik_iq6").ravel()) <= set(levels.ravel())


def test_iq6_k_is_within_half_a_step_of_upstreams_row_decoder(model):
    w = model["iq6_k"]
    theirs = CUBIC.kernels["dequantize"](w, np.float32)
    assert ik.digest(theirs) == RECORDED["iq6_k"]["model"]
    steps = np.abs(w.format.decode(w.format.parse(w.parts["data"])).scales).reshape(-1, 1)
    errors = np.abs(theirs.astype(np.float64) - qref.dequantize(w)).reshape(-1, 16)
    assert (errors <= (1 / 2 + 2**-16) * steps).all() and (errors > 0.4 * steps).any()


@pytest.mark.parametrize("format", ik.FORMATS, ids=str)
def test_what_upstream_quantized_comes_back(format, model):
    x = ik.originals()
    error = np.linalg.norm(qref.dequantize(model[bare(format)]) - x, axis=1)
    # No code of b bits beats 2^-b on normal values, and these lose under one more bit.
    assert (error / np.linalg.norm(x, axis=1) < 2 * 2**-format.bits_per_weight).all()


@pytest.mark.parametrize("name", ["q6_0", "q8_kv"])
def test_rounding_to_nearest_gives_upstreams_bytes(name):
    x = ik.hard_rows()
    data = qref.quantize(x, name).parts["data"]
    assert hashlib.sha256(data).hexdigest() == RECORDED[name]["hard_rows"]
    twice = np.asfortranarray(np.vstack([x, x]))  # strided, and more than a slice
    assert_same_bytes(qref.quantize(twice, name).parts["data"], np.vstack([data, data]))


@pytest.mark.parametrize("name", ["q6_0", "q8_kv"])
def test_the_suites_cases_have_upstreams_bytes(name):
    inputs = ik.encoder_inputs(name)
    ours = {case: qref.quantize(x, name).parts["data"].tobytes() for case, x in inputs.items()}
    digests = {case: hashlib.sha256(data).hexdigest()[:16] for case, data in ours.items()}
    assert digests == RECORDED[name]["cases"] and len(inputs["vanishing"]) > 0


@pytest.mark.parametrize("name", ["q6_0", "q8_kv"])
@pytest.mark.parametrize("shape", [(0, 32), (2, 0), (2, 3, 64)])
def test_nothing_or_next_to_nothing_comes_back_as_zeros(name, shape):
    values = qref.dequantize(qref.quantize(np.full(shape, 2**-130, np.float32), name))
    assert np.array_equal(values, np.zeros(shape))


@pytest.mark.parametrize(
    ("name", "value", "importance", "message"),
    [
        ("q6_0", 3e38, None, "its scale overflows float16"),
        ("q8_kv", np.inf, None, "only finite values"),
        ("q6_0", 1, np.ones(256, np.float32), "without an importance matrix"),
        ("iq4_ks", 1, None, "has no encoder"),
    ],
)
def test_what_cannot_be_encoded(name, value, importance, message):
    with pytest.raises(qref.QrefError, match=message):
        qref.quantize(np.full(256, value, np.float32), name, importance)


def test_a_cut_between_blocks_keeps_the_header(model):
    w = model["iq4_ks"]
    cut = select(w, np.array([2, 0]), slice(256, 768))
    assert_same_bytes(qref.dequantize(cut), qref.dequantize(w)[[2, 0], 256:])


def test_rows_without_their_headers_are_refused():
    with pytest.raises(qref.QrefError, match="takes 552 bytes, but the data has 544"):
        qref.QTensor("iq4_ks", (2, 512), {"data": bytes(4 * 136)})


def test_an_element_is_traced_to_its_rows_header():
    w = weights("iq4_ks", (2, 512))
    w.parts["data"][1, :4] = np.float32([0.75]).view(np.uint8)
    block, fed_by = explain_element(w, 1, 256 + 48)
    assert "block 1, which is bytes 140-275 of row 1" in block.text
    d, *others = [" ".join(line.split()) for line in fed_by.text.splitlines()]
    assert d.startswith("d = 0.75")
    assert [line.partition(" =")[0] for line in others] == ["scales[1]", "qs[16] bits 4-7"]


def test_a_kernel_that_reads_only_the_first_header_fails():
    def kernel(w, dtype):
        data = w.parts["data"].copy()
        data[:, :2] = data[:1, :2]
        return qref.dequantize(qref.QTensor(w.format, w.shape, {"data": data}), dtype)

    for name in ("field-d", "d-edges", "ragged"):
        assert not qref.check(kernel, f"dequantize/iq2_ks/float32/{name}").ok


@pytest.mark.parametrize("operation", ["dequantize", "gather"])
@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.name)
def test_upstreams_other_readings_are_named(mistake, operation):
    patterns = [f"{operation}/{subject}" for subject in mistake.subjects]
    (finding,) = qref.check(mistake.kernels[operation], *patterns).findings
    assert finding.lead.mistake is mistake
    assert {failure.case.subject for failure in finding.failures} == set(mistake.subjects)


@pytest.mark.parametrize(("name", "gain"), [("iq2_kt", 1.05), ("iq3_kt", 1.01)])
def test_the_gain_is_what_it_says(name, gain, model):
    ratio = (
        GAIN.kernels["dequantize"](model[name], np.float32).std()
        / qref.dequantize(model[name]).std()
    )
    assert ratio == pytest.approx(gain, rel=1e-5)
