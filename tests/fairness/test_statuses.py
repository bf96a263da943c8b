"""What it takes to be called `ok`, and in an audit a `breach`."""

from datetime import timedelta

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from monitor import wording
from monitor.alerts.incidents import AlertState, advance
from monitor.fairness.assessment import assess
from monitor.fairness.evidence import Proportion, evidence
from monitor.metrics import RATIO
from tests.support.counts import NOW, cells, evaluation_of, model_with, report_of, rows
from tests.support.reports import assessment_of, summary_text, whole

IMPACT = [{"metric": "disparate_impact", "min": 0.8}]
MEN = (500, 1000)


def said(row):
    return row.status, row.reason


@pytest.mark.parametrize(
    ("low", "high", "limit", "strength"),
    [
        ((420, 10_000), (620, 5000), 0.5, 6.45),
        ((0, 29), MEN, 0.8, 4.96),
        (MEN, (14, 30), 1.25, 0.55),
        (MEN, (470, 1000), 1.25, 3.43),
    ],
)
def test_the_worked_examples(low, high, limit, strength):
    found = evidence(RATIO, Proportion(*low), Proportion(*high), limit)
    assert found == pytest.approx(strength, abs=0.005)


@pytest.mark.parametrize("audit", [False, True])
@pytest.mark.parametrize(
    ("women", "verdict"), [((14, 30), ("unknown", "inconclusive")), ((470, 1000), ("ok", None))]
)
def test_ok_needs_evidence(women, verdict, audit):
    row = rows(model_with(), {"f": women, "m": MEN}, audit=audit)["f"]
    assert (said(row), row.judged) == (verdict, True)
    assert row.value == pytest.approx(2 * women[0] / women[1])


NEVER_REFUSED = {
    "many against none": (4900, "breach", None),
    "some against none": (4987, "suspect", None),
    "one against none": (4999, "unknown", "inconclusive"),
    "none against none": (5000, "unknown", "inconclusive"),
}


@pytest.mark.parametrize(
    ("approved", "status", "reason"), NEVER_REFUSED.values(), ids=list(NEVER_REFUSED)
)
def test_a_harm_is_judged_against_a_reference_that_never_suffers_it(approved, status, reason):
    row = rows(model_with(), {"f": (approved, 5000), "m": (6000, 6000)}, "adverse_ratio")["f"]
    assert (row.value, row.upper, *said(row)) == (None, None, status, reason)


def test_such_a_harm_pages_in_words():
    model = model_with()
    evaluation = evaluation_of(model, {"sex": {"f": (4900, 5000), "m": (6000, 6000)}})
    [incident] = advance(AlertState(), evaluation, timedelta(minutes=1), NOW)[0].incidents
    assert '"f" gets unfavourable decisions in some cases, and "m" in none' in wording.headline(
        incident, model
    )


@pytest.mark.parametrize("positive", ["favourable", "unfavourable"])
def test_the_adverse_error_is_the_same_whichever_side_is_positive(positive):
    groups = {"f": cells(19_400, 100, 600, 900), "m": cells(19_900, 100, 100, 900)}
    model = model_with(outcomes=True, positive=positive)
    row = rows(model, groups, "adverse_error_ratio")["f"]
    assert (row.value, row.status) == (6, "breach")
    assert rows(model, groups, "equalized_odds")["f"].status == "ok"


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ("true_positive_ratio", 0.6 / 0.8),
        ("false_positive_ratio", 0.1 / 0.4),
        ("false_negative_ratio", 0.4 / 0.2),
        ("ppv_ratio", (60 / 70) / (80 / 120)),
        ("npv_ratio", (90 / 130) / (60 / 80)),
    ],
)
def test_the_other_ratios(metric, value):
    model = model_with(
        outcomes=True,
        attributes={"sex": {"field": "sex", "reference": "m"}},
        checks=[{"metric": metric, "min": 0.8, "max": 1.25}],
    )
    groups = {"f": cells(60, 10, 40, 90), "m": cells(80, 40, 20, 60)}
    assert rows(model, groups, metric)["f"].value == pytest.approx(value)


@pytest.mark.parametrize(
    ("tp", "verdict"), [(7900, ("unknown", "uneven_outcomes")), (4000, ("breach", None))]
)
def test_uneven_outcomes_are_never_ok_and_hide_no_breach(tp, verdict):
    women = cells(tp, 2000, 10_000 - tp, 8000, waiting=(tp + 2000, 18_000 - tp))
    groups = {"f": women, "m": cells(8000, 2000, 2000, 8000)}
    row = rows(model_with(outcomes=True), groups, "equalized_odds")["f"]
    assert said(row) == verdict


def test_a_lenders_coverage_is_compared_among_those_whom_it_approved():
    model = model_with(outcomes=True, checks=[{"metric": "ppv_parity", "max": 0.1}])
    groups = {"f": cells(790, 210, waiting=(0, 3000)), "m": cells(800, 200, waiting=(0, 500))}
    assert said(rows(model, groups, "ppv_parity")["f"]) == ("ok", None)


