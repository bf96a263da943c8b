"""Segments and the adjusted pool, from files and from the ledger."""

import re
from contextlib import closing
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.contingency_tables import StratifiedTable

import monitor
from monitor.alerts.incidents import AlertState
from monitor.alerts.state import AlertKey
from monitor.config.load import parse_config
from monitor.fairness.evidence import Proportion, evidence
from monitor.fairness.stratify import standardised, stratum_weights
from monitor.ledger.windows import Periods
from monitor.metrics import RATIO
from monitor.notify.messages import Composer
from monitor.pipeline import Pipeline
from monitor.present.gauges.prometheus import exposition
from monitor.report import Report
from tests.support.ledger import Books
from tests.support.scenes import START, config_of, events_of, people, stream

WOMEN = [(89, 108), (17, 25), (202, 593), (131, 375), (94, 393), (24, 341)]
MEN = [(512, 825), (353, 560), (120, 325), (138, 417), (53, 191), (22, 373)]
BERKELEY = pd.concat(
    people(name, *each, p=department)
    for name, own in (("f", WOMEN), ("m", MEN))
    for department, each in zip("abcdef", own, strict=True)
)
HIDDEN = pd.concat(
    [
        *(people("a", 270, 900, p="card"), people("b", 15, 100, p="card")),
        *(people("a", 80, 100, p="auto"), people("b", 288, 900, p="auto")),
    ]
)
ADJUSTED = "(adjusted for p)"


def impact(result, group):
    rows = result.disparities.query("metric == 'disparate_impact' and group == @group")
    return rows.fillna({"segment": ""}).set_index("segment")


def test_berkeley_agrees_with_statsmodels():
    women, men = (Proportion(*np.array(side, float).T) for side in (WOMEN, MEN))
    weights = stratum_weights(women.trials, men.trials, axis=0)
    women, men = standardised(women, weights), standardised(men, weights)
    tables = [[[a, n - a], [b, m - b]] for (a, n), (b, m) in zip(WOMEN, MEN, strict=True)]
    ratio = women.hits / women.trials / (men.hits / men.trials)
    assert ratio == pytest.approx(StratifiedTable(tables).riskratio_pooled)
    assert [*women.trials, *men.trials] == pytest.approx([1528.5, 1683.1], abs=0.05)
    assert evidence(RATIO, women, men, 0.8) == pytest.approx(-5.50, abs=0.01)


def test_each_segment_shows_what_the_pool_hides():
    result = monitor.audit(HIDDEN, decision="d=1", attributes="g", segments="p")
    rows = impact(result, "b")
    values = {"": 303 / 350, ADJUSTED: 42.3 / 99, "p=auto": 0.4, "p=card": 0.5}
    assert rows["value"].to_dict() == pytest.approx(values)
    assert (rows["status"][""], result.status) == ("unknown", "breach")
    assert "p=auto: b" in result.to_html()


def test_a_model_without_segments_shows_none():
    assert "segment" not in monitor.audit(HIDDEN, config_of(time=False)).to_html().lower()


@pytest.mark.parametrize(("legitimate", "breach"), [(False, True), (True, False)])
def test_a_legitimate_factor_replaces_the_crude_pool(legitimate, breach):
    segments = {"p": {"field": "p", "legitimate": legitimate}}
    checks = [{"metric": "disparate_impact", "min": 0.8}]
    attributes = {"g": {"field": "g", "reference": "m"}}
    config = config_of(time=False, segments=segments, attributes=attributes, checks=checks)
    result = monitor.audit(BERKELEY, config)
    rows = impact(result, "f")
    assert rows.loc[ADJUSTED, ["lower", "upper"]].tolist() == pytest.approx(
        [0.958, 1.169], abs=1e-3
    )
    assert (rows["status"][""], result.status == "breach") == ("breach", breach)
    assert ("Without adjusting for" in result.to_html()) == legitimate


def test_the_adjusted_best_is_not_the_crude_one():
    rows = impact(monitor.audit(BERKELEY, decision="d=1", attributes="g", segments="p"), "m")
    assert rows["reference"][["", ADJUSTED]].tolist() == ["m", "f"]


def test_no_adjusted_ok_where_many_have_nobody_to_compare_with():
    shared = [people(group, 1000, 2000, p="both") for group in "ab"]
    frame = pd.concat([*shared, people("b", 10, 600, p="alone")])
    attributes = {"g": {"field": "g", "reference": "a"}}
    config = config_of(time=False, segments={"p": "p"}, attributes=attributes)
    row = impact(monitor.audit(frame, config), "b").loc[ADJUSTED]
    assert row[["value", "status", "reason"]].tolist() == [1, "unknown", "little_overlap"]


def one_bad_product(day, group, product):
    return np.where((group == "b") & (product == "z") & (day > 1), 0.2, 0.5)


def test_a_replay_names_the_segment():
    result = monitor.replay(
        stream(4, 4000, one_bad_product), config_of(segments={"p": "p"}), step="1h"
    )
    incident = result.incidents.query("metric == 'disparate_impact'").iloc[0]
    assert (incident["severity"], "p=z" in incident["segments"]) == ("critical", True)
    assert '"b" in "p=z" gets' in incident["summary"]


@pytest.mark.parametrize(("legitimate", "severity"), [(False, "critical"), (True, "warning")])
def test_a_gap_that_a_legitimate_factor_explains_only_warns(legitimate, severity):
    frame = stream(2, 4000, lambda day, group, product: np.where(product == "z", 0.1, 0.7))
    frame = frame[(frame.g == "b") == (frame.p == "z") | (frame.index % 4 == 0)]
    config = config_of(segments={"p": {"field": "p", "legitimate": legitimate}})
    assert monitor.replay(frame, config, step="1h").status == severity


