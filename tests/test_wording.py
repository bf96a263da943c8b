from dataclasses import replace
from typing import get_args

import pytest

from monitor import wording
from monitor.report import Ending, Reason
from tests.support.alerts import ROW
from tests.support.counts import cells, model_with, report_of

# "f" is refused more often among those who would repay; 100 in each group would not.
GROUPS = {"sex": {"f": cells(tp=200, fp=20, fn=200, tn=80), "m": cells(360, 30, 40, 70)}}
SENTENCES = {
    ("favourable", "disparate_impact"): '"f" gets favourable decisions at 56% of the rate of "m"',
    ("unfavourable", "demographic_parity"): '"f" gets favourable decisions 34 points less often',
    ("favourable", "equal_opportunity"): (
        'whose outcome was favourable, "f" gets favourable decisions 40 points less often'
    ),
    ("unfavourable", "equal_opportunity"): (
        'whose outcome was unfavourable, "f" gets unfavourable decisions 10 points more often'
    ),
    ("favourable", "false_positive_parity"): (
        'whose outcome was unfavourable, "f" gets favourable decisions 10 points less often'
    ),
    ("unfavourable", "equalized_odds"): (
        'whose outcome was favourable, "f" gets unfavourable decisions 40 points more often'
    ),
    ("favourable", "ppv_parity"): (
        'whose decision was favourable, "f" gets correct decisions 1.4 points less often'
    ),
    ("unfavourable", "ppv_parity"): (
        'whose decision was unfavourable, "f" gets correct decisions 35 points less often'
    ),
    ("favourable", "npv_parity"): (
        'whose decision was unfavourable, "f" gets correct decisions 35 points less often'
    ),
    ("unfavourable", "accuracy_parity"): '"f" gets correct decisions 30 points less often than "m"',
}


@pytest.mark.parametrize(("case", "sentence"), SENTENCES.items(), ids=map(str, SENTENCES))
def test_a_measured_disparity_reads_right_for_either_positive_side(case, sentence):
    positive, metric = case
    model = model_with(outcomes=True, positive=positive)
    rows = report_of(model, GROUPS).disparities
    row = next(row for row in rows if (row.metric, row.group) == (metric, "f"))
    assert sentence in wording.disparity(row, model)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (0.62, "at 62% of the rate of everyone else, lower limit 80%."),
        (0.7996, "at 79.96% of the rate of everyone else, lower limit 80%."),
        (0.8, "at 80% of the rate of everyone else, lower limit 80%."),
        (1.4, "at 140% of the rate of everyone else, upper limit 125%."),
        (0, "at 0% of"),
    ],
)
def test_the_limit_is_the_one_on_the_values_side_and_rounding_never_hides_a_breach(value, words):
    model = model_with(
        attributes={"sex": {"field": "sex", "reference": "rest"}},
        checks=[{"metric": "disparate_impact", "min": 0.8, "max": 1.25}],
    )
    assert words in wording.disparity(replace(ROW, value=value, reference="rest"), model)


def test_evidence_gives_counts_interval_window_and_sample():
    model = model_with(predictions={"version": "v"}, outcomes={"delay": "30d"}, sample=0.1)
    row = replace(ROW, metric="equalized_odds", rate="true_positive_rate", lower=-0.3, upper=-0.12)
    assert wording.evidence(row, model) == (
        "310 of 1,000 (31.0%) against 500 of 1,000 (50.0%); interval -30 to -12 points; "
        "1h window, moved back 30d for outcomes; counts are a 10% sample."
    )


def test_undefined_is_no_number():
    row = replace(ROW, value=None, reason="selective_outcomes")
    assert wording.disparity(row, model_with()).endswith(wording.REASONS["selective_outcomes"])


def test_a_name_cannot_forge_a_line_or_run_on():
    assert wording.quote("é\n\x1b[2J\u202e") == r'"é\n\x1b[2J\u202e"'
    assert len(wording.quote("x" * 1000)) < 90


def test_everything_has_words():
    assert wording.REASONS.keys() == set(get_args(Reason))
    assert wording.ENDINGS.keys() == set(get_args(Ending))


def test_long_names_that_differ_anywhere_stay_apart():
    names = ["x" * at + "y" + "x" * (199 - at) for at in (0, 100, 101, 199)]
    assert len({wording.quote(name) for name in names}) == 4
    assert max(len(wording.quote(name)) for name in names) < 100


def test_a_joiner_is_kept_where_it_spells_and_shown_where_it_hides():
    for name in ("\u0622\u0630\u0631\u06cc\u200c\u0647\u0627", "\U0001f469\u200d\U0001f527"):
        assert wording.printable(name) == name
    assert wording.printable("\u200cma\u200cle") == r"\u200cma\u200cle"
