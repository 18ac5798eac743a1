"""A kernel's shared memory, without waiting for its machine code.

Triton has laid shared memory out before it hands over to LLVM and ptxas, which take most of its
time. These are its own passes up to there, so they lean on the pinned minor version.
"""

from functools import cache
from typing import Any

from triton._C.libtriton import ir, nvidia, passes
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptx_version_from_options
from triton.compiler import ASTSource, make_backend

from qref_triton.runtime.launch import Variant, compiler_input


@cache
def allocated_bytes(variant: Variant, arch: int) -> int:
    """What `compiled(variant, arch).metadata.shared` will be."""
    return shared_bytes_of(*compiler_input(variant, arch))


def shared_bytes_of(source: ASTSource, target: GPUTarget, given: dict[str, Any]) -> int:
    """What `triton.compile(source, target, given).metadata.shared` will be."""
    backend, context, arch = make_backend(target), ir.context(), target.arch
    options = backend.parse_options(given)
    ir.load_dialects(context)
    backend.load_dialects(context)
    generators = backend.get_codegen_implementation(options)
    module = source.make_ir(target, options, generators, backend.get_module_map(), context)
    module = backend.make_ttgir(backend.make_ttir(module, {}, options, arch), {}, options, arch)

    manager = ir.pass_manager(context)
    passes.ttgpuir.add_combine_tensor_select_and_if(manager)
    passes.ttgpuir.add_allocate_warp_groups(manager)
    passes.convert.add_scf_to_cf(manager)
    passes.gluon.add_inliner(manager)
    ptx_version = get_ptx_version_from_options(options, arch)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, arch, ptx_version)
    manager.run(module, "allocate")
    return int(module.get_int_attr("ttg.shared"))
