from contextlib import closing
from datetime import timedelta

from monitor.agent.runner import ModelRunner
from monitor.alerts.incidents import AlertState
from tests.support.events import NOW
from tests.support.ledger import Books, loan, loans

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
