"""What a report says about mistakes that nobody catalogued."""

from dataclasses import replace

import numpy as np
import pytest
from support.helpers import BLOCK_FORMATS
from support.wrong_kernels import spoiling_blocks, spoiling_output

import qref
from qref.conformance.generator import Generator
from qref.conformance.inputs.row_weights import ordinary_blocks, ordinary_tensor
from qref.conformance.provenance.blocks import explain_element, explain_misreading, feeding_bits
from qref.formats import find_format
from qref.formats.bits import centred, unpack, widen
from qref.numerics import bits_of


def finding_for(kernel, pattern, **options):
    report = qref.check(kernel, f"dequantize/{pattern}", **{"large": False, **options})
    assert not any(result.mistake for result in report.results)
    (finding,) = report.findings
    return finding


def remark(finding, label):
    return dict(finding.remarks)[label]


@spoiling_output
def tripled(out):
    out *= 3


@spoiling_output
def unwritten(out):
    out[:] = np.nan


@spoiling_output
def last_row_unwritten(out):
    out[max(len(out) - 1, 1) :] = 0


@spoiling_output
def whole_tiles_of_64_only(out):
    tail = out[:, max(out.shape[1] // 64, 1) * 64 :]
    tail[:] = np.arange(tail.size).reshape(tail.shape) + 1000


@spoiling_output
def flushing(out):
    out[np.abs(out) < 2**-14] = 0


@spoiling_output
def saturating(out):
    np.clip(out, -65504, 65504, out=out)


@spoiling_output
def negative_nans(out):
    out[np.isnan(out)] = -np.nan


@spoiling_output
def rows_reversed(out):
    out[:] = out[::-1].copy()


@spoiling_blocks
def nibbles_swapped(blocks, right):
    return replace(right, codes=unpack(blocks["qs"] << 4 | blocks["qs"] >> 4, 4, 32).view(np.int8))


@spoiling_blocks
def adjacent_q4_0(blocks, right):
    return replace(right, codes=centred(unpack(blocks["qs"], 4), 8))


@spoiling_blocks
def minimum_added(blocks, right):
    return replace(right, offsets=-right.offsets)


@spoiling_blocks
def top_scale_bits_dropped(blocks, right):
    low = np.hstack([blocks["scales"][:, :4] & 63, blocks["scales"][:, 8:] & 15])
    return replace(right, scales=widen(blocks["d"]) * widen(low))


def truncating(w, dtype):
    single = qref.dequantize(w, np.float32)
    return (bits_of(single) >> 16).astype(np.uint16).view(dtype)


def through(narrow):
    return lambda w, dtype: qref.dequantize(w, narrow).astype(dtype)


@pytest.mark.parametrize(
    ("kernel", "cases", "name", "text"),
    [
        (tripled, "q6_k", "factor", "3 times"),
        (unwritten, "q4_k", "unwritten", "whole output holds nan"),
        (last_row_unwritten, "q8_0", "unwritten", "never written"),
        (last_row_unwritten, "q8_0/*/ragged", "tail", "from row 6 of 7"),
        (whole_tiles_of_64_only, "q8_0/*/ragged", "tail", "from column 320 of 352"),
        (adjacent_q4_0, "q4_0", "misplaced", "Each block"),
        (nibbles_swapped, "q4_k", "misplaced", "belong at 32, 33, 34"),
        (rows_reversed, "q5_1", "misplaced", "row order"),
        (minimum_added, "q4_k", "offset", "off by +126"),
        (top_scale_bits_dropped, "q4_k", "same-positions", "positions 128-255"),
        (truncating, "q4_k/bfloat16", "last-bit", "truncate"),
        (truncating, "f32/bfloat16", "last-bit", "last bit"),
        (through(np.float32), "f64/float16", "last-bit", "rounded twice"),
        (through(np.float32), "i64/bfloat16", "last-bit", "rounded twice"),
        (through(np.float32), "i32/int32", "narrowed", "rounded to float32"),
        (through(np.float16), "q4_k/float32", "narrowed", "rounded to float16"),
        (flushing, "q4_1/float16/wide-scales", "flushed", "subnormal"),
        (saturating, "q4_k/float16", "non-finite", "saturate"),
    ],
)
def test_a_pattern_is_recognised(kernel, cases, name, text):
    patterns = dict(finding_for(kernel, cases).lead.patterns)
    assert text in patterns[name]


def test_strict_mode_says_when_only_nan_bits_differ():
    assert qref.check(negative_nans, "dequantize/q8_0", large=False).ok
    finding = finding_for(negative_nans, "q8_0", strict=True)
    assert remark(finding, "Pattern").startswith("Only the bits of NaNs differ")


def test_noise_is_given_no_pattern():
    @spoiling_output
    def noise(out):
        out[:] = np.random.default_rng(0).normal(size=out.shape)

    finding = finding_for(noise, "q4_k")
    assert finding.lead.patterns == () and finding.lead.case.name == "one-block"
    assert "Probe" not in dict(finding.remarks)


def test_a_grid_that_stops_at_65535_rows_is_caught():
    @spoiling_output
    def kernel(out):
        out[65_535:] = 0

    finding = finding_for(kernel, "q4_1/float32", large=True)
    assert [failure.case.name for failure in finding.failures] == ["many-rows"]
    assert "from row 65,535" in remark(finding, "Pattern")


def test_the_first_difference_is_traced_to_its_fields():
    finding = finding_for(top_scale_bits_dropped, "q4_k")
    lead = finding.lead
    call = lead.case.build()
    right, wrong = call.to(qref.dequantize), call.to(top_scale_bits_dropped)
    at = tuple(np.argwhere(right != wrong)[0])
    assert lead.difference.at == at
    assert remark(finding, "Expected").split() == [str(right[at]), f"{bits_of(right)[at]:#010x}"]
    assert remark(finding, "Got").split() == [str(wrong[at]), f"{bits_of(wrong)[at]:#010x}"]
    assert remark(finding, "Block").startswith("position 128 of block 0")
    fields = [line.partition("=")[0].strip() for line in remark(finding, "Fed by").split("\n")]
    assert fields == [
        *("d", "dmin", "scales[0] bits 6-7", "scales[4] bits 6-7", "scales[8]", "qs[64] bits 0-3")
    ]
    assert "ignores scales[0] bits 6-7." in remark(finding, "Probe")


def test_the_field_at_fault_is_named():
    fields = remark(finding_for(nibbles_swapped, "q4_k/float32"), "Fields")
    assert "wrong for qs; right for d, dmin and scales" in fields


def test_probing_finds_the_bits_that_are_read_instead():
    probe = remark(finding_for(adjacent_q4_0, "q4_0"), "Probe")
    assert "ignores qs[1] bits 0-3, and wrongly reads qs[0] bits 4-7" in probe


def test_a_gathered_element_is_traced_to_its_row_of_the_table():
    report = qref.check(lambda w, ids, dtype: -qref.gather(w, ids, dtype), "gather/iq1_m/*/one-id")
    (finding,) = report.findings
    assert remark(finding, "Block").endswith("of row 4")
    assert remark(finding, "Fed by").startswith("d (scattered)")


@pytest.mark.parametrize("format", BLOCK_FORMATS, ids=str)
def test_the_feeding_bits_are_all_that_matter(format):
    block, other = ordinary_blocks(format, Generator("test"), 2)
    position = format.block_size - 3
    bits = feeding_bits(format, block, position)
    keep = np.packbits(bits, bitorder="little")
    mixed = block & keep | other & ~keep
    assert 0 < bits.sum() <= 56
    assert format.values(mixed)[0, position] == format.values(block)[0, position]


@pytest.mark.parametrize(
    ("format", "position", "pieces"),
    [
        # Of the 2,048 grid indices, 2 give another last value if their lowest bit is flipped.
        ("iq1_s", 7, ["d", "qs[0]", "qh[0] bits 0-2", "qh[0] bits 12-15"]),
        ("iq1_m", 7, ["d (scattered)", "qs[0]", "qh[0] bits 0-3", "scales[0] bits 0-2"]),
        # Of the 256 bytes, 170 and 171 alone differ in their lowest bit and in their first digit.
        ("tq1_0", 0, ["d", "qs[0]"]),
    ],
)
def test_a_bit_that_seldom_matters_is_found(format, position, pieces):
    w = ordinary_tensor(find_format(format), Generator("test"), 1, 256)
    lines = dict(explain_element(w, 0, position))["Fed by"].split("\n")
    assert [line.partition("=")[0].strip() for line in lines] == pieces


@pytest.mark.parametrize(("right", "taken"), [(0, 128), (128, 0)])
def test_another_digit_of_the_right_byte_is_no_stray_read(right, taken):
    def decode(w):
        return np.roll(qref.dequantize(w), right - taken, axis=1)

    (probe,) = explain_misreading(find_format("tq1_0"), right, decode)
    assert "reads the right bits" in probe.text


def test_one_bug_in_many_formats_is_told_once():
    report = qref.check(tripled, "dequantize/q*/float32", large=False)
    assert report.counts["fail"] > 100
    assert len(report.findings) == 1 and len(str(report).split("\n")) < 30


def test_many_bugs_are_summarised():
    @spoiling_output
    def kernel(out):
        out[:] = np.roll(out, 1, axis=1) + 1

    report = qref.check(kernel, "dequantize/q?_[01]/float32/one-block")
    assert len(report.findings) > 4 and str(report).count("  Expected") == 4
    assert report.findings[-1].lead.case.id in str(report)
