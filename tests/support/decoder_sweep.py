"""Compares `from_config` with transformers' decoders, and writes the coverage table."""

import functools
import inspect
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import transformers
from oracles import decoder_steps
from oracles.decoder_settings import config_of
from oracles.decoders import model_class, text_decoders, trace

import qref
from qref.conformance.bounds.activation import glu_bound, softcap_bound
from qref.conformance.bounds.norm import norm_bound
from qref.conformance.bounds.rope import rope_bound
from qref.numerics import FLOAT32

PAGE = Path(__file__).parents[2] / "docs" / "families.md"
# A bound cannot tell cast orders apart, but under a wrong one a quarter of the bits differ.
SAME_BITS = 0.9
_ROWS = 11  # one of each size


@dataclass
class Outcome:
    """By convention ("Rope", "Norm"...): what was compared, and any refusal or disagreement."""

    agreed: dict = field(default_factory=dict)
    refused: dict = field(default_factory=dict)
    wrong: list = field(default_factory=list)

    def attempt(self, kind, label, compare):
        try:
            problem = compare()
        except qref.QrefError as error:
            self.refused.setdefault(kind, str(error))
            return
        if problem:
            self.wrong.append(f"{kind} {label}: {problem}")
        elif label not in self.agreed.setdefault(kind, []):
            self.agreed[kind].append(label)


def disagreement(ours, theirs, bound, same_bits=SAME_BITS):
    """What is wrong with transformers' result, given qref's and the bound around the true one."""
    theirs = theirs.reshape(ours.shape)
    excess = np.abs(theirs.astype(np.float64) - bound.value) - bound.radius
    if not (excess <= 0).all():
        return f"{np.mean(~(excess <= 0)):.0%} outside the bound"
    if theirs.dtype == ours.dtype != FLOAT32 and np.mean(ours == theirs) < same_bits:
        return f"only {np.mean(ours == theirs):.0%} equal"
    return None


def rope_disagreement(config, step):
    rope = qref.Rope.from_config(config, layer=step.layer)
    if step.x is None or rope.width == 0:
        return None if step.x is None and rope.width == 0 else "one rotates and one does not"
    arguments = (step.x[:, :4], step.positions, rope)
    length = {"sequence_length": int(step.positions.max()) + 1}
    ours, bound = qref.rope(*arguments, **length), rope_bound(*arguments, **length)
    return disagreement(ours, step.result[:, :4], bound)


def norm_disagreement(config, step):
    norm = qref.Norm.from_config(config, step.role)
    shape = (-1, *step.x.shape[-getattr(step.weight, "ndim", 1) :])
    x, gate, result = (
        None if array is None else array.reshape(shape)[:_ROWS]
        for array in (step.x, step.gate, step.result)
    )
    options = {"bias": step.bias, "gate": gate, "dtype": result.dtype}
    ours = qref.norm(x, step.weight, norm, **options)
    return disagreement(ours, result, norm_bound(x, step.weight, norm, **options))


def glu_disagreement(config, step):
    glu = qref.Glu.from_config(config, step.role, layer=max(step.layer, 0))
    gate, up, result = (
        None if array is None else array.reshape(-1, array.shape[-1])[:1]
        for array in (step.gate, step.up, step.result)
    )
    options = {"dtype": result.dtype}
    return disagreement(
        qref.glu(gate, up, glu, **options), result, glu_bound(gate, up, glu, **options)
    )


def scaling_disagreement(config, name, seen):
    scalings = qref.Scalings.from_config(config, layer=0)
    value = getattr(scalings, name)
    if name == "attention":
        theirs, head = seen
        ours = value or head**-0.5
        return None if abs(ours - theirs) <= 2**-23 * theirs else f"{ours}, not {theirs}"
    if name == "attention_softcap":
        return None if value == seen else f"{value}, not {seen}"
    x, *residual, result = seen
    ours = qref.scale(x, value, residual=residual[0] if residual else None)
    if name == "logits" and scalings.logit_softcap:
        options = {"casts": "stepwise", "dtype": result.dtype}
        capped = qref.softcap(ours, scalings.logit_softcap, **options)
        return disagreement(capped, result, softcap_bound(ours, scalings.logit_softcap, **options))
    return None if np.array_equal(ours.astype(result.dtype), result) else "other bits"


