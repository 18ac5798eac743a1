"""`qref trace`: record a model's steps, or replay a runtime's. See `spec/trace.md`."""
