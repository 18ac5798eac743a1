"""From a Hugging Face config or GGUF metadata to conventions. See `docs/configs.md`.

`sources` turns what the user gave into `settings`, with the facts that `families` has from the
tables here. `layers` reads them layer by layer. The others are named for their convention.
"""
