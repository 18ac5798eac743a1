from collections import defaultdict

import pytest

import qref
from qref.conformance import select_cases
from qref.conformance.alternatives.misreadings import with_options
from qref.conformance.catalogue import all_cases


def test_narrowing_the_search_drops_no_case():
    ids = defaultdict(list)
    for case in all_cases():
        ids[case.operation.name].append(case.id)
        ids[f"*/{case.subject}"].append(case.id)
    subjects = ("q4_k", "f16", "kv.ggml", "kv.exl2_q4", "awq-g128", "gpt-oss")
    for pattern, wanted in ids.items():
        if pattern.removeprefix("*/") in subjects or "/" not in pattern:
            assert [case.id for case in select_cases(pattern)] == wanted


def test_every_public_name_can_be_had():
    assert all(getattr(qref, name) is not None for name in qref.__all__)
    assert not hasattr(qref, "nothing")


def test_a_format_that_is_not_listed_has_cases_and_the_mistakes_of_its_kin():
    name = "gptq-8bit-g64-v2"
    assert name not in {case.subject for case in all_cases()}
    operations = {case.operation.name for case in select_cases(f"*/{name}")}
    assert operations >= {"dequantize", "gather", "matmul", "experts", "quantize"}

    def adding_one(w, dtype):
        return qref.dequantize(with_options(w, version="v1"), dtype)

    (finding,) = qref.check(adding_one, f"dequantize/{name}/float32/groups").findings
    assert finding.lead.mistake.name == "gptq-v2-zero-plus-one"


def test_a_bad_option_is_named():
    with pytest.raises(qref.QrefError, match="gptq has no option '9bit'"):
        select_cases("dequantize/gptq-9bit")
