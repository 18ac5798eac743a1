"""The matmul ladders, without a GPU: a rung always fits, and the compiler agrees on its size."""

import itertools

import pytest
from support.cuda_builds import NATIVE, assert_compiles
from support.helpers import FORMATS, activations, random_tensor

from qref.arguments.matmul import plan_matmul
from qref.formats import BlockFormat, find_format
from qref.launch import Device
from qref.numerics import BFLOAT16, FLOAT16
from qref_cuda.ops.matmul.ladder import ladder, rung_for
from qref_cuda.ops.matmul.packed import span_alignments


def plan_of(format, arithmetic, dtype=FLOAT16):
    x, w = activations((1, 4096), dtype), random_tensor(format, (1, 4096))
    return plan_matmul(x, w, arithmetic=arithmetic)


@pytest.mark.parametrize("arch", NATIVE)
def test_every_format_and_shape_has_a_rung_that_fits(arch):
    device = Device.of_arch(f"sm_{arch}")
    for format, arithmetic in itertools.product(FORMATS, ("ieee", "int8", NATIVE[arch])):
        if arithmetic == "int8" and not isinstance(format, BlockFormat):
            continue
        plan = plan_of(format, arithmetic)
        sizes = itertools.product(span_alignments(format), (1, 2, 9, 17, 65, 2048), (1, 14336))
        for alignment, tokens, columns in sizes:
            rung = rung_for(plan, format, alignment, tokens, columns, device)
            assert rung.shared_bytes(plan, format, alignment) <= device.shared_bytes


@pytest.mark.parametrize("arithmetic", ["ieee", "int8", "native"])
@pytest.mark.parametrize("arch", NATIVE)
@pytest.mark.slow
def test_kernels_compile_with_the_planned_shared_memory(arch, arithmetic):
    """Each kernel asserts its size. Formats and rungs take turns, for the product is vast."""
    arithmetic = NATIVE[arch] if arithmetic == "native" else arithmetic
    names = itertools.islice(itertools.cycle(["q2_k", "iq3_s", "mxfp4", "q8_0"]), arch, None)
    rungs = ladder(plan_of("q4_k", arithmetic).arithmetic, Device.of_arch(f"sm_{arch}"))
    # Tiles of 64 tokens take ten seconds each, and differ from the others in loop counts alone.
    kinds = {(rung.instruction, rung.tokens >= 64): rung for rung in rungs}
    chosen = [rung for (_, large), rung in kinds.items() if arch == 90 or not large]
    for rung, format in zip(chosen, map(find_format, names), strict=False):
        plan = plan_of(format, arithmetic, BFLOAT16 if arch == 80 else FLOAT16)
        for kernel in rung.kernels(plan, format, span_alignments(format)[-1], bulk=arch == 90):
            assert_compiles(kernel, arch)
