"""What a backend provides, and how one is found."""

from importlib.metadata import entry_points
from typing import Any, Protocol, TypeVar, cast

from qref.arguments.attention import AttentionPlan
from qref.config import Attention, Glu, Norm, Rope, Router, Scale
from qref.errors import QrefError, UnsupportedError
from qref.formats import Format, QTensor
from qref.formats.bank import ExpertBank
from qref.launch import Device
from qref.launch.ladder import RungReport
from qref.numerics import TensorCore

_ENTRY_POINTS = "qref.backends"

Preparable = TypeVar("Preparable", QTensor, ExpertBank)


class Backend(Protocol):
    """A module with the reference's operations. Each returns the reference's bytes or raises.

    If every input is on the host, so is the result. If any is on the device, the result stays
    there, and if all are, nothing is copied or waited for. `out` is a device array to fill and
    return, and `stream` is the CUDA stream to work on.
    """

    def device(self) -> Device:
        """Where kernels will run. Without a GPU, `UnsupportedError` says what is missing."""

    def prepare(self, w: Preparable) -> Preparable:
        """The same tensor on the device, or the same bank with its weights and biases there."""

    def dequantize(
        self, w: QTensor, dtype: object = None, *, out: Any = None, stream: Any = None
    ) -> Any:
        """See `qref.dequantize`."""

    def gather(
        self, w: QTensor, ids: Any, dtype: object = None, *, out: Any = None, stream: Any = None
    ) -> Any:
        """See `qref.gather`. A bad id on the device gives a row of NaN, or of the least integer."""

    def quantize(
        self,
        x: Any,
        format: str | Format,
        importance: Any = None,
        *,
        fallback: bool = False,
        rule: str | None = None,
        scale: Any = None,
        out: QTensor | None = None,
        stream: Any = None,
    ) -> QTensor:
        """See `qref.quantize`. Only encoders of one pass are required. `out` is on the device.

        On the device, a block that the reference refuses gets a scale of NaN.
        """

    def matmul(
        self,
        x: Any,
        w: Any,
        *,
        bias: Any = None,
        arithmetic: str | TensorCore = "ieee",
        compute_dtype: object = None,
        dtype: object = None,
        out: Any = None,
        stream: Any = None,
        workspace: Any = None,
    ) -> Any:
        """See `qref.matmul`. An arithmetic that the device lacks raises `UnsupportedError`."""

    def matmul_workspace(
        self,
        x: Any,
        w: Any,
        *,
        bias: Any = None,
        arithmetic: str | TensorCore = "ieee",
        compute_dtype: object = None,
        dtype: object = None,
    ) -> int:
        """How many bytes of `workspace` are enough for that call of `matmul`."""

    def rope(
        self,
        x: Any,
        positions: Any,
        rope: Rope | None = None,
        *,
        sequence_length: int | None = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """See `qref.rope`. `out` may be x. On the device, a position past ±2^24 gives NaN."""

    def norm(
        self,
        x: Any,
        weight: Any = None,
        norm: Norm | None = None,
        *,
        bias: Any = None,
        gate: Any = None,
        dtype: object = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """See `qref.norm`."""

    def add_norm(
        self,
        x: Any,
        residual: Any,
        weight: Any = None,
        norm: Norm | None = None,
        *,
        bias: Any = None,
        dtype: object = None,
        out: Any = None,
        stream: Any = None,
    ) -> tuple[Any, Any]:
        """See `qref.add_norm`. `out` is a pair, like the result, and may be (x, residual)."""

    def glu(
        self,
        gate: Any,
        up: Any = None,
        glu: Glu | None = None,
        *,
        dtype: object = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """See `qref.glu`."""

    def softcap(
        self,
        x: Any,
        cap: float,
        *,
        casts: str = "once",
        dtype: object = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """See `qref.softcap`."""

    def scale(
        self,
        x: Any,
        factor: Scale | float,
        *,
        residual: Any = None,
        dtype: object = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """See `qref.scale`."""

    def route(
        self,
        logits: Any,
        router: Router,
        bias: Any = None,
        token_ids: Any = None,
        *,
        table: Any = None,
        expert_scale: Any = None,
        dtype: object = None,
        out: Any = None,
        stream: Any = None,
    ) -> tuple[Any, Any]:
        """See `qref.route`. `out` is a pair, like the result. A capacity is `UnsupportedError`.

        On the device, a bad token id or table entry gives what a NaN logit gives.
        """

    def experts(
        self,
        x: Any,
        ids: Any,
        weights: Any,
        bank: ExpertBank,
        glu: Glu | None = None,
        *,
        weight_input: bool = False,
        shared: ExpertBank | None = None,
        shared_glu: Glu | None = None,
        shared_logits: Any = None,
        arithmetic: str | TensorCore = "ieee",
        compute_dtype: object = None,
        dtype: object = None,
        out: Any = None,
        stream: Any = None,
        workspace: Any = None,
    ) -> Any:
        """See `qref.experts`. On the device, a bad id makes its token's row NaN."""

    def experts_workspace(
        self,
        x: Any,
        ids: Any,
        weights: Any,
        bank: ExpertBank,
        glu: Glu | None = None,
        *,
        weight_input: bool = False,
        shared: ExpertBank | None = None,
        shared_glu: Glu | None = None,
        shared_logits: Any = None,
        arithmetic: str | TensorCore = "ieee",
        compute_dtype: object = None,
        dtype: object = None,
    ) -> int:
        """How many bytes of `workspace` are enough for that call of `experts`."""

    def attention(
        self,
        q: Any,
        k: Any,
        v: Any,
        attention: Attention | None = None,
        *,
        query_starts: Any = None,
        key_lengths: Any = None,
        page_table: Any = None,
        sinks: Any = None,
        arithmetic: str | TensorCore = "ieee",
        compute_dtype: object = None,
        dtype: object = None,
        out: Any = None,
        stream: Any = None,
        workspace: Any = None,
    ) -> Any:
        """See `qref.attention`. On the device, a bad key length or page gives rows of NaN."""

    def attention_workspace(
        self,
        q: Any,
        k: Any,
        v: Any,
        attention: Attention | None = None,
        *,
        query_starts: Any = None,
        key_lengths: Any = None,
        page_table: Any = None,
        sinks: Any = None,
        arithmetic: str | TensorCore = "ieee",
        compute_dtype: object = None,
        dtype: object = None,
    ) -> int:
        """How many bytes of `workspace` are enough for that call of `attention`."""

    def attention_ladder(self, plan: AttentionPlan, device: Device) -> list[RungReport]:
        """Each rung as compiled for `device`, and which one `plan` would take. It needs no GPU.

        An arithmetic that the backend lacks on that architecture raises `UnsupportedError`.
        """

    def native_arithmetic(self) -> str:
        """The fastest arithmetic for 16-bit operands that the device is seen to follow."""


def backend_names() -> list[str]:
    """Every installed backend, whether or not it can run on this machine."""
    return sorted(entry_points(group=_ENTRY_POINTS).names)


def import_backend(name: str) -> Backend:
    """The backend called `name`, which can compile but may have no GPU to run on."""
    if name not in backend_names():
        raise QrefError(f"unknown backend {name!r}: the choices are {', '.join(backend_names())}")
    return cast(Backend, entry_points(group=_ENTRY_POINTS)[name].load())


def load_backend(name: str) -> Backend:
    """The backend called `name`, ready to run. `UnsupportedError` says what it lacks."""
    backend = import_backend(name)
    backend.device()
    return backend


def runnable_backends() -> tuple[dict[str, Backend], dict[str, str]]:
    """The installed backends that can run here, and the reason for each that cannot."""
    backends, reasons = {}, {}
    for name in backend_names():
        try:
            backends[name] = load_backend(name)
        except UnsupportedError as error:
            reasons[name] = str(error)
    return backends, reasons
