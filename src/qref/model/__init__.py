"""The reference decoder. `docs/model.md` describes it."""
