"""ggml's CUDA backend, to be timed beside ours."""

from contextlib import closing

import numpy as np
from gpu_timing import seconds_per_run

from qref.conformance.runtimes._ggml.graph import Graph
from qref.conformance.runtimes._ggml.library import Backend
from qref.conformance.runtimes._ggml.products import sum_over_experts


class GgmlCuda:
    def __init__(self, folder):
        self.folder = folder

    def time_matmul(self, x, weight, copies):
        """Seconds for one x @ w.T, from a graph over `copies` of the weight, and the result."""

        def build(graph):
            for _ in range(copies):
                product = graph.expand(graph.mul_mat(graph.weight(weight), graph.array(x)))
            return product

        seconds, out = self._time(build, (len(x), weight.shape[0]))
        return seconds / copies, out

    def time_experts(self, x, routings, bank):
        """Seconds for a layer, from a graph of one for each (ids, weights), and the last result.

        The nodes are llama.cpp's, in its order, so that ggml fuses what it does there.
        """

        def build(graph):
            gate, up, down = map(graph.weight, (bank.gate, bank.up, bank.down))
            for ids, weights in routings:
                inputs, chosen = graph.array(x[:, None]), graph.array(ids)
                sides = [graph.mul_mat_id(w, inputs, chosen) for w in (gate, up)]
                results = graph.mul_mat_id(down, graph.swiglu_split(*sides), chosen)
                total = sum_over_experts(graph, graph.mul(results, graph.array(weights[..., None])))
            return total

        seconds, out = self._time(build, x.shape)
        return seconds / len(routings), out

    def _time(self, build, shape):
        """Seconds for the graph that `build` makes, and the float32 tensor that it returns."""
        with closing(Backend(self.folder, "cuda")) as backend, Graph(backend) as graph:
            ggml, result = backend.ggml, build(graph)
            graph.load()
            compute, wait = ggml.backend_graph_compute_async, ggml.backend_synchronize

            def run():
                compute(backend.handle, graph.handle)

            for _ in range(3):  # ggml turns to a CUDA graph once it has seen the same work again
                run()
            return seconds_per_run(run, lambda: wait(backend.handle)), graph.read(result, shape)


def require_same_work(out, expected, products=1):
    """ggml rounds in its own way, so each product is allowed the error that its own tests allow."""
    expected = expected.astype(np.float64)
    error = np.sum((out - expected) ** 2) / np.sum(expected**2)
    if not error < 5e-4 * products:
        raise SystemExit(f"ggml-cuda is not computing the same thing: its error is {error:.2g}")
