"""A folder for each operation. Its `call.py` checks the arguments and launches the kernels."""
