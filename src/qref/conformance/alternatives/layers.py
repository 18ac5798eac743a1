"""Other readings of a weight in a `LayerFormat`."""

from collections.abc import Iterator

from qref.conformance.alternatives.exllama import exllama_readings
from qref.conformance.alternatives.misreadings import top_first, with_layout, with_options
from qref.conformance.case import Alternative, Call
from qref.formats.options import options_of


def layer_alternatives(call: Call) -> Iterator[Alternative]:
    """What follows from a declaration: other conventions, no act-order, words read backwards."""
    w = call.inputs["w"]
    for text, other in exllama_readings(w):
        yield Alternative(text, call.having(w=other))
    for name, option in options_of(w.format).items():
        if option.is_convention and isinstance(option.choices, tuple):
            for choice in option.choices:
                if choice != getattr(w.format, name):
                    other = with_options(w, **{name: choice})
                    yield Alternative(f"the reading {other.format}", call.having(w=other))
    if getattr(w.format, "act_order", False):
        text = f"{w.format.family} without act-order"
        yield Alternative(text, call.having(w=with_options(w, act_order=False)))
    for part in w.format.checked_parts(w.shape):
        if part.bits and part.word_bits % part.bits == 0 and not (part.example or part.per_word):
            text = f"a reading of {part.name} with the numbers of each word in the opposite order"
            yield Alternative(text, call.having(w=with_layout(w, part.holds, top_first)))
