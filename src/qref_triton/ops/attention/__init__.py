"""Attention. `call` is the entry, `ladder` has the tiles, and `kernels` walks the keys."""
