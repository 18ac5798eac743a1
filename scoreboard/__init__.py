"""The generator of `docs/scoreboard.md`. See README.md in this folder."""
