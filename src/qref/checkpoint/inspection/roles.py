"""Whether the tensors are those that a known architecture and its settings call for."""

from collections.abc import Iterator

from qref.checkpoint.conversion import names
from qref.checkpoint.conversion.blueprint import read_blueprint
from qref.checkpoint.conversion.inventory import faults, may_be_tied
from qref.checkpoint.conversion.weights import Slot, Weights
from qref.checkpoint.finding import Finding
from qref.checkpoint.inspection.headers import Tensors
from qref.errors import QrefError
from qref.wording import counted, spans

_MOST_LAYERS = 2**16  # that are looked for, whatever a damaged setting claims


def of_roles(weights: Weights, tensors: Tensors) -> Iterator[Finding]:
    present = {slot.layer for slot in weights.sources}
    if absent := sorted(set(range(min(weights.layers, _MOST_LAYERS))) - present):
        message = f"the settings give {weights.layers} layers, and {spans(absent)} have no tensors"
        yield Finding("layers-missing", message, "a loader refuses the file, or skips those layers")
    past = sorted(layer for layer in present if layer is not None and layer >= weights.layers)
    if past and not weights.has_prediction_blocks:
        message = f"the settings give {weights.layers} layers, and {spans(past)} have tensors too"
        yield Finding("layers-extra", message, "transformers runs the model without those layers")
    yield from _head_counts(weights, tensors)
    yield from _inventory(weights, tensors, {*present, None})
    for name in weights.unclaimed:
        if not names.why_beside(name):
            message = f"{weights.architecture.name} has no use for these tensors"
            consequence = "a loader refuses the file, or ignores them"
            yield Finding("no-role", message, consequence, (name,), is_error=False)


def _head_counts(weights: Weights, tensors: Tensors) -> Iterator[Finding]:
    """K's rows, and the columns of attention's output, say how many heads there really are."""
    sizes, head = weights.sizes, weights.sizes.head
    due = {"key": (0, sizes.kv_heads), "attention_output": (-1, sizes.heads)}  # an axis, its heads
    for slot, source in weights.sources.items():
        name = source.names[0]
        if slot.role in due and len(source.roles) == 1 and name in tensors:
            (axis, count), shape = due[slot.role], tensors[name].shape
            if shape[axis] != count * head:
                message = f"{slot.role} is {list(shape)}, for {counted(count, 'head')} of {head}"
                consequence = "a loader refuses the file, or cuts the heads in the wrong places"
                yield Finding("heads-miscounted", message, consequence, (name,))


def _inventory(weights: Weights, tensors: Tensors, layers: set[int | None]) -> Iterator[Finding]:
    """What the decoder would refuse in `layers`, less what may be sound in another loader's way."""
    try:
        blueprint = read_blueprint(weights)
    except QrefError:  # the report gives the cause, among the settings
        return
    # In a folder, a tensor may be there under a name that qref does not know, such as MLX's.
    strays = (name for name in weights.unclaimed if not names.why_beside(name))
    unsure = set() if weights.is_gguf else {names.parse(name, False).layer for name in strays}
    for slot, name, cause in faults(weights, blueprint, tensors):
        if slot.layer not in layers or (not cause and _has_a_stand_in(weights, slot.role)):
            continue
        if cause is None:
            message = f"{weights.architecture.name} needs these tensors, and none has such a name"
            consequence = "a loader refuses the file, or makes up random weights"
            is_error = slot.layer not in unsure
            yield Finding("tensor-missing", message, consequence, (name,), is_error)
        elif slot.role != "delta_convolution":  # MLX stores its axes in another order
            consequence = "a loader refuses the file, or reads the rows in the wrong places"
            yield Finding("wrong-shape", cause, consequence, (name,))


def _has_a_stand_in(weights: Weights, role: str) -> bool:
    """A model may have no use for logits, and of two tied matrices a folder may keep either."""
    keeps_output = not weights.is_gguf and Slot(None, "output") in weights.sources
    return role == "output" or (role == "embedding" and keeps_output and may_be_tied(weights))
