"""One of two models fails, with the agent as a real process."""

from copy import deepcopy

import pytest

from tests.support.agent import rows
from tests.support.alerts import StandIn
from tests.support.lending import joined_counts, messy_history, reported_counts
from tests.support.services import wait_until

STEPS = {
    "decoding": "Decoding its",
    "counting": "Counting its events",
    "evaluating": "Evaluating it",
    "gauges": "Reporting on it",
}


def by_model(agent, gauge):
    return {sample.labels["model"]: sample.value for sample in agent.gauges(gauge)}


def of(report, model):
    return report | {key: rows(report[key], model=model) for key in ("groups", "events")}


def failure(report, model="loans"):
    return rows(report["models"], model=model)[0].get("failure", "")


def open_incidents(report):
    return {(i["attribute"], i["opened_at"]) for i in rows(report["incidents"], model="loans")}


def exact(agent, *models):
    expected = joined_counts(*agent.sent.values())
    return agent.until(lambda r: all(reported_counts(of(r, m)) == expected for m in models))


@pytest.fixture
def hook():
    with StandIn() as hook:
        yield hook


def test_a_model_fails_alone_says_so_and_recovers_whole(agent, hook):
    agent.settings["models"]["other"] = deepcopy(agent.model) | {"min_group_size": 2}
    agent.settings["notify"] = [{"webhook": hook.url}]
    agent.sent["predictions"] = [
        event | {"verdict": "deny"} if event["sex"] == "female" else event
        for event in messy_history(1000, seed=-1)[0]
    ]
    agent.broker.send(agent.model["predictions"]["topic"], agent.sent["predictions"])
    agent.send(50)
    agent.start_tampered()
    agent.until(open_incidents)

    for step, words in STEPS.items():
        incidents = open_incidents(exact(agent, "loans", "other"))
        agent.switch("throw", step)
        agent.send(50)
        wait_until(lambda: by_model(agent, "fairmon_model_failing") == {"loans": 1, "other": 0})
        agent.until(lambda report, words=words: words in failure(report))
        agent.send(50)
        report = exact(agent, "other")
        assert not rows(report["groups"], model="loans")
        assert open_incidents(report) == incidents
        assert by_model(agent, "fairness_check_status").keys() == {"other"}
        assert by_model(agent, "fairness_alert")["loans"] == 1
        assert agent.client.get("/healthz").is_success
        page = agent.client.get("/").text
        assert f"Cannot tell for loans. {words}" in page
        assert "a personal value" not in f"{page} {report} {hook.accepted}"
        assert f"loans: {words}" in agent.output()
        agent.switch("throw", "")

    report = exact(agent, "loans", "other")
    loans, other = (
        [r | {"model": ""} for r in of(report, m)["events"]] for m in ("loans", "other")
    )
    assert loans == other
    assert by_model(agent, "fairmon_model_failing") == {"loans": 0, "other": 0}
    assert "FairmonModelFailing" in {s.labels["name"] for s in agent.gauges("fairmon_alert")}
    told = [(body["labels"]["alertname"], body["change"]) for body in hook.accepted]
    assert told.count(("FairmonModelFailing", "opened")) == 1
    assert "ended" not in {change for _, change in told}


def test_an_agent_whose_only_model_fails_from_the_start_says_so(agent):
    agent.switch("throw", "evaluating")
    agent.send(300)
    agent.start_tampered().caught_up()
    assert "Evaluating it fails with ZeroDivisionError." in agent.client.get("/").text
    assert by_model(agent, "fairness_model_status") == {"loans": -1}
    assert agent.output().count("Traceback") == 1
    agent.switch("throw", "")
    exact(agent, "loans")


def test_a_model_whose_expiry_fails_does_not_stop_the_agent(agent):
    agent.settings["models"]["other"] = deepcopy(agent.model) | {"min_group_size": 2}
    agent.switch("throw", "expiring")
    agent.send(300)
    agent.start_tampered().until(lambda report: "Expiring its history" in failure(report))
    exact(agent, "other")
