"""Calls with their right answers, worked out once and kept on disk with the lines they reach."""

import pickle
import sys
import time
from collections import Counter
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import fresh
import numpy as np
from mutants import FILES, ROOT

from qref import QrefError
from qref.conformance.case import Case
from qref.conformance.catalogue import all_cases
from qref.formats import CacheFormat, LayerFormat, find_format

_PATHS = {str(ROOT / file): file for file in FILES}


class Probe(NamedTuple):
    case: Case
    path: Path  # of the pickled call and answer
    seconds: float
    lines: dict[str, set[int]]

    def load(self):
        return pickle.loads(self.path.read_bytes())


def suite_cases():
    """The suite without the searching encoders, and with fewer of the cases that take longest.

    Leaving cases out can only lower the rate.
    """
    seen = Counter()
    for case in all_cases():
        name, tensor_core = case.operation.name, case.variant.startswith("sm")
        is_search = case.subject.startswith("iq") or case.subject[2:] == "_k"
        is_sample = case.subject == "q8_k" or case.id == "quantize/q6_k/unweighted/ordinary"
        if name == "quantize" and is_search and not is_sample:
            continue
        if name in ("attention", "experts") and tensor_core and case.variant != "sm90":
            continue
        most = {"experts": 2, "attention": 4, "gather": 8, "matmul": 3 if tensor_core else 999}
        recipe = (name, case.name) if case.large else (name, case.variant, case.name)
        seen[recipe] += 1
        if seen[recipe] <= (1 if case.large else most.get(name, 999)):
            yield case


def _judged_as(name, call, like):
    """A case of the suite that has the operation and the bounds for a fresh call."""
    if name != "quantize":
        return like[name]
    format = find_format(call.inputs["format"])
    if isinstance(format, LayerFormat):
        return like["quantize/ocp.mxfp4"]
    return like["quantize/kv.e4m3" if isinstance(format, CacheFormat) else "quantize/q8_0"]


def _traced(call, reference):
    lines = {}

    def on_call(frame, event, argument):
        if file := _PATHS.get(frame.f_code.co_filename):
            reached = lines.setdefault(file, set())

            def on_line(frame, event, argument):
                reached.add(frame.f_lineno)
                return on_line

            return on_line

    start = time.process_time()
    sys.settrace(on_call)
    try:
        return call.outputs_of(reference), time.process_time() - start, lines
    finally:
        sys.settrace(None)


def of_cases(cases, folder, process):
    """A `Probe` for each case. What `folder` has already is not worked out again."""
    probes = []
    for _, alike in groupby(cases, lambda case: (case.subject, case.variant)):
        process.forget()  # or only the first case would reach a cached function
        for case in alike:
            path = folder / f"{case.id.replace('/', ',')}.call"
            _, seconds, lines = _kept(path, partial(_record, case, path))
            probes.append(Probe(case, path, seconds, lines))
    return probes


def of_fresh_calls(operations, folder, process):
    """The same for the random calls of these operations that the reference accepts."""
    by_id = {case.id: case for case in all_cases()}
    like = {case.group: case for case in all_cases()}
    like |= {case.operation.name: case for case in all_cases() if case.bounds}
    like |= {name: like[f"{name}/q4_k"] for name in ("dequantize", "gather")}

    def record(draw, seed, path):
        try:
            with np.errstate(all="ignore"):
                call = draw(fresh.Dice(seed))
            return _record(_judged_as(draw.__name__, call, like), path, call)
        except QrefError:
            return None

    probes = []
    for number, (draw, count) in enumerate(fresh.DRAWS.items()):
        process.forget()
        for index in range(count if draw.__name__ in operations else 0):
            path = folder / f"fresh,{draw.__name__},{index}.call"
            if found := _kept(path, partial(record, draw, [number, index], path)):
                probes.append(Probe(by_id[found[0]], path, *found[1:]))
    return probes


def _record(case, path, call=None):
    """Store the call and its answer. Returns the case's id, the seconds and the lines reached."""
    with np.errstate(all="ignore"):
        call = call or case.build()
    expected, seconds, lines = _traced(call, case.operation.reference)
    path.write_bytes(pickle.dumps((call, expected)))
    return case.id, seconds, lines


def _kept(path, record):
    """What `record()` returns, from the file beside `path` if an earlier run has left one."""
    index = path.with_suffix(".lines")
    if not index.exists():
        index.write_bytes(pickle.dumps(record()))
    return pickle.loads(index.read_bytes())


def in_order(probes):
    """The cheapest first, but one like many before it waits, so that a short run sees all kinds."""
    recipes, subjects, keyed = Counter(), Counter(), []
    for probe in sorted(probes, key=lambda probe: probe.seconds):
        recipe = probe.case.operation.name, probe.case.variant, probe.case.name
        likes = min(recipes[recipe], subjects[probe.case.group])
        keyed.append(((probe.seconds + 0.002) * (1 + likes), probe))
        recipes[recipe] += 1
        subjects[probe.case.group] += 1
    return [probe for _, probe in sorted(keyed, key=lambda pair: pair[0])]
