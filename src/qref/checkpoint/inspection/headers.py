"""What the table of tensors and the settings show, without a weight being read."""

from collections.abc import Iterator, Mapping

from qref.checkpoint.conversion import names
from qref.checkpoint.conversion.weights import Slot, counted_prediction_blocks
from qref.checkpoint.finding import Finding
from qref.checkpoint.resolved import Resolved
from qref.checkpoint.tensors import Checkpoint, Outline
from qref.checkpoint.tokens import TokenRules
from qref.config import Router
from qref.formats import RowFormat
from qref.wording import counted, listed, spans

_GRID_LIMIT = 65535  # CUDA's, on a grid's y and z
_SUPER_BLOCK = 256
# The values of general.file_type that ask for blocks of 256, and what llama-quantize falls back to.
_SUPER_BLOCK_FILES = {*range(10, 32), 36, 37} - {25}
_FALLBACKS = ("q4_0", "q5_0", "q5_1", "q8_0", "iq4_nl")
# Projections of one input, which runtimes join to launch one kernel.
_JOINED = (
    ("query", "key", "value"),
    ("gate", "up"),
    ("expert_gate", "expert_up"),
    ("shared_gate", "shared_up"),
    ("delta_qkv", "delta_gate"),
    ("delta_beta", "delta_alpha"),
)

Tensors = Mapping[str, Outline]


def _note(name: str, message: str, consequence: str, *tensors: str) -> Finding:
    return Finding(name, message, consequence, tensors, is_error=False)


def of_tensors(checkpoint: Checkpoint, tensors: Tensors, layers: int | None) -> Iterator[Finding]:
    """These go by the usual names, so they serve any architecture."""
    for name in (name for name in checkpoint if name not in tensors):
        cause = checkpoint.refused[name]
        yield Finding("unreadable", cause, "no runtime can be trusted to load it", (name,))
    blocks = counted_prediction_blocks(checkpoint)
    if checkpoint.is_gguf and blocks:
        message = f"block_count includes {counted(blocks, 'prediction block')} after the layers"
        consequence = "a loader that runs every block as a layer computes one layer too many"
        yield _note("prediction-blocks", message, consequence)
    formats = _formats_by_role(checkpoint.is_gguf, tensors, layers)
    yield from _expert_types(formats)
    yield from _joined_types(formats)
    yield from _fallbacks(checkpoint, tensors)
    yield from _output(checkpoint)
    for name, w in tensors.items():
        if w.values >= 2**31:
            consequence = "a kernel that indexes it with a 32-bit integer reads the wrong place"
            yield _note("large-tensor", "2^31 elements or more in one tensor", consequence, name)


def _formats_by_role(is_gguf: bool, tensors: Tensors, layers: int | None) -> dict[Slot, set[str]]:
    """Within the layers: a prediction block often has types of its own, and is no layer."""
    table = names.roles_by_stem(is_gguf, {}, in_layer=True, is_delta=True)
    found: dict[Slot, set[str]] = {}
    for name, w in tensors.items():
        layer, stem, _ = names.parse(name, is_gguf, layers or 0)
        if layer is not None and (layers is None or layer < layers):
            for role in table.get(stem, ()):
                found.setdefault(Slot(layer, role), set()).add(w.format.name)
    return dict(sorted(found.items()))


def _expert_types(formats: Mapping[Slot, set[str]]) -> Iterator[Finding]:
    for role in ("expert_gate", "expert_up", "expert_down"):
        layers: dict[str, list[int]] = {}
        for slot in (slot for slot in formats if slot.role == role):
            for format in sorted(formats[slot]):
                layers.setdefault(format, []).append(slot.layer or 0)
        if len(layers) > 1:
            kinds = "; ".join(f"{format} in layers {spans(own)}" for format, own in layers.items())
            consequence = "a pool of all layers' experts with one stride reads the wrong bytes"
            yield _note("expert-types-vary", f"{role} is {kinds}", consequence)


def _joined_types(formats: Mapping[Slot, set[str]]) -> Iterator[Finding]:
    layers: dict[str, list[int]] = {}
    for layer in dict.fromkeys(slot.layer or 0 for slot in formats):
        for roles in _JOINED:
            parts = [formats.get(Slot(layer, role)) for role in roles]
            if all(parts) and any(part != parts[0] for part in parts):
                types = listed(["/".join(sorted(part or ())) for part in parts])
                layers.setdefault(f"{listed(roles)} are {types}", []).append(layer)
    for what, own in layers.items():
        consequence = "they cannot be joined as bytes: a fused kernel needs a type for each part"
        yield _note("fused-types-differ", f"{what} in layers {spans(own)}", consequence)


def _fallbacks(checkpoint: Checkpoint, tensors: Tensors) -> Iterator[Finding]:
    file_type = checkpoint.metadata.get("general.file_type")
    is_asked = isinstance(file_type, int) and file_type in _SUPER_BLOCK_FILES
    if not is_asked and not any(_block(w) == _SUPER_BLOCK for w in tensors.values()):
        return
    for name, w in tensors.items():
        width = w.shape[-1]
        is_fallback = w.format.name in (_FALLBACKS if width % 32 == 0 else ("f16",))
        if is_fallback and len(w.shape) > 1 and width % _SUPER_BLOCK:
            message = f"rows of {width} are no multiple of {_SUPER_BLOCK}, and got {w.format}"
            consequence = "the file is larger than its name says, and needs kernels for these types"
            yield _note("fallback-type", message, consequence, name)


def _block(w: Outline) -> int:
    return w.format.block_size if isinstance(w.format, RowFormat) else 0


def _output(checkpoint: Checkpoint) -> Iterator[Finding]:
    table = names.roles_by_stem(checkpoint.is_gguf, {}, in_layer=False)
    by_role = {}
    for name in checkpoint:
        layer, stem, _ = names.parse(name, checkpoint.is_gguf)
        if layer is None and stem in table:
            by_role[table[stem][0]] = name
    output, is_tied = by_role.get("output"), checkpoint.metadata.get("tie_word_embeddings")
    needs_one = is_tied is False and "CausalLM" in str(checkpoint.metadata.get("architectures"))
    if output and is_tied:
        message = "tie_word_embeddings is true, and an output matrix is stored all the same"
        consequence = "loaders take one or the other: unless they are equal, their logits differ"
        yield _note("untied-output", message, consequence, output)
    elif output:
        message = "the output matrix is a tensor of its own, not the embedding"
        consequence = "a loader that assumes tied weights gets wrong logits, of the right shape"
        yield _note("untied-output", message, consequence, output)
    elif needs_one and not output and "embedding" in by_role:
        message = "tie_word_embeddings is false, and there is no output matrix"
        yield Finding("output-missing", message, "transformers fills it with random numbers")


def of_tokens(rules: TokenRules) -> Iterator[Finding]:
    if rules.is_disputed:
        message = "tokenizer.json and add_bos_token disagree on whether there is a start token"
        consequence = "runtimes follow either, and so run different prompts for the same text"
        yield _note("start-token-disputed", message, consequence)


def of_routers(resolved: Resolved) -> Iterator[Finding]:
    routers = (each for each in resolved.values.get("router", ()) if isinstance(each, Router))
    for top_k in sorted({router.top_k for router in routers}):
        tokens = _GRID_LIMIT // top_k + 1
        message = f"with {top_k} experts a token, {tokens:,} tokens make over {_GRID_LIMIT:,} pairs"
        consequence = (
            "a launch with a block for each pair on the grid's y or z is refused from there"
        )
        yield _note("routed-pairs-on-grid-z", message, consequence)
