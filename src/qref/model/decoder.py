"""The forward pass. Each line that computes is one step, and `steps.py` lists them."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from qref.checkpoint.conversion.blueprint import Blueprint, LayerSettings
from qref.config import Glu, Norm, Scale
from qref.model.parameters import Parameters
from qref.model.steps import Runner, Value
from qref.numerics import FLOAT32, Array


class KeysAndValues(NamedTuple):
    keys: Array  # [tokens so far, kv_heads, head], after RoPE
    values: Array


class Recurrence(NamedTuple):
    inputs: Array  # [taps - 1, channels]: the convolution's latest inputs
    state: Array  # float32 [value heads, key head, value head]


Memory: TypeAlias = KeysAndValues | Recurrence | None  # what a layer keeps of earlier tokens


def embed(run: Runner, blueprint: Blueprint, parameters: Parameters, tokens: Array) -> Value:
    """[tokens] -> [tokens, hidden]."""
    table, dtype = parameters.matrix("embedding"), parameters.precision.dtype
    x = run("embedding", "gather", w=table, ids=tokens, dtype=dtype)
    return _scaled(run, "embedding.scaled", x, blueprint.scalings.embedding)


def head(run: Runner, blueprint: Blueprint, parameters: Parameters, x: Value) -> Value:
    """[positions, hidden] -> [positions, vocabulary]."""
    run, scalings = run.within("head"), blueprint.scalings
    x = run("norm", "norm", x=x, weight=parameters.vector("final_norm"), norm=blueprint.norm)
    x = _scaled(run, "norm_scaled", x, scalings.head_input)
    matrix = "output" if parameters.has("output") else "embedding"
    logits = run("output", "matmul", x=x, **parameters.projection(matrix))
    logits = _scaled(run, "scaled", logits, scalings.logits)
    if scalings.logit_softcap is None:
        return logits
    casts = "once" if blueprint.is_converted else "stepwise"
    return run("softcap", "softcap", x=logits, cap=scalings.logit_softcap, casts=casts)


def _scaled(run: Runner, name: str, x: Value, factor: Scale) -> Value:
    return x if factor.value == 1 else run(name, "scale", x=x, factor=factor)


@dataclass(frozen=True)
class Layer:
    """Two branches, each of which reads the residual stream and adds to it."""

    blueprint: Blueprint
    settings: LayerSettings
    parameters: Parameters

    def __call__(
        self, run: Runner, stream: Value, positions: Array, memory: Memory
    ) -> tuple[Value, Memory]:
        """[tokens, hidden], [tokens] -> [tokens, hidden], and the memory with these tokens."""
        first = run.within("delta" if self.settings.is_delta else "attention")
        x = self._norm(first, "norm", stream, "input_norm", self.blueprint.norm)
        if self.settings.is_delta:
            assert not isinstance(memory, KeysAndValues)
            x, memory = self._delta(first, x, memory)
        else:
            assert not isinstance(memory, Recurrence)
            x, memory = self._attention(first, x, positions, memory)
        stream = self._join(first, x, stream, "attention_output_norm")

        second = run.within("mlp")
        x = self._norm(second, "norm", stream, "mlp_norm", self.blueprint.norm)
        x = self._experts(second, x) if self.settings.router else self._mlp(second, x)
        return self._join(second, x, stream, "mlp_output_norm"), memory

    def _attention(
        self, run: Runner, x: Value, positions: Array, earlier: KeysAndValues | None
    ) -> tuple[Value, KeysAndValues]:
        blueprint, sizes = self.blueprint, self.blueprint.sizes
        q = self._project(run, "q", x, "query").heads(sizes.heads)
        k = self._project(run, "k", x, "key").heads(sizes.kv_heads)
        v = self._project(run, "v", x, "value").heads(sizes.kv_heads)
        q, gate = q[:, :, : sizes.head], q[:, :, sizes.head :]  # the gate is empty in most models

        q = self._norm(run, "q_norm", q, "query_norm", blueprint.head_norm)
        k = self._norm(run, "k_norm", k, "key_norm", blueprint.head_norm)
        rope = self.settings.rope
        length = int(positions[-1]) + 1 if rope.needs_length else None
        q = run("q_rope", "rope", x=q, positions=positions, rope=rope, sequence_length=length)
        k = run("k_rope", "rope", x=k, positions=positions, rope=rope, sequence_length=length)

        if earlier is not None:
            k, v = k.behind(earlier.keys), v.behind(earlier.values)
        options = self.parameters.precision.of_floats()
        x = run("mix", "attention", q=q, k=k, v=v, attention=self.settings.attention, **options)
        if blueprint.gates_attention:
            x = run("gated", "glu", gate=gate, up=x, glu=self._activation("sigmoid"))
        x = self._project(run, "output", x.rows(), "attention_output")
        return x, KeysAndValues(k.array, v.array)

    def _delta(self, run: Runner, x: Value, earlier: Recurrence | None) -> tuple[Value, Recurrence]:
        """See `spec/delta.md`."""
        blueprint, sizes, vector = self.blueprint, self.blueprint.sizes, self.parameters.vector
        inputs, state = earlier or (None, None)
        qkv = self._project(run, "qkv", x, "delta_qkv")
        z = self._project(run, "z", x, "delta_gate").heads(sizes.delta_value_heads)
        a = self._project(run, "a", x, "delta_alpha")
        b = self._project(run, "b", x, "delta_beta")

        taps = vector("delta_convolution")
        mixed = run("convolution", "convolution", x=qkv, taps=taps, earlier=inputs)
        mixed = run("activation", "glu", gate=mixed, glu=self.settings.glu)
        width = sizes.delta_key_heads * sizes.delta_key_head
        q = mixed[:, :width].heads(sizes.delta_key_heads)
        k = mixed[:, width : 2 * width].heads(sizes.delta_key_heads)
        v = mixed[:, 2 * width :].heads(sizes.delta_value_heads)
        q = run("q_norm", "norm", x=q, norm=blueprint.delta_norm, dtype=FLOAT32)
        k = run("k_norm", "norm", x=k, norm=blueprint.delta_norm, dtype=FLOAT32)

        rate = {"rate" if blueprint.is_converted else "a_log": vector("decay")}
        decay = run("decay", "log_decay", a=a, bias=vector("delta_step_bias"), **rate)
        strength = run("strength", "glu", gate=b, glu=self._activation("sigmoid"))
        gates = {"log_decay": decay, "strength": strength, "tiled": blueprint.is_converted}
        x, after = run("mix", "gated_delta", q=q, k=k, v=v, state=state, **gates).pair()

        weight = vector("delta_norm")
        x = run("gated", "norm", x=x, weight=weight, norm=blueprint.gated_norm, gate=z)
        seen = qkv.array if inputs is None else np.concatenate([inputs, qkv.array])
        latest = seen[max(len(seen) - taps.shape[1] + 1, 0) :].copy()
        x = self._project(run, "output", x.rows(), "delta_output")
        return x, Recurrence(latest, after.array)

    def _mlp(self, run: Runner, x: Value) -> Value:
        gate, up = self._project(run, "gate", x, "gate"), self._project(run, "up", x, "up")
        x = run("glu", "glu", gate=gate, up=up, glu=self.settings.glu)
        return self._project(run, "down", x, "down")

    def _experts(self, run: Runner, x: Value) -> Value:
        settings, options = self.settings, self.parameters.experts()
        logits = self._project(run, "router", x, "router")
        ids, weights = run("route", "route", logits=logits, router=settings.router).pair()
        if options["shared"] is not None:
            options["shared_glu"] = settings.glu
        if self.blueprint.gates_shared_expert:
            options["shared_logits"] = self._project(run, "shared_gate", x, "shared_router")
        glu = settings.expert_glu
        return run("experts", "experts", x=x, ids=ids, weights=weights, glu=glu, **options)

    def _join(self, run: Runner, x: Value, stream: Value, norm_role: str) -> Value:
        """Add a branch's result to the stream."""
        x = self._norm(run, "output_norm", x, norm_role, self.blueprint.output_norm)
        factor = self.blueprint.scalings.residual
        return run("residual", "scale", x=x, factor=factor, residual=stream)

    def _project(self, run: Runner, name: str, x: Value, role: str) -> Value:
        return run(name, "matmul", x=x, **self.parameters.projection(role))

    def _norm(self, run: Runner, name: str, x: Value, role: str, norm: Norm | None) -> Value:
        if norm is None:
            return x
        return run(name, "norm", x=x, weight=self.parameters.vector(role), norm=norm)

    def _activation(self, name: str) -> Glu:
        return Glu(activation=name, casts=self.settings.glu.casts)
