"""A model's conventions as frozen values, and how they are read from its config."""

from qref.config.attention import Attention
from qref.config.glu import Glu
from qref.config.norm import Norm
from qref.config.rope import Rope
from qref.config.router import Router
from qref.config.scalings import Scale, Scalings

__all__ = ["Attention", "Glu", "Norm", "Rope", "Router", "Scale", "Scalings"]
