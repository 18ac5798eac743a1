"""Every tensor of a real checkpoint, through the reference and the backends."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from qref.backend import Backend
from qref.checkpoint import Checkpoint, load
from qref.checkpoint.tensors import outlines
from qref.conformance.case import Call, Case, Remark
from qref.conformance.cases.decoding import DEQUANTIZE
from qref.conformance.catalogue import all_mistakes
from qref.conformance.diagnosis.trial import Trial
from qref.conformance.judge import Verdict
from qref.conformance.provenance.blocks import explain_element
from qref.conformance.result import Result
from qref.errors import QrefError, UnsupportedError
from qref.formats import LayerFormat, QTensor
from qref.formats.selection import select, slices
from qref.numerics import FLOATS, as_dtype
from qref.numerics.dtypes import DType
from qref.parallel import ordered_map

FORMAT_VERSION = 1

# The most values that are decoded at once. It bounds the memory, whatever the tensor's size.
SLICE = 2**22


@dataclass(frozen=True)
class TensorFinding:
    """The first thing that went wrong with one tensor on one backend."""

    tensor: str
    format: str
    dtype: str
    verdict: Verdict
    index: tuple[int, ...] | None  # of the first differing element, in the whole tensor
    remarks: dict[str, str]


@dataclass
class BackendResult:
    device: str
    exact_tensors: int = 0
    findings: list[TensorFinding] = field(default_factory=list)


@dataclass
class Verification:
    """`formats` counts the tensors that were compared; `refused` has the cause for the rest."""

    backends: dict[str, BackendResult]
    refused: dict[str, str]
    formats: dict[str, int] = field(default_factory=dict)
    dtypes: list[str] = field(default_factory=list)
    values: int = 0

    @property
    def ok(self) -> bool:
        """Whether every backend gave the reference's bytes for every tensor in the file."""
        return not self.refused and not any(result.findings for result in self.backends.values())

    def add(
        self, w: QTensor, dtypes: Sequence[DType], findings: Mapping[str, TensorFinding]
    ) -> None:
        """Count a tensor that was compared. A backend without a finding was exact."""
        for backend, result in self.backends.items():
            if backend in findings:
                result.findings.append(findings[backend])
            else:
                result.exact_tensors += 1
        self.formats[w.format.name] = self.formats.get(w.format.name, 0) + 1
        self.dtypes += [str(dtype) for dtype in dtypes if str(dtype) not in self.dtypes]
        self.values += math.prod(w.shape)

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "ok": self.ok, **asdict(self)}


def total_values(model: Checkpoint) -> int:
    """How many values `verify` will report to `advance`."""
    return sum(w.values for w in outlines(model).values())


def verify(
    model: Checkpoint,
    backends: Mapping[str, Backend],
    dtype: object = None,
    advance: Callable[[str, int], None] = lambda name, values: None,
    jobs: int = 1,
) -> Verification:
    """Compare bytes in `dtype`, or else in every dtype that each tensor decodes to.

    With several `jobs`, each opens the model's files anew and takes a tensor at a time.
    """
    chosen = None if dtype is None else as_dtype(dtype)
    if chosen is not None and chosen not in FLOATS:
        raise QrefError(f"cannot verify in {chosen}: the choices are float32, float16 and bfloat16")
    if not backends:
        raise UnsupportedError("no backend can run here, so nothing was verified")
    if not model:
        raise QrefError("the model holds no tensors, so nothing was verified")
    results = {name: BackendResult(backend.device().name) for name, backend in backends.items()}
    report = Verification(results, dict(model.refused))
    names = [name for name in model if name not in model.refused]
    kernels = {name: backend.dequantize for name, backend in backends.items()}
    if jobs == 1:
        work = partial(_verify_tensor, model, kernels, chosen, advance)
    else:
        work = partial(_in_worker, model.files[0], kernels, chosen)
    for name, findings in zip(names, ordered_map(work, names, jobs), strict=True):
        w = model[name]
        report.add(w, _dtypes(w, chosen), findings)
        if jobs > 1:  # a worker cannot report its slices
            advance(name, math.prod(w.shape))
    return report


def _dtypes(w: QTensor, chosen: DType | None) -> Sequence[DType]:
    return w.format.output_dtypes if chosen is None else (chosen,)


_opened = lru_cache(1)(load)


def _in_worker(
    path: Path, kernels: Mapping[str, Callable[..., Any]], chosen: DType | None, tensor: str
) -> dict[str, TensorFinding]:
    return _verify_tensor(_opened(path), kernels, chosen, lambda name, values: None, tensor)


def _verify_tensor(
    model: Checkpoint,
    kernels: Mapping[str, Callable[..., Any]],
    chosen: DType | None,
    advance: Callable[[str, int], None],
    tensor: str,
) -> dict[str, TensorFinding]:
    """The first finding of each backend that has one."""
    findings: dict[str, TensorFinding] = {}
    w, remaining = model[tensor], dict(kernels)
    for rows, columns in _pieces(w):
        piece = select(w, rows, columns)
        for dtype in _dtypes(w, chosen):
            if not remaining:
                break
            trial = Trial.of(_case(piece, dtype))
            suspects = [mistake for mistake in all_mistakes() if mistake.applies_to(trial.case)]
            for name, kernel in list(remaining.items()):
                result = trial.run(kernel, strict=True, suspects=suspects, patterns=False)
                if result.verdict != Verdict.EXACT:
                    findings[name] = _finding(w, rows.start, columns.start, result)
                    del remaining[name]
        advance(w.name, math.prod(piece.shape))
    return findings


def _pieces(w: QTensor) -> Iterator[tuple[slice, slice]]:
    """Rows and columns. A `LayerFormat` goes a matrix at a time: backends cannot decode less."""
    if isinstance(w.format, LayerFormat) and w.rows:
        height = w.shape[-2]
        return ((slice(row, row + height), slice(0, w.width)) for row in range(0, w.rows, height))
    return slices(w, SLICE)


def _case(piece: QTensor, dtype: DType) -> Case:
    """A slice of a real tensor as a case, so that the suite's judge and mistakes apply to it."""
    call = Call({"w": piece, "dtype": dtype})
    return Case(DEQUANTIZE, piece.format.name, str(dtype), piece.name, "", lambda generator: call)


def _finding(w: QTensor, first_row: int, first_column: int, result: Result) -> TensorFinding:
    """What a slice's result says of the whole tensor, given where the slice starts."""
    index, remarks = None, [Remark("Problem", result.message)]
    if difference := result.difference:
        row, column = first_row + difference.at[0], first_column + difference.at[1]
        index = (*map(int, np.unravel_index(row, w.shape[:-1])), column)
        remarks = [
            Remark("First at", str(list(index))),
            Remark("Expected", "  ".join(difference.expected)),
            Remark("Got", "  ".join(difference.actual)),
            *explain_element(w, row, column),
        ]
    if mistake := result.mistake:
        remarks += [
            Remark("Mistake", f"{mistake.name}: {mistake.wrong}"),
            Remark("Fix", mistake.fix),
        ]
    return TensorFinding(
        w.name, w.format.name, result.case.variant, result.verdict, index, dict(remarks)
    )
