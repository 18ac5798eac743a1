"""Both checkpoints from end to end, in one process or several."""

import os
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from qref.checkpoint.conversion.weights import Slot
from qref.checkpoint.difference.judge import Judge, Judgement, TensorResult
from qref.checkpoint.difference.settings import compare_settings
from qref.checkpoint.difference.sides import Sides
from qref.checkpoint.finding import Finding, Progress, merged, no_progress
from qref.errors import QrefError
from qref.parallel import ordered_map

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Difference:
    """`source` is "A" or "B": the one that is taken for the original."""

    source: str
    findings: list[Finding]
    tensors: list[TensorResult]

    @property
    def ok(self) -> bool:
        return not any(finding.is_error for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "ok": self.ok, **asdict(self)}


def diff(
    a: str | os.PathLike[str],
    b: str | os.PathLike[str],
    *,
    jobs: int = 1,
    progress: Progress = no_progress,
) -> Difference:
    """Compare the models at two paths, in either order."""
    paths = Path(a), Path(b)
    sides = Sides(*paths)
    if not sides.slots:
        raise QrefError("neither model holds a tensor, so nothing was compared")
    findings, results = list(compare_settings(sides)), []
    work = Judge(sides).compare if jobs == 1 else partial(_in_worker, paths)
    owners = [sides.source if s in sides.source.sources else sides.target for s in sides.slots]
    sizes = [side.bytes(slot) for side, slot in zip(owners, sides.slots, strict=True)]
    with progress(sum(sizes)) as advance:
        for size, (result, found) in zip(sizes, ordered_map(work, sides.slots, jobs), strict=True):
            results.append(result)
            findings += [found] if found else []
            advance(str(result.target or result.source), size)
    return Difference(sides.source.label, merged(findings), results)


def _in_worker(paths: tuple[Path, Path], slot: Slot) -> Judgement:
    return _judge(paths).compare(slot)


@lru_cache(1)
def _judge(paths: tuple[Path, Path]) -> Judge:
    """A mapped file cannot be sent to a worker, so each opens the models once for itself."""
    return Judge(Sides(*paths))