def observe(family, **changes):
    """A family's config as a dict, and the steps of its forward pass."""
    config = config_of(family, **changes)
    written = config.to_dict()
    axes = 0
    if "mrope_section" in inspect.getsource(inspect.getmodule(model_class(config))):
        axes = len(config.rope_parameters.get("mrope_section", "thw"))
    record = trace(config, axes=axes)
    activations = list(decoder_steps.activations(record))
    if any(type(call.owner).__name__ in _GELUS_BY_STEPS for call in record.modules):
        activations = list(decoder_steps.activations(trace(config, torch.float32)))
    return (
        written,
        list(decoder_steps.rotations(record)),
        list(decoder_steps.normalizations(record)),
        activations,
        decoder_steps.scalings(record),
    )


# These round a 16-bit GELU six times and more, which is no convention of qref's.
_GELUS_BY_STEPS = ("NewGELUActivation", "BloomGelu")


def compare(config, rotations, normalizations, activations, scalings):
    outcome = Outcome()
    for step in rotations or [decoder_steps.Rotation(0)]:
        label = "none" if step.x is None else "every layer"
        outcome.attempt("Rope", label, functools.partial(rope_disagreement, config, step))
    for step in normalizations:
        outcome.attempt("Norm", step.role, functools.partial(norm_disagreement, config, step))
    for step in activations:
        outcome.attempt("Glu", step.role, functools.partial(glu_disagreement, config, step))
    for name, seen in scalings.items():
        outcome.attempt(
            "Scalings", name, functools.partial(scaling_disagreement, config, name, seen)
        )
    for kind in ("Glu", "Scalings"):  # a refusal is listed even where there was nothing to compare
        try:
            getattr(qref, kind).from_config(config, layer=0)
        except qref.QrefError as error:
            outcome.refused.setdefault(kind, str(error))
    return outcome


@functools.cache
def outcome_of(family):
    return compare(*observe(family))


def agrees(outcome):
    return not outcome.wrong and not outcome.refused.keys() & {"Rope", "Norm"}


def row(family):
    outcome = outcome_of(family)

    def cell(kind):
        if kind in outcome.refused:
            return "**refused**"
        labels = outcome.agreed.get(kind, [])
        if kind == "Rope":
            return "some layers" if len(labels) > 1 else labels[0]
        if kind == "Scalings" and labels:
            return f"{len(labels)} of 6"
        return ", ".join(labels) or "not compared"

    cells = [cell(kind) for kind in ("Rope", "Norm", "Glu", "Scalings")]
    return f"| {family} | {' | '.join(cells)} |"


def page():
    outcomes = {family: outcome_of(family) for family in text_decoders()}
    refusals = [
        each.refused[kind]
        for each in outcomes.values()
        for kind in ("Rope", "Norm")
        if kind in each.refused
    ]
    return "\n".join(
        [
            "# Model families",
            "",
            "Generated by `make families`. [configs.md](configs.md) gives the method.",
            "",
            f"Of the {len(outcomes)} text decoders in transformers {transformers.__version__}, "
            f"{sum(map(agrees, outcomes.values()))} agree with `from_config` in RoPE and in every "
            "norm. The others are refused:",
            "",
            *(f"- {text}" for text in refusals),
            "",
            "A cell lists what was compared and agrees; under Rope, which of the attention layers "
            "that ran rotate, and under Scalings, at how many places.",
            "",
            "| Model type | Rope | Norm | Glu | Scalings |",
            "|---|---|---|---|---|",
            *map(row, outcomes),
            "",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
