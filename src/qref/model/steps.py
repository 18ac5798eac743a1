"""Every operation of the decoder as a `Step`, which an observer can record or answer itself.

    def observer(step):
        outputs[step.name] = step.run()
        return outputs[step.name]

    model.logits(tokens, observer=observer)

The decoder goes on with whatever the observer returns, and computes nothing else. So an observer
that returns another runtime's values makes each later step start from that runtime's inputs.

Values are NumPy arrays on every backend. They are in the order of the file that was opened: from
a GGUF file Q and K have the converter's channel order, and a delta layer's value heads are tiled.

The steps, in their order. T is the count of tokens, P of the positions asked for. A step marked ?
is there only in the models that have it.

    embedding                         gather       [T, hidden]
    embedding.scaled                ? scale        [T, hidden]

    layers.N.attention.norm           norm         [T, hidden]
    layers.N.attention.q, .k, .v      matmul       [T, heads · head]; gated, a head is q then gate
    layers.N.attention.q_norm       ? norm         [T, heads, head]
    layers.N.attention.k_norm       ? norm         [T, KV heads, head]
    layers.N.attention.q_rope         rope         [T, heads, head]
    layers.N.attention.k_rope         rope         [T, KV heads, head]
    layers.N.attention.mix            attention    [T, heads, head]
    layers.N.attention.gated        ? glu          [T, heads, head]
    layers.N.attention.output         matmul       [T, hidden]
    layers.N.attention.output_norm  ? norm         [T, hidden]
    layers.N.attention.residual       scale        [T, hidden]: the stream with the branch added

  or, in a gated delta layer:
    layers.N.delta.norm               norm         [T, hidden]
    layers.N.delta.qkv, .z, .a, .b    matmul       [T, outputs]
    layers.N.delta.convolution        convolution  [T, outputs of qkv]
    layers.N.delta.activation         glu          the same
    layers.N.delta.q_norm, .k_norm    norm         [T, key heads, key head]
    layers.N.delta.decay              log_decay    [T, value heads]
    layers.N.delta.strength           glu          [T, value heads]: the sigmoid of b
    layers.N.delta.mix                gated_delta  a pair: [T, value heads, value head], the state
    layers.N.delta.gated              norm         [T, value heads, value head]
    layers.N.delta.output             matmul       [T, hidden]
    layers.N.delta.residual           scale        [T, hidden]

    layers.N.mlp.norm                 norm         [T, hidden]
    layers.N.mlp.gate, .up            matmul       [T, inner]
    layers.N.mlp.glu                  glu          [T, inner]
    layers.N.mlp.down                 matmul       [T, hidden]
  or, in place of those four:
    layers.N.mlp.router               matmul       [T, experts]
    layers.N.mlp.route                route        a pair: ids and weights, each [T, top_k]
    layers.N.mlp.shared_gate        ? matmul       [T, 1]
    layers.N.mlp.experts              experts      [T, hidden], with the shared expert's part
  and then:
    layers.N.mlp.output_norm        ? norm         [T, hidden]
    layers.N.mlp.residual             scale        [T, hidden]: the layer's result

    head.norm                         norm         [P, hidden]
    head.norm_scaled                ? scale        [P, hidden]
    head.output                       matmul       [P, vocabulary]
    head.scaled                     ? scale        [P, vocabulary]
    head.softcap                    ? softcap      [P, vocabulary]
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from qref.errors import QrefError
from qref.numerics import Array


@dataclass(frozen=True, eq=False)
class Step:
    """One call, not yet made.

    operation: the name of a function of `qref`, or of `qref.model.delta`.
    arguments: all by keyword. Matrices are still packed, and bear their names in the checkpoint.
    sources: for each argument that was computed, the step that gave it. The argument is that
        output, or a member of that pair, reshaped or sliced, and for `attention` behind the cache.
    function: the operation on the model's backend.
    """

    name: str
    operation: str
    arguments: Mapping[str, Any]
    sources: Mapping[str, str]
    function: Callable[..., Any]

    def run(self, **changes: Any) -> Any:
        """The output, with `changes` in place of those arguments."""
        try:
            return self.function(**{**self.arguments, **changes})
        except QrefError as error:
            raise type(error)(f"{self.name}: {error}") from None


Observer: TypeAlias = Callable[[Step], Any]


@dataclass(frozen=True, eq=False)
class Value:
    """A step's output, which remembers that step however it is reshaped or sliced."""

    array: Any
    source: str

    def __getitem__(self, index: Any) -> "Value":
        return replace(self, array=self.array[index])

    def heads(self, count: int) -> "Value":
        """[tokens, ...] -> [tokens, count, head]."""
        return replace(self, array=self.array.reshape(len(self.array), count, -1))

    def rows(self) -> "Value":
        """[tokens, ...] -> [tokens, width]."""
        return replace(self, array=self.array.reshape(len(self.array), -1))

    def behind(self, earlier: Array) -> "Value":
        """With the rows of earlier tokens in front."""
        return replace(self, array=np.concatenate([earlier, self.array]))

    def pair(self) -> tuple["Value", "Value"]:
        first, second = self.array
        return replace(self, array=first), replace(self, array=second)


@dataclass(frozen=True)
class Runner:
    """The one place where the decoder computes anything."""

    functions: Mapping[str, Callable[..., Any]]
    observer: Observer = Step.run
    prefix: str = ""

    def within(self, name: str) -> "Runner":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __call__(self, name: str, operation: str, /, **arguments: Any) -> Value:
        """Make the step. An argument of None is left out."""
        given = {key: each for key, each in arguments.items() if each is not None}
        values = {key: each for key, each in given.items() if isinstance(each, Value)}
        step = Step(
            name=self.prefix + name,
            operation=operation,
            arguments=given | {key: value.array for key, value in values.items()},
            sources={key: value.source for key, value in values.items()},
            function=self.functions[operation],
        )
        output = self.observer(step)
        if output is None:
            raise QrefError(f"the observer gave no output for {step.name}: return step.run()")
        return Value(output, step.name)
