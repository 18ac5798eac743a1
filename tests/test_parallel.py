import itertools
import os

import pytest

from qref import QrefError
from qref.cli import terminal
from qref.parallel import ordered_map


def test_one_job_runs_here():
    assert list(ordered_map(lambda item: (item, os.getpid()), "a")) == [("a", os.getpid())]


def test_no_jobs_is_refused_at_once():
    with pytest.raises(QrefError, match="1 or more"):
        ordered_map(abs, [], jobs=0)


def test_workers_keep_the_order_and_take_items_as_they_need_them():
    endless = itertools.count(0, -1)
    assert list(itertools.islice(ordered_map(abs, endless, jobs=2), 20)) == list(range(20))
    assert next(endless) > -30


def test_the_death_of_a_worker_is_an_error():
    with pytest.raises(QrefError, match="a worker process died"):
        list(ordered_map(os._exit, [1], jobs=2))


@pytest.mark.slow
def test_a_log_shows_progress_while_only_the_workers_are_busy(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 1e-3)
    monkeypatch.setattr(terminal.time, "process_time", lambda: 0)
    with terminal.progress(2) as advance:
        for result in ordered_map(abs, [-1, -2], jobs=2):
            advance(f"item {result}", 1)
    assert "50% item 1" in capsys.readouterr().err
