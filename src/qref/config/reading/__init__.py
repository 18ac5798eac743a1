"""From a Hugging Face config or GGUF metadata to conventions. See `docs/configs.md`."""
