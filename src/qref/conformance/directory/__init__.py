"""Cases as files, for adapters in any language. `spec/protocol.md` is the normative text."""
