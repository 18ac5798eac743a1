"""One module for each operation, beside the kernels that it launches."""
