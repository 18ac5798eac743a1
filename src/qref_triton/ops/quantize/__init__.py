"""From numbers to packed bytes, by the `encoders` that take one pass."""
