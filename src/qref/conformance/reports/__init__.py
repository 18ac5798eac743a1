"""The outcome of a run: as text, as files, and against a list of known failures."""
