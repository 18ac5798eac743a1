"""Reading GGUF files, whole or split. `spec/gguf.md` is the normative text."""
