"""Compiling kernels for the device at hand, and launching them.

Triton's own launcher compiles a new kernel whenever an integer is 1 or a multiple of 16, and
only for the card that is present. Here a kernel depends on its constants and argument types
alone, and on alignment only where the caller asks for that.
"""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime.jit import JITFunction, mangle_type

import qref
from qref.errors import UnsupportedError
from qref.launch import Device, grid_chunks, restricted
from qref_triton.interpreter import interpreted_device

_OLDEST_ARCH = 75


def device() -> Device:
    """Where kernels will run: torch's current CUDA device, as `qref.launch.restrict` shows it."""
    if (imitated := interpreted_device()) is not None:
        return restricted(imitated)
    if not torch.cuda.is_available():
        raise UnsupportedError(
            "the Triton backend needs an NVIDIA GPU, its driver and a CUDA build of torch "
            f"(this is torch {torch.__version__}): see https://pytorch.org/get-started"
        )
    return restricted(_card(torch.cuda.current_device()))


@cache
def _card(index: int) -> Device:
    card: Any = torch.cuda.get_device_properties(index)
    arch = 10 * card.major + card.minor
    if arch < _OLDEST_ARCH:
        raise UnsupportedError(f"{card.name} is sm_{arch}, and the kernels need sm_75 or later")
    return Device(card.name, arch, card.shared_memory_per_block_optin, card.multi_processor_count)


class Aligned(NamedTuple):
    """An argument that is worth a kernel of its own when it, or a field, is a multiple of 16."""

    value: torch.Tensor | int | tuple[Any, ...]


class Variant(NamedTuple):
    """Everything that a compiled kernel depends on, apart from the architecture."""

    kernel: JITFunction
    types: tuple[Any, ...]
    constants: tuple[tuple[str, Any], ...]
    aligned: tuple[tuple[int, ...], ...]
    warps: int
    stages: int
    registers: int | None


@dataclass(frozen=True)
class Launch:
    """A kernel with its arguments and its grid.

    The kernel's first parameters receive the first block of each launch, one for each axis of
    `blocks`. `arguments` are the rest, in order. Integers take the type of their annotation.
    """

    kernel: JITFunction
    blocks: tuple[int, ...]
    arguments: tuple[Any, ...]
    warps: int = 4
    stages: int = 1
    registers: int | None = None

    # Of the integers within a tuple. Triton would type each by its value, and drop a 1.
    integer_type: ClassVar[str] = "i32"

    def variant(self) -> Variant:
        types, constants = [], []
        aligned: list[tuple[int, ...]] = []
        arguments = (0,) * len(self.blocks) + self.arguments
        for parameter, argument in zip(self.kernel.params, arguments, strict=True):
            if isinstance(argument, Aligned):
                argument = argument.value
                aligned += _aligned_paths(argument, (parameter.num,))
            if parameter.is_constexpr or argument is None:
                types.append("constexpr")
                constants.append((parameter.name, argument))
            else:
                types.append(parameter.annotation_type or _type_of(argument, self.integer_type))
        return Variant(
            self.kernel,
            tuple(types),
            tuple(constants),
            tuple(aligned),
            self.warps,
            self.stages,
            self.registers,
        )

    def shared_bytes(self, target: Device) -> int:
        """The shared memory that the compiler says one block needs."""
        if interpreted_device() is not None:
            return 0
        return int(compiled(self.variant(), target.arch).metadata.shared)

    def run(self) -> None:
        """Queue the kernel on torch's current stream."""
        target = device()
        values = [a.value if isinstance(a, Aligned) else a for a in self.arguments]
        for first, size in grid_chunks(self.blocks, target):
            self._runnable(target)[(*size, 1, 1)[:3]](*first, *values)

    def _runnable(self, target: Device) -> Any:
        if interpreted_device() is not None:
            return self.kernel
        kernel = _loaded(self.variant(), target.arch, torch.cuda.current_device())
        if kernel.metadata.shared > target.shared_bytes:
            raise UnsupportedError(
                f"{kernel.name} needs {kernel.metadata.shared} bytes of shared memory, "
                f"and {target.name} has {target.shared_bytes}"
            )
        return kernel


def _aligned_paths(argument: Any, path: tuple[int, ...]) -> list[tuple[int, ...]]:
    if isinstance(argument, tuple):
        fields = enumerate(argument)
        return [found for index, field in fields for found in _aligned_paths(field, (*path, index))]
    return [] if (argument if isinstance(argument, int) else argument.data_ptr()) % 16 else [path]


def _type_of(argument: Any, integer_type: str) -> Any:
    """A tuple has a type for each field, and keeps their names if it has any."""
    if isinstance(argument, tuple):
        types = (_type_of(field, integer_type) for field in argument)
        return getattr(argument, "_make", tuple)(types)
    return integer_type if isinstance(argument, int) else mangle_type(argument)


@cache
def compiled(variant: Variant, arch: int) -> CompiledKernel:
    """The compiler's output for `arch`. This needs no GPU, and Triton caches it on disk."""
    return _compile(variant, arch)


@cache
def _loaded(variant: Variant, arch: int, index: int) -> CompiledKernel:
    kernel = _compile(variant, arch)  # a copy for this card, since it will hold a handle
    if arch != _card(index).arch:
        # Machine code runs on its own generation only, but the driver translates older PTX.
        kernel.kernel = kernel.asm["ptx"].encode()
    return kernel


class _Source(ASTSource):  # type: ignore[misc]
    def hash(self) -> str:
        """The name in the disk cache. Triton's own depends on which kernels a process has met
        before, so that processes would compile the same kernel again and again."""
        facts = (
            _package_digest(),
            self.fn.fn.__module__,
            self.name,
            self.signature,
            self.constants,
            self.attrs,
        )
        return hashlib.sha256(repr(facts).encode()).hexdigest()


@cache
def _package_digest() -> str:
    """Covers qref too, because kernels take constants from it."""
    packages = (Path(qref.__file__).parent, Path(__file__).parents[1])
    sources = [path for package in packages for path in sorted(package.rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _compile(variant: Variant, arch: int) -> CompiledKernel:
    return triton.compile(*compiler_input(variant, arch))


def compiler_input(variant: Variant, arch: int) -> tuple[ASTSource, GPUTarget, dict[str, Any]]:
    source = _Source(
        variant.kernel,
        dict(zip(variant.kernel.arg_names, variant.types, strict=True)),
        dict(variant.constants),
        {path: [["tt.divisibility", 16]] for path in variant.aligned},
    )
    options = {
        "num_warps": variant.warps,
        "num_stages": variant.stages,
        "maxnreg": variant.registers,
        "enable_fp_fusion": False,  # a * b + c rounds twice, and only `tl.fma` rounds once
        "enable_reflect_ftz": False,  # subnormals are kept
    }
    return source, GPUTarget("cuda", arch, 32), options
