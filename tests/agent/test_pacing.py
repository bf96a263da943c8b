from datetime import timedelta
from types import SimpleNamespace

import pytest

from monitor.agent import pacing


@pytest.mark.parametrize(("runs", "due_at"), [([1], 10), ([3, 1], 40), ([3, 3, 3], 66)])
def test_runs_before_their_time_add_up_their_pauses(monkeypatch, runs, due_at):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(pacing, "time", clock)
    pacer = pacing.Pacer(0.1, max_pause=timedelta(minutes=1))
    for seconds in runs:
        with pacer.timing():
            clock.seconds += seconds
    clock.seconds = due_at - 0.5
    assert not pacer.is_due
    clock.seconds = due_at + 0.5
    assert pacer.is_due
