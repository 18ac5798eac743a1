"""The host side of every operation: compiling, launching and moving arrays."""
