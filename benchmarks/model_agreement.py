"""The reference decoder's logits against those of transformers, or for GGUF of llama.cpp.

    python benchmarks/model_agreement.py HuggingFaceTB/SmolLM2-135M-Instruct smol-q4_k_m.gguf

llama.cpp rounds the activations in front of each matrix: to 8 bits under one scale for each 32,
or for each 256 before a K- or I-quant, or else to a plain weight's own type. So its yardstick is
how far the same kind of rounding moves qref's own logits.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from cpu_timing import timed

import qref

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracles import llama_cpp
from support.divergence import divergence


def report(label, logits, others):
    each, largest = divergence(logits, others), abs(logits - others).max()
    same = (logits.argmax(axis=1) == others.argmax(axis=1)).sum()
    print(
        f"  {label}: KL mean {each.mean():.1e}, worst {each.max():.1e}; largest difference "
        f"{largest:.1e}; same best token at {same} of {len(each)}",
        flush=True,
    )


def against_transformers(name, prompt):
    import torch
    import transformers
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.safetensors"]
    folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=patterns)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(prompt).input_ids
    model = qref.Model(folder)
    logits, seconds = timed(lambda: model.logits(prompt))
    print(f"  {len(logits)} tokens in {seconds:.0f} s", flush=True)
    assert model.encode(prompt) == tokens
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        report("transformers", logits, theirs(torch.tensor([tokens])).logits[0].numpy())


def with_rounded_inputs(step):
    """An observer for an int8 model, which has a scale for each 32 inputs, to do the rest."""
    if step.operation != "matmul":
        return step.run()
    x, format = step.arguments["x"], step.arguments["w"].format
    if format.name in ("f16", "bf16"):
        return step.run(x=qref.numerics.cast(x, format.dtype), dtype=np.float32)
    if format.block_size == 256:
        return step.run(x=qref.dequantize(qref.quantize(x, "q8_k")), arithmetic="ieee")
    return step.run()


def against_llama_cpp(path, prompt):
    tokens, theirs = llama_cpp.logits(path, prompt)
    logits = qref.Model(path).logits(tokens)
    report("llama.cpp", logits, theirs)
    rounded = qref.Model(path, arithmetic="int8").logits(tokens, observer=with_rounded_inputs)
    report("qref with rounded activations", logits, rounded)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="names on the hub, folders or GGUF files")
    parser.add_argument(
        "--prompt", default="The capital of France is Paris, and the capital of Spain is"
    )
    arguments = parser.parse_args()
    for name in arguments.models:
        print(name, flush=True)
        compare = against_llama_cpp if name.endswith(".gguf") else against_transformers
        compare(name, arguments.prompt)


if __name__ == "__main__":
    main()
