"""Dumps for the tests of `qref trace`.

`FROZEN` was written by examples/tracing/dump_llama_cpp.cpp with llama.cpp b9222, for "Hi you".
`MODEL` is a small random Llama, in which llama-quantize has put ten types. Never change either:
every release must open this version of a dump.
"""

from pathlib import Path

import qref
from qref.conformance.replay.dump import open_dump, writing
from qref.conformance.replay.replaying import replay

_RECORDED = Path(__file__).parents[1] / "oracles" / "recorded" / "trace_v1"
MODEL, FROZEN = _RECORDED / "model.gguf", _RECORDED / "dump"
IDS = (1, 259, 75, 108, 259, 124, 114, 120)


def replayed(dump, model=MODEL, expected=None):
    return replay(qref.Model(model), open_dump(dump), expected)


def copied(source, folder, keep=lambda name: True, change=None, ids=None, **declared):
    """Another dump with some of the arrays, each passed through `change[name]` if there is one."""
    dump = open_dump(source)
    declared = {key: value for key, value in (dump.declared | declared).items() if value}
    with writing(folder, ids or dump.ids, declared) as write:
        for name in filter(keep, dump.entries):
            write(name, (change or {}).get(name, lambda array: array)(dump.read(name).copy()))
    return folder


def from_the_reference(folder, spoil=None, keep=lambda name: True, ids=IDS, model=MODEL, **options):
    """The dump of a runtime that is qref's decoder, but for the steps that `spoil` answers."""
    with writing(folder, ids, {}) as write:

        def observer(step):
            output = (spoil or {}).get(step.name, type(step).run)(step)
            if keep(step.name):
                write(step.name, output)
            return output

        qref.Model(model, **options).logits(ids, observer=observer)
    return folder


def first_finding(outcome):
    """Its name, its steps and all its text."""
    assert not outcome.ok
    finding = outcome.findings[0]
    return finding.name, finding.steps, " ".join(remark.text for remark in finding.remarks)


def named(outcome, verdict):
    return [step.name for step in outcome.steps if step.verdict == verdict]
