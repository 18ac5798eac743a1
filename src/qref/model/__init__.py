"""The reference decoder. `docs/model.md` describes it."""

from qref.model.model import Cache, Model
from qref.model.steps import Step

__all__ = ["Cache", "Model", "Step"]
