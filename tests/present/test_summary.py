from dataclasses import replace
from datetime import timedelta

import pandas as pd
import pytest

import monitor
from monitor.errors import InputError
from monitor.health import Gap, Health, StreamHealth
from monitor.present.pages import audit_page
from monitor.present.recent import Recent
from monitor.present.status import Overview, Page, status_page
from monitor.present.summary import audit_fails, model_status, status_in, window_data
from monitor.present.words import unjudged
from monitor.report import HealthAlert, Report
from tests.support.counts import NOW, cells, model_with, report_of
from tests.support.reports import FAIR, HOUR, UNFAIR, config_of, incident_of, whole

MEN = (500, 1000)
CASES = {
    "fair": ({"f": (480, 1000), "m": MEN}, "ok", "30d"),
    "proven": ({"f": (200, 1000), "m": MEN}, "breach", "30d"),
    "unproven": ({"f": (390, 1000), "m": MEN}, "suspect", "30d"),
    "a suspect short window is ignored": (
        {"f": {"5m": (15, 40), "30d": (480, 1000)}, "m": MEN},
        *("ok", "30d"),
    ),
    "the longest window with a verdict": ({"f": {"1h": (480, 1000)}, "m": MEN}, "ok", "1h"),
    "one small group": ({"f": (480, 1000), "m": MEN, "x": (0, 5)}, "ok", "30d"),
    "only small groups": ({"f": (1, 5), "m": (4, 5)}, "unknown", "30d"),
    "a lone group": ({"m": MEN}, "unknown", "30d"),
    "no predictions": ({}, "unknown", "30d"),
}


@pytest.mark.parametrize(("groups", "level", "window"), CASES.values(), ids=list(CASES))
def test_model_status(groups, level, window):
    overall = model_status(report_of(model_with(), {"sex": groups}))
    assert (overall.level, overall.window) == (level, window)


def test_a_check_that_judges_nobody_keeps_a_model_from_looking_healthy():
    waiting = {group: cells(waiting=(500, 500)) for group in ("f", "m")}
    overall = model_status(report_of(model_with(outcomes=True), {"sex": waiting}))
    assert overall.level == "unknown"
    assert overall.unjudged == (("equalized_odds", "sex"), ("adverse_error_ratio", "sex"))


def test_the_verdict_says_when_no_outcome_is_due_yet():
    young = {"f": MEN, "m": MEN}
    said, _ = unjudged(model_status(report_of(model_with(outcomes=True), {"sex": young})))
    assert said.endswith("There are no predictions whose outcomes are due yet.")


def test_a_model_without_checks_is_not_ok():
    assert model_status(report_of(model_with(checks=[]), {"sex": FAIR})).level == "unknown"


def test_only_its_own_open_incidents_come_first():
    fair = report_of(model_with(), {"sex": FAIR})
    unfair = report_of(model_with(), {"sex": UNFAIR})
    others = [incident_of(unfair, resolved_at=NOW), incident_of(unfair, model="hiring")]
    assert model_status(fair, others).level == "ok"
    assert model_status(fair, [*others, incident_of(unfair, "warning")]).level == "warning"


def test_a_retired_version_counts_only_in_the_pool():
    plenty = dict.fromkeys(FAIR, (50000, 100000))
    versions = {"old": {"sex": UNFAIR}, "new": {"sex": plenty}}
    model = model_with(predictions={"version": "v"})
    assert model_status(report_of(model, versions=versions)).level == "breach"
    retired = report_of(model, versions=versions, silent={"old": timedelta(days=3)})
    assert model_status(retired).level == "ok"


def test_a_lone_version_is_not_counted_again_beside_its_pool():
    model = report_of(model_with(predictions={"version": "v"}), versions={"v1": {"sex": UNFAIR}})
    assert len(model_status(model).having("breach")) == 1


def test_a_finding_is_the_group_that_is_proven_worst():
    groups = {"few": (4, 40), "many": (1500, 10_000), "most": (30_000, 100_000), "best": MEN}
    overall = model_status(report_of(model_with(), {"sex": groups}, audit=True))
    assert len(overall.having("breach")) == 3
    assert [row.group for row in overall.findings] == ["many"]


