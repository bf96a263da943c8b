"""A table of counts is read by its count, or refused."""

import json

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


def test_people_with_a_column_named_like_a_count_are_people():
    assert sizes(pd.concat([TABLE, TABLE])) == [4, 4]
    assert sizes(TABLE.assign(person=list("abcd"))) == [2, 2]
    assert sizes(TABLE.rename(columns={"Freq": "late_payment_count"})) == [2, 2]
