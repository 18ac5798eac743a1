"""Decoders for the block formats of ggml. `q4_k.py` is the one to read first."""
