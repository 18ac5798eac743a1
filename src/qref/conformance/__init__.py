"""The conformance suite. `spec/conformance.md` is the normative text."""
