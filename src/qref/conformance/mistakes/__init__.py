"""A module for each family of operations, with its wrong kernels in `MISTAKES`."""
