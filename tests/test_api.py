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


@pytest.mark.slow
@pytest.mark.parametrize("given", GIVEN.values(), ids=list(GIVEN))
def test_every_kind_of_table_gives_the_counts_and_the_verdict(given, tmp_path):
    result = monitor.audit(given(tmp_path), CONFIG)
    assert result.groups.set_index("group")["favourable"].to_dict() == {"a": 20, "b": 60}
    assert result.status == "breach"


@pytest.mark.slow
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


def test_a_first_look_at_a_frame_needs_no_config():
    result = monitor.audit(pd.DataFrame(COLUMNS), decision="d=1", attributes="g")
    row = result.disparities.query("group == 'a' and metric == 'disparate_impact'")
    assert (result.status, row["value"].item()) == ("breach", pytest.approx(1 / 3))
    assert "Fairness audit of model" in result.to_html()


def test_a_notebook_shows_the_page_in_a_frame_that_names_cannot_leave():
    frame = pd.DataFrame(COLUMNS).replace({"a": '"><script>'})
    shown = monitor.audit(frame, CONFIG)._repr_html_()
    assert shown.startswith("<iframe sandbox")
    assert (shown.count("<"), shown.count('"')) == (2, 4)


def test_a_replay_lists_its_incidents():
    result = monitor.replay(pd.concat([pd.DataFrame(COLUMNS)] * 10), CONFIG, step="1h")
    assert result.status == "critical"
    assert result.incidents.query("metric == 'disparate_impact'")["groups"].item() == ["a"]
    assert "Replay of m" in result.to_html()


@pytest.mark.slow
def test_explain_and_whatif_give_frames():
    frame = pd.DataFrame(COLUMNS).assign(
        s=lambda rows: rows.d + np.arange(200) % 50 / 100, k=["x", "y"] * 100
    )
    explained = monitor.explain(frame, decision="d=1", attributes=["g"], features="s", by="k")
    assert explained.status == "breach"
    assert explained.gaps["gap.value"].item() == pytest.approx(-0.4)
    assert explained.conditional["adjusted_ratio.value"].item() == pytest.approx(1 / 3)
    remedies = monitor.whatif(frame, decision="s>=1", attributes="g")
    assert remedies.current["disparities.disparate_impact"].item() == pytest.approx(1 / 3)
    assert "what a remedy would cost" in remedies.to_html()


def test_a_wrong_argument_is_named():
    with pytest.raises(monitor.FairmonError, match="`by` is 'year'"):
        monitor.history(CONFIG, by="year")
    with pytest.raises(monitor.FairmonError, match="'outcomez'"):
        monitor.audit(pd.DataFrame(COLUMNS), CONFIG, outcomez="x")


@pytest.mark.parametrize(
    "named", ["decisions fail disparate impact", "which the audit finds past a limit"]
)
def test_whatif_does_not_pass_what_the_audit_fails(named):
    cells = [("x", "a", 400, 250), ("x", "b", 100, 95), ("y", "a", 100, 10), ("y", "b", 400, 170)]
    frame = pd.DataFrame(
        {"product": product, "g": g, "s": (n < hits) + n / 1000, "apr": (g == "a") * 9 + 5 + n % 3}
        for product, g, size, hits in cells
        for n in range(size)
    )
    predictions = {"score": {"field": "s", "favourable": "high", "cutoff": 1}}
    model = {"predictions": predictions, "attributes": {"g": "g"}}
    if "audit" in named:
        predictions["amount"] = {"field": "apr", "favourable": "low"}
    else:
        model["segments"] = {"product": "product"}
    page = monitor.whatif(frame, {"models": {"m": model}}).to_html()
    assert "the recorded decisions meet the checks" not in page
    assert named in page


@pytest.mark.parametrize(
    "asked",
    [{"attributes": ["sex*age"]}, {"attributes": ["sex"], "intersections": [["sex", "age"]]}],
)
def test_an_intersection_without_a_config_is_pointed_to_the_setting(asked):
    frame = pd.DataFrame({"ok": [1, 0], "sex": ["f", "m"], "age": ["young", "old"]})
    with pytest.raises(
        monitor.FairmonError, match=r"`intersections` in a config|give it in the config"
    ):
        monitor.audit(frame, decision="ok=1", **asked)


@pytest.mark.slow
def test_an_audit_that_fails_without_a_finding_says_why():
    few = pd.DataFrame({"g": ["a", "b"] * 10, "d": [0, 0, 1, 1] * 5})
    result = monitor.audit(few, decision="d=1", attributes="g", fail_on="breach")
    assert (result.status, result.failed) == ("unknown", True)
    assert result.notes[0].startswith("No check could be judged")
