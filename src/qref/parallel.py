"""An ordered `map` over worker processes."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from qref.errors import QrefError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Results wait their turn in memory, so only this many items per worker are given out ahead.
_AHEAD = 4


def ordered_map(
    work: Callable[[Item], Outcome], items: Iterable[Item], jobs: int = 1
) -> Iterator[Outcome]:
    """`map(work, items)` in `jobs` processes, or in this one if `jobs` is 1.

    `work`, the items and the outcomes are pickled, so `work` is a module's function or a `partial`
    of one. Workers start afresh, because a fork breaks CUDA and thread pools: they inherit no
    state, and a script that calls this needs its `if __name__ == "__main__"`.
    """
    if jobs < 1:
        raise QrefError(f"jobs must be 1 or more, not {jobs}")
    return map(work, items) if jobs == 1 else _in_workers(work, items, jobs)


def _in_workers(
    work: Callable[[Item], Outcome], items: Iterable[Item], jobs: int
) -> Iterator[Outcome]:
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= _AHEAD * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise QrefError(
            "a worker process died, by a crash or for lack of memory: try --jobs 1"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
