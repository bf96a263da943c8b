"""The history of an agent that runs, is killed and is copied."""

import json

from tests.support.agent import fairmon, rows
from tests.support.lending import COUNTS, joined_counts
from tests.support.services import wait_until


def summed(document):
    totals = {}
    for row in document["groups"]:
        key = row["version"], row["attribute"], row["group"]
        before = totals.get(key, [0] * len(COUNTS))
        totals[key] = tuple(n + row[name] for n, name in zip(before, COUNTS, strict=True))
    return totals


def history_of(config):
    done = fairmon("history", "-c", config, "--by", "day", "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_days_and_the_journal_are_served_and_survive_a_kill_and_a_snapshot(agent, tmp_path):
    agent.model["checks"] = [{"metric": "disparate_impact", "min": 1, "page_on": "estimate"}]
    agent.send(600)
    agent.start().until(lambda report: report["incidents"])
    expected = joined_counts(*agent.sent.values())
    wait_until(lambda: summed(history_of(agent.config)) == expected, "the days to be written")

    served = agent.client.get("/api/history?by=quarter").json()
    assert rows(served["journal"], kind="opened")[0]["incident"]["evidence"]
    assert "History of loans" in agent.client.get("/history").text
    assert agent.client.get("/history?by=year").status_code == 400
    assert agent.client.get("/api/history?model=other").status_code == 404

    agent.kill()
    before = history_of(agent.config)
    agent.start().caught_up()
    snapshot = fairmon("snapshot", "-c", agent.config, "--to", tmp_path / "copies")
    assert snapshot.returncode == 0, snapshot.stderr
    agent.kill()
    [agent.settings["state_dir"]] = (tmp_path / "copies").iterdir()
    copied = history_of(agent.config)
    assert summed(copied) == expected
    assert copied["journal"][: len(before["journal"])] == before["journal"]
    assert len(rows(copied["journal"], kind="config")) == 1
