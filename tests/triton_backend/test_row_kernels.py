"""The kernels of RoPE, the norms and the activations, in the interpreter and in the compiler."""

import re
from types import SimpleNamespace
from weakref import WeakKeyDictionary

import pytest
import torch
from support import triton_functions
from support.function_inputs import FUNCTIONS, assert_is_the_reference, function_inputs
from support.layer_calls import CALLS, forget_rope_tables
from support.on_device import to_host, with_views

import qref
import qref_triton
from qref_triton.ops.rope import call as rope
from qref_triton.runtime import arrays
from qref_triton.runtime.launch import compiled
from qref_triton.runtime.rows import RowLaunch


def on_views(name):
    def operation(*inputs, **options):
        result = with_views(getattr(qref_triton, name), "cpu")(*inputs, **options)
        return tuple(map(to_host, result)) if isinstance(result, tuple) else to_host(result)

    return operation


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
def test_views_with_small_grids(interpreted, call):
    names = ("rope", "norm", "add_norm", "glu", "softcap", "scale")
    with qref.launch.restrict(grid_limit=2):
        call.check(SimpleNamespace(**{name: on_views(name) for name in names}))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(interpreted, name):
    x = function_inputs(2**17)
    assert_is_the_reference(
        name, x, triton_functions.evaluate(name, torch.tensor(x), 2**15).numpy()
    )


@pytest.mark.parametrize("captured", [False, True])
def test_only_a_captured_table_outlives_the_cache(interpreted, monkeypatch, captured):
    monkeypatch.setattr(arrays, "is_captured", lambda: captured)
    monkeypatch.setattr(rope, "_captured", set())
    monkeypatch.setattr(rope, "_uploaded", WeakKeyDictionary())
    qref_triton.rope(torch.ones(1, 1, 8), torch.tensor([1]))
    forget_rope_tables()
    assert len(rope._uploaded) == captured


@pytest.fixture
def variants(monkeypatch):
    """The kernels that a layer on bfloat16 x of a shape would launch."""

    def of(shape, **numbers):
        found, x = [], torch.zeros(shape, dtype=torch.bfloat16)
        monkeypatch.setattr(RowLaunch, "run", lambda launch: found.append(launch.variant()))
        with qref_triton.interpret():
            qref_triton.norm(x, x[0, 0], qref.Norm(eps=numbers.get("eps", 1e-6)))
            qref_triton.rope(x, torch.arange(len(x)), qref.Rope(base=numbers.get("base", 1e4)))
            qref_triton.glu(x, x)
        return found

    return of


@pytest.mark.parametrize("arch", [75, 90])
def test_a_layer_compiles_to_wide_and_exact_instructions(variants, arch):
    for variant in variants((2, 32, 128)):
        ptx = compiled(variant, arch).asm["ptx"]
        assert set(re.findall(r"st\.global\S*", ptx)) == {"st.global.v4.b32"}
        assert not re.search(r"\.ftz|\.approx|div\.full|\b(add|sub|mul)\.f(32|64)", ptx)


def test_sizes_and_numbers_do_not_multiply_kernels(variants):
    assert variants((1, 32, 128)) == variants((7, 40, 96), eps=1e-5, base=5e5)
