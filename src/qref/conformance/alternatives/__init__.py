"""The calls that differ from a case's in one convention: what a failing kernel may be right for.

There is a module for each family of operations.
"""

from qref.conformance.alternatives.activation import glu_alternatives, scale_alternatives
from qref.conformance.alternatives.attention import attention_alternatives
from qref.conformance.alternatives.experts import experts_alternatives
from qref.conformance.alternatives.norm import norm_alternatives
from qref.conformance.alternatives.rope import rope_alternatives
from qref.conformance.alternatives.routing import route_alternatives

__all__ = [
    "attention_alternatives",
    "experts_alternatives",
    "glu_alternatives",
    "norm_alternatives",
    "rope_alternatives",
    "route_alternatives",
    "scale_alternatives",
]
