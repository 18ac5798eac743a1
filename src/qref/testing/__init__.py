"""The conformance suite inside your own tests. `docs/checking.md` is the manual.

`conformance_test` needs pytest. `fuzz` and the module `qref.testing.strategies` need Hypothesis.
"""

from qref.testing.conforming import assert_conforms, conformance_test, fuzz, load_reproducer
from qref.testing.invariance import (
    assert_batch_invariant,
    assert_chunk_invariant,
    assert_repeatable,
)

__all__ = [
    "assert_batch_invariant",
    "assert_chunk_invariant",
    "assert_conforms",
    "assert_repeatable",
    "conformance_test",
    "fuzz",
    "load_reproducer",
]
