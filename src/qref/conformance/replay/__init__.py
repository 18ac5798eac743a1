"""`qref trace`: record a model's steps, or replay a runtime's. See `spec/trace.md`.

`recording` writes a `dump`, and `replaying` judges one. It walks the decoder's `graph`, takes each
dumped step with the undumped ones before it as one of the `spans`, and holds the span's `values` to
their `estimates`. For the first that is wrong, `diagnosis` tries the `suspects`.
"""
