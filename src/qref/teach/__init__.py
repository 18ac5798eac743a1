"""What can be told about a format from its declaration alone."""
