"""The output error of each calibrated encoder on a layer of SmolLM2, on held-out activations.

    python benchmarks/calibrated_error.py [--layer NAME] [--outputs N]

EXL3 takes minutes. It pads both axes to multiples of 128 and makes use of those bits, so the
default is a shape with no padding.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
from cpu_timing import timed

import qref

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracles.smollm2_activations import CALIBRATION_ROWS, layers, output_error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layer", default="down_proj", help="a projection of the second block")
    parser.add_argument("--outputs", type=int, default=128, help="how many of its outputs to take")
    arguments = parser.parse_args()
    weight, inputs = layers()[arguments.layer]
    weight, hessian = weight[: arguments.outputs], qref.Hessian(weight.shape[1])
    hessian.add(inputs[:CALIBRATION_ROWS])

    print(f"{arguments.layer} {list(weight.shape)}: squared output error over squared output")
    for format, method, calibration in (
        ("gptq-3bit-g128", "nearest", np.eye(weight.shape[1])),  # no input can help another
        ("gptq-3bit-g128-act", "calibrated", hessian),
        ("0.1:4b_128g/0.9:3b_128g s4", "calibrated", hessian),
        ("exl3-3bit-mul1", "calibrated", hessian),
    ):
        w, seconds = timed(partial(qref.quantize_calibrated, weight, format, calibration))
        bits = 8 * w.nbytes / weight.size
        error = output_error(weight, qref.dequantize(w), inputs)
        print(f"{format:28}{method:12}{error:.5f}  {bits:.2f} bits  {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
