import sys

import pytest

from tests.agent.conftest import Lending
from tests.support.agent import rows
from tests.support.reading import WITHIN
from tests.support.services import wait_until

# The agent itself, but for the minutes that lag must last before it is an alert.
HASTY = """
from datetime import timedelta
from monitor.alerts import stream_rules as lag
from monitor.cli import main
lag.LAGGING = lag.LAGGING._replace(pending_for=timedelta(seconds=1))
main()
"""


class Watched(Lending):
    """An agent that soon notices that it is behind, and tells a webhook."""

    def __init__(self, directory, broker, webhook):
        super().__init__(directory, broker)
        self.webhook = webhook
        self.topics = {stream: self.model[stream]["topic"] for stream in self.sent}
        self.settings["kafka"] |= {"caught_up_within": f"{WITHIN}s"}
        self.settings["notify"] = [{"webhook": webhook.url, "severities": ["critical", "warning"]}]

    def start_hasty(self, before=""):
        return self.start(program=(sys.executable, "-P", "-c", before + HASTY))

    def add(self, stream, events, **options):
        self.broker.send(self.topics[stream], events, **options)
        self.sent[stream] += events

    def until_behind(self, stream, words):
        def behind(report):
            found = rows(report["streams"], stream=stream, caught_up=False)
            return found and words in (found[0]["problem"] or "")

        return self.until(behind, f"{stream} to be behind, with {words!r}")

    def until_told(self, name, words):
        def raised(report):
            return any(words in row["summary"] for row in rows(report["blind_alerts"], name=name))

        self.until(raised, f"{name}, with {words!r}")
        wait_until(lambda: any(b["labels"]["alertname"] == name for b in self.webhook.bodies), name)


@pytest.fixture
def watched(tmp_path, webhook):
    """Call it with a broker."""
    agents = []

    def on(broker):
        agents.append(Watched(tmp_path / "agent", broker, webhook))
        return agents[-1]

    yield on
    for agent in agents:
        agent.kill()


@pytest.fixture
def agent(watched, broker):
    return watched(broker)
