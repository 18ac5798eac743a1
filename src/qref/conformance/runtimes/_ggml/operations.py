"""The operations of one backend, under the names that an adapter has for them."""

from collections.abc import Callable
from typing import Any

from qref.conformance.runtimes._ggml import (
    activations,
    flash_attention,
    norms,
    packing,
    products,
    rotation,
    routing,
)
from qref.conformance.runtimes._ggml.graph import Graph
from qref.conformance.runtimes._ggml.library import installed

_BUILDERS: tuple[Callable[..., Any], ...] = (
    packing.dequantize,
    packing.gather,
    packing.quantize,
    products.matmul,
    products.experts,
    rotation.rope,
    norms.norm,
    norms.add_norm,
    activations.glu,
    activations.softcap,
    activations.scale,
    routing.route,
    flash_attention.attention,
)


def operations(backend: str) -> dict[str, Callable[..., Any]]:
    """Each call builds and runs a graph of its own."""

    def on_a_graph(build: Callable[..., Any]) -> Callable[..., Any]:
        def operation(*inputs: Any, **options: Any) -> Any:
            with Graph(installed(backend)) as graph:
                return build(graph, *inputs, **options)

        return operation

    return {build.__name__: on_a_graph(build) for build in _BUILDERS}