MODEL = report_of(model_with(outcomes={"delay": "48h"}, windows=["1h", "24h"]), {"sex": FAIR})
# A stream, how many hours ago its loss began and ended, and the windows that it touches.
GAPS = {
    "just now": ("predictions", 0.5, 0.2, ["1h", "24h"]),
    "this morning": ("predictions", 6, 5, ["24h"]),
    "between a window and its matured twin": ("predictions", 40, 30, []),
    "among matured predictions": ("predictions", 60, 55, ["24h"]),
    "before every window": ("predictions", 90, 80, []),
    "all before the first read": ("predictions", None, 30, ["1h", "24h"]),
    "outcomes since the predictions were made": ("outcomes", 40, 30, ["1h", "24h"]),
    "outcomes from before they were made": ("outcomes", 90, 80, []),
    "people, whose records never age": ("people", 900, 800, ["1h", "24h"]),
}


@pytest.mark.parametrize(("stream", "start", "end", "touched"), GAPS.values(), ids=list(GAPS))
def test_which_windows_a_gap_touches(stream, start, end, touched):
    gap = Gap("expired", 0, 5, start and NOW - start * HOUR, NOW - end * HOUR, NOW)
    recent = Gap("expired", 0, 5, NOW - HOUR, NOW, NOW)
    streams = (
        StreamHealth("loans", stream, "topic", True, gaps=(gap,)),
        StreamHealth("another", stream, "topic", True, gaps=(recent,)),
    )
    windows = window_data(whole(MODEL, health=Health(streams)), MODEL)
    assert [data.window for data in windows if data.gaps] == touched


GONE = "Kafka does not answer. Check the broker."


def held_up(*names, favoured=480):
    groups = {"sex": {"f": (favoured, 1000), "m": (500, 1000)}}
    models = [report_of(model_with(outcomes=True), groups, name=name) for name in names]
    streams = tuple(
        StreamHealth(name, "outcomes", "o", False, problem=GONE, behind_since=NOW) for name in names
    )
    return whole(*models, health=Health(streams))


def test_only_a_proven_finding_outranks_a_stream_that_is_not_seen():
    reports = [held_up("a", favoured=favoured) for favoured in (480, 390, 200)]
    levels = [status_in(report, report.models[0]).level for report in reports]
    assert levels == ["unknown", "unknown", "breach"]


def test_the_cause_is_said_once_also_when_its_alerts_have_opened():
    alerts = tuple(
        HealthAlert("FairmonLagging", "critical", m, "outcomes", GONE, NOW) for m in "ab"
    )
    overview = Overview(report := replace(held_up("a", "b"), health_alerts=alerts))
    said = "Cannot tell for 2 models since 2026-05-01 12:00:00 UTC. Kafka does not answer."
    assert overview.headline() == ("unknown", said)
    page = status_page(
        Page(config_of(report), None, Recent(), None), overview, overview.view({})
    ).decode()
    assert [page.count(words) for words in (*GONE.split(". "), "FairmonLagging")] == [1, 1, 1]


@pytest.mark.parametrize(("cutoff", "level"), [(50, "unknown"), (-1, "unknown"), (0.5, "ok")])
def test_a_history_that_is_all_on_one_side_is_no_pass(cutoff, level):
    frame = pd.DataFrame({"sex": ["f", "m"] * 500, "risk": [f"{n // 10}%" for n in range(1000)]})
    score = {"field": "risk", "favourable": "low", "cutoff": cutoff}
    model = {"predictions": {"score": score}, "attributes": {"sex": "sex"}}
    found = monitor.audit(frame, {"models": {"m": model}})
    assert found.status == level
    assert any("73% is read as 0.73" in note for note in found.notes) == (level != "ok")


def test_an_audit_that_is_all_on_one_side_neither_passes_nor_fails():
    groups = {"sex": dict.fromkeys("fm", (1000, 1000))}
    report = Report(NOW, (report_of(model_with(), groups, audit=True),), ())
    with pytest.raises(InputError, match=r"not a pass\. Every decision is favourable"):
        audit_fails(report)
    assert "Every decision is favourable" in audit_page(report)
