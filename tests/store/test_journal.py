from contextlib import closing
from dataclasses import replace

import pytest

from monitor.fairness.evaluate import evaluate
from monitor.health import Gap, Health, StreamHealth
from monitor.report import HealthAlert, Report
from monitor.store import journal, journal_writer
from monitor.store.sqlite import Store
from tests.support.alerts import DAY, HOUR, MINUTE, incident
from tests.support.counts import NOW, evaluation_of, model_with

STREAM = StreamHealth("loans", "predictions", "topic", caught_up=True)
GAP = {"metric": "disparate_impact", "attribute": "sex", "group": "f", "at": 0.6}
ACCEPTED = GAP | {"until": str(NOW.date()), "by": "Risk", "reason": "Thin files"}


class Journal:
    def __init__(self, store):
        self.store, self.now, self.seen = store, NOW, 0

    def after(self, *incidents, wait=MINUTE, stream=STREAM, alerts=(), removed=False, **settings):
        """The kinds of the entries that one more evaluation adds."""
        self.now += wait
        model = model_with(**settings)
        counts = evaluation_of(model, {"sex": {"f": (5, 10), "m": (5, 10)}}).counts
        models = () if removed else (evaluate(model, counts, name="loans").report,)
        still_open = tuple(each for each in incidents if not each.ending)
        report = Report(self.now, models, (), still_open, alerts, Health((stream,)))
        report = replace(report, removed={"loans": {}} if removed == "but kept" else {})
        with self.store.transaction() as db:
            journal_writer.write(db, report, [each for each in incidents if each.ending], MINUTE)
            self.entries = journal.read(db, "loans")
        new, self.seen = self.entries[self.seen :], len(self.entries)
        return [entry.kind for entry in new]


@pytest.fixture
def kept(tmp_path):
    with closing(Store(tmp_path)) as store:
        kept = Journal(store)
        assert kept.after() == ["config"]
        yield kept


def test_an_incidents_life_is_written_once_with_its_evidence(kept):
    worse = incident("female", "x", worsened_at=(NOW,))
    steps = [incident(severity="warning"), incident(), incident(), incident("female", "x"), worse]
    steps.append(ended := replace(worse, resolved_at=NOW + HOUR, ending="unproven"))
    kinds = [kept.after(step) for step in (*steps, incident())]
    assert kinds == [["opened"], ["raised"], [], ["changed"], ["worsened"], ["ended"], ["opened"]]
    assert journal.incidents(kept.entries) == [ended, incident()]


def test_entries_that_were_stored_without_an_id_get_one_for_each_incident(kept):
    risen = incident(opened_at=NOW + HOUR, id="")
    ended = replace(risen, resolved_at=NOW + 2 * HOUR, ending="recovered")
    later = incident(opened_at=NOW + DAY, id="")
    for step in (incident(severity="warning"), risen, ended, later):
        kept.after(step)
    with kept.store.transaction() as db:
        db.execute("UPDATE journal SET entry = json_remove(entry, '$.incident.id')")
        ids = [entry.incident.id for entry in journal.read(db, "loans") if entry.incident]
    assert ids == [risen.id] * 3 + [later.id]
    assert risen.id != later.id


def test_every_ended_incident_is_counted_though_only_the_latest_are_listed(kept):
    for _ in range(3):
        kept.after(incident())
        kept.after(incident(resolved_at=kept.now, ending="recovered"))
    with kept.store.transaction() as db:
        assert (len(journal.ended(db, NOW, 2)), journal.count_ended(db, NOW)) == (2, 3)


def test_a_change_of_config_has_the_limits_then_in_force(kept):
    assert kept.after(checks=[{"metric": "disparate_impact", "min": 0.9}]) == ["config"]
    assert kept.entries[-1].summary == (
        "Changed checks. Limits: disparate impact min 0.9 (critical); "
        "undecided ratio max 2 (critical)."
    )
    assert kept.entries[0].details["checks"][0]["min"] == 0.8
    assert [kept.after(removed=True), kept.after(removed=True)] == [["config"], []]


def test_an_acceptance_is_written_when_it_begins_and_when_it_expires(kept):
    assert kept.after(accepted=[ACCEPTED]) == ["config", "accepted"]
    assert "acceptance_ended" in kept.after(wait=DAY, accepted=[ACCEPTED])
    assert "Risk: Thin files" in kept.entries[-1].summary


def test_a_blind_spell_has_its_true_start_and_a_short_one_is_left_out(kept):
    down = replace(STREAM, caught_up=False, behind_since=kept.now, problem="No broker.")
    assert [kept.after(wait=MINUTE / 2, stream=down) for _ in range(3)] == [[], ["blind"], []]
    assert kept.entries[-1].at == down.behind_since
    assert kept.after() == ["blind_ended"]
    assert kept.after(wait=HOUR) == ["blind", "blind_ended"]


def test_losses_and_health_alerts_are_written_once(kept):
    lossy = replace(STREAM, gaps=(Gap("expired", 0, 12, NOW - HOUR, NOW, NOW),))
    alerts = (HealthAlert("FairmonOffsetGap", "warning", "loans", "predictions", "Lost.", NOW),)
    assert kept.after(stream=lossy, alerts=alerts) == ["loss", "health_alert"]
    assert kept.after(stream=lossy, alerts=alerts) == []
    assert kept.after(stream=lossy) == ["health_alert_ended"]


def test_expiry_keeps_the_config_that_stayed_in_force(kept):
    kept.after(min_group_size=50)
    kept.after(incident(), min_group_size=50)
    with kept.store.transaction() as db:
        journal.expire(db, NOW + DAY)
        [entry] = journal.read(db, "loans")
    assert entry.details["min_group_size"] == 50


def test_a_model_that_leaves_and_returns_was_blind_and_keeps_its_incident(kept):
    assert kept.after(incident()) == ["opened"]
    assert [kept.after(incident(), removed="but kept") for _ in range(2)] == [["blind"], []]
    assert kept.after(incident()) == ["blind_ended"]


def test_a_renamed_models_incident_ends_under_the_new_name_and_the_next_one_opens(tmp_path):
    before, after = incident(model="old", id=""), incident(id="")
    with closing(Store(tmp_path)) as store:
        kept = Journal(store)
        kept.after(after)
        with store.transaction() as db:
            db.execute("UPDATE journal SET entry = replace(entry, ?, ?)", [after.id, before.id])
        ended = replace(before, resolved_at=NOW + HOUR, ending="unchecked")
        assert kept.after(ended, after) == ["ended", "opened"]
    assert [(i.id, i.ending) for i in journal.incidents(kept.entries)] == [
        (before.id, "unchecked"),
        (after.id, None),
    ]
