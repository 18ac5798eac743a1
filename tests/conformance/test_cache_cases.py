"""The KV-cache cases pass right kernels that are written otherwise, and name wrong ones."""

from functools import partial

import numpy as np
import pytest
import torch
from oracles import ggml

import qref
from qref.conformance import Verdict, manifest, select_cases
from qref.conformance.inputs.attention import slot_positions
from qref.conformance.mistakes import caches
from qref.conformance.runtimes import load_runtime
from qref.formats import CACHE_FORMATS, find_format
from qref.numerics import bits_of

MISTAKES = {mistake.name: mistake for mistake in caches.MISTAKES}


def test_inputs_and_answers_are_those_of_the_manifest():
    # The large decoding cases are left to `qref conform`, and the small ones to test_cases.py.
    assert manifest.mismatches(select_cases("quantize/kv.*", "attention/kv.*", large=False)) == {}


def test_attention_reads_every_format_and_meets_nan_only_in_unused_slots():
    formats = set()
    for case in select_cases("attention/kv.*/ieee"):
        call = case.build()
        for cache in (call.inputs["k"], call.inputs["v"]):
            formats.add(cache.format.name)
            is_unused = (slot_positions(call) < 0)[..., None, None]
            assert (np.isnan(qref.dequantize(cache)) == is_unused).all(), case.id
    assert formats == {*map(str, CACHE_FORMATS), "q4_1", "q5_0", "q5_1", "iq4_nl"}


def in_ggml(x, format, rule):
    values = np.ascontiguousarray(x, np.float32).reshape(np.prod(x.shape[:-1]), x.shape[-1])
    data = np.empty((len(values), find_format(format).row_bytes(x.shape[-1])), np.uint8)
    return ggml.call_row_function(f"quantize_row_{format}_ref", values, data, x.size)


def test_ggmls_writers_pass_and_only_unwritten_codes_differ():
    report = qref.check(in_ggml, "quantize/kv.ggml", large=False)
    assert report.ok, str(report)
    inexact = {each.case.id for each in report.results if each.verdict != Verdict.EXACT}
    assert inexact <= {f"quantize/kv.ggml/iq4_nl/{name}" for name in ("zeros", "tiny", "vanishing")}


def test_the_gguf_package_passes_or_declines():
    report = qref.check(load_runtime("gguf"), "*/kv.ggml/*/ordinary", "*/kv.e4m3/*/one-block")
    assert {each.verdict for each in report.results} == {Verdict.EXACT, Verdict.UNSUPPORTED}


def as_torch(cache, read_as=None):
    dtype = getattr(torch, read_as or cache.parts["codes"].dtype.name)
    return torch.from_numpy(bits_of(cache.parts["codes"])).view(dtype).float()


def scaling_outside(q, k, v, attention, *, scaled=True, values_as=None, **options):
    """As FlashInfer does: the codes meet in the products, and the scales are applied to those."""
    starts, lengths, table = (options[key] for key in ("query_starts", "key_lengths", "page_table"))
    k_scale, v_scale = (float(cache.parts["scale"]) if scaled else 1 for cache in (k, v))
    out = []
    for start, end, length, pages in zip(starts, starts[1:], lengths, table, strict=False):
        caches = (as_torch(k), as_torch(v, values_as))
        rows = [each[pages.tolist()].flatten(0, 1)[:length] for each in caches]
        queries = torch.from_numpy(q[start:end].astype(np.float32))
        attended = torch.nn.functional.scaled_dot_product_attention(
            *(each.transpose(0, 1) for each in (queries, *rows)),
            torch.arange(length) <= torch.arange(length - end + start, length)[:, None],
            scale=k_scale / q.shape[-1] ** 0.5,
            enable_gqa=True,
        )
        out.append(attended.transpose(0, 1) * v_scale)
    return torch.cat(out)


def test_scales_may_be_applied_outside_the_products():
    report = qref.check(scaling_outside, "attention/kv.e[45]*")
    assert {each.verdict for each in report.results} == {Verdict.WITHIN_BOUND}, str(report)


@pytest.mark.parametrize(
    ("name", "pattern", "kernel"),
    [
        ("kv-scales-ignored", "attention/kv.e4m3/ieee", partial(scaling_outside, scaled=False)),
        (
            "fp8-fnuz-read-as-fn",
            "attention/kv.e5m2-e4m3fnuz",
            partial(scaling_outside, values_as="float8_e4m3fn"),
        ),
        (
            "fp8-fnuz-read-as-fn",
            "dequantize/kv.e4m3fnuz/float32/every-code",
            lambda w, dtype: as_torch(w, "float8_e4m3fn") * float(w.parts["scale"]),
        ),
        ("kv-scales-ignored", "dequantize/kv.e[45]*/float32/ordinary", lambda w, _: as_torch(w)),
        (
            "fp8-double-rounding",
            "quantize/kv.e4m3",
            MISTAKES["fp8-double-rounding"].kernels["quantize"],
        ),
    ],
)
def test_a_mistake_is_caught_and_named(name, pattern, kernel):
    (finding,) = qref.check(kernel, pattern, large=False).findings
    assert finding.lead.mistake is MISTAKES[name]


def test_double_rounding_does_what_it_says():
    x = np.float32([1.0625 + 2**-12])
    assert qref.dequantize(qref.quantize(x, "kv.e4m3")) == 1.125
    codes = MISTAKES["fp8-double-rounding"].kernels["quantize"](x, "kv.e4m3")[:1]
    assert codes.view("float8_e4m3fn") == 1


def test_a_cache_that_demands_units_of_512_fails_at_2304():
    def kernel(x, format):
        assert np.prod(x.shape[1:]) % 512 == 0
        return qref.quantize(x, format)

    report = qref.check(kernel, "quantize/kv.exl2_q4/float16/[ow][ri]*")
    assert [each.verdict for each in report.results] == [Verdict.EXACT, Verdict.FAIL]
    assert "kv-width-not-block-multiple" in str(report)


@pytest.mark.parametrize("format", ["kv.e4m3", "kv.e5m2", "kv.e4m3fnuz"])
def test_multiplying_by_the_inverse_of_the_scale_fails(format):
    def kernel(x, format, scale):
        codes = qref.quantize(x.astype(np.float32) * (1 / np.float32(scale)), format).parts["codes"]
        return qref.QTensor(format, x.shape, {"codes": codes, "scale": np.float32(scale)})

    assert not qref.check(kernel, f"quantize/{format}/float16/scaled-ties").ok


def test_a_wrong_element_is_traced_to_its_place():
    def encoder(x, format):
        w = qref.quantize(x, format)
        w.parts["scales"][2, 1, 3] *= 2
        return w

    def decoder(w, dtype):
        values = qref.dequantize(w, dtype)
        values[2, 1, 100] += 1
        return values

    assert "of scales[2, 1, 3]" in str(qref.check(encoder, "quantize/kv.exl3_q5/float16/ordinary"))
    assert "block 3 of row 9" in str(qref.check(decoder, "dequantize/kv.exl3_q5/float16/ordinary"))
