from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from monitor.alerts.incidents import AlertState, advance
from monitor.config.load import parse_config
from monitor.errors import ConfigError, InputError
from monitor.fairness.evaluate import evaluate
from monitor.ledger.database import from_minute
from monitor.ledger.schema import scratch_tables
from monitor.offline import replay
from monitor.offline.dataset import Dataset
from monitor.offline.ingest import Ingest
from monitor.pipeline import Timeline

pytestmark = pytest.mark.slow

START = datetime(2025, 3, 1, tzinfo=UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
RESULT = {"field": "repaid", "favourable": [True]}
ODDS = [{"metric": "equalized_odds", "max": 0.1}]


def loans(days=6, unfair=(2, 3), per_day=4000):
    """Women's approvals fall to 40% between two days."""
    random = np.random.default_rng(0)
    day = np.sort(random.uniform(0, days, days * per_day))
    sex, repaid = random.choice(["f", "m"], len(day)), random.random(len(day)) < 0.5
    hit = (sex == "f") & (day >= unfair[0]) & (day < unfair[1])
    approved = random.random(len(day)) < np.where(repaid, 0.8, 0.4) * np.where(hit, 0.4, 1)
    at = START + pd.to_timedelta((day * 86400).astype(int), "s")
    columns = {"id": range(len(day)), "at": at, "sex": sex, "approved": approved, "repaid": repaid}
    return pd.DataFrame(columns)


def history(frame, outcome_frame=None, *, predictions=None, since=None, until=None, **settings):
    decision = {"field": "approved", "favourable": [True]}
    predictions = {"id": "id", "time": "at", "decision": decision} | (predictions or {})
    model = {"predictions": predictions, "attributes": {"sex": "sex"}, **settings}
    config = parse_config({"models": {"loans": model}})
    return Dataset(config, "loans", frame, outcome_frame, since=since, until=until)


def replayed(*frames, step=5 * MINUTE, as_of=None, **settings):
    return replay.replay_report(history(*frames, **settings), step, as_of)


def test_a_fault_is_one_incident_that_opens_after_it_starts_and_ends_after_its_fix():
    report = replayed(loans())
    [incident] = report.incidents
    assert (incident.severity, incident.groups, incident.ending) == (
        "critical",
        ("f",),
        "recovered",
    )
    assert 2 * DAY < incident.opened_at - START < 2 * DAY + 6 * HOUR
    assert 3 * DAY < incident.resolved_at - START < 4 * DAY
    assert [(row.group, row.status) for row in incident.evidence] == [("f", "breach")]
    assert any("every 5m" in note for note in report.notes)


def test_a_fair_history_raises_nothing():
    report = replayed(loans(unfair=(0, 0)), outcomes={"result": RESULT, "delay": "1d"})
    assert report.incidents == ()
    assert not any("never be judged" in note for note in report.notes)


def test_it_equals_the_agent_looking_as_often(monkeypatch):
    monkeypatch.setattr(replay, "CELLS_AT_ONCE", 300)
    past = history(loans(), outcomes={"result": RESULT, "delay": "0"})
    with scratch_tables(past.model) as tables:
        Ingest(past, tables).keep_all()
        timeline, state, expected = Timeline("loans", tables), AlertState(), []
    for minute in range(timeline.first + 59, timeline.last + 60, 60):
        evaluation = evaluate(past.model, timeline.count(np.array([minute])), name="loans")
        state, _ = advance(state, evaluation, HOUR, from_minute(minute + 1))
        expected += state.ended

    def lives(incidents):
        return {(i.metric, i.groups, i.severity, i.opened_at, i.resolved_at) for i in incidents}

    assert len(expected) == 3
    assert lives(replay.replay_report(past, HOUR).incidents) == lives([*expected, *state.incidents])


@pytest.mark.parametrize(("known_after", "pending_for"), [(None, 3), (HOUR, 3), (2 * DAY, 4)])
def test_outcomes_count_once_matured_and_known(known_after, pending_for):
    frame, outcomes = loans(), {"result": RESULT, "delay": "1d"}
    results = frame[["id", "repaid"]]
    if known_after:
        results, outcomes = (
            results.assign(seen=frame["at"] + known_after),
            outcomes | {"time": "seen"},
        )
    [incident] = replayed(frame, results, outcomes=outcomes, checks=ODDS).incidents
    assert (incident.opened_at - START).days == pending_for


def test_outcomes_mature_after_the_last_prediction_without_ending_other_incidents():
    settings = {"outcomes": {"result": RESULT, "delay": "10d"}, "windows": ["24h"]}
    incidents = replayed(loans(3), **settings).incidents
    assert [(i.metric, i.resolved_at) for i in incidents] == [
        ("disparate_impact", None),
        ("equalized_odds", None),
        ("adverse_error_ratio", None),
    ]
    assert len(replayed(loans(3), as_of=START + 11 * DAY, **settings).incidents) == 1


def test_the_last_batch_is_judged_when_it_has_ended():
    frame = loans(3)
    frame["at"] = frame["at"].dt.floor("D")
    [incident] = replayed(frame, predictions={"cadence": "1d"}).incidents
    assert incident.opened_at == START + 2 * DAY + 20 * MINUTE


def test_a_rollback_ends_the_incident_within_minutes():
    frame = loans()
    frame["version"] = np.where((frame["at"] - START).dt.days == 2, "v2", "v1")
    [incident] = replayed(frame, predictions={"version": "version"}).incidents
    assert (incident.versions, incident.ending) == (("(all)", "v2"), "retired")
    assert abs(incident.resolved_at - START - 3 * DAY) <= 15 * MINUTE


@pytest.mark.parametrize(("subject", "pages"), [("customer", False), (None, True)])
def test_one_customers_retries_page_only_without_a_subject(subject, pages):
    frame = loans(2, unfair=(0, 0)).assign(customer=lambda f: f["id"])
    retries = frame.iloc[[5000] * 500].assign(id=range(-500, 0), sex="f", approved=False)
    incidents = replayed(pd.concat([frame, retries]), predictions={"subject": subject}).incidents
    assert bool(incidents) == pages


def test_from_and_to_choose_the_predictions():
    assert replayed(loans(), since=START + 3 * DAY).incidents == ()
    [incident] = replayed(loans(), until=START + 3 * DAY).incidents
    assert incident.resolved_at is None


def test_a_check_that_could_never_be_judged_is_not_passed_over():
    frame = loans(unfair=(0, 0))
    results = frame.loc[frame.approved, ["id", "repaid"]]
    report = replayed(frame, results, outcomes={"result": RESULT, "delay": "30d"})
    note, _ = [note for note in report.notes if "never be judged" in note]
    assert note.startswith("equalized_odds by sex")
    assert "mostly for the people" in note


def test_years_without_predictions_are_skipped(monkeypatch):
    frame, looks, counts = loans(), [], Timeline.count_for
    frame.loc[0, "at"] = datetime(2005, 1, 1, tzinfo=UTC)
    monkeypatch.setattr(Timeline, "count_for", lambda *a: looks.append(len(a[2])) or counts(*a))
    assert len(replayed(frame).incidents) == 1
    assert sum(looks) < 365 * 288


def test_what_cannot_be_replayed_says_why():
    with pytest.raises(ConfigError, match=r"predictions\.time"):
        replayed(loans(1), predictions={"time": None})
    with pytest.raises(InputError, match="no prediction"):
        replayed(loans(1), since=START + 9 * DAY)
    with pytest.raises(ConfigError, match="--as-of"):
        replayed(loans(1), as_of=START - DAY)


def test_the_closing_figures_are_those_of_the_last_predictions_whatever_the_delay():
    frame = loans(3)
    [model] = replayed(frame, outcomes={"result": RESULT, "delay": "10d"}, windows=["24h"]).models
    last_day = frame[frame["at"] >= START + 2 * DAY].sex.value_counts()
    assert {row.group: (row.predictions, row.outcomes) for row in model.groups} == {
        group: (size, size) for group, size in last_day.items()
    }
    breached = {row.metric for row in model.disparities if row.status == "breach"}
    assert breached == {"disparate_impact", "equalized_odds", "adverse_error_ratio"}


@pytest.mark.parametrize("gone", ["f", "fm"])
def test_old_decisions_do_not_page_again_when_the_fair_ones_before_them_leave_a_window(gone):
    frame = loans(20, unfair=(3, 20), per_day=2000)
    silent = frame.sex.isin([*gone]) & (frame["at"] - START).dt.days.between(4, 17)
    incidents = replayed(frame[~silent], windows=["24h", "3d", "10d"]).incidents
    assert [((i.opened_at - START).days, i.ending) for i in incidents] == [
        (3, "no_data"),
        (18, None),
    ]


def test_a_word_for_unknown_is_no_reference_and_is_named():
    frame = loans(days=2, unfair=(0, 0))
    frame.loc[::4, ["sex", "approved"]] = "Not stated", True
    report = replayed(frame, step=HOUR)
    assert not report.incidents
    assert 'Taken as unknown for sex: "not stated", in 2,000 of the rows' in " ".join(report.notes)
