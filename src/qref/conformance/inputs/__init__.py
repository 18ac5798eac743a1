"""Test data, from which `cases/` builds its calls."""
