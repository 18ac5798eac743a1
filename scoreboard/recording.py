"""Running one runtime, and keeping a summary that is small enough to commit."""

import json
import platform
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__

from qref.conformance import Verdict, check
from qref.conformance.runtimes import load_runtime
from qref.errors import QrefError
from scoreboard.sources import FOLDER, FORMAT_VERSION, listed_reasons, read_settings


def run(name: str) -> dict[str, Any]:
    """The report, as `qref conform --json` has it. `UnsupportedError` if it cannot run here."""
    patterns, adapter = read_settings(name)["patterns"], load_runtime(name)
    title = f"{name} {adapter.version()}"
    return check(adapter, *patterns, large=False).to_json() | {"name": title}


def this_processor() -> str:
    """With the widest vectors that it has, by which runtimes choose their kernels."""
    names = ("AVX512BF16", "AVX512F", "AVX2", "SVE", "ASIMD")
    widest = [name for name in names if __cpu_features__.get(name)]
    return ", ".join([f"{platform.machine()} CPU", *widest[:1]])


def record(name: str, report: dict[str, Any], device: str, folder: Path = FOLDER) -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    refusals: Counter[str] = Counter()
    failures = {}
    for result in report["results"]:
        counts[result["id"].partition("/")[0]][result["verdict"]] += 1
        if result["verdict"] == Verdict.FAIL:
            failures[result["id"]] = result.get("mistake", "")
        elif result["verdict"] == Verdict.UNSUPPORTED:
            refusals[result["message"]] += 1
    summary = {
        "format_version": FORMAT_VERSION,
        "version": report["name"].partition(" ")[2],
        "device": device,
        "counts": counts,
        "unsupported": refusals,
        "failures": failures,
    }
    text = json.dumps(summary, indent=1, sort_keys=True) + "\n"
    (folder / "results" / f"{name}.json").write_text(text, "utf-8")

    ids = [result["id"] for result in report["results"] if result["verdict"] != Verdict.UNSUPPORTED]
    listed = listed_reasons(name, ids, folder)
    if passing := [id for id in ids if id in listed and id not in failures]:
        raise QrefError(f"{name} passes {passing[0]}, which known-failures/{name}.txt lists")
