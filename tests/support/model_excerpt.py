"""The first layers of a Llama-style GGUF file, quantized, as a model small enough for a test.

PYTHONPATH=tests python -m support.model_excerpt smol-bf16.gguf excerpt.gguf
QREF_REAL_MODEL=excerpt.gguf pytest tests/gpu/test_model.py
"""

import argparse
from pathlib import Path

import gguf

import qref
from qref.checkpoint.conversion.names import parse
from support import gguf_files

FORMATS = {"token_embd": "q8_0", "attn_v": "q8_0", "ffn_gate": "iq4_nl", "ffn_down": "q4_k"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--vocabulary", type=int, default=512)
    arguments = parser.parse_args()
    source, tensors = qref.load(arguments.source), {}
    for name, w in source.items():
        layer, stem, _ = parse(name, is_gguf=True)
        if (layer or 0) < arguments.layers:
            values = qref.dequantize(w)
            values = values[: arguments.vocabulary] if stem in ("token_embd", "output") else values
            format = "f32" if values.ndim == 1 else FORMATS.get(stem, "q4_0")
            tensors[name] = qref.quantize(values, format)
    keys = {key: value for key, value in source.metadata.items() if key.startswith("llama.")}
    keys |= {"llama.block_count": arguments.layers, "llama.vocab_size": arguments.vocabulary}
    typed = [(key, value, gguf.GGUFValueType.get_type(value)) for key, value in keys.items()]
    gguf_files.write(arguments.target, tensors, typed)


if __name__ == "__main__":
    main()
