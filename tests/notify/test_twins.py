"""A pair that notifies one real Alertmanager."""

from datetime import UTC, datetime, timedelta

import pytest

from monitor.notify import receivers as module
from monitor.notify.changes import Notification
from monitor.notify.messages import Composer
from monitor.notify.receivers import receivers
from tests.support.alerts import incident, notifying
from tests.support.counts import NOW


@pytest.fixture
def agent(tmp_path, alertmanager):
    def start(name):
        [receiver] = receivers(notifying(tmp_path / name, {"alertmanager": alertmanager.url}))
        return receiver

    return start


@pytest.fixture
def news(tmp_path):
    message = Composer(notifying(tmp_path)).incident(incident(), NOW)
    opened = Notification(change="opened", at=NOW, message=message)
    return opened, Notification(change="ended", at=NOW, message=message, ending="recovered")


@pytest.mark.parametrize("order", ["ab", "ba", "aba"])
def test_an_alert_lasts_until_both_have_ended_it(agent, news, alertmanager, monkeypatch, order):
    pair, (opened, ended) = {name: agent(name) for name in "ab"}, news
    for name in order:
        pair[name].send(opened)
    for step in (
        lambda: pair["a"].send(ended),
        lambda: pair["b"].repeat([opened.message]),
        lambda: pair["a"].repeat([]),
    ):
        step()
        assert len(alertmanager.alerts()) == 1
    pair["b"].send(ended)

    class Later(datetime):
        @classmethod
        def now(cls, tz=UTC):
            return datetime.now(tz) + timedelta(seconds=125)

    monkeypatch.setattr(module, "datetime", Later)
    pair["b"].repeat([])
    assert alertmanager.alerts() == []


def test_a_repeated_ending_leaves_alone_what_the_other_has_opened_since(agent, news, alertmanager):
    first, second = agent("a"), agent("b")
    for notification in news:
        first.send(notification)
    second.send(news[0])
    first.repeat([])
    assert len(alertmanager.alerts()) == 1


def test_a_lone_agent_ends_its_alert_at_once_even_after_a_restart(agent, news, alertmanager):
    agent("a").send(news[0])
    assert len(alertmanager.alerts()) == 1
    agent("a").send(news[1])
    assert alertmanager.alerts() == []
