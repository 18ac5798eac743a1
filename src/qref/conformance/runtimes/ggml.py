"""ggml's CPU backend. QREF_GGML names the folder of libggml-base.so and libggml-cpu.so."""

from qref.conformance.runtimes._ggml.library import installed
from qref.conformance.runtimes._ggml.operations import operations

globals().update(operations("cpu"))


def version() -> str:
    return installed("cpu").version()
