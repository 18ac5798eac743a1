"""Gated activations, softcap and scalings: `formulas.py` of two tiles, under the same kernel."""
