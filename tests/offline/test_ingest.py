"""What every command makes of a history that is cut, mismatched or only partly wanted."""

import uuid
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.config.load import parse_config
from monitor.errors import InputError
from monitor.ledger import cells, database
from monitor.offline.audit import audit_report
from monitor.offline.backfill import backfill
from monitor.offline.dataset import Dataset
from monitor.offline.replay import replay_report
from monitor.sources.files import source
from tests.support.agent import fairmon, write_config

pytestmark = pytest.mark.slow

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
START = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - 25 * DAY
ASSUMED = {"delay": "1d", "if_missing": {"result": "favourable"}}


def loans(size=2400):
    """One each quarter of an hour, all approved."""
    at = START + pd.to_timedelta(np.arange(size) * 15, "min")
    sex = np.resize(["f", "m"], size)
    return pd.DataFrame({"id": range(size), "at": at, "sex": sex, "approved": 1})


def settings(predictions=None, **outcomes):
    own = {"id": "id", "time": "at", "decision": {"field": "approved", "favourable": 1}}
    result = {"id": "id", "time": "at", "result": {"field": "repaid", "favourable": 1}}
    model = {
        "predictions": own | (predictions or {}),
        "outcomes": result | outcomes,
        "attributes": {"sex": "sex"},
        "checks": [{"metric": "ppv_parity", "max": 0.1}],
    }
    return {"models": {"loans": model}}


def history(predictions, outcomes, config, **period):
    return Dataset(parse_config(config), "loans", predictions, outcomes, **period)


def outcomes_in(report):
    return sum(row.outcomes for row in report.models[0].groups if row.window in ("all", "30d"))


COMMANDS = {"audit": audit_report, "replay": lambda past: replay_report(past, HOUR)}


def test_a_history_that_outgrows_memory_counts_its_corrections_once(monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ROWS", 70)
    monkeypatch.setattr(cells, "RECOUNT_SLICE", 90)
    monkeypatch.setattr(database, "FULL_SHARE", 0)
    monkeypatch.setattr(database, "ROW_GROUP_ROWS", 100)
    made = loans(200)
    refused = made[:40].assign(approved=0, at=made["at"][:40] + HOUR)
    repaid = made.assign(repaid=1, at=made["at"] + 2 * HOUR)
    defaulted = repaid[20:80].assign(repaid=0, at=repaid["at"][20:80] + HOUR)
    past = history(pd.concat([refused, made]), pd.concat([repaid, defaulted]), settings())
    report = audit_report(past)
    assert {(g.tp, g.fp, g.fn, g.tn) for g in report.models[0].groups} == {(60, 20, 10, 10)}
    assert report.events[0].superseded == 40


@pytest.mark.parametrize("command", COMMANDS.values(), ids=list(COMMANDS))
@pytest.mark.parametrize(("time", "counted"), [("at", 385), (None, 481)])
def test_nothing_is_assumed_after_an_outcomes_file_ends(command, time, counted):
    defaults = loans()[:481:10].assign(repaid=0)  # until the end of the fifth day
    report = command(history(loans(), defaults, settings(time=time, **ASSUMED)))
    assert outcomes_in(report) == counted
    assert any("The outcomes end at" in note for note in report.notes)


def test_an_outcomes_file_that_ends_is_no_recovery():
    frame = loans(9600).assign(at=lambda frame: START + (frame["at"] - START) / 4)
    defaults = frame[:3000].query("sex == 'f' and id % 4 == 0").assign(repaid=0)
    [incident] = replay_report(history(frame, defaults, settings(**ASSUMED)), HOUR).incidents
    assert incident.ending != "recovered"


def test_outcomes_after_as_of_are_left_out():
    early, corrected = (loans(100).assign(at=START + n * DAY, repaid=int(n < 5)) for n in (2, 20))
    past = history(loans(100), pd.concat([early, corrected]), settings(delay="1d"))
    report = audit_report(past, START + 10 * DAY)
    assert [row.rates["base_rate"] for row in report.models[0].groups] == [1, 1]
    assert (report.events[1].accepted, report.events[1].skipped) == (100, {"after_as_of": 100})


UUIDS = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(2400)]
MISMATCHES = {
    "zeros lost in outcomes": ("{:06}".format, str, "outcomes' ids have lost their leading zeros"),
    "zeros lost in predictions": (str, "{:06}".format, "predictions' ids have lost their leading"),
    "zeros lost in some": ("{:03}".format, str, "100 of 2,400 outcomes .* leading zeros"),
    "case": ("app{}x".format, "APP{}X".format, "differ in case"),
    "prefix": ("app-{}".format, str, "prefix"),
    "dashes": (UUIDS.__getitem__, lambda n: UUIDS[n].replace("-", ""), "dashes"),
    "other ids": ("{:06}".format, UUIDS.__getitem__, "mostly 6 digits.*mostly 36 characters"),
}


