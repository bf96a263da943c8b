import json
import os
from datetime import UTC, datetime, timedelta
from threading import Event

import pandas as pd
import pytest
import time_machine
from typer.testing import CliRunner

from monitor.agent import once
from monitor.agent.agent import StartOptions
from monitor.cli import app
from monitor.config.load import load_config
from monitor.notify import dispatcher
from monitor.present.document import document as as_document
from monitor.sources.folders import source
from tests.pipeline.commands import document, output
from tests.support.agent import rows, write_config
from tests.support.lending import joined_counts, messy_history, reported_counts
from tests.support.paths import loans_on_paths, log_events

pytestmark = pytest.mark.slow


class Nightly:
    """A batch job and its `run --once`, on a clock that `sleep` moves on."""

    def __init__(self, folder, clock, webhook):
        self.folder, self.clock, self.webhook = folder, clock, webhook
        (folder / "scores").mkdir()
        decision = {"field": "approved", "favourable": [True]}
        stream = {"path": folder / "scores", "id": "id", "time": "at", "cadence": "1d"}
        self.model = {"predictions": stream | {"decision": decision}, "attributes": {"sex": "sex"}}
        self.settings = {"state_dir": folder / "state", "models": {"loans": self.model}}
        self.settings["notify"] = [{"webhook": webhook.url}]

    @property
    def config(self):
        return write_config(self.folder / "fairmon.yaml", self.settings)

    def sleep(self, days=1):
        self.clock.shift(timedelta(days))

    def score(self, women_approved):
        at = datetime.now(UTC) - timedelta(hours=1)
        approved = [n < women_approved for n in range(2000)] + [n < 1000 for n in range(2000)]
        frame = pd.DataFrame({"sex": ["f"] * 2000 + ["m"] * 2000, "approved": approved, "at": at})
        frame["id"] = [f"{at:%F}-{n}" for n in range(4000)]
        frame.to_parquet(file := self.folder / f"scores/{at:%F}.parquet")
        os.utime(file, (at.timestamp(),) * 2)
        return file

    def run(self, *flags):
        self.result = CliRunner().invoke(
            app, ["run", "--once", "-c", str(self.config), *flags], catch_exceptions=False
        )
        return self.result.exit_code

    def history(self):
        return document("history", "-c", self.config)

    def told(self):
        return [(body["labels"]["alertname"], body["change"]) for body in self.webhook.bodies]


@pytest.fixture
def nightly(tmp_path, webhook, monkeypatch):
    monkeypatch.setattr(dispatcher, "FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(source, "LOOK_SECONDS", 0.05)
    with time_machine.travel(datetime(2026, 3, 2, 3, tzinfo=UTC)) as clock:
        yield Nightly(tmp_path, clock, webhook)


def test_an_incident_opens_holds_and_ends_across_runs_and_pages_once(nightly):
    statuses = []
    for women_approved in (1000, 400, 400, 1000, 1000):
        nightly.score(women_approved)
        statuses.append(nightly.run())
        nightly.sleep()
    assert statuses == [0, 1, 1, 0, 0]
    assert nightly.told() == [("FairnessDisparity", "opened"), ("FairnessDisparity", "ended")]
    history = nightly.history()
    assert sum(row["predictions"] for row in rows(history["groups"], group="f")) == 10_000
    assert '"blind"' not in json.dumps(history)


def test_the_time_between_runs_counts_towards_a_checks_hold(nightly):
    nightly.model["checks"] = [
        {"metric": "disparate_impact", "min": 0.8, "page_on": "estimate", "for": "2h"}
    ]
    nightly.score(400)
    assert nightly.run() == 0
    nightly.sleep(0.1)
    assert nightly.run() == 1


def test_a_batch_that_never_comes_pages_and_an_undelivered_page_waits(nightly):
    nightly.score(1000)
    nightly.sleep(2)
    nightly.webhook.answers += [(503, {})] * 1000
    assert nightly.run() == 2
    assert "no predictions have been accepted from the path" in nightly.result.stderr
    assert "webhook-0 could not be notified" in nightly.result.stderr
    nightly.webhook.answers.clear()
    nightly.webhook.bodies.clear()
    nightly.score(1000)
    assert nightly.run() == 0
    assert nightly.told() == [("FairmonPredictionsStale", why) for why in ("opened", "ended")]


def test_a_damaged_file_is_named_and_leaves_no_mark_once_it_is_mended(nightly):
    first = nightly.score(1000)
    nightly.sleep()
    whole, status = (file := nightly.score(1000)).read_bytes(), file.stat()
    for content, exit_status in ((whole[:500], 2), (whole, 0)):
        file.write_bytes(content)
        os.utime(file, (status.st_mtime,) * 2)
        assert nightly.run() == exit_status
        assert (f"{file} is cut off" in nightly.result.stderr) == bool(exit_status)
        assert ("records_lost" in json.dumps(nightly.history())) == bool(exit_status)
    assert first.name not in nightly.result.output


def test_a_batch_whose_rows_are_rejected_is_no_verdict(nightly):
    nightly.model["predictions"]["decision"] |= {"favourable": ["yes"], "unfavourable": ["no"]}
    nightly.score(1000)
    assert nightly.run() == 2
    assert "rejected" in nightly.result.stderr


def test_a_folder_that_cannot_be_read_is_no_verdict(nightly):
    (nightly.folder / "scores").rmdir()
    assert nightly.run() == 2
    assert "cannot tell" in nightly.result.stdout.lower()
    assert "scores: No such file or directory" in nightly.result.stderr


def test_rereading_and_moving_a_path_count_nothing_twice(nightly):
    nightly.score(1000)
    assert nightly.run() == nightly.run("--reread", "loans") == 0
    moved = (nightly.folder / "scores").rename(nightly.folder / "moved")
    nightly.model["predictions"]["path"] = moved
    assert nightly.run() == 0
    assert sum(row["predictions"] for row in rows(nightly.history()["groups"], group="f")) == 2000
    assert "ok" in output("history", "-c", nightly.config).lower()


def test_alertmanager_is_told_to_hold_an_alert_until_well_after_the_next_run(nightly):
    nightly.settings["notify"] = [{"alertmanager": nightly.webhook.url}]
    nightly.score(400)
    for _ in range(2):
        nightly.webhook.bodies.clear()
        assert nightly.run() == 1
        ends = {alert["endsAt"] for body in nightly.webhook.bodies for alert in body}
        life = min(map(datetime.fromisoformat, ends)) - datetime.now(UTC)
        assert life > once.MIN_ALERT_LIFE - timedelta(minutes=10)


def test_a_stream_moves_to_a_topic_and_back_and_a_run_reads_either_to_its_end(tmp_path, broker):
    model, (predictions, outcomes) = loans_on_paths(tmp_path), messy_history(100)
    settings = {"kafka": {"bootstrap_servers": broker.address}, "state_dir": tmp_path / "state"}
    log_events(tmp_path / "outcomes/a.log", outcomes)
    stream, topic = model["predictions"], broker.topic()
    for turn, path in enumerate((stream["path"], None, stream["path"])):
        stream |= {"path": path, "topic": None if path else topic}
        events = predictions[turn::3]
        log_events(tmp_path / "predictions/a.log", events) if path else broker.send(topic, events)
        config = write_config(tmp_path / "c.yaml", settings | {"models": {"loans": model}})
        report, faults = once.run_once(load_config(config), Event(), None, StartOptions())
        assert not faults
    assert reported_counts(as_document(report)) == joined_counts(predictions, outcomes)
