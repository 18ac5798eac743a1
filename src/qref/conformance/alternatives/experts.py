"""Other conventions of `experts`: the layout of a bank, and what goes with it."""

from collections.abc import Iterator
from dataclasses import replace

from qref.conformance.alternatives.activation import GLU_CHANGES
from qref.conformance.alternatives.changes import changed
from qref.conformance.case import Alternative, Call


def experts_alternatives(call: Call) -> Iterator[Alternative]:
    bank, on_input = call.inputs["bank"], call.options.get("weight_input", False)
    text = f"the weight on each expert's {'result' if on_input else 'input'}"
    yield Alternative(text, call.having(weight_input=not on_input))
    if bank.gate is not None:
        swapped = replace(
            bank, gate=bank.up, up=bank.gate, gate_bias=bank.up_bias, up_bias=bank.gate_bias
        )
        yield Alternative("gate and up in the other order", call.having(bank=swapped))
    if bank.gate_up is not None:
        text = f"gate_up {'in halves' if bank.interleaved else 'with alternating rows'}"
        yield Alternative(text, call.having(bank=replace(bank, interleaved=not bank.interleaved)))
    if biases := [f"{name}_bias" for name in bank.names if bank.projection(name)[1] is not None]:
        unbiased = replace(bank, **dict.fromkeys(biases))
        yield Alternative("the experts without their biases", call.having(bank=unbiased))
    if "shared_logits" in call.options:
        yield Alternative("the shared expert without its gate", call.having(shared_logits=None))
    if "shared" in call.options:
        alone = call.having(shared=None, shared_glu=None, shared_logits=None)
        yield Alternative("the layer without its shared expert", alone)
    yield from changed(call, "glu", GLU_CHANGES)
