"""Everything that `qref inspect` says of a checkpoint."""

import contextlib
import math
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from qref.checkpoint.conversion.weights import Weights
from qref.checkpoint.finding import Finding, Progress, merged, no_progress
from qref.checkpoint.inspection import headers
from qref.checkpoint.inspection.values import of_norms, of_values
from qref.checkpoint.loading import load
from qref.checkpoint.resolved import Resolved, resolve
from qref.checkpoint.tokens import TokenRules, token_rules
from qref.errors import QrefError
from qref.formats import QTensor

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Tally:
    tensors: int
    values: int
    bytes: int
    bits_per_weight: float

    @staticmethod
    def of(tensors: Iterable[QTensor]) -> "Tally":
        sizes = [(math.prod(w.shape), w.nbytes) for w in tensors]
        values, size = (sum(each[index] for each in sizes) for index in (0, 1))
        return Tally(len(sizes), values, size, 8 * size / max(values, 1))


@dataclass(frozen=True)
class Inspection:
    """`sizes` is empty if qref does not know the architecture's tensors."""

    architecture: str | None
    files: list[str]
    total: Tally
    formats: dict[str, Tally]
    sizes: dict[str, int]
    settings: Resolved
    tokens: TokenRules
    values_read: bool
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return not any(finding.is_error for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        settings = {
            subject: [
                {"layers": layers, "value": asdict(value)} for value, layers in values.items()
            ]
            for subject, values in self.settings.values.items()
        }
        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "architecture": self.architecture,
            "files": self.files,
            "total": asdict(self.total),
            "formats": {name: asdict(tally) for name, tally in self.formats.items()},
            "layers": self.settings.layers,
            "sizes": self.sizes,
            "settings": settings,
            "unresolved": self.settings.unresolved,
            "tokens": asdict(self.tokens),
            "values_read": self.values_read,
            "findings": [asdict(finding) for finding in self.findings],
        }


def inspect(
    path: str | os.PathLike[str], *, values: bool = False, progress: Progress = no_progress
) -> Inspection:
    """Without `values`, only headers and settings are read."""
    checkpoint = load(path)
    tensors: dict[str, QTensor] = {}
    for name in checkpoint:
        with contextlib.suppress(QrefError):  # a finding says why
            tensors[name] = checkpoint[name]
    by_format: dict[str, list[QTensor]] = {}
    for w in tensors.values():
        by_format.setdefault(w.format.name, []).append(w)
    tallies = {name: Tally.of(each) for name, each in by_format.items()}
    total, resolved = Tally.of(tensors.values()), resolve(checkpoint)

    findings = [*headers.of_tensors(checkpoint, tensors, resolved.layers)]
    rules = token_rules(checkpoint)
    findings += [*headers.of_routers(resolved), *headers.of_tokens(rules)]
    try:
        weights = Weights(checkpoint)
    except QrefError as error:
        weights = None
        consequence = "the layers and the norms' weights go unchecked; do not run it as Llama"
        findings.append(Finding("roles-unknown", str(error), consequence, is_error=False))
    findings += headers.of_roles(weights, tensors) if weights else ()
    if values:
        with progress(total.values) as advance:
            findings += of_values(tensors, advance)
        findings += of_norms(weights) if weights else ()

    own = checkpoint.metadata.get("general.architecture" if checkpoint.is_gguf else "model_type")
    sizes = {key: size for key, size in weights.sizes._asdict().items() if size} if weights else {}
    return Inspection(
        architecture=own if isinstance(own, str) else weights.settings.name if weights else None,
        files=[str(file) for file in checkpoint.files],
        total=total,
        formats=dict(sorted(tallies.items(), key=lambda item: -item[1].bytes)),
        sizes=sizes,
        settings=resolved,
        tokens=rules,
        values_read=values,
        findings=merged(findings),
    )
