"""The output error of each calibrated encoder on a whole layer of SmolLM2, beside AutoGPTQ's.

python benchmarks/calibrated_error.py [v_proj | down_proj]
"""

import sys
import time
from pathlib import Path

from safetensors.numpy import load_file

import qref

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracles.smollm2_activations import CALIBRATION_ROWS, RECORDED, layers, output_error

FORMATS = (
    "gptq-3bit-g128-act",
    "gptq-3bit-g32-act",
    "0.1:4b_128g/0.9:3b_128g s4",
    "exl3-3bit-mul1",
    "exl3-2.5bit-mul1",
)


def main(name="v_proj"):
    weight, inputs = layers()[name]
    hessian = qref.Hessian(weight.shape[1])
    hessian.add(inputs[:CALIBRATION_ROWS])
    print(f"{name} {list(weight.shape)}: squared output error over squared output")
    for method in ("nearest", "gptq"):
        error = load_file(RECORDED)[f"{name}.{FORMATS[0]}.{method}"]
        print(f"AutoGPTQ at 3 bits, groups of 128, {method}: {error:.5f}")
    for format in FORMATS:
        start = time.process_time()
        w = qref.quantize_calibrated(weight, format, hessian)
        seconds, bits = time.process_time() - start, 8 * w.nbytes / weight.size
        error = output_error(weight, qref.dequantize(w), inputs)
        print(f"{format:28} {error:.5f}  {bits:.2f} bits as stored  {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
