"""ggml's CUDA backend. QREF_GGML names the folder of libggml-base.so and libggml-cuda.so."""

from qref.conformance.runtimes._ggml.library import installed
from qref.conformance.runtimes._ggml.operations import operations

globals().update(operations("cuda"))


def version() -> str:
    return installed("cuda").version()
