"""Lag, silence, gaps and the clock."""

import pytest

from monitor.alerts.health import advance_health
from monitor.health import Gap
from monitor.report import Report
from tests.support.alerts import DAY, HOUR, MINUTE, Watch
from tests.support.counts import NOW, cells, model_with, report_of

FAIR = {"sex": {"f": (500, 1000), "m": (500, 1000)}}
BEHIND = {"caught_up": False, "lag": None}
SILENT = {"last_record_at": NOW}


def watching(groups=FAIR, **settings):
    return Watch(report_of(model_with(**settings), groups))


@pytest.mark.parametrize(
    "stream",
    [
        {"lag": None, "problem": "The brokers do not answer."},
        {"lag": 0, "problem": "A transaction is open."},
        {"lag": 700, "problem": "The registry does not answer."},
    ],
)
@pytest.mark.parametrize("first_start", [True, False])
def test_lasting_lag_pages_with_its_cause_and_ends(stream, first_start):
    watch = watching()
    if not first_start:
        watch.step()
    assert watch.steps(10, predictions=BEHIND | stream) == set()
    assert watch.step(predictions=BEHIND | stream) == {"Lagging"}
    assert stream["problem"] in watch.summary
    assert watch.state.alerts[0].severity == "critical"
    assert watch.steps(5) == {"Lagging"}
    assert watch.step() == set()


def test_lag_that_comes_and_goes_is_one_alert():
    watch = watching()
    watch.steps(11, predictions=BEHIND)
    opened = watch.state.alerts
    for _ in range(10):
        watch.steps(3)
        watch.step(predictions=BEHIND)
    assert watch.state.alerts == opened != ()


def test_downtime_is_not_lasting_lag():
    watch = watching()
    watch.step(predictions=BEHIND)
    assert watch.step(DAY, running=False, predictions=BEHIND) == set()


def test_a_first_catch_up_is_healthy_while_it_gains():
    watch = watching(outcomes=True)
    old = BEHIND | {"last_record_at": NOW - 9 * DAY}
    for lag in range(100_000, 0, -1000):
        watch.step(predictions=old | {"lag": lag}, outcomes=old | {"lag": 5000})
    assert watch.ever == set()
    for lag in range(2000, 14_000, 1000):
        watch.step(predictions=old | {"lag": lag})
    assert watch.open == {"Lagging"}


def test_a_missing_topic_is_not_excused_by_another_streams_headway():
    watch = watching(outcomes=True)
    for lag in range(100, 80, -1):
        watch.step(predictions=BEHIND | {"lag": lag}, outcomes=BEHIND)
    assert [(a.name, a.part) for a in watch.state.alerts] == [("FairmonLagging", "outcomes")]


def test_stale_predictions_page_outlast_a_restart_and_end_with_the_next():
    watch = watching()
    assert watch.step(2 * DAY, predictions=SILENT) == set()
    assert watch.step(predictions=SILENT) == {"PredictionsStale"}
    opened = watch.state.alerts
    watch.step(HOUR, running=False, predictions=BEHIND | {"last_record_at": None})
    watch.step(predictions=SILENT)
    assert watch.state.alerts == opened
    assert watch.step() == set()


def test_an_empty_topic_is_stale_from_the_first_start_on():
    watch = watching({})
    assert watch.step(2 * DAY, predictions={"last_record_at": None}) == set()
    assert watch.step(predictions={"last_record_at": None}) == {"PredictionsStale"}


def test_one_record_from_the_future_neither_hides_silence_nor_blames_the_clock():
    watch = watching()
    wild = {"last_record_at": NOW + 365 * DAY}
    watch.step(predictions=wild, health={"clock_offset": -365 * DAY})
    assert watch.steps(3, DAY, predictions=wild) == watch.ever == {"PredictionsStale"}


@pytest.mark.parametrize(("match", "expected"), [("subject", set()), ("id", {"PeopleStale"})])
def test_people_are_stale_only_when_matched_by_id(match, expected):
    watch = watching(predictions={"subject": "who"}, people={"id": "who", "match": match})
    assert watch.step(3 * DAY, people=SILENT) == expected
    assert watch.step() == set()


