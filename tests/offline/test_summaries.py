"""A table of counts is read by its count, or refused."""

import json

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.errors import InputError
from tests.support.agent import fairmon

TABLE = pd.DataFrame({"g": list("ffmm"), "d": [1, 0, 1, 0], "Freq": [30, 170, 90, 210]})


def sizes(table, **predictions):
    decision = {"field": "d", "favourable": 1}
    model = {"predictions": {"decision": decision, **predictions}, "attributes": {"g": "g"}}
    return monitor.audit(table, {"models": {"m": model}}).groups.predictions.tolist()


@pytest.mark.slow
def test_the_flag_names_the_count(tmp_path):
    TABLE.to_csv(file := tmp_path / "table.csv")
    flags = ("--decision", "d=1", "--attribute", "g", "--count", "freq", "--format", "json")
    groups = json.loads(fairmon("audit", file, *flags).stdout)["groups"]
    assert [row["predictions"] for row in groups] == [200, 300]


def test_a_count_that_is_not_named_is_refused(tmp_path):
    TABLE.to_csv(tmp_path / "numbered.csv")
    TABLE.to_json(tmp_path / "table.jsonl", orient="records", lines=True)
    renamed = (TABLE.rename(columns={"Freq": name}) for name in ("number_of_people", "size"))
    for table in (*renamed, *tmp_path.iterdir()):
        with pytest.raises(InputError, match="--count"):
            sizes(table)
    assert sizes(TABLE, count=1) == [2, 2]


@pytest.mark.slow
def test_people_with_a_column_named_like_a_count_are_people():
    assert sizes(pd.concat([TABLE, TABLE])) == [4, 4]
    assert sizes(TABLE.assign(person=list("abcd"))) == [2, 2]
    random = np.random.default_rng(0)
    for rows in (12, 40, 400):
        columns = {"g": 2, "d": 2, "branch": 9, "children": 4, "age": 60}
        people = pd.DataFrame({name: random.integers(0, n, rows) for name, n in columns.items()})
        assert sum(sizes(people)) == rows


@pytest.mark.parametrize("name", ["0", "Anzahl"])
def test_a_count_is_known_by_the_shape_of_its_table(name):
    table = TABLE.assign(share=[0.15, 0.85, 0.3, 0.7]).rename(columns={"Freq": name})
    with pytest.raises(InputError, match=f"--count {name}"):
        sizes(table)


def with_rows(table, *rows):
    return pd.concat([table, pd.DataFrame(rows, columns=table.columns)], ignore_index=True)


BRANCHES = pd.concat([TABLE.assign(branch=name) for name in ("north", "south")])
TOTALS = {
    "grand": (with_rows(TABLE, ("Grand Total", None, 500)), [200, 300]),
    "per group": (with_rows(TABLE, ("f", "Total", 200), ("m", "Total", 300)), [200, 300]),
    "margins": (with_rows(TABLE, ("All", 1, 120), ("All", 0, 380)), [200, 300]),
    "rollup": (with_rows(TABLE, ("f", None, 200), ("m", None, 300), (None, None, 500)), [200, 300]),
    "subtotal": (with_rows(TABLE[:2], ("f Total", None, 200), *TABLE[2:].to_numpy()), [200, 300]),
    "unread column": (
        pd.concat([BRANCHES, TABLE.assign(Freq=2 * TABLE.Freq, branch="Total")]),
        [400, 600],
    ),
    "a group": (with_rows(TABLE, ("All other", 1, 7), ("All other", 0, 9)), [16, 200, 300]),
}


@pytest.mark.slow
@pytest.mark.parametrize(("table", "expected"), TOTALS.values(), ids=list(TOTALS))
def test_totals_are_nobody(table, expected):
    assert sorted(sizes(table, count="Freq")) == expected


REFUSED = {
    "not the sum": with_rows(TABLE[::2], ("f", "Total", 200), ("m", "Total", 300)),
    "is a total": with_rows(TABLE, ("Total applicants", 1, 999)),
    "pivot": TABLE.assign(g=["f", None, "m", None]),
    "suppressed": with_rows(TABLE, ("x", 1, "<10")),
    "a number of people": pd.DataFrame({"g": ["f", "m"], "d": [30, 90], "Freq": [200, 300]}),
}


@pytest.mark.parametrize(("cause", "table"), REFUSED.items(), ids=list(REFUSED))
def test_a_summary_that_would_be_misread_is_refused(cause, table):
    with pytest.raises(InputError, match=cause):
        sizes(table, count="Freq")


def test_totals_below_amounts_are_nobody():
    rows = [(g, "", 10 + n) for g in "ab" for n in range(6)]
    rows[6:6] = [("a", "Subtotal", 75)]
    rows += [("b", "Subtotal", 75), (None, "", 150), ("Average", "", 12.5)]
    table = pd.DataFrame(rows, columns=["g", "note", "x"])
    groups = monitor.audit(table, amount="x=high", attributes=["g"]).groups
    assert groups[["predictions", "mean_amount"]].to_numpy().tolist() == [[6, 12.5]] * 2


def test_the_limit_on_rejections_counts_decisions():
    assert sizes(with_rows(TABLE, ("f", "N/A", 2)), count="Freq") == [200, 300]
    with pytest.raises(InputError, match="6,000 of 56,000"):
        sizes(with_rows(pd.concat([TABLE] * 100), ("f", "N/A", 6000)), count="Freq")


def test_people_with_a_fine_score_are_people():
    table = pd.DataFrame(
        {"g": list("ab") * 50, "s": np.arange(100) / 100, "age": [30, 40, 50, 60] * 25}
    )
    assert monitor.audit(table, decision="s>0.5", attributes=["g"]).groups.predictions.sum() == 100


def test_groups_printed_once_above_their_people_are_refused():
    with pytest.raises(InputError, match="pivot"):
        sizes(pd.DataFrame({"g": ["f", *[None] * 9, "m", *[None] * 9], "d": [0, 1] * 10}))


def test_a_wide_table_is_refused_whatever_its_columns_are_called():
    rows = [(f"job {n}", g, 20 + n, n % 4) for n in range(9) for g in "fm"]
    table = pd.DataFrame(rows, columns=["job", "g", "pool", "hired"])
    with pytest.raises(InputError, match="a number of people"):
        monitor.audit(table, decision="hired>0", attributes=["g"])
