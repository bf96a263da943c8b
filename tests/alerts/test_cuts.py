"""The cuts of a model share one budget and one incident, and a gap can be accepted at one."""

from datetime import date, timedelta

import pytest

from monitor import wording
from monitor.alerts.incidents import AlertState, advance
from monitor.config.root import Config
from monitor.fairness.assessment import assess
from monitor.fairness.evaluate import evaluate
from monitor.onboarding.accept import Signature, as_yaml, draft, gaps_in_audit
from monitor.present.gauges.prometheus import exposition
from monitor.present.summary import summarise
from monitor.report import Report
from tests.support.counts import NOW
from tests.support.levels import level_counts, triage_model

IMPACT = {"checks": [{"metric": "disparate_impact", "min": 0.8}], "windows": ["24h"]}
TWO_SIDES = {"decision": {"field": "verdict", "favourable": ["approve"], "unfavourable": "others"}}
MEN = (4000, 4000, 2000)
AT_BOTH, AT_REFER = (2000, 2000, 6000), (4000, 0, 6000)
SIGNED = {
    "attribute": "sex",
    "group": "female",
    "until": "2099-01-01",
    "by": "Risk",
    "reason": "Old",
}


def evaluation(model, female, male=MEN):
    return evaluate(model, level_counts(model, female=female, male=male), name="m")


def stepped(model, female, state=None, male=MEN):
    state = AlertState.model_validate_json((state or AlertState()).model_dump_json())
    return advance(state, evaluation(model, female, male), timedelta(minutes=1), NOW)


def report(model, female):
    return Report(NOW, (evaluation(model, female).report,), ())


def test_the_cuts_share_the_budget():
    one, two = (
        evaluation(triage_model(decision, **IMPACT), counts, counts).contexts[-1].tests_per_window
        for decision, counts in ((TWO_SIDES, (1, 1)), ({}, MEN))
    )
    assert (one.item(), two.item()) == (1, 2)


@pytest.mark.parametrize(
    ("female", "cuts"), [(AT_BOTH, ("approve", "refer")), (AT_REFER, ("refer",))]
)
def test_one_incident_names_its_cuts(female, cuts):
    state, [(kind, incident)] = stepped(triage_model(**IMPACT), female)
    assert (kind, incident.cuts) == ("opened", cuts)
    assert stepped(triage_model(**IMPACT), female, state)[1] == []


def test_an_incident_stays_open_when_two_sides_become_levels():
    before, _ = stepped(triage_model(TWO_SIDES, **IMPACT), (2000, 8000), male=(4000, 6000))
    after, transitions = stepped(triage_model(**IMPACT), AT_BOTH, before)
    assert (transitions, after.incidents[0].id) == ([], before.incidents[0].id)


@pytest.mark.parametrize(("cut", "paged"), [("Approve", [("refer",)]), (None, [])])
def test_a_gap_is_accepted_at_one_cut_or_at_all(cut, paged):
    model = triage_model(
        **IMPACT, accepted=[SIGNED | {"cut": cut, "at": {"disparate_impact": 0.5}}]
    )
    assert [incident.cuts for incident in stepped(model, AT_BOTH)[0].incidents] == paged


def test_accept_drafts_an_entry_for_the_cut_that_has_the_gap():
    model = triage_model(**IMPACT)
    gaps = gaps_in_audit(assess(report(model, AT_REFER)), model)
    drafted = as_yaml(draft(gaps, Signature(date(2099, 1, 1), "Risk", "Old")))
    assert "cut: refer\n    at: {disparate_impact: 0.5}" in drafted


def test_only_a_series_that_depends_on_the_cut_has_the_label():
    model = triage_model(windows=["24h"])
    config = Config.model_validate({"models": {"m": model}})
    lines = exposition(config, report(model, AT_REFER), current=True).decode().splitlines()
    of_women = [line for line in lines if 'group="female"' in line]
    [size] = [line for line in of_women if line.startswith("fairness_window_predictions")]
    rates = [line for line in of_women if line.startswith("fairness_favourable_rate")]
    assert "cut=" not in size
    assert ['cut="approve"' in rates[0], 'cut="refer"' in rates[1]] == [True, True]


SENTENCES = {
    "the worst level": ({}, "adverse_ratio", "refer", 'gets "decline" 3 times as often as "male"'),
    "a middle level": ({}, "disparate_impact", "refer", 'reaches "refer" or better at 50% of'),
    "a rank": (
        {
            "rows": "list",
            "score": {"field": "$position", "favourable": "low", "cutoff": [1.5, 3.5]},
        },
        *("disparate_impact", "3.5", "is in the top 3 at 50% of the rate"),
    ),
    "a score": (
        {"score": {"field": "risk", "favourable": "low", "cutoff": [0.2, 0.6]}},
        *("adverse_ratio", "0.6", "has risk 0.6 or more 3 times as often"),
    ),
}


@pytest.mark.parametrize(
    ("stream", "metric", "cut", "words"), SENTENCES.values(), ids=list(SENTENCES)
)
def test_a_gap_is_told_in_the_models_own_words(stream, metric, cut, words):
    model = triage_model(stream and stream | {"decision": None}, windows=["24h"])
    rows = evaluation(model, AT_REFER).report.disparities
    [row] = [row for row in rows if (row.metric, row.cut, row.group) == (metric, cut, "female")]
    assert f'"female" {words}' in wording.disparity(row, model)


def test_a_summary_says_at_which_step_the_gap_widens():
    told = report(triage_model(windows=["24h"]), (2000, 6000, 2000))
    details = summarise(told.models[0], assess(told)).headline.details
    assert '100% for "refer", then 50% for "approve"' in details[-1]
    assert details[-1].endswith('the gap widens most at "approve".')
