"""Checked calls to the driver, and the GPU that the calling thread works on."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from qref.errors import QrefError, UnsupportedError
from qref.launch import Device
from qref_cuda.runtime.libraries import decode, describe, driver, ffi

# CUdevice_attribute
_MULTIPROCESSORS, _MAJOR, _MINOR, _SHARED_BYTES_OPT_IN = 16, 75, 76, 97

_POOL_RELEASE_THRESHOLD = 4
_POOL_KEPT_BYTES = 2**29  # so that scratch is not handed back at every synchronisation


def call(name: str, *arguments: Any) -> None:
    """Call the driver. No status goes unchecked: a refused launch leaves its output unwritten."""
    if status := getattr(driver(), name)(*arguments):
        raise QrefError(f"CUDA: {name} failed: {describe(driver(), status)}")


def ask(name: str, result_type: str, *arguments: Any) -> Any:
    """Call a driver function that returns its result through its first argument."""
    result = ffi().new(f"{result_type} *")
    call(name, result, *arguments)
    return result[0]


@dataclass(frozen=True, eq=False)
class Gpu:
    """One CUDA context. What is loaded or allocated in it is cached under this object."""

    ordinal: int
    device: Device
    pool: Any = field(repr=False)


def current_gpu() -> Gpu:
    """The GPU of this thread's context, or the first GPU if it has none."""
    if not ask("cuCtxGetCurrent", "handle"):
        call("cuCtxSetCurrent", ask("cuDevicePrimaryCtxRetain", "handle", 0))
    return _gpu_of(ask("cuCtxGetCurrent", "handle"))


@cache
def _gpu_of(context: Any) -> Gpu:
    ordinal = ask("cuCtxGetDevice", "int")
    name = ffi().new("char[256]")
    call("cuDeviceGetName", name, len(name), ordinal)
    major, minor, shared_bytes, multiprocessors = (
        ask("cuDeviceGetAttribute", "int", attribute, ordinal)
        for attribute in (_MAJOR, _MINOR, _SHARED_BYTES_OPT_IN, _MULTIPROCESSORS)
    )
    device = Device(decode(name), 10 * major + minor, shared_bytes, multiprocessors)
    if device.arch < 75:
        raise UnsupportedError(f"{device.name} is sm_{device.arch}; qref needs sm_75 or later")
    on_this_device = {"allocation_type": 1, "location_type": 1, "location_id": ordinal}
    pool = ask("cuMemPoolCreate", "handle", ffi().new("pool_properties *", on_this_device))
    kept = ffi().new("address *", _POOL_KEPT_BYTES)
    call("cuMemPoolSetAttribute", pool, _POOL_RELEASE_THRESHOLD, kept)
    return Gpu(ordinal, device, pool)
