"""The operations. Each checks its arguments, plans its launches and holds its kernels."""