@pytest.mark.parametrize(("groups", "z", "pairs"), [(2, 1.96, 2), (6, 2.94, 30), (30, 3.86, 870)])
def test_an_audit_asks_for_more_among_more_groups(groups, z, pairs):
    counts = {"sex": {f"g{n}": (20, 40) for n in range(groups)}}
    evaluation = evaluation_of(model_with(checks=IMPACT), counts, audit=True)
    [(comparison, _)] = evaluation.compare("disparate_impact", "sex")
    assert comparison.z_of_a_real_gap(0.05).item() == pytest.approx(z, abs=0.005)
    assert evaluation.report.comparisons == pairs


def test_two_limits_on_one_table_do_not_weaken_an_audit():
    counts = {"sex": {"f": (20, 80), "m": (40, 60)}}
    evaluation = evaluation_of(model_with(), counts, audit=True)
    assert {check.metric for check in evaluation.model.checks} > {"disparate_impact"}
    impact = evaluation.rows(0, "disparate_impact", "sex")
    assert [row.status for row in impact] == ["breach", None]


def test_a_gap_that_proves_itself_alone_is_suspect_among_many():
    pair, model = {"f": (20, 80), "m": (500, 1000)}, model_with(checks=IMPACT)
    many = pair | {f"g{n}": (49, 100) for n in range(28)}
    alone, among = (rows(model, groups, audit=True)["f"] for groups in (pair, many))
    assert (alone.status, among.status) == ("breach", "suspect")
    assert (among.lower, among.upper) == (alone.lower, alone.upper)
    report = report_of(model, {"sex": many}, audit=True)
    assert report.comparisons == 870


def test_only_an_audit_has_p_values_and_they_are_pearsons():
    groups = {"f": (45, 110), "m": (60, 100)}
    expected = chi2_contingency([[45, 65], [60, 40]], correction=False).pvalue
    assert rows(model_with(), groups, audit=True)["f"].p_value == pytest.approx(expected)
    assert rows(model_with(), groups)["f"].p_value is None


MODELS = {
    "a large group without evidence": ({"f": (14, 30), "m": MEN}, "unknown", "No verdict on"),
    "a small one": ({"f": (14, 30), "m": (5000, 10_000), "x": MEN}, "ok", "1 group with under 2%"),
    "half missing": (
        {"f": MEN, "m": MEN, "(missing)": (1000, 2000)},
        "ok",
        "Every group with at least 2%",
    ),
    "missing and refused": (
        {"f": MEN, "m": MEN, "(missing)": (0, 100)},
        "unknown",
        "(missing) are past the limit",
    ),
    "more missing": ({"f": MEN, "m": MEN, "(missing)": (1050, 2100)}, "unknown", "in 51% of"),
}


@pytest.mark.parametrize(("groups", "level", "phrase"), MODELS.values(), ids=list(MODELS))
def test_a_model_is_ok_only_if_its_large_groups_are(groups, level, phrase):
    report = report_of(model_with(), {"sex": groups})
    overall = assessment_of(report)
    assert overall.status == level
    assert phrase in summary_text(report)


def test_a_young_version_leaves_a_model_ok():
    versions = {"v1": {"sex": {"f": MEN, "m": MEN}}, "v2": {"sex": {"f": (14, 30), "m": (15, 30)}}}
    assert assessment_of(report_of(model_with(), versions=versions)).status == "ok"


@pytest.mark.parametrize(
    ("women", "fails"),
    [((470, 1000), 0), ((14, 30), 1), ((390, 1000), 2), ((0, 29), 3)],
    ids=["ok", "inconclusive", "suspect", "breach"],
)
def test_what_fails_an_audit(women, fails):
    report = whole(report_of(model_with(), {"sex": {"f": women, "m": MEN}}, audit=True))
    found = [assess(report).fails(level) for level in ("unknown", "suspect", "breach")]
    assert found == [True] * fails + [False] * (3 - fails)


def test_a_fair_model_with_ordinary_traffic_is_ok():
    """A month of 2,000 a day in six groups, with all four default checks."""
    random, levels = np.random.default_rng(0), []
    chances = np.array([0.48, 0.08, 0.12, 0.32])
    for _ in range(20):
        shares = (0.51, 0.34, 0.09, 0.05, 0.005, 0.005)
        groups = {
            f"g{n}": cells(*random.poisson(60_000 * s * chances)) for n, s in enumerate(shares)
        }
        report = report_of(model_with(outcomes=True, windows=["30d"]), {"sex": groups})
        levels.append(assessment_of(report).status)
    # A tiny, lucky reference makes a suspect now and then.
    assert "unknown" not in levels
    assert levels.count("ok") >= 15


@pytest.mark.parametrize("audit", [True, False])
def test_a_harm_that_the_best_group_never_suffers_is_weighed_against_the_others_too(audit):
    groups = {"lucky": (30, 30), "large": (9900, 10_000), "harmed": (192, 200)}
    model = model_with(checks=[{"metric": "adverse_ratio", "max": 1.25}])
    assert rows(model, groups, "adverse_ratio", audit=audit)["harmed"].status == (
        "breach" if audit else "suspect"
    )
