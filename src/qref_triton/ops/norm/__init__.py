"""RMS, layer and L2 norms, alone or after a residual add."""
