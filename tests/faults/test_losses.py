"""Outcomes are lost before the agent reads them."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.agent import rows
from tests.support.broker import Message
from tests.support.lending import joined_counts, reported_counts

HOUR = timedelta(hours=1)


def cohort(at, size=200):
    """Loans of a fair lender, and their outcomes half an hour later."""
    made, known = at.isoformat(), (at + HOUR / 2).isoformat()
    predictions, outcomes = [], []
    for n in range(size):
        person = {"sex": ["female", "male"][n % 2], "age": 30, "version": "v1"}
        verdict = ["approve", "deny"][n // 2 % 2]
        predictions.append({"id": f"{made}-{n}", "at": made, "verdict": verdict, **person})
        outcomes.append({"id": f"{made}-{n}", "at": known, "repaid": n // 4 % 2 == 0})
    return predictions, outcomes


@pytest.mark.parametrize("cause", ["expired", "recreated"])
def test_lost_outcomes_are_told_and_page_nobody(agent, broker, cause):
    now, topic = datetime.now(UTC), agent.topics["outcomes"]
    agent.model["windows"] = ["1h", "6h", "3d"]
    whole, damaged = cohort(now - 30 * HOUR), cohort(now - 3 * HOUR)
    # Losing exactly these would make the lender look grossly unfair to women.
    lost = damaged[1][::8]
    kept = [outcome for outcome in damaged[1] if outcome not in lost]

    def send(outcomes):
        stamped = [Message(o, time=datetime.fromisoformat(o["at"]), partition=0) for o in outcomes]
        broker.send(topic, stamped)

    agent.add("predictions", whole[0] + damaged[0])
    send(whole[1])
    send([{"id": "last before the loss", "at": (now - 20 * HOUR).isoformat(), "repaid": True}])
    agent.start().until_read(predictions=400, outcomes=201)
    agent.stop()
    send(lost)
    if cause == "expired":
        broker.delete_records(topic, before=201 + len(lost))
    else:
        broker.delete_topic(topic)
        broker.topic(2, name=topic)
    send(kept)
    report = agent.start().until_read(outcomes=201 + len(kept))

    [gap] = rows(report["streams"], stream="outcomes")[0]["gaps"]
    assert (gap["cause"], gap["records"]) == (cause, len(lost) if cause == "expired" else None)
    assert [row["window"] for row in report["windows"] if row["gaps"]] == ["6h", "3d"]
    odds = rows(report["disparities"], metric="equalized_odds", attribute="sex", version="(all)")
    if cause == "expired":
        # The lost records are counted, so the rest are judged, allowing for the worst of them.
        assert min(row["value"] for row in odds if row["value"] is not None) < -0.2
        assert all(r["lower"] <= 0 <= r["upper"] for r in odds if r["lower"] is not None)
        assert "breach" not in {row["status"] for row in odds}
    else:
        recent = {(row["value"], row["reason"]) for row in rows(odds, window="6h")}
        assert recent == {(None, "outcomes_incomplete")}
        assert {row["value"] for row in rows(odds, window="3d")} == {0}
    known = whole[1] + (kept if cause == "expired" else [])
    assert reported_counts(report, window="3d") == joined_counts(whole[0] + damaged[0], known)
    agent.until_told("FairmonOffsetGap", topic)
    assert not agent.report()["incidents"]

    agent.kill()
    again = agent.start().until_read(outcomes=201 + len(kept))
    assert rows(again["streams"], stream="outcomes")[0]["gaps"] == [gap]
