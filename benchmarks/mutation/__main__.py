"""How many mechanical mutants of the reference does the suite catch? See docs/suite-strength.md.

    python benchmarks/mutation FOLDER [--count 300 [--seed 1]] [--again]

FOLDER keeps the right answers and each mutant's outcome, so a run can be stopped and taken up.
Empty it after changing the reference. It needs a system that can fork.
"""

import argparse
import json
import os
import resource
import signal
import time
import tomllib
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import mutants
import probes

from qref.conformance import Verdict, select_cases
from qref.conformance.diagnosis.trial import Trial

# CPU seconds. Most survivors change nothing, so only one that is known to gets the longer run.
SHORT, LONG = 0.8, 15
HANG = 8  # so long that a mutant which is only slow is not counted as caught
MEMORY = 6 * 2**30

# For each mutant that no call tells from the reference, or that only strict judging does, what it
# changes. They are model-labelled, from reading the source, and each starts with one of:
#   same: no operation's answer changes, for any input that the reference accepts
#   rounding: only what a third party is free in changes: rounding, NaN bits, zero signs, padding
#   changes: an answer can be wrong
READINGS = {
    label: reading
    for path in Path(__file__).with_name("readings").glob("*.toml")
    for label, reading in tomllib.loads(path.read_text("utf-8")).items()
}


def reaching(mutant, patches, candidates):
    """The probes that run the mutant's statement, or for a constant any file that uses it."""
    if mutant.constant:
        files = {
            Path(module.__file__).relative_to(mutants.ROOT).as_posix() for module, *_ in patches
        }
        return [probe for probe in candidates if not files.isdisjoint(probe.lines)]
    lines = set(mutant.lines)
    return [probe for probe in candidates if lines & probe.lines.get(mutant.file, set())]


def trial(process, patches, candidates, seconds):
    """What became of the mutant, judged strictly and as a third party, and in which case."""
    found, end = {}, time.process_time() + seconds
    process.switch(patches, on=True)
    for probe in probes.in_order(candidates):
        if time.process_time() > end:
            break
        signal.setitimer(signal.ITIMER_PROF, HANG + 10 * probe.seconds)
        try:
            call, expected = probe.load()
            actual = call.outputs_of(probe.case.operation.reference)
        except Exception:
            return {"strict": "crash", "bounded": "crash", "case": probe.path.stem} | found
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        judged = Trial(probe.case, call, expected, partial(_bounds, probe))
        if judged.judge(actual, strict=True).verdict == Verdict.FAIL:
            found["strict"] = "wrong"
            process.switch(patches, on=False)  # judging takes the reference's help
            if not judged.accepts(actual):
                return found | {"bounded": "wrong", "case": probe.path.stem}
            process.switch(patches, on=True)
    return found


def _bounds(probe):
    call, expected = probe.load()
    return probe.case.bounds(call) if probe.case.bounds else [None] * len(expected)


def examine(mutant, process, suite, fresh):
    """One mutant's outcome. It changes the process and its limits, so it runs in a fork."""

    def time_is_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGPROF, time_is_up)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (4 * LONG, 4 * LONG))
    warnings.simplefilter("ignore")
    patches = process.patches(mutant)
    suite, fresh = (reaching(mutant, patches, each) for each in (suite, fresh))
    by_fresh = trial(process, patches, fresh, SHORT)
    reading = READINGS.get(mutant.label, "")
    is_known = "bounded" in by_fresh or reading.startswith("changes")
    by_suite = trial(process, patches, suite, LONG if is_known else SHORT)
    if not by_suite and not is_known and (by_fresh or reading.startswith("rounding")):
        by_suite = trial(process, patches, suite, LONG / 3)
    return {"suite": by_suite, "fresh": by_fresh, "reached": len(suite)}


def in_a_fork(work, *arguments):
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(write, json.dumps(work(*arguments)).encode())
        except BaseException as error:
            os.write(write, json.dumps({"error": repr(error)[:500]}).encode())
        os._exit(0)
    os.close(write)
    with os.fdopen(read) as pipe:
        text = pipe.read()
    os.waitpid(child, 0)
    return json.loads(text or '{"error": "the process died"}')


def summary(outcomes):
    """A mutant that nothing told from the reference counts as a survivor until it has been read."""
    counts, lines = Counter(), []
    for label, outcome in outcomes.items():
        suite, fresh = outcome.get("suite", {}), outcome.get("fresh", {})
        reading = READINGS.get(label, "unread").partition(":")[0]
        if not (suite or fresh) and reading == "same":
            counts["changes nothing"] += 1
            continue
        counts[f"strict: {suite.get('strict', 'SURVIVES')}"] += 1
        is_rounding = "bounded" not in fresh and reading == "rounding"
        fate = suite.get("bounded", "within bound" if is_rounding else "SURVIVES")
        counts[f"under bounds: {fate}"] += 1
        if fresh:
            counts[f"told by fresh calls, strict: {'fails' if suite else 'SURVIVES'}"] += 1
        if fate == "SURVIVES" or not suite:
            lines.append(f"{label}\n    {reading} {json.dumps(outcome)}")
    return "\n".join([*lines, "", *(f"{count:5} {key}" for key, count in sorted(counts.items()))])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, help="of mutants to sample; all by default")
    parser.add_argument("--files", nargs="+", default=mutants.FILES, help="under src/qref")
    parser.add_argument("--cases", nargs="+", help="patterns of the only cases to run")
    parser.add_argument("--again", action="store_true", help="retry the survivors so far")
    options = parser.parse_args()

    cases = select_cases(*options.cases) if options.cases else list(probes.suite_cases())
    operations = {case.operation.name for case in cases}
    options.folder.mkdir(parents=True, exist_ok=True)
    process = mutants.Process()
    suite = probes.of_cases(cases, options.folder, process)
    fresh = probes.of_fresh_calls(operations, options.folder, process)
    chosen, total = mutants.sample(options.seed, options.count, options.files)
    print(f"{len(chosen)} of {total} mutants, {len(suite)} cases, {len(fresh)} fresh calls")

    log = options.folder / f"seed-{options.seed}.json"
    outcomes = json.loads(log.read_text()) if log.exists() else {}
    for mutant in chosen:
        known = outcomes.get(mutant.label)
        if known is None or (options.again and _is_open(mutant, known)):
            outcomes[mutant.label] = in_a_fork(examine, mutant, process, suite, fresh)
            log.write_text(json.dumps(outcomes))
    print(summary({mutant.label: outcomes[mutant.label] for mutant in chosen}))


def _is_open(mutant, outcome):
    """Whether it survives, and no reading says that it may."""
    suite, reading = outcome.get("suite", {}), READINGS.get(mutant.label, "").partition(":")[0]
    return not ("bounded" in suite or reading == "same" or (suite and reading == "rounding"))


if __name__ == "__main__":
    main()
