"""A replay's counts at each time, against a plain reading of the events known by then."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from monitor.config.load import parse_config
from monitor.counts import NO_OUTCOME
from monitor.ledger import breakdowns
from monitor.ledger.database import to_minute
from monitor.ledger.schema import scratch_tables
from monitor.offline.dataset import Dataset
from monitor.offline.ingest import Ingest
from monitor.pipeline import Timeline

START = datetime(2025, 3, 1, tzinfo=UTC)
DELAY, WINDOWS = 20, (5, 60)
MODEL = {
    "predictions": {
        "id": "id",
        "time": "at",
        "subject": "person",
        "decision": {"field": "refused", "favourable": [0], "unfavourable": [1]},
    },
    "outcomes": {
        "id": "id",
        "time": "at",
        "delay": f"{DELAY}m",
        "result": {"field": "failed", "favourable": [0], "unfavourable": [1]},
    },
    "attributes": {"sex": "sex"},
    "windows": [f"{length}m" for length in WINDOWS],
    "min_group_size": 1,
}


def events(random, **choices):
    """300 events of 150 ids in 200 minutes: many are corrected, and outcomes come at any time."""
    seconds = np.sort(random.choice(12_000, 300, replace=False))
    drawn = {name: random.choice(values, 300) for name, values in choices.items()}
    at = [START + timedelta(seconds=second) for second in seconds.tolist()]
    ids = random.integers(150, size=300)
    return pd.DataFrame({"id": ids, "at": at, "minute": to_minute(START) + seconds // 60, **drawn})


def latest_by(minute, frame):
    return {event.id: event for event in frame if event.minute <= minute}


@pytest.mark.slow
def test_each_time_has_the_latest_events_known_by_then(monkeypatch):
    monkeypatch.setattr(breakdowns, "MAX_ROWS_AT_ONCE", 50)
    random = np.random.default_rng(0)
    made = events(random, sex=["f", "m"], refused=[0, 1], person=range(20))
    known = events(random, failed=[0, 1])
    dataset = Dataset(parse_config({"models": {"loans": MODEL}}), "loans", made, known)
    with scratch_tables(dataset.model) as tables:
        Ingest(dataset, tables).keep_all()
        timeline = Timeline("loans", tables)
    made, known = ([*frame.itertuples()] for frame in (made, known))
    final = latest_by(np.inf, made).values()
    for times in np.split(to_minute(START) + np.arange(0, 300, 3), [30, 31]):
        counts = timeline.count(times).attributes["sex"]
        for time, minute in enumerate(times.tolist()):
            predictions, outcomes = latest_by(minute, made), latest_by(minute, known)
            for window, length in enumerate(WINDOWS):
                recent, matured = np.zeros((2, 2), int), np.zeros((2, 2, 4), int)
                for event in predictions.values():
                    cell = "fm".index(event.sex), event.refused
                    result = outcomes[event.id].failed if event.id in outcomes else NO_OUTCOME
                    recent[cell] += minute - event.minute < length
                    matured[*cell, result] += 0 <= minute - event.minute - DELAY < length
                assert (counts.recent[time, 0, window] == recent).all()
                assert (counts.matured[time, 0, window] == matured).all()
                # Pairs are those of each id's final prediction.
                women = Counter(
                    e.person for e in final if e.sex == "f" and 0 <= minute - e.minute < length
                )
                pairs = sum(times_seen * (times_seen - 1) for times_seen in women.values())
                effect = 1 + pairs / max(recent[0].sum(), 1)
                assert counts.recent_design_effect[time, 0, window, 0] == effect
