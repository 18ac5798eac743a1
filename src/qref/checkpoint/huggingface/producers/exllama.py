"""EXL2 and EXL3 checkpoints. Their arrays say all but how much of a layer is padding."""

import re
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from qref.checkpoint.huggingface.producer import Producer, StoredLayer
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.exl2 import OUTPUT_PADDING, Exl2, Run
from qref.formats.exl3 import BLOCK, Exl3
from qref.formats.exl3_trellis import RATES, TILE
from qref.numerics import Array


def read_exl2(layer: StoredLayer) -> QTensor:
    _, outputs = layer.matrix_shape("q_weight")
    inputs = layer["q_invperm"].size
    format = Exl2.from_runs(_runs(layer["q_groups"], inputs))
    return layer.tensor(format, _unpadded(layer, 0, outputs, OUTPUT_PADDING), inputs)


def _runs(table: Array, inputs: int) -> Iterator[Run]:
    """A group's size follows from the row at which the next one starts."""
    if table.dtype != np.int16 or table.ndim != 1 or table.size % 2 or not table.size:
        raise QrefError(f"q_groups must be pairs of int16, not {table.dtype} {list(table.shape)}")
    widths, first_rows = table.view(np.uint16).reshape(-1, 2).T.astype(np.int64)
    if strange := set(widths.tolist()) - {2, 3, 4, 5, 6, 8}:
        raise QrefError(f"q_groups gives a width of {min(strange)} bits, which EXL2 does not have")
    sizes = (32 * np.diff(first_rows) // widths[:-1]).tolist()
    rest = inputs - sum(sizes)
    if min([*sizes, rest]) < 1:
        raise QrefError(f"q_groups does not deal the {inputs} inputs of q_invperm into groups")
    # The last group may be a short one of the run before it.
    continues = sizes and widths[-1] == widths[-2] and rest <= sizes[-1]
    sizes.append(sizes[-1] if continues else rest + -rest % 32)
    for (bits, size), groups in groupby(zip(widths.tolist(), sizes, strict=True)):
        yield Run(bits, size, len(list(groups)))


def read_exl3(layer: StoredLayer) -> QTensor:
    shape, rates = layer["trellis"].shape, {int(16 * rate): rate for rate in RATES}
    if len(shape) != 3 or shape[2] not in rates:
        raise QrefError(f"trellis must be [in / 16, out / 16, 16 × bits], not {list(shape)}")
    markers = [marker for marker in ("mcg", "mul1") if marker in layer]
    if len(markers) > 1:
        raise QrefError("it has the markers of two codebooks, mcg and mul1")
    format = Exl3(
        bits=rates[shape[2]],
        codebook=markers[0] if markers else "3inst",
        signs="su" in layer and "suh" not in layer,
    )
    # Without its marker a layer would decode, to noise.
    named = layer.settings.word("codebook", default="3inst")
    if not markers and named != "3inst":
        raise QrefError(f"the settings give the codebook {named!r}, and its marker is missing")
    outputs, inputs = (_unpadded(layer, axis, TILE * shape[1 - axis], BLOCK) for axis in (0, 1))
    return layer.tensor(format, outputs, inputs)


def _unpadded(layer: StoredLayer, axis: int, stored: int, multiple: int) -> int:
    """The size that the config gives an axis of [out, in], if padding that gives `stored`."""
    text = layer.config.get("text_config")
    config = {**layer.config, **(text if isinstance(text, dict) else {})}

    def size(key: str) -> int:
        return value if isinstance(value := config.get(key), int) else 0

    hidden, heads = size("hidden_size"), size("num_attention_heads")
    head = size("head_dim") or hidden // max(heads, 1)
    of_expert = size("moe_intermediate_size") if ".experts." in layer.name else 0
    inner = of_expert or size("intermediate_size")
    shapes = {
        "lm_head": (size("vocab_size"), hidden),
        "q_proj": (heads * head, hidden),
        "k_proj|v_proj": ((size("num_key_value_heads") or heads) * head, hidden),
        "o_proj": (hidden, heads * head),
        "gate_proj|up_proj": (inner, hidden),
        "down_proj": (hidden, inner),
    }
    for ending, shape in shapes.items():
        # The sizes are the text decoder's, so a vision or audio tower keeps what is stored.
        if re.fullmatch(rf"(model\.|language_model\.)*(layers\..*\.)?({ending})", layer.name):
            return shape[axis] if shape[axis] + -shape[axis] % multiple == stored else stored
    return stored


EXL2 = Producer(
    methods=("exl2",),
    marks=(".q_weight", ".q_invperm", ".q_groups", ".q_scale_max"),
    parts=(".q_scale", ".q_perm"),
    needs_settings=False,
    read=read_exl2,
)

EXL3 = Producer(
    methods=("exl3",),
    marks=(".trellis", ".suh", ".svh"),
    parts=(".su", ".sv", ".mcg", ".mul1"),
    needs_settings=False,
    read=read_exl3,
)
