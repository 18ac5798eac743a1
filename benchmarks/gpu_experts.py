"""The expert layer in both backends, beside ggml-cuda.

    python benchmarks/gpu_experts.py --ggml FOLDER [--backend NAME] [FORMAT ...]

The layer is Qwen3-30B-A3B's, from the routed ids to the weighted sum, with float32 activations.
Each token's experts are drawn uniformly.
"""

import itertools

import numpy as np
import torch
from ggml_cuda import GgmlCuda, require_same_work
from gpu_timing import (
    Weight,
    arithmetics,
    chosen_backends,
    command_line,
    compile_ahead,
    require_same_bytes,
    seconds_per_call,
)

import qref
from qref.backend import load_backend

FORMATS = ["q4_k", "iq3_s"]
EXPERTS, TOP_K, HIDDEN, INNER = 128, 8, 2048, 768
TOKENS = [1, 2048]


def stacked(format, rows, width, seed):
    flat = Weight(format, EXPERTS * rows, width, seed).host
    return qref.QTensor(format, (EXPERTS, rows, width), flat.parts)


def bank_of(format):
    gate, up = (stacked(format, INNER, HIDDEN, seed) for seed in range(2))
    return qref.ExpertBank(gate=gate, up=up, down=stacked(format, HIDDEN, INNER, 2))


def inputs(tokens):
    """x, and the (ids, weights) of each call. Between them they take every expert, past L2."""
    random = np.random.default_rng(0)
    x = random.standard_normal((tokens, HIDDEN), np.float32) / 1024  # the weights are large
    order = random.random((tokens, EXPERTS)).argsort(axis=1).astype(np.int32)
    calls = EXPERTS // TOP_K if tokens < EXPERTS else 2
    ids = [np.ascontiguousarray(order[:, n * TOP_K : (n + 1) * TOP_K]) for n in range(calls)]
    return x, [(each, random.random(each.shape, np.float32)) for each in ids]


def warm_up(backend_name, format, tokens):
    backend = load_backend(backend_name)
    bank, (x, routings) = backend.prepare(bank_of(format)), inputs(tokens)
    for options in arithmetics(backend).values():
        backend.experts(x, *routings[0], bank, **options)


def last_token(x, routings, bank, **options):
    ids, weights = routings[-1]
    return qref.experts(x[-1:], ids[-1:], weights[-1:], bank, **options)


def time_backend(backend, x, routings, bank, options, expected):
    x = torch.tensor(x).cuda()
    routings = [[torch.tensor(array).cuda() for array in routing] for routing in routings]
    size = backend.experts_workspace(x, *routings[0], bank, **options)
    out, workspace = torch.zeros_like(x), x.new_empty(size, dtype=torch.uint8)

    def call(routing):
        backend.experts(x, *routing, bank, **options, out=out, workspace=workspace)

    seconds = seconds_per_call(call, routings)
    require_same_bytes(out[-1:], expected, f"{backend.__name__} {bank} {options}")
    return seconds


def measure(ggml, backends, format):
    """For each token count, seconds by contestant."""
    bank = bank_of(format)
    prepared = {name: backend.prepare(bank) for name, backend in backends.items()}
    for tokens in TOKENS:
        (x, routings), expected = inputs(tokens), {}
        seconds, out = ggml.time_experts(x, routings, bank)
        times = {"ggml": seconds}
        for name, backend in backends.items():
            for arithmetic, options in arithmetics(backend).items():
                if arithmetic not in expected:
                    expected[arithmetic] = last_token(x, routings, bank, **options)
                times[f"{name} {arithmetic}"] = time_backend(
                    backend, x, routings, prepared[name], options, expected[arithmetic]
                )
        require_same_work(out[-1:], expected["ieee"], products=3)
        yield tokens, times


def main():
    parser = command_line(__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--ggml", required=True, metavar="FOLDER")
    arguments = parser.parse_args()
    backends = chosen_backends(arguments)
    ggml = GgmlCuda(arguments.ggml)
    compile_ahead(warm_up, itertools.product(backends, arguments.formats, TOKENS))
    print(torch.cuda.get_device_name())
    for format in arguments.formats:
        for tokens, times in measure(ggml, backends, format):
            print(f"\n{format}, {tokens} tokens")
            for who, seconds in times.items():
                print(f"{who:14}{1e6 * seconds:10.1f} µs{times['ggml'] / seconds:7.2f}× ggml")


if __name__ == "__main__":
    main()
