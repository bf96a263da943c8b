"""One seeded history at a fixed date, and an agent that lives at that date."""

import random
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

from tests.support.agent import Agent
from tests.support.alerts import KEY, StandIn
from tests.support.broker import Message
from tests.support.lending import loans_model
from tests.support.services import wait_until

NOW = datetime(2025, 3, 14, 12, tzinfo=UTC)
NOTIFY = [
    {"alertmanager": "http://alertmanager.invalid"},
    {"pagerduty": KEY, "url": "http://pagerduty.invalid"},
    {"slack": "http://slack.invalid"},
    {"webhook": "http://webhook.invalid"},
]
"""Fixed, since a receiver is known by its URL. A stand-in takes them all as the agent's proxy."""


def model(predictions="predictions", outcomes="outcomes"):
    loans = loans_model(predictions, outcomes, windows=["2d", "7d"], min_group_size=30)
    loans["predictions"] |= {"subject": "person", "score": {"field": "score", "favourable": "high"}}
    loans["outcomes"]["delay"] = "1d"
    return loans | {"export_windows": ["7d"]}


def history():
    """Ten days of loans, in the last five of which the model marks women down.

    Nothing happens from 11:00 to 13:00, so no window's counts change in the hour after `NOW`.
    Only `random()` is drawn from, whose sequence Python promises to keep.
    """
    draw, predictions, outcomes = random.Random(7).random, [], []
    for number in range(3000):
        day, female = number // 300, draw() < 0.5
        at = NOW - timedelta(days=9 - day, hours=11, seconds=-100 * (number % 300))
        income, debt = round(20 + 60 * draw()), round(40 * draw())
        merit = 0.5 + (income - 50) / 120 - (debt - 20) / 120
        score = round(merit + 0.2 * draw() - 0.05 - 0.17 * (female and day >= 5), 2)
        id = str(UUID(int=int(draw() * 2**53) * 2**75 + number, version=4))
        predictions.append(
            {
                "id": id.upper() if number % 2 else id,
                "at": at.isoformat(),
                "version": "v2" if number % 3 else "v1",
                "person": f"p{number - (number % 10 == 1)}",
                "sex": "female" if female else "male",
                "age": 18 + int(50 * draw()),
                "income": income,
                "debt": debt,
                "job": "part-time" if draw() < (0.6 if female else 0.2) else "full-time",
                "score": score,
                "verdict": "approve" if score >= 0.5 else "deny",
            }
        )
        if draw() < 0.9:
            known = (at + timedelta(minutes=30)).isoformat()
            outcomes.append({"id": predictions[-1]["id"], "at": known, "repaid": draw() < merit})
    return predictions, outcomes


def send(broker, topic, events):
    broker.send(topic, [Message(e, time=datetime.fromisoformat(e["at"])) for e in events])


class PinnedAgent(Agent):
    """Run from the current directory with relative paths, since alerts hold the config's."""

    def __init__(self, broker, loans):
        links = {"dashboard_url": "http://grafana.invalid", "runbook_url": "http://docs.invalid"}
        super().__init__(Path(), broker.address, {"loans": loans}, notify=NOTIFY, **links)
        self.stack = ExitStack()
        self.proxy = self.stack.enter_context(StandIn())

    def start_at(self, now, *environment):
        proxy = f"http_proxy=http://127.0.0.1:{self.proxy.server.server_port}"
        clocked = (sys.executable, "-P", Path(__file__).with_name("clocked.py"), now.isoformat())
        return self.start(program=("env", proxy, "no_proxy=", *environment, *clocked))

    def heard(self):
        """By receiver, what it was sent since the last call, once every queue is empty."""
        seen = self.report()["evaluated_at"]
        self.until(lambda report: report["evaluated_at"] > seen)
        wait_until(lambda: {s.value for s in self.gauges("fairmon_deliveries_waiting")} == {0})
        bodies, self.proxy.accepted = self.proxy.accepted, []
        heard = {"alertmanager": [], "pagerduty": [], "slack": [], "webhook": []}
        for body in bodies:
            if isinstance(body, list):
                heard["alertmanager"] += body
            else:
                kind = "pagerduty" if "dedup_key" in body else "slack"
                heard["webhook" if "change" in body else kind].append(body)
        return heard

    def __exit__(self, *_):
        self.kill()
        self.stack.close()
