"""Local Law 144's scoring rate and impact ratio, as `audit` reports them."""

import numpy as np
import pandas as pd
import pytest

from monitor.config.load import parse_config
from monitor.offline.audit import audit_report
from monitor.offline.dataset import Dataset
from tests.support.applicants import config_with
from tests.support.public import public


def scoring(table, score, **settings):
    config = config_with({"decision": None, "score": score}, **settings)
    rows = audit_report(Dataset(parse_config(config), "loans", table)).scoring
    return {row.group: (row.scored, row.above_median, row.impact_ratio) for row in rows}


@pytest.mark.parametrize(("end", "sign"), [("high", 1), ("low", -1)])
def test_the_median_is_the_whole_samples_and_a_score_on_it_is_not_above(end, sign):
    scores = {"female": [1, 2, 5, 8], "male": [3, 5, 7, 9], "x": [10], None: [4, 4]}
    rows = [{"sex": sex, "score": sign * score} for sex, own in scores.items() for score in own]
    score = {"field": "score", "favourable": end, "cutoff": 0}
    assert scoring(pd.DataFrame(rows), score, min_group_size=4) == {
        "female": (4, 1, 0.25),
        "male": (4, 2, 0.5),
        "x": (1, 1, 1),
        "(missing)": (2, 0, None),
    }


def test_many_attributes_and_their_intersections_against_pandas():
    random, names = np.random.default_rng(0), ["a", "b", "c", "d"]
    table = pd.DataFrame({name: random.choice([f"{name}1", f"{name}2"], 400) for name in names})
    table["score"] = random.integers(0, 20, 400)
    crossed = [["a", "b"], ["a", "c"]]
    score = {"field": "score", "favourable": "high", "cutoff": 5}
    found = scoring(table, score, attributes={n: n for n in names}, intersections=crossed)
    above = table.score > table.score.median()
    groups = [*(table[name] for name in names), *(table[x] + "*" + table[y] for x, y in crossed)]
    expected = {g: (len(own), own.sum()) for each in groups for g, own in above.groupby(each)}
    assert {group: figures[:2] for group, figures in found.items()} == expected


def test_compas_against_pandas():
    table = pd.read_csv(public("data/compas.csv"))
    rates = (table.decile_score < table.decile_score.median()).groupby(table.race).mean()
    large = table.race.value_counts(normalize=True) >= 0.02
    score = {"field": "decile_score", "favourable": "low", "cutoff": 5}
    found = scoring(table, score, attributes={"race": "race"})
    for race in ("African-American", "Caucasian", "Hispanic"):
        assert found[race.lower()][2] == pytest.approx(rates[race] / rates[large].max())
