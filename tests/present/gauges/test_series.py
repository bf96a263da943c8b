"""What keeps the outputs of many models small."""

import json
from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from monitor.present.document import document, report_json, to_json
from monitor.present.gauges.by_group import most_series
from monitor.present.gauges.prometheus import exposition
from tests.support.reports import config_of, live

LIVE = live()


def scrape():
    text = exposition(config_of(LIVE), LIVE, current=True).decode()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_outside_the_export_windows_only_a_check_that_is_not_ok_has_its_value():
    samples = scrape()
    [model, *_] = LIVE.models
    statuses, valued = (
        {
            frozenset(s.labels.items()): s.value
            for s in samples
            if s.name == name and s.labels["window"] not in model.settings.export_windows
        }
        for name in ("fairness_check_status", "fairness_check_value")
    )
    assert {0, 2} <= set(statuses.values())
    assert all(statuses[labels] != 0 for labels in valued)
    assert all(labels in valued for labels, status in statuses.items() if status > 0)


def test_the_series_are_predicted():
    [model, *_] = LIVE.models
    found = [s for s in scrape() if "group" in s.labels and s.labels["model"] == model.name]
    assert len(found) <= most_series(model.settings, model.counts) <= 2.5 * len(found)


def test_the_report_in_pieces_is_the_document():
    for report in (LIVE, replace(LIVE, models=()), replace(LIVE, models=LIVE.models * 2)):
        assert to_json(json.loads("".join(report_json(report)))) == to_json(document(report))
