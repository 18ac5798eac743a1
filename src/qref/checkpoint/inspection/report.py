"""Everything that `qref inspect` says of a checkpoint."""

import os
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any

from qref.checkpoint.conversion.weights import Weights
from qref.checkpoint.finding import Finding, Progress, merged, no_progress
from qref.checkpoint.inspection import headers
from qref.checkpoint.inspection.roles import of_roles
from qref.checkpoint.inspection.values import of_norms, of_values
from qref.checkpoint.loading import load
from qref.checkpoint.resolved import Resolved, resolve
from qref.checkpoint.tensors import Checkpoint, Outline, outlines
from qref.checkpoint.tokens import TokenRules, token_rules
from qref.errors import QrefError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Tally:
    tensors: int
    values: int
    bytes: int
    bits_per_weight: float

    @staticmethod
    def of(tensors: Collection[Outline]) -> "Tally":
        values, size = sum(w.values for w in tensors), sum(w.nbytes for w in tensors)
        return Tally(len(tensors), values, size, 8 * size / max(values, 1))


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
    tensors, resolved, rules = outlines(checkpoint), resolve(checkpoint), token_rules(checkpoint)
    total = Tally.of(tensors.values())
    findings = [
        *headers.of_tensors(checkpoint, tensors, resolved.layers),
        *headers.of_routers(resolved),
        *headers.of_tokens(rules),
    ]
    try:
        weights = Weights(checkpoint)
    except QrefError as error:
        weights = None
        consequence = "the layers and the norms' weights go unchecked; do not run it as Llama"
        findings.append(Finding("roles-unknown", str(error), consequence, is_error=False))
    findings += of_roles(weights, tensors) if weights else ()
    if values:
        with progress(total.values) as advance:
            for name in tensors:
                findings += of_values(checkpoint[name], advance)
        findings += of_norms(weights) if weights else ()

    sizes = weights.sizes._asdict() if weights else {}
    return Inspection(
        architecture=_architecture(checkpoint, weights),
        files=[str(file) for file in checkpoint.files],
        total=total,
        formats=_by_format(tensors.values()),
        sizes={key: size for key, size in sizes.items() if size},
        settings=resolved,
        tokens=rules,
        values_read=values,
        findings=merged(findings),
    )


def _architecture(checkpoint: Checkpoint, weights: Weights | None) -> str | None:
    stated = checkpoint.metadata.get("general.architecture" if checkpoint.is_gguf else "model_type")
    if isinstance(stated, str):
        return stated
    return weights.settings.name if weights else None


def _by_format(tensors: Collection[Outline]) -> dict[str, Tally]:
    """The format with the most bytes comes first."""
    groups: dict[str, list[Outline]] = {}
    for w in tensors:
        groups.setdefault(w.format.name, []).append(w)
    tallies = {name: Tally.of(group) for name, group in groups.items()}
    return dict(sorted(tallies.items(), key=lambda item: -item[1].bytes))