@pytest.mark.parametrize("subject", [None, "who"])
@pytest.mark.slow
def test_retries_within_one_segment_do_not_page(subject):
    frame = stream(6, 3000, lambda *_: 0.3).assign(who=lambda rows: rows.index)
    retried = frame[(frame.p == "z") & (frame.index % 4 == 0)]
    frame = pd.concat([frame[frame.p != "z"], *[retried] * 12])
    paged = [
        monitor.replay(frame, config_of(segments={"p": "p"}, **more), step="30m").status
        for more in ({"repeats": 1}, {"subject": subject})
    ]
    assert [status == "critical" for status in paged] == [True, False]


@pytest.mark.slow
def test_design_effects_are_the_same_when_read_in_portions(tmp_path, monkeypatch):
    model = parse_config(config_of(segments={"p": "p"}, live=True)).models["m"]
    frame, now = stream(3, 1000, one_bad_product), START + timedelta(days=3)
    frame = pd.concat([frame, *[frame[frame.p == "z"]] * 5], ignore_index=True)
    with closing(Books(tmp_path, model)) as books:
        books.feed(now, predictions=events_of(frame))
        pipeline, effects = Pipeline("m", books.tables, Periods.sliding(model)), []
        for rows in (10**9, 500):
            monkeypatch.setattr("monitor.ledger.sums.ROWS_PER_PORTION", rows)
            pipeline.measure_design_effects(tally := pipeline.tally(now))
            effects.append(pipeline.complete(tally).attributes["g"].recent_design_effect)
    assert effects[0][0, -1].max() > effects[0][0, 0].max()
    assert effects[0].tolist() == effects[1].tolist()


@pytest.mark.parametrize("subject", [None, "id"])
def test_live_gauges_and_messages(tmp_path, subject):
    config = parse_config(config_of(segments={"p": "p"}, live=True, subject=subject))
    model, now = config.models["m"], START + timedelta(days=3)
    with closing(Books(tmp_path, model)) as books:
        books.feed(now, predictions=events_of(stream(3, 3000, one_bad_product)))
        pipeline = Pipeline("m", books.tables, Periods.sliding(model))
        pipeline.measure_design_effects(tally := pipeline.tally(now))
        counts = pipeline.complete(tally)
        report, state = pipeline.step(AlertState(), counts, frozenset(), now, timedelta(0))
    assert AlertState.model_validate_json(state.model_dump_json()) == state
    lines = exposition(config, Report(now, (report,), ()), current=True).decode()
    series = re.findall(r'^fairness_disparate_impact{.*group="b".*window="24h"}', lines, re.M)
    labels = [re.findall('segment="(.*?)"', each) for each in series]
    assert labels == [[], [ADJUSTED], ["p=z"]]
    message = Composer(config).incident(state.incidents[-1], now)
    assert '"p=z"' in message.summary
    assert message.explain.endswith("--by p")


def test_a_stored_key_of_the_first_format_is_the_pools():
    key = '["disparate_impact", "g", "favourable_rate", "below", "v1", "b"]'
    [(read, _)] = AlertState.model_validate_json(f'{{"alerts": [[{key}, {{}}]]}}').alerts
    assert read == AlertKey(
        "disparate_impact", "g", "favourable_rate", "below", "v1", "b", segment=""
    )


def test_a_column_of_zeros_and_ones_has_one_reference_as_a_rate_and_as_a_mean():
    # a is furthest ahead by ratio, in a product that few get, and b by difference.
    frame = pd.concat(
        [
            *(people("a", 160, 1000, p="rare"), people("a", 50, 100, p="common")),
            *(people("b", 10, 100, p="rare"), people("b", 700, 1000, p="common")),
            *(people("c", 80, 1000, p="rare"), people("c", 500, 1000, p="common")),
        ]
    )
    result = monitor.audit(
        frame.assign(x=frame.d), decision="d=1", amount="x=high", attributes="g", segments="p"
    )
    rows = result.disparities.query("segment == @ADJUSTED and group == 'c'").set_index("metric")
    rate, mean = rows.loc["disparate_impact"], rows.loc["amount_ratio"]
    assert (mean.reference, mean.value) == (rate.reference, pytest.approx(rate.value))
    assert rate.reference == "a"


def test_one_segment_without_outcomes_for_refusals_does_not_blind_the_others():
    frame = pd.concat(people(g, 2000, 4000 if p == "y" else 2100, p=p) for g in "ab" for p in "xy")
    frame["r"] = np.where((frame.p == "x") & (frame.d == 0), None, frame.index % 2)
    result = monitor.audit(frame, decision="d=1", outcome="r=1", attributes="g", segments="p")
    rows = result.disparities.query("metric == 'equalized_odds' and group == 'b'")
    reasons = rows.set_index("segment")["reason"]
    assert (reasons["p=x"], reasons["p=y"] == "selective_outcomes") == ("selective_outcomes", False)


def test_an_adjusted_ratio_of_negative_means_is_unknown():
    frame = pd.concat(people(g, 0, 200, p=p, x=x) for g, x in (("a", 3), ("b", -2)) for p in "xy")
    frame["x"] += frame.index % 3 - 1
    result = monitor.audit(frame.drop(columns="d"), amount="x=high", attributes="g", segments="p")
    wanted = "metric == 'amount_ratio' and group == 'b' and segment == @ADJUSTED"
    [row] = result.disparities.query(wanted).itertuples()
    assert (pd.isna(row.value), row.status, row.reason) == (True, "unknown", "not_above_zero")
