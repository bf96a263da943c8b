"""Every sum in `Counts`, against pandas on the events that stand."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from monitor.config.model import Model
from monitor.counts import POOL, Slice
from monitor.errors import ConfigError
from monitor.events.decode import Decoder
from monitor.flink.support import unsupported
from monitor.ledger.database import to_minute
from monitor.ledger.join import append
from monitor.ledger.rollups import grouping_sets
from monitor.ledger.schema import scratch_tables
from monitor.ledger.timeline import sums_over_time
from monitor.ledger.windows import Periods, SlidingPeriod, Span, Windows
from monitor.pipeline import Pipeline
from tests.support.events import NOW, records
from tests.support.ledger import ago

pytestmark = pytest.mark.slow

DECIDES = {"decision": {"field": "ok", "favourable": True}}
REPAID = {"result": {"field": "repaid", "favourable": True}}
AMOUNTS = {
    "count": "rows",
    "amount": {"field": "limit", "favourable": "high", "cap": 5000},
    "score": {"field": "chance", "favourable": "high", "probability": True},
}
WIDE = {
    "attributes": {"sex": "sex", "age": "age", "race": {"probabilities": {"b": "pb", "a": "zz"}}},
    "intersections": [["race", "sex"]],
    "segments": {"product": "product", "band": {"field": "chance", "bins": [0.5]}},
}
WINDOWS = [50, 200, 3 * 1440]
DELAY = 30


def model_of(predictions=(), outcomes=REPAID, **settings):
    stream = {"id": "id", "time": "at"}
    return Model.model_validate(
        {
            "predictions": stream | {"version": "v"} | dict(predictions),
            "outcomes": stream | {"delay": f"{DELAY}m"} | outcomes,
            "attributes": {"sex": "sex"},
            "windows": [f"{length}m" for length in WINDOWS],
            "min_group_size": 1,
        }
        | settings
    )


MODELS = {
    "amounts": model_of(DECIDES | AMOUNTS, REPAID | {"amount": "cost"}, **WIDE),
    "weights": model_of(
        DECIDES | {"weight": "w", "count": "rows"}, segments={"product": "product"}
    ),
}


def history():
    """Predictions and outcomes, a third of them corrected later, and the rows that stand."""
    rng, n = np.random.default_rng(0), 300
    age = np.where(rng.random(n) < 0.5, rng.integers(8, 300, n), rng.integers(8, 6000, n))

    def drawn(earlier):
        pb = rng.random(n).round(2)
        predictions = {
            **{key: rng.choice([f"{key}1", f"{key}2"], n) for key in ("sex", "age", "product")},
            "v": np.where(np.arange(n) % 3, "v1", "v2"),
            "ok": rng.random(n) < 0.6,
            "rows": rng.integers(0, 5, n),
            "w": rng.random(n) * 9,
            "limit": np.where(rng.random(n) < 0.2, np.nan, rng.lognormal(7, 1.5, n)),
            "chance": rng.random(n),
            "pb": pb,
            "zz": 1 - pb,
        }
        cost = np.where(rng.random(n) < 0.3, 0, rng.lognormal(7, 2, n) * (1e4 if earlier else 1))
        outcomes = {"repaid": rng.random(n) < 0.7, "cost": cost}
        return [
            pd.DataFrame(columns).assign(
                id=range(n), at=[ago(minutes=int(each) + earlier - after) for each in age]
            )
            for columns, after in ((predictions, 0), (outcomes, 5))
        ]

    (wrong, mistaken), (predictions, outcomes) = drawn(2), drawn(0)
    outcomes = outcomes[:240]
    standing = predictions.merge(outcomes.drop(columns="at"), "left", "id").assign(minutes=age)
    streams = {
        "predictions": pd.concat([predictions, wrong[::3]]),
        "outcomes": pd.concat([outcomes, mistaken[:240:3]]),
    }
    shuffled = {k: v.sample(frac=1, random_state=0).to_dict("records") for k, v in streams.items()}
    return shuffled, standing


EVENTS, STANDING = history()


def contributions(rows):
    predicted, actual = rows.limit.clip(upper=5000), rows.cost
    values = {
        "weight": rows.w,
        "chance": rows.chance,
        "predicted": predicted,
        "actual": actual,
        "error": (actual - predicted).abs(),
        "paired_predicted": predicted.where(actual.notna()),
        "paired_actual": actual.where(predicted.notna()),
    }
    sums = {"n": 1, "paired_product": actual * predicted, "actual_nonzero": actual > 0}
    for name, value in values.items():
        sums |= {name: value, f"{name}_squared": value**2, f"{name}_n": value.notna()}
    return {name: (rows.rows * value).fillna(0) for name, value in sums.items()}


def assert_right(counts, model):
    rows = STANDING.assign(race="(probable)", **{"race*sex": "(probable)*" + STANDING.sex})
    slices = [
        [Slice(version) for version in rows.v],
        [Slice(segment="product", value=value) for value in rows["product"]],
        [Slice(segment="band", value="<0.5" if low else ">=0.5") for low in rows.chance < 0.5],
    ][: 1 + len(model.segments)]
    result = np.select([rows.repaid.isna(), rows.repaid.eq(True)], [2, 0], 1)
    added, chances = contributions(rows), [rows.pb, rows.zz]

    def expected(of, group, values, enters):
        sums = np.zeros(of.matured.shape[1:])
        for window, length in enumerate(WINDOWS):
            inside = (rows.minutes >= enters) & (rows.minutes < enters + length)
            for of_rows in ([POOL] * len(rows), *slices):
                place = [counts.slices.index(part) for part in of_rows], group
                np.add.at(sums[:, window], (*place, 1 - rows.ok, result), values * inside)
        return sums

    for attribute, of in counts.attributes.items():
        place = [of.groups.index(each) for each in rows[attribute]]
        found = [(of.recent, of.matured, added["n"], True)]
        for name, each in of.measures.items():
            is_early = name.startswith(("weight", "chance", "predicted"))
            found.append((each.recent, each.matured, added[name], is_early))
        assert of.probable_groups == (("b", "a") if "race" in attribute else ())
        for g, h in np.ndindex(2, 2) if of.probable_groups else ():
            sums = of.products.recent[..., g, h], of.products.matured[..., g, h]
            found.append((*sums, rows.rows * chances[g] * chances[h], True))
        for recent, matured, values, is_early in found:
            right = expected(of, place, values * is_early, 0).sum(axis=-1)
            np.testing.assert_allclose(recent[-1], right, rtol=1e-7, atol=1e-7)
            right = expected(of, place, values, DELAY)
            np.testing.assert_allclose(matured[-1], right, rtol=1e-7, atol=1e-7)
            assert not matured[-1][right == 0].any(), "What was corrected leaves no trace."


def feed(books):
    for part in range(3):
        books.feed(**{stream: events[part::3] for stream, events in EVENTS.items()})
        books.open()


@pytest.mark.parametrize(("name", "sums"), [("amounts", 18), ("weights", 2)])
def test_the_ledger_has_every_sum_after_corrections_crashes_and_tidying(books_for, name, sums):
    books = books_for(MODELS[name])
    feed(books)
    assert len(books.counts().attributes["sex"].measures) == sums
    assert_right(books.pipeline().tally(NOW), books.model)
    books.ledger.tidy(NOW)
    assert_right(books.pipeline().tally(NOW), books.model)


@pytest.mark.parametrize("name", MODELS)
def test_a_replay_has_every_sum(name):
    with scratch_tables(model := MODELS[name]) as tables:
        for stream, events in EVENTS.items():
            append(tables, stream, Decoder(model, stream).decode(records(events), NOW).table)
        periods = Periods.sliding(model)
        windows = Windows(model, sums_over_time(tables, periods), periods, ())
        counts = windows.tally(to_minute(NOW) + np.arange(-6000, 1, 500))
    assert_right(counts.at(12), model)


def test_a_new_cap_segment_band_and_intersection_apply_to_all_history(books_for):
    uncapped = AMOUNTS | {"amount": {"field": "limit", "favourable": "high"}}
    segments = WIDE["segments"] | {"band": {"field": "chance", "bins": [0.9]}}
    before = {"attributes": WIDE["attributes"], "segments": segments}
    books = books_for(model_of(DECIDES | uncapped, REPAID | {"amount": "cost"}, **before))
    feed(books)
    books.open(MODELS["amounts"])
    assert_right(books.pipeline().tally(NOW), books.model)
    with pytest.raises(ConfigError, match=r"predictions\.count: It was removed"):
        books.open(model_of(DECIDES, **WIDE))


def test_baselines_cut_hours_and_days_at_the_minute(books_for):
    books = books_for(model_of(DECIDES, **WIDE))
    assert len(grouping_sets(books.model)) == 4
    feed(books)
    minute, kept = to_minute(NOW), WINDOWS[-1] + DELAY + 1440 - 1007
    baselines = (SlidingPeriod(100, 2000), Span(minute - 2999, minute - 76), SlidingPeriod(0, kept))
    periods = replace(Periods.sliding(books.model), baselines=baselines)
    found = Pipeline("loans", books.tables, periods).count(NOW).attributes["age"].baselines
    ages = [(100, 2000), (77, 3000), (0, kept)]
    right = [STANDING.minutes.between(*each, "left").sum() for each in ages]
    assert found[0, 0].sum(axis=(1, 2, 3)).tolist() == right
    assert right[-1] < len(STANDING)


def test_amounts_stand_in_for_the_decision_and_the_result(books_for):
    books = books_for(model_of({"amount": AMOUNTS["amount"]}, {"amount": "cost"}))
    event = {"at": ago(minutes=40), "sex": "f"}
    books.feed(
        predictions=[event | {"id": n, "limit": x} for n, x in enumerate([10, 20, None])],
        outcomes=[event | {"id": n, "cost": x} for n, x in enumerate([14, "NA"])],
    )
    books.open()
    of = books.counts().attributes["sex"]
    assert of.matured[0, 0, 0, 0].tolist() == [[1, 0, 1, 0], [0, 0, 0, 0]]
    assert [of.measures[m].matured[0, 0, 0].sum() for m in ("predicted", "error")] == [30, 4]
    assert books.state("predictions").rejected == {"missing_amount": 1}


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("amounts", {"rows": -1}, "invalid_count"),
        ("amounts", {"rows": 1.5}, "invalid_count"),
        ("amounts", {"rows": None}, "missing_count"),
        ("amounts", {"limit": "lots"}, "invalid_amount"),
        ("amounts", {"limit": 1e300}, "invalid_amount"),
        ("amounts", {"limit": [1]}, "invalid_amount"),
        ("amounts", {"limit": -5}, None),
        ("amounts", {"limit": "-"}, "invalid_amount"),
        ("amounts", {"pb": 80, "zz": 20}, None),
        ("amounts", {"chance": 73}, "invalid_score"),
        ("amounts", {"pb": 0.5, "zz": 0.4}, "invalid_probabilities"),
        ("amounts", {"pb": -0.5, "zz": 1.5}, "invalid_probabilities"),
        ("amounts", {"pb": 1, "zz": None}, "invalid_probabilities"),
        ("amounts", {"pb": None, "zz": None}, None),
        ("amounts", {"pb": 0.5, "zz": 0.49}, None),
        ("weights", {"w": "heavy"}, "invalid_weight"),
        ("weights", {"w": -2}, "invalid_weight"),
    ],
)
def test_a_bad_number_costs_only_the_measures_that_need_it(name, change, reason):
    good = EVENTS["predictions"][0]
    batch = Decoder(MODELS[name], "predictions").decode(records([good, good | change, good]), NOW)
    is_needed = bool(change.keys() & {"rows", "w"})
    assert list(batch.rejected if is_needed else batch.unusable) == [reason] * bool(reason)
    assert sum(batch.table["listed"].to_pylist()) == (2 if is_needed else 3)
    assert len(batch.table) == (2 if "rows" in change else 3)


def test_flink_refuses_each_by_name():
    assert {key for model in MODELS.values() for key, _ in unsupported(model)} == {
        *(f"predictions.{key}" for key in ("count", "weight", "amount", "score.probability")),
        *("outcomes.amount", "segments", "attributes.race.probabilities"),
    }


def test_expiry_takes_a_day_out_of_the_hours_and_days_too(books_for):
    books = books_for(model_of(DECIDES, **WIDE))
    feed(books)
    later = NOW + timedelta(days=2)
    books.feed(later, predictions=[EVENTS["predictions"][0] | {"id": -1, "at": later.isoformat()}])
    books.ledger.tidy(later)
    totals = {
        books.ledger.db.value(f"SELECT sum(n) FROM {books.tables[table]}")
        for table in ("counts", "hours", "days")
    }
    assert totals == {4 * books.stored("predictions")}
    assert 1 < books.stored("predictions") < len(STANDING)
