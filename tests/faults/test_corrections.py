"""Amounts, weights and probabilities that are corrected and deleted across a `kill -9`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import monitor
from tests.support.agent import Agent, rows
from tests.support.broker import Message
from tests.support.measures import ACTUAL, DECIDES, NEED, PROBABLE, applicants

SIZE = 600
MODELS = {
    "amounts": {
        "predictions": DECIDES | NEED,
        "outcomes": ACTUAL | {"delay": "1m", "envelope": "connect"},
        "attributes": {"g": "g", "race": PROBABLE},
    },
    "weights": {"predictions": DECIDES | {"weight": "w"}, "attributes": {"g": "g"}},
}


def figures(table):
    keys = ("value", "estimate", "reference_estimate", "trials")
    return {(r["attribute"], r["group"], r["metric"]): [r[key] for key in keys] for r in table}


def test_what_was_corrected_or_deleted_leaves_no_trace(broker, tmp_path):
    topics = {"predictions": broker.topic(2), "outcomes": broker.topic(2)}
    models = {
        name: model
        | {s: model[s] | {"topic": topics[s], "id": "$key"} for s in topics.keys() & model.keys()}
        for name, model in MODELS.items()
    }
    # Amounts so large that sums of floats would keep nothing of the right ones.
    wrong = applicants(SIZE, seed=1).eval("amount = amount * 1e7\nactual = actual * 1e7")
    right = applicants(SIZE, seed=2)
    # Outcomes can be taken back, and predictions only corrected.
    withdrawn = range(SIZE - 100, SIZE)
    start, sent = datetime.now(UTC) - timedelta(hours=2), dict.fromkeys(topics, 0)

    def send(frame, deleted=()):
        events = json.loads(frame.drop(columns="at").to_json(orient="records"))
        at = start + timedelta(seconds=sent["outcomes"])
        for stream, topic in topics.items():
            broker.send(topic, [Message(each, key=str(each["id"]), time=at) for each in events])
            sent[stream] += len(events)
        later = at + timedelta(seconds=1)
        broker.send(topics["outcomes"], [Message(None, key=str(n), time=later) for n in deleted])
        sent["outcomes"] += len(deleted)

    def read():
        return agent.until_read(predictions=2 * sent["predictions"], outcomes=sent["outcomes"])

    with Agent(tmp_path, broker.address, models) as agent:
        send(wrong)
        agent.start()
        read()
        send(right[:250])
        agent.kill()
        send(right[250:], deleted=withdrawn)
        agent.start()
        report = read()
        assert agent.gauges("fairness_amount_ratio", model="amounts", group="b")
        assert "Mean residual" in agent.client.get("/?model=amounts").text
    right.loc[withdrawn, "actual"] = None
    for name, model in MODELS.items():
        audit = monitor.audit(right, {"models": {name: model}}).disparities
        expected = figures(audit.astype(object).where(audit.notna(), None).to_dict("records"))
        live = rows(report["disparities"], model=name, window="24h")
        found = figures({"estimate": None, "reference_estimate": None} | row for row in live)
        assert found == {key: pytest.approx(each) for key, each in expected.items()}
