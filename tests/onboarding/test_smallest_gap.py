"""What `check` says could page, held against replays of such traffic."""

import re

import numpy as np
import pandas as pd
import pytest

import monitor
from tests.pipeline.commands import output
from tests.support.agent import write_config

pytestmark = pytest.mark.slow

START = pd.Timestamp("2025-01-01", tz="UTC")
DECISION = {"decision": {"field": "ok", "favourable": [1]}}
AMOUNT = {"amount": {"field": "limit", "favourable": "high"}}


def traffic(per_day, days, ratio=1, from_day=0, seed=1):
    """Of three groups, 60% are approved. From a day on, group b gets `ratio` of that."""
    random, size = np.random.default_rng(seed), per_day * days
    day, group = np.arange(size) / per_day, random.choice([*"abc"], size, p=[0.6, 0.397, 0.003])
    chance = 0.6 * np.where((group == "b") & (day >= from_day), ratio, 1)
    return pd.DataFrame(
        {
            "id": np.arange(size),
            "time": START + pd.to_timedelta((day * 86400).round(), "s"),
            "g": group,
            "ok": (random.random(size) < chance).astype(int),
            "limit": random.normal(1000, 200, size).round(),
            "w": random.choice([1, 9], size),
            "pa": np.where(group == "a", 0.9, 0.1),
            "pb": np.where(group == "a", 0.1, 0.9),
        }
    )


def config(predictions=DECISION, **settings):
    model = {"predictions": {"id": "id", "time": "time", **predictions}, "attributes": {"g": "g"}}
    return {"models": {"loans": model | settings}}


@pytest.fixture
def said(tmp_path):
    def paging_section(frame, settings):
        frame.to_csv(tmp_path / "loans.csv", index=False)
        path = write_config(tmp_path / "fairmon.yaml", settings)
        printed = output("check", tmp_path / "loans.csv", "-c", path)
        return " ".join(printed.partition("loans: paging")[2].split())

    return paging_section


def ratio_in(sentence):
    imagined = r'as large as "b", .*? is ([\d.]+)% of the favourable rate of the best-treated'
    return float(re.search(imagined, sentence)[1]) / 100


def days_to_page(ratio, seed):
    frame = traffic(200, 65, ratio, from_day=30, seed=seed)
    incidents = monitor.replay(frame, config(), step="6h").incidents
    pages = incidents.query("severity == 'critical'").opened_at if len(incidents) else []
    return (pd.Timestamp(min(pages)) - START) / pd.Timedelta(days=1) - 30 if len(pages) else np.inf


def test_a_replay_pages_about_when_check_says(said):
    sentence = said(traffic(200, 90), config())
    assert 'Too small ever to page: "c".' in sentence
    ratio = ratio_in(sentence)
    days = float(re.search(rf"At {2 * ratio - 1:.0%}, .*? after about (\d+)d", sentence)[1])
    replayed = np.median([days_to_page(2 * ratio - 1, seed) for seed in range(3)])
    assert days / 2 <= replayed <= 1.5 * days
    assert days_to_page(ratio + 0.06, seed=0) == np.inf


@pytest.mark.parametrize("predictions", [DECISION, DECISION | {"subject": "id"}])
def test_a_slow_model_is_credited_with_its_long_windows(said, predictions):
    frame = traffic(12, 100)
    by_default, own = (said(frame, config(predictions, windows=given)) for given in (None, ["30d"]))
    assert re.search(r"best-treated group\. It would page after about 3\d\dd", by_default)
    assert ratio_in(own) < 0.6 < ratio_in(by_default)


@pytest.mark.parametrize(
    "weaker",
    [config(sample=0.2), config(repeats=5), config(DECISION | {"weight": "w"})],
    ids=["sample", "repeats", "weights"],
)
def test_less_evidence_needs_a_wider_gap(said, weaker):
    frame = traffic(1000, 4)
    assert ratio_in(said(frame, weaker)) < ratio_in(said(frame, config())) < 0.8


SETTINGS = {
    "batches": (
        config(DECISION | {"cadence": "1d"}),
        "At .*%, the page would come after one batch",
    ),
    "batches of new people": (config(DECISION | {"cadence": "1d"}, repeats=1), "after 5 batches"),
    "amounts": (
        config(AMOUNT),
        r'"b", .* is a mean amount of 9[0-3]\d\S*, against (99\d|1,00\d)\S* for',
    ),
    "no times": (config(DECISION | {"time": None}), "depends on the rate of traffic"),
    "short windows": (config(windows=["5m"]), "No gap could page"),
    "probable groups": (
        config(attributes={"g": {"probabilities": {"a": "pa", "b": "pb"}}}),
        "not estimated for probable groups",
    ),
    "only warnings": (
        config(checks=[{"metric": "disparate_impact", "min": 0.8, "severity": "warning"}]),
        "Only undecided_ratio can page",
    ),
    "several attributes": (
        config(attributes={"g": "g", "w": "w"}, intersections=[["g", "w"]]),
        "g: For a group .* w: For a group ",
    ),
    "a legitimate segment": (
        config(segments={"w": {"field": "w", "legitimate": True}}),
        "g: For a group ",
    ),
    "subjects in batches": (config(DECISION | {"subject": "id", "cadence": "1d"}), "5 batches"),
    "a small reference": (
        config(attributes={"g": {"field": "g", "reference": "b"}}),
        'as large as "a", .* rate of "b"',
    ),
}


@pytest.mark.parametrize(("settings", "expected"), SETTINGS.values(), ids=list(SETTINGS))
def test_the_sentence_fits_the_model(said, settings, expected):
    assert re.search(expected, said(traffic(1000, 4), settings))
