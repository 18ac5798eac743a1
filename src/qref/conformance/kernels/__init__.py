"""Calling someone else's kernel, whichever library's arrays it takes and returns."""