@pytest.mark.parametrize("command", COMMANDS.values(), ids=list(COMMANDS))
@pytest.mark.parametrize(("ours", "theirs", "cause"), MISMATCHES.values(), ids=list(MISMATCHES))
def test_ids_that_do_not_join_are_bad_input(command, ours, theirs, cause):
    frame = loans()
    outcomes = frame.assign(id=frame["id"].map(theirs), repaid=1)
    with pytest.raises(InputError, match=cause):
        command(history(frame.assign(id=frame["id"].map(ours)), outcomes, settings()))


def test_outcomes_of_earlier_predictions_are_no_fault():
    frame, config = loans(), settings(delay="30d")
    assert outcomes_in(audit_report(history(frame[1200:], frame.assign(repaid=1), config))) == 0
    report = audit_report(history(frame[1200:], frame[:1200].assign(repaid=1), config))
    assert "1,200 of 1,200 outcomes have no prediction with their id." in report.notes


def test_an_import_that_joins_nothing_stores_nothing(tmp_path):
    outcomes = loans().assign(id=UUIDS, repaid=1)
    with pytest.raises(InputError, match="have no prediction"):
        backfill(history(loans(), outcomes, settings() | {"state_dir": tmp_path}))
    assert not (tmp_path / "ledger.duckdb").exists()


@pytest.mark.parametrize("command", COMMANDS.values(), ids=list(COMMANDS))
def test_only_the_period_is_said_to_be_accepted(command):
    frame = loans().assign(repaid=1)
    report = command(history(frame, None, settings(), since=START + DAY, until=START + 3 * DAY))
    for events in report.events:
        assert (events.accepted, events.skipped) == (192, {"outside_period": 2208})


def test_a_few_rejects_do_not_fail_a_short_period():
    frame = loans().assign(repaid=1, approved=lambda frame: frame["approved"].where(frame.id > 9))
    found = monitor.audit(frame, settings(), since=START + DAY, until=START + 2 * DAY)
    assert found.groups["predictions"].sum() == 96


def test_an_empty_period_says_where_the_predictions_are(tmp_path):
    loans().assign(repaid=1).to_csv(path := tmp_path / "loans.csv", index=False)
    config = write_config(tmp_path / "fairmon.yaml", settings())
    done = fairmon("audit", path, "-c", config, "--to", "2020-01-01", "--format", "html")
    assert done.returncode == 2
    assert f"They run from {START:%Y-%m-%d}" in done.stdout
    assert "have no times" not in done.stdout


def test_without_times_every_repeated_id_is_said_to_be_replaced():
    frame = loans().assign(id=lambda frame: frame["id"] % 200, repaid=1)
    notes = audit_report(history(frame, None, settings({"time": None}, time=None))).notes
    assert "2,200 of 2,400 predictions were replaced" in " ".join(notes)


def test_replay_and_import_say_how_many_predictions_were_replaced(tmp_path):
    frame = loans().assign(id=lambda frame: frame["id"] % 200, repaid=1)
    past = history(frame, None, settings() | {"state_dir": tmp_path})
    for notes in (audit_report(past).notes, replay_report(past, HOUR).notes, backfill(past)):
        assert "2,200 of 2,400 predictions were replaced" in " ".join(notes)
