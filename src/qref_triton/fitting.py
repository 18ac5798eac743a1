"""Whether any Triton kernel fits a card's shared memory, by the compiler's own figure."""

from dataclasses import dataclass
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.runtime.jit import JITFunction, MockTensor, create_function_from_signature

from qref.errors import QrefError
from qref.launch import Device
from qref_triton.runtime.allocation import shared_bytes_of


@dataclass(frozen=True)
class Fit:
    """What one block of `kernel` needs on `arch`, and what it may have. True if it fits."""

    kernel: str
    arch: str
    shared_bytes: int
    limit: int

    def __bool__(self) -> bool:
        return self.shared_bytes <= self.limit

    def __str__(self) -> str:
        margin = abs(self.limit - self.shared_bytes)
        return (
            f"{self.kernel} {'fits' if self else 'does not fit'} {self.arch}: it needs "
            f"{self.shared_bytes} bytes of shared memory, {margin} {'under' if self else 'over'} "
            f"the limit of {self.limit}"
        )


def fits(kernel: JITFunction, arch: str, /, *arguments: Any, **options: Any) -> Fit:
    """Whether `kernel[grid](*arguments, **options)` fits an `arch` such as "sm_75", with no GPU.

    A tensor may be on any device, or be just its torch dtype. Give integers their real values:
    as in a launch, Triton specializes on those that are 1 or a multiple of 16.
    """
    device = Device.of_arch(arch)
    if not isinstance(kernel, JITFunction):
        raise QrefError(
            f"expected a @triton.jit kernel, not {type(kernel).__name__}: under autotune or "
            "heuristics, pass kernel.fn with one configuration's values"
        )
    target = GPUTarget("cuda", device.arch, 32)
    backend = make_backend(target)
    options = {name: MockTensor.wrap_dtype(value) for name, value in options.items()}
    # These are the steps of Triton's own launcher, which would ask the driver for the target.
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    try:
        bound = bind(*map(MockTensor.wrap_dtype, arguments), **options)
        parsed, *signature = kernel._pack_args(backend, options, *bound)
    except (TypeError, KeyError, AssertionError) as error:
        cause = str(error.args[0]).removeprefix("dynamic_func() ")
        raise QrefError(f"{kernel.__name__} cannot take these arguments: {cause}") from None
    try:
        need = shared_bytes_of(ASTSource(kernel, *signature), target, vars(parsed))
    except CompilationError as error:
        cause = _first_cause(error)
        raise QrefError(f"{kernel.__name__} does not compile for {arch}: {cause}") from error
    return Fit(kernel.__name__, arch, need, device.shared_bytes)


def _first_cause(error: BaseException) -> str:
    """Triton wraps an error once for each call on the way to it, and quotes the source."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().rpartition("\n")[2]