def waiting(favourable, unfavourable):
    """A lender that learns only about its loans, with these waiting in the last three days."""
    windows = dict.fromkeys(["3d", "7d"], cells(waiting=(favourable, unfavourable)))
    return {"sex": {"f": windows | {"30d": cells(900, 100, waiting=(favourable, 500))}}}


def test_outcomes_are_stale_only_once_predictions_wait_for_them():
    watch = watching(waiting(0, 300), outcomes=True)

    def step(groups, **streams):
        watch.model = report_of(watch.model.settings, groups, now=watch.now + 3 * DAY)
        return watch.step(3 * DAY, **streams)

    assert step(waiting(0, 300), outcomes=SILENT) == set()
    assert step(waiting(50, 300), outcomes=SILENT) == {"OutcomesStale"}
    assert step(waiting(0, 0), outcomes=SILENT) == {"OutcomesStale"}
    assert step({"sex": {"f": cells(90, 10)}}) == set()


def test_a_gap_warns_for_a_day_but_not_for_what_preceded_the_first_read():
    watch = watching()
    first = Gap("before_first_read", 0, 10, None, NOW, NOW)
    assert watch.step(predictions={"gaps": (first,)}) == set()
    gaps = {"gaps": (first, Gap("expired", 0, 1200, NOW - HOUR, NOW, NOW))}
    assert watch.steps(23, HOUR, predictions=gaps) == {"OffsetGap"}
    assert "1,200 records" in watch.summary
    assert watch.steps(2, HOUR, predictions=gaps) == set()


def losing(records, **outcomes):
    groups = dict.fromkeys("fm", cells(90, 90, 90, 90, lost=(0, 0) if records else (5, 5)))
    watch = watching({"sex": groups}, outcomes={"delay": "10d", **outcomes})
    return watch, {"gaps": (Gap("recreated", 0, records, NOW - HOUR, NOW, NOW),)}


def test_an_uncounted_loss_of_outcomes_warns_for_as_long_as_it_blinds():
    watch, gaps = losing(None)
    assert watch.steps(9, DAY, outcomes=gaps) == {"OffsetGap"}
    assert "blind until 2026-05-11 12:00 UTC" in watch.summary
    assert "`outcomes.complete_until: 2026-05-01T12:00:00Z`" in watch.summary
    assert watch.steps(2, DAY, outcomes=gaps) == set()
    watch, gaps = losing(None, complete_until="2026-05-01T12:00:00Z")
    assert watch.step(outcomes=gaps) == set()


def test_a_counted_one_warns_for_a_day():
    watch, gaps = losing(1)
    assert watch.step(outcomes=gaps) == {"OffsetGap"}
    assert "worst case" in watch.summary
    assert watch.steps(2, DAY, outcomes=gaps) == set()


@pytest.mark.parametrize("jump", [HOUR, 365 * DAY, -HOUR, -365 * DAY])
def test_a_wrong_clock_warns_across_a_restart_until_it_is_mended(jump):
    watch = watching()
    wrong = {"predictions": SILENT, "health": {"clock_offset": jump}}
    watch.step(jump, running=False, **wrong)
    watch.step(**wrong)
    assert "ClockDisagrees" in watch.steps(9, predictions=SILENT)
    assert ("ahead of" if jump > MINUTE else "behind") in watch.state.alerts[0].summary
    watch.step(-jump, running=False)
    assert watch.steps(6) == set()


def test_a_failing_model_pages_at_the_second_evaluation_and_keeps_its_other_alerts():
    watch = watching()
    assert watch.steps(12, predictions=BEHIND) == {"Lagging"}
    before, report = watch.state, Report(watch.now, (), (), failures={"loans": "It broke."})
    watch.state = advance_health(watch.state, report, elapsed=MINUTE)
    assert watch.open == {"Lagging"}
    for _ in range(3):
        watch.state = advance_health(watch.state, report, elapsed=HOUR)
    assert watch.open == {"Lagging", "ModelFailing"}
    assert watch.state.lag_states == before.lag_states != {}
    assert watch.state.judged == before.judged != {}
    assert watch.steps(5) == {"Lagging", "ModelFailing"}
    assert watch.step() == set()
