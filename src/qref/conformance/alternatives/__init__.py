"""The calls that differ from a case's in one convention: what a failing kernel may be right for.

There is a module for each family of operations.
"""
