from dataclasses import replace

from monitor.health import Health, StreamHealth
from monitor.present.pages import Overview, status_page
from monitor.present.summary import status_in
from monitor.report import HealthAlert
from tests.support.counts import NOW, model_with, report_of
from tests.support.reports import config_of, whole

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
    overview = Overview(report := replace(held_up("a", "b"), blind=alerts))
    said = "Cannot tell for 2 models since 2026-05-01 12:00:00 UTC. Kafka does not answer."
    assert overview.headline() == ("unknown", said)
    page = status_page(config_of(report), overview, overview.view({})).decode()
    assert [page.count(words) for words in (*GONE.split(". "), "FairmonLagging")] == [1, 1, 1]
