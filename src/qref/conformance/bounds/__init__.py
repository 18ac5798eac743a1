"""A module for each family of operations that others may compute in an order of their own."""
