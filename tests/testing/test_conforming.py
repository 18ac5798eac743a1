import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qref
from qref.conformance.alternatives.misreadings import with_options
from qref.testing import assert_conforms, conformance_test, fuzz, load_reproducer, strategies

EXAMPLE = Path(__file__).parents[2] / "examples/broken_q4_k.py"
broken = runpy.run_path(str(EXAMPLE))["dequantize"]

WRONG, RIGHT = (f"dequantize/q4_k/float32/{name}" for name in ("one-block", "field-d"))


def declining(w, dtype):
    raise NotImplementedError("not today")


def outcomes(test):
    """What pytest would make of each parameter: its outcome and its text."""
    (mark,), found = test.pytestmark, {}
    for id, batch in zip(mark.kwargs["ids"], mark.args[1], strict=True):
        try:
            found[id] = test(batch) or "passed"
        except (pytest.fail.Exception, pytest.skip.Exception) as outcome:
            found[id] = f"{type(outcome).__name__}: {outcome}"
    return found


def known(folder, line):
    (folder / "known.txt").write_text(f"qref-known-failures 1\n{line}\n")
    return folder / "known.txt"


def test_each_case_is_a_test_whose_failure_is_the_diagnosis(tmp_path):
    found = outcomes(conformance_test(broken, WRONG, RIGHT, reproducers=tmp_path))
    assert found[RIGHT] == found["anything-judged"] == "passed"
    assert found[WRONG].startswith("Failed") and "q4k-nibbles-adjacent" in found[WRONG]
    assert f"Reproducer: {next(tmp_path.iterdir())}" in found[WRONG]


def test_declining_is_a_skip_and_declining_everything_fails():
    found = outcomes(conformance_test(declining, WRONG, RIGHT, per="group"))
    assert found["dequantize/q4_k"] == "Skipped: not today"
    assert found["anything-judged"].startswith("Failed")
    assert not qref.check(declining, WRONG) and not fuzz(declining, WRONG, examples=2)


def test_known_failures_are_strict_both_ways(tmp_path):
    file = known(tmp_path, "dequantize/q4_k/float32 nibbles")
    found = outcomes(conformance_test(broken, WRONG, RIGHT, known_failures=file))
    assert found[WRONG] == "XFailed: nibbles"
    assert found[RIGHT].startswith("Failed") and f"({file}:2)" in found[RIGHT]
    with pytest.raises(qref.QrefError, match="matches no case"):
        conformance_test(broken, WRONG, known_failures=known(tmp_path, "dequantize/q9 typo"))


def test_a_new_failure_is_told_without_the_known_ones_of_its_group(tmp_path):
    def kernel(w, dtype):
        return broken(w, dtype) if w.rows == 1 else None

    file = known(tmp_path, f"{WRONG} nibbles")
    found = outcomes(conformance_test(kernel, WRONG, RIGHT, per="group", known_failures=file))
    assert "returned None" in found["dequantize/q4_k"]
    assert "q4k-nibbles-adjacent" not in found["dequantize/q4_k"]


def test_a_failure_shrinks_to_one_block_of_few_bits_and_is_saved(tmp_path):
    report = fuzz(broken, "dequantize/q4_k/float32")
    assert report.findings[0].lead.mistake.name == "q4k-nibbles-adjacent"
    case = load_reproducer(*report.save(tmp_path))
    (block,) = case.build().inputs["w"].parts["data"]
    assert len(block) == 144 and np.count_nonzero(block) == 3  # d, one scale and one code
    assert_conforms(qref.dequantize, case)
    with pytest.raises(AssertionError, match="q4k-nibbles-adjacent"):
        assert_conforms(broken, case)


def test_a_layer_shrinks_to_its_least_shape():
    def adding_one(w, dtype):
        return qref.dequantize(with_options(w, version="v1"), dtype)

    report = fuzz(adding_one, "dequantize/gptq-4bit-g128-v2/float32")
    w = report.findings[0].lead.case.build().inputs["w"]
    assert w.shape == w.format.fitted(1, 1) and not w.parts["qweight"].any()


def test_a_kernel_that_fails_once_has_failed():
    turns = itertools.count()

    def flaky(w, dtype):
        return None if next(turns) == 3 else qref.dequantize(w, dtype)

    assert fuzz(flaky, WRONG).findings[0].lead.problem == "type"


@pytest.mark.parametrize(
    "pattern",
    [
        "dequantize/kv.*",
        "gather/ik.iq4_ks",
        "matmul/gptq-3bit-g32-act",
        "matmul/q6_k",
        "route/qwen3",
    ],
)
def test_the_reference_passes_drawn_calls(pattern):
    report = fuzz(qref, pattern, examples=4, strict=True)
    assert report.ok and report.counts["exact"] == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "format", [*qref.formats.all_formats(), *qref.formats.CACHE_FORMATS], ids=str
)
@settings(max_examples=3, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_every_format_can_be_drawn(format, data):
    w = data.draw(strategies.tensors(format, extreme=data.draw(st.booleans())))
    assert w.format == format and qref.dequantize(w).shape == w.shape and w.rows * w.width


def test_a_crash_has_a_reproducer_and_a_pass_has_none(tmp_path):
    assert qref.check(broken, RIGHT).save(tmp_path) == []
    (folder,) = qref.check(lambda w, dtype: 1 / 0, RIGHT).save(tmp_path)
    assert "ZeroDivisionError" in (folder / "README.txt").read_text()
    assert_conforms(broken, load_reproducer(folder))
