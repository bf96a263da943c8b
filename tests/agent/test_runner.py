from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from monitor.agent.runner import ModelRunner
from monitor.alerts.incidents import AlertState
from monitor.errors import ModelTooLarge
from monitor.ledger.database import to_minute
from tests.support.events import NOW
from tests.support.ledger import Books, ago, loan, loans, outcome

TICK = timedelta(seconds=15)


def test_a_report_is_used_again_only_while_it_would_be_the_same(tmp_path):
    with closing(Books(tmp_path, loans())) as books:
        runner = ModelRunner("loans", books.ledger)

        def report(ticks, behind=()):
            return runner.step(AlertState(), frozenset(behind), NOW + ticks * TICK, TICK)[0]

        books.feed(predictions=[loan("a")])
        first = report(0)
        assert report(1) is first
        books.feed(predictions=[loan("b")])
        with_news = report(2)
        assert max(row.predictions for row in with_news.groups) == 2
        next_minute = report(4)
        assert next_minute.counts.times[0] == with_news.counts.times[0] + 1
        assert "catching_up" in {row.reason for row in report(5, ["predictions"]).disparities}


@pytest.mark.slow
@pytest.mark.parametrize(("most", "counted"), [(1, [1, 2, 3, 4]), (0, [1, 1, 3, 4])])
def test_one_of_many_models_waits_only_while_it_is_behind(tmp_path, monkeypatch, most, counted):
    monkeypatch.setattr("monitor.agent.runner.MAX_MODELS_AT_EVERY_TICK", most)
    with closing(Books(tmp_path, loans())) as books:
        runner, sizes = ModelRunner("loans", books.ledger), []
        for ticks, behind in ((0, True), (19, True), (20, True), (21, False)):
            books.feed(predictions=[loan(ticks)])
            streams = frozenset(["predictions"] * behind)
            report, _ = runner.step(AlertState(), streams, NOW + ticks * TICK, TICK)
            sizes.append(max(row.predictions for row in report.groups))
    assert sizes == counted


def test_a_step_builds_no_rows_and_refuses_a_model_that_is_too_large(tmp_path, monkeypatch):
    for function in ("judge", "group_rows", "disparity_rows"):
        monkeypatch.setattr(f"monitor.fairness.evaluate.{function}", None)
    with closing(Books(tmp_path, loans())) as books:
        runner = ModelRunner("loans", books.ledger)
        books.feed(predictions=[loan("a")])
        runner.step(AlertState(), frozenset(), NOW, TICK)
        monkeypatch.setattr("monitor.present.memory.BYTES_PER_CELL", 1e9)
        with pytest.raises(ModelTooLarge, match="Give it fewer `windows`"):
            runner.step(AlertState(), frozenset(), NOW + 4 * TICK, TICK)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("most", "silent_minutes", "judged_at"),
    [(0, 0, [0, 1, 2, 3, 4, 5]), (0, 30, [0, 3]), (0, 900, [0, 5]), (1, 900, [0, 1, 2, 3, 4, 5])],
)
def test_one_of_many_models_is_judged_less_often_the_longer_it_is_silent(
    tmp_path, monkeypatch, most, silent_minutes, judged_at
):
    monkeypatch.setattr("monitor.agent.runner.MAX_MODELS_AT_EVERY_TICK", most)
    with closing(Books(tmp_path, loans())) as books:
        runner = ModelRunner("loans", books.ledger)

        def minute_judged(ticks):
            report, _ = runner.step(AlertState(), frozenset(), NOW + ticks * TICK, TICK)
            return int(report.counts.times[0]) - to_minute(NOW)

        books.feed(predictions=[loan("a", at=ago(minutes=silent_minutes))])
        assert sorted({minute_judged(ticks) for ticks in range(24)}) == judged_at
        books.feed(outcomes=[outcome("a")])
        assert minute_judged(24) == 6


@pytest.mark.parametrize(("models", "apart"), [(20, 5), (100, 25), (1000, 60)])
def test_many_models_take_turns_to_estimate_design_effects(models, apart):
    tables = dict.fromkeys((f"m{n}" for n in range(models)), Mock(model=loans()))
    runners = [ModelRunner(name, Mock(tables=tables)) for name in tables]
    tallies = [SimpleNamespace(times=np.array([minute])) for minute in range(apart + 1)]
    is_due = np.diff([[runner._turn(tally) for tally in tallies] for runner in runners]) > 0
    assert (is_due.sum(axis=1) == 1).all()
    assert is_due.sum(axis=0).max() <= max(20, models // 25)
