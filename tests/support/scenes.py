"""Decisions `d` about groups `g`, in products `p` and at times `t`, and a config for them."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd

START = datetime(2026, 1, 1, tzinfo=UTC)


def people(group, hits, size, **more):
    return pd.DataFrame({"g": group, "d": (np.arange(size) < hits).astype(int), **more})


def stream(days, per_day, chance):
    """`chance` is of a favourable decision, by day, group and product."""
    random, size = np.random.default_rng(0), days * per_day
    day = np.sort(random.uniform(0, days, size))
    group, product = random.choice([*"aaabb"], size), random.choice([*"xxyyz"], size)
    decided = random.random(size) < chance(day, group, product)
    times = START + pd.to_timedelta((day * 86400).astype(int), "s")
    return pd.DataFrame({"t": times, "g": group, "p": product, "d": decided.astype(int)})


def events_of(frame):
    return frame.assign(id=frame.index, t=frame.t.map(datetime.isoformat)).to_dict("records")


def config_of(*, time=True, live=False, subject=None, version=None, **settings):
    predictions = {"decision": {"field": "d", "favourable": [1]}, "time": "t" if time else None}
    predictions |= {"subject": subject, "version": version}
    predictions |= {"topic": "decisions", "id": "id"} if live else {}
    return {"models": {"m": {"predictions": predictions, "attributes": {"g": "g"}, **settings}}}
