"""Records how AutoAWQ's four CUDA kernels read its two GEMV layouts. It needs a GPU and CuPy.

The kernels give no weights, so each multiplies the identity. Their wheel imports only beside torch
2.5, so its machine code is launched here, on the grids that its C++ uses:

    pip download --no-deps autoawq-kernels==0.0.9
    unzip autoawq_kernels-*.whl awq_ext*.so awq_v2_ext*.so
    for library in *.so; do cuobjdump -xelf sm_90 $library; done
    python tests/oracles/record_awq_kernels.py *.cubin
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("recorded") / "awq_kernels.json"
N, K = 128, 1152  # past the 1024 inputs that the groups are padded to
CASES = {
    "gemv-g64": "awq_gemv-g64",
    "gemv-g128": "awq_gemv-g128",
    "gemmv2-g64": "awq_gemv-g64",
    "gemmv2-g128": "awq_gemv-g128",
    "decode-g128": "awq_gemv_fast-g128",
    "prefill-g128": "awq_gemv_fast-g128",
}


def random_parts(format):
    """Random bits, padding too. Floats are of either sign, from subnormal up to 2048."""

    def stream(name, dtype, *shape):
        size = np.dtype(dtype).itemsize * shape[0] * shape[1]
        data = hashlib.shake_128(f"{format} {name}".encode()).digest(size)
        return np.frombuffer(data, dtype).reshape(shape).copy()

    def floats(name, *shape):
        bits = stream(name, np.uint16, *shape)
        return (bits & 0x8000 | (bits & 0x7FFF) % 0x6800).view(np.float16)

    if "fast" in format:
        codes = stream("qweight", np.int16, N // 4, K)
        zeros, scales = floats("qzeros", 16, N), floats("scales", 16, N)
    else:
        groups = 32 if format.endswith("g64") else 16
        codes = stream("qweight", np.int32, N, K // 8)
        zeros, scales = stream("qzeros", np.int32, N, groups // 8), floats("scales", N, groups)
    return {"qweight": codes, "qzeros": zeros, "scales": scales}


def digest(weights):
    return hashlib.sha256(np.ascontiguousarray(weights).tobytes()).hexdigest()


def reading(cubins, case):
    """float16 [N, K]."""
    import cupy

    def kernel(symbol):
        path = next(path for path in cubins if symbol.encode() in Path(path).read_bytes())
        return cupy.RawModule(path=str(path)).get_function(symbol)

    def upload(array):
        """With room after it, since the kernels load past the last row."""
        return cupy.asarray(np.concatenate([array.ravel(), np.zeros(4096, array.dtype)]))

    name, group_size = case.split("-g")
    codes, zeros, scales = map(upload, random_parts(CASES[case]).values())
    x, out = upload(np.eye(K, dtype=np.float16)), upload(np.full((K, N), np.nan, np.float16))
    n, k = np.int32(N), np.int32(K)
    if name == "gemv":
        function = f"gemv_kernel_g{group_size}"
        run = kernel(f"_Z{len(function)}{function}PK6float4PKjS3_PK6__halfPS4_ii")
        run((1, N // 4, K), (32, 4), (x, codes, zeros, scales, out, k, n))
    elif name == "gemmv2":
        function = f"_Z35gemmv2_forward_4bit_cuda_m128n64k32ILi{group_size}EE"
        run, splits = kernel(f"{function}viP6__halfPiS1_S2_iiiS1_"), np.int32(1)
        run((K // 128 * (N // 64),), (32, 4), (splits, x, codes, scales, zeros, k, k, n, out))
    elif name == "decode":
        run = kernel("_Z11gemv_kernelILi2ELi1ELi256ELi128EEvPK6__halfPKjS2_S2_PS0_ii")
        for row in range(K):  # its C++ asks for none of the shared memory that it uses
            arguments = (x[row * K :], codes, scales, zeros, out[row * N :], k, n)
            run((N // 8,), (256,), arguments, shared_mem=1024)
    else:
        function = "_Z13gemm_w4a16_T2ILi64ELi128ELi64ELi64ELi32ELi64ELi4ELi128EE"
        run = kernel(f"{function}vP6__halfS1_S1_S1_S1_iii")
        run.max_dynamic_shared_size_bytes = shared = 50176
        arguments = (x, codes, scales, zeros, out, k, n, k)
        run((K // 64 * (N // 128),), (32, 4), arguments, shared_mem=shared)
    return out.get()[: K * N].reshape(K, N).T


def save(readings, card):
    digests = {case: digest(weights) for case, weights in readings.items()}
    recorded = {"version": "autoawq-kernels 0.0.9", "card": card, "digests": digests}
    RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    save({case: reading(sys.argv[1:], case) for case in CASES}, card)
