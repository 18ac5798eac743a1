"""A module for each family of operations. Its `cases()` yields them, simplest first."""
