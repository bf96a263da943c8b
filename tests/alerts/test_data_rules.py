"""Faults in what the events hold, and in the agent's host."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.alerts.data_rules import _judge_shares
from monitor.health import EventCounts, ReceiverHealth
from tests.support.alerts import DAY, HOUR, MINUTE, Watch
from tests.support.counts import NOW, cells, model_with, report_of

MODEL = model_with()
FAIR = {"f": (5000, 10_000), "m": (5000, 10_000)}
BEHIND = {"caught_up": False}
GB = 10**9


def seeing(groups=FAIR, model=MODEL, **counts):
    report = report_of(model, {"sex": groups})
    return replace(report, counts=replace(report.counts, **counts))


def events(accepted, superseded=0, skipped=None, **rejected):
    return {
        "accepted": accepted,
        "superseded": superseded,
        "skipped": skipped or {},
        "rejected": rejected,
    }


SHARES = {
    "two in a hundred": (events(9800, invalid_json=200), {"EventsRejected"}),
    "one in a hundred": (events(9900, invalid_json=100), set()),
    "too few to mean anything": (events(20, invalid_json=3), set()),
    "all of a few": (events(0, unlisted_decision=12), {"EventsRejected"}),
    "a topic older than the windows": (events(1000, too_old=90_000), set()),
    "junk among other models' events": (events(1000, 0, {"where": 99_000}, invalid_json=99), set()),
    "lost ids among a sample": (events(1000, 0, {"sample": 99_000}, missing_id=99), set()),
    "the sample itself": (events(1000, 0, {"sample": 99_000}, missing_time=99), {"EventsRejected"}),
    "a customer's id": (events(1000, 300), {"PredictionsSuperseded"}),
    "some corrections": (events(1000, 50), set()),
}


@pytest.mark.parametrize(("totals", "expected"), SHARES.values(), ids=list(SHARES))
def test_shares_are_judged_at_the_first_catch_up(totals, expected):
    watch = Watch(seeing())
    assert watch.step(events=totals, predictions=BEHIND) == set()
    assert watch.step(events=totals) == expected


@pytest.mark.parametrize(
    ("reason", "mend"),
    [
        ("unavailable_value", "REPLICA IDENTITY FULL"),
        ("null_or_default", "replace.null.with.default=false"),
        ("unreadable_deletion", "capture.mode"),
        ("truncate", "DELETE"),
    ],
)
def test_one_change_that_was_not_applied_alerts_with_its_mend(reason, mend):
    watch = Watch(seeing())
    assert watch.step(events=events(10**6, **{reason: 1})) == {"EventsRejected"}
    assert mend in watch.state.alerts[0].summary


def test_a_good_year_hides_no_bad_hour_and_the_alert_ends_after_the_fix():
    watch, good = Watch(seeing()), 10**8
    watch.steps(2, HOUR, events=events(good))
    watch.step(HOUR, events=events(good + 1000))
    bad = {"superseded": 400, "invalid_time": 300}
    assert watch.step(events=events(good + 2000, **bad)) == {
        "EventsRejected",
        "PredictionsSuperseded",
    }
    assert "invalid_time 300" in watch.state.alerts[0].summary
    assert len(watch.steps(3, HOUR, events=events(good + 2000, **bad))) == 2, "silence is no fix"
    for more in range(3, 6):
        watch.step(HOUR, events=events(good + 1000 * more, **bad))
    assert watch.open == set()


def test_a_share_at_its_limit_does_not_flap():
    watch, random, bad, opened = Watch(seeing()), np.random.default_rng(1), 0, set()
    for step in range(1, 500):
        bad += int(random.poisson(105))
        watch.step(10 * MINUTE, events=events(10_000 * step - bad, invalid_json=bad))
        opened |= {alert.since for alert in watch.state.alerts}
    assert len(opened) == 1


def test_totals_may_start_again():
    watch = Watch(seeing())
    watch.steps(3, HOUR, events=events(10**6))
    assert watch.step(events=events(100, missing_id=50)) == {"EventsRejected"}


def unnamed(name, recent, usual):
    """Of 1,000 predictions in the last hour and 100,000 before, these shares are unnamed."""
    hidden = int(1000 * recent), int(1000 * recent + 100_000 * usual)
    sizes = {"1h": (hidden[0], 1000 - hidden[0]), "30d": (hidden[1], 101_000 - hidden[1])}
    return {
        group: {window: (0, size[i]) for window, size in sizes.items()}
        for i, group in enumerate([name, "f"])
    }


@pytest.mark.parametrize(
    ("name", "recent", "usual", "warns"),
    [
        ("(missing)", 0.15, 0.01, True),
        ("(other)", 0.4, 0, True),
        ("(missing)", 1, 1, True),
        ("(missing)", 0.45, 0.4, False),
        ("(missing)", 0.05, 0.01, False),
        ("(other)", 1, 1, False),
    ],
)
def test_a_jump_in_unnamed_groups(name, recent, usual, warns):
    watch = Watch(seeing(unnamed(name, recent, usual)))
    assert watch.steps(15) == set()
    assert watch.step() == ({"AttributeMissing"} if warns else set())
    watch.model = seeing(unnamed(name, 0.01, 0.01))
    assert watch.steps(2, HOUR) == set()


def test_attributes_that_follow_their_prediction_are_no_jump():
    model = model_with(people={"id": "id", "match": "id"})
    assert Watch(seeing(unnamed("(missing)", 1, 0), model)).steps(30) == set()


def test_pooled_groups_warn_until_there_are_none():
    counts = replace(seeing().counts.attributes["sex"], pooled=7)
    watch = Watch(seeing(attributes={"sex": counts}))
    assert watch.step() == {"GroupsPooled"}
    watch.model = seeing()
    assert watch.steps(2, HOUR) == set()


def test_outcomes_mostly_later_than_the_delay():
    watch = Watch(None)
    for late, timely, expected in [
        (20, 0, set()),
        (510, 490, set()),
        (700, 300, {"OutcomesLate"}),
        (490, 510, {"OutcomesLate"}),
        (300, 700, set()),
    ]:
        watch.model = seeing(
            FAIR, model_with(outcomes=True), late_outcomes=late, timely_outcomes=timely
        )
        assert watch.steps(2, HOUR) == expected


def test_a_check_that_was_judged_and_is_unknown_for_a_day():
    thin = seeing({"f": (5, 10), "m": (5, 10)})
    watch = Watch(thin)
    assert watch.steps(3, DAY) == set()
    watch.model = seeing()
    watch.step()
    watch.model = thin
    assert watch.steps(24, HOUR) == set()
    assert watch.step(HOUR) == {"CheckUnknown"}
    assert ["too few" in alert.summary for alert in watch.state.alerts] == [True, True]
    watch.model = seeing({"f": (14, 30), "m": (15, 30)})  # Inconclusive, which is judged.
    assert watch.steps(6) == set()


@pytest.mark.parametrize(("judged_for", "expected"), [(DAY, set()), (30 * DAY, {"CheckUnknown"})])
def test_selective_outcomes_warn_only_where_the_check_once_worked(judged_for, expected):
    model = model_with(outcomes=True)
    watch = Watch(seeing(dict.fromkeys("fm", cells(90, 90, 90, 90)), model))
    watch.steps(2, judged_for)
    watch.model = seeing(dict.fromkeys("fm", cells(90, 90, waiting=(0, 180))), model)
    assert watch.steps(3, DAY) == expected


def test_a_check_that_goes_dormant_has_not_gone_unknown():
    model = model_with(outcomes=True)
    watch = Watch(seeing(dict.fromkeys("fm", cells(90, 90, waiting=(0, 180))), model))
    watch.steps(2, 30 * DAY)
    assert any("adverse_outcome_ratio" in key for key in watch.state.judged)
    watch.model = seeing(dict.fromkeys("fm", cells(90, 90, 90, 90)), model)
    assert watch.steps(3, DAY) == set()


HOST = {
    "DiskLow": {"disk_total_bytes": 20 * GB, "disk_free_bytes": GB},
    "SnapshotFailed": {"snapshot_failed": True},
    "DeliveryFailing": {"receivers": (ReceiverHealth("slack-0", waiting=2, failing_since=NOW),)},
}


@pytest.mark.parametrize(("name", "health"), HOST.items())
def test_faults_of_the_host_open_and_end(name, health):
    watch = Watch(seeing())
    assert watch.steps(6, health=health) == {name}
    assert (
        watch.steps(6, health={"disk_total_bytes": 2000 * GB, "disk_free_bytes": 60 * GB}) == set()
    )


def test_a_restart_does_not_mend_a_snapshot():
    watch = Watch(seeing())
    watch.step(health={"snapshot_failed": True, "last_snapshot_at": NOW - DAY})
    assert watch.steps(9, health={"last_snapshot_at": NOW - DAY}) == {"SnapshotFailed"}
    assert watch.steps(6, health={"last_snapshot_at": watch.now}) == set()


def test_many_unusable_fields_warn_as_rejections_do():
    [condition] = _judge_shares(
        EventCounts("loans", "outcomes", 10_000, unusable={"invalid_amount": 900})
    )
    assert "900 of the last 10,000 events" in condition.summary
    assert not [
        *_judge_shares(EventCounts("loans", "outcomes", 10_000, unusable={"invalid_amount": 9}))
    ]


def test_an_outage_neither_opens_the_alert_on_a_check_nor_builds_its_rows(monkeypatch):
    watch = Watch(seeing())
    watch.step()
    judged, watch.model = watch.state.judged, seeing({"f": (5, 10), "m": (5, 10)})
    monkeypatch.setattr("monitor.alerts.data_rules._rows_of_check", None)
    assert "CheckUnknown" not in watch.steps(3, DAY, predictions={"caught_up": False})
    assert watch.state.judged == judged != {}
