"""One module or folder for each operation, beside the kernels that it launches."""
