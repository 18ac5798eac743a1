"""What `make spec` writes into the pages of `spec/`."""
