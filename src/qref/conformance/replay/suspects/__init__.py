"""What a runtime may have done in a step's place. `spec/trace.md` lists the suspects."""

from qref.conformance.replay.suspects.search import suspects_of
from qref.conformance.replay.suspects.suspect import Cause, Suspect

__all__ = ["Cause", "Suspect", "suspects_of"]
