"""What `monitor.audit` takes from Python."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import monitor

COLUMNS = {
    "g": ["a"] * 100 + ["b"] * 100,
    "d": [int(n < 20) for n in range(100)] + [int(n < 60) for n in range(100)],
    "t": [date(2026, 3, 1), date(2026, 3, 2)] * 100,
}
PREDICTIONS = {"time": "t", "decision": {"field": "d", "favourable": [1]}}
CONFIG = {"models": {"m": {"predictions": PREDICTIONS, "attributes": {"g": "g"}}}}


def saved(folder):
    pd.DataFrame(COLUMNS).to_csv(folder / "a.csv")
    return folder / "a.csv"


GIVEN = {
    "Arrow": lambda _: pa.table(COLUMNS),
    "Arrow reader": lambda _: pa.table(COLUMNS).to_reader(30),
    "Polars": lambda _: pl.DataFrame(COLUMNS),
    "Polars categories": lambda _: pl.DataFrame(COLUMNS).cast({"g": pl.Categorical}),
    "path": saved,
    "path as text": lambda folder: str(saved(folder)),
}


@pytest.mark.parametrize("given", GIVEN.values(), ids=list(GIVEN))
def test_every_kind_of_table_gives_the_counts_and_the_verdict(given, tmp_path):
    result = monitor.audit(given(tmp_path), CONFIG)
    assert result.groups.set_index("group")["favourable"].to_dict() == {"a": 20, "b": 60}
    assert result.status == "breach"


@pytest.mark.parametrize(
    "since",
    [
        "2026-03-02",
        "2026-03-02T02:00+02:00",
        date(2026, 3, 2),
        pd.Timestamp("2026-03-02"),
        np.datetime64("2026-03-02"),
    ],
    ids=repr,
)
def test_a_period_starts_at_any_kind_of_date(since):
    assert monitor.audit(pa.table(COLUMNS), CONFIG, since=since).groups["predictions"].sum() == 100


def test_what_is_no_table_or_no_date_is_named():
    with pytest.raises(monitor.FairmonError, match="`predictions` is a LazyFrame"):
        monitor.audit(pl.LazyFrame(COLUMNS), CONFIG)
    with pytest.raises(monitor.FairmonError, match="`predictions` is a Series"):
        monitor.audit(pl.Series(COLUMNS["g"]), CONFIG)
    with pytest.raises(monitor.FairmonError, match="`until` is '03/04/2026'"):
        monitor.audit(pa.table(COLUMNS), CONFIG, until="03/04/2026")
