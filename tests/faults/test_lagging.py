"""An agent with the default settings loses sight of its topics, and says so."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.agent import Agent, rows
from tests.support.broker import Broker

pytestmark = pytest.mark.service

PROMISED = timedelta(seconds=30)
REFRESHES = timedelta(seconds=12)
"""An outage is dated by the last metadata whose ends were reached."""
APPROVED = {"fair": (300, 300), "also_fair": (300, 300), "unfair": (50, 250)}


def headline(agent):
    """The agent's state: under the lead finding, or as the page's heading if there is none."""
    page = html.unescape(agent.client.get("/").text)
    return re.search('(?:<p class="state"><b>|<h1>)(.*?)</', page)[1], page


def statuses(report):
    return {row["model"]: row["status"] for row in report["models"]}


def watching(directory, broker, names):
    models = {}
    for name in names:
        decision = {"field": "approved", "favourable": [True]}
        topic = broker.topic()
        models[name] = {
            "predictions": {"topic": topic, "id": "id", "decision": decision},
            "attributes": {"sex": "sex"},
        }
        events = [
            {"id": f"{sex}{n}", "sex": sex, "approved": n < approved}
            for sex, approved in zip("fm", APPROVED[name], strict=True)
            for n in range(500)
        ]
        broker.send(topic, events)
    agent = Agent(directory, broker.address, models)
    del agent.settings["evaluate_every"]
    return agent


def until_unknown(agent, lost_at):
    report = agent.until(lambda report: not rows(report["streams"], caught_up=True), "blindness")
    assert datetime.fromisoformat(report["evaluated_at"]) - lost_at < PROMISED
    since = min(datetime.fromisoformat(row["behind_since"]) for row in report["streams"])
    assert lost_at - REFRESHES <= since <= lost_at + timedelta(seconds=1)
    return report, since


def test_a_frozen_or_killed_broker_is_told_once_and_ends_no_incident(tmp_path):
    with (
        Broker(tmp_path / "broker") as broker,
        watching(tmp_path, broker.start(), APPROVED) as agent,
    ):
        seen = {"fair": "ok", "also_fair": "ok", "unfair": "critical"}
        [incident] = agent.start().until(lambda report: statuses(report) == seen)["incidents"]
        for fault, cause in ((broker.freeze, "does not answer"), (broker.kill, "Kafka at")):
            fault()
            report, since = until_unknown(agent, datetime.now(UTC))
            assert statuses(report) == seen | {"fair": "unknown", "also_fair": "unknown"}
            assert [row["opened_at"] for row in report["incidents"]] == [incident["opened_at"]]
            assert [s.value for s in agent.gauges("fairness_model_status")] == [-1, -1, 4]
            said, page = headline(agent)
            start = f"Cannot tell for 3 models since {since:%Y-%m-%d %H:%M:%S} UTC. Kafka at "
            assert said.startswith(f"1 open incident in unfair. {start}{broker.address}")
            assert page.count(cause) == 1
            if fault == broker.freeze:
                broker.thaw()
                agent.until(lambda report: statuses(report) == seen)

        assert agent.stop() == 0
        report = agent.start().report()
        assert min(datetime.fromisoformat(r["behind_since"]) for r in report["streams"]) == since


def test_a_deleted_topic_does_not_wait_for_the_next_evaluation(tmp_path, broker):
    with watching(tmp_path, broker, ["fair"]) as agent:
        agent.settings["evaluate_every"] = "10m"
        topic = agent.settings["models"]["fair"]["predictions"]["topic"]
        agent.start().until(lambda report: statuses(report) == {"fair": "ok"})
        broker.delete_topic(topic)
        report = agent.until(lambda report: statuses(report) == {"fair": "unknown"})
        assert report["streams"][0]["behind_since"]
        assert headline(agent)[0].endswith(f"UTC. The topic {topic} does not exist.")
