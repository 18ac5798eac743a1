"""Reports as files, for CI servers and for browsers."""
