"""`qref trace --against` on a real Llama: clean dumps, and one for each planted bug.

    python benchmarks/trace_bugs.py FOLDER [--dtype bfloat16] [--llama-cpp PROGRAM --gguf FILE...]

PROGRAM is examples/tracing/dump_llama_cpp.cpp, compiled. Each replay is a process of its own, and
its CPU time includes its start. Exit status 1 if a verdict is not the one that is due.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import planted_bugs

PROMPT = "The capital of France is Paris, and the capital of Italy is"
BUGS = planted_bugs.IN_LLAMA | {"float16 squares": planted_bugs.SQUARES}


def replayed(label, model, dump, due, *options):
    """Print a row. `due` is None for a clean dump, or else (name, step, some of the text)."""

    def spent():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command = [sys.executable, "-m", "qref", "trace", model, "--against", dump, "--json", *options]
    start = spent()
    outcome = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    seconds, steps = spent() - start, outcome["steps"]
    if outcome["findings"]:
        first = outcome["findings"][0]
        said, text = f"{first['name']} {' '.join(first['steps'])}", json.dumps(first["remarks"])
        is_right = bool(due) and said.startswith(f"{due[0]} {due[1]}") and due[2] in text
    else:
        widths = sorted(step["looseness"] for step in steps if step["looseness"] is not None)
        passed = sum(step["verdict"] == "within bound" for step in steps)
        said = f"{passed} of {len(steps)} steps pass; bounds {widths[len(widths) // 2]:.2g} in the "
        said += f"median, {widths[-1]:.2g} at most"
        is_right = due is None and passed == len(steps)
    print(f"{label:32}{seconds:5.1f} s  {'' if is_right else 'NOT AS DUE: '}{said}", flush=True)
    return is_right


def rows(options, dump):
    def load():
        settings = {"dtype": getattr(torch, options.dtype), "attn_implementation": "eager"}
        return AutoModelForCausalLM.from_pretrained(options.folder, **settings).eval()

    model, ids = load(), AutoTokenizer.from_pretrained(options.folder)(PROMPT).input_ids
    late = model.config.num_hidden_layers - 3
    planted_bugs.dump(model, ids, dump)
    yield replayed("transformers", options.folder, dump, None)
    for gguf in options.gguf:
        subprocess.run([options.llama_cpp, gguf, dump, PROMPT], check=True, capture_output=True)
        yield replayed(f"llama.cpp, {Path(gguf).name}", gguf, dump, None)

    planted_bugs.dump(model, [model.config.bos_token_id, *ids], dump)
    due = "bos-rule-ignored", "", ""
    yield replayed("one more start token", options.folder, dump, due, "--text", PROMPT)
    for label in options.bugs:
        bug = BUGS[label]
        planted_bugs.dump_with(bug, load(), late, ids, dump)
        yield replayed(label, options.folder, dump, (bug.name, bug.step.format(late), bug.says))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--llama-cpp")
    parser.add_argument("--gguf", nargs="*", default=[])
    parser.add_argument("--bugs", nargs="*", choices=BUGS, default=list(BUGS))
    with tempfile.TemporaryDirectory() as dump:
        verdicts = list(rows(parser.parse_args(), dump))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
