"""The logits of llama.cpp itself, from its `llama-results` tool on the PATH."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import qref

IS_INSTALLED = shutil.which("llama-results") is not None


def logits(path, prompt):
    """The prompt's token ids, and float32 [tokens, vocabulary]. Attention stays in float32."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.gguf")
        command = ["llama-results", "--model", path, "--prompt", prompt, "--output", results]
        options = "-ctk f32 -ctv f32 --flash-attn off --ctx-size 256 --threads 1"
        subprocess.run([*command, *options.split()], check=True, capture_output=True)
        saved = qref.load(results)
        tokens = qref.dequantize(saved["tokens"]).tolist()
        # The tool labels the two axes the wrong way round.
        return tokens, qref.dequantize(saved["logits"]).reshape(len(tokens), -1)
