"""Applicants with weights, amounts and probable groups, and audits of them."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd

from monitor.config.load import parse_config
from monitor.offline.audit import audit_report
from monitor.offline.dataset import Dataset

START = datetime(2025, 3, 1, tzinfo=UTC)
DECIDES = {"decision": {"field": "ok", "favourable": True}}
PRICE = {"amount": {"field": "amount", "favourable": "low"}}
NEED = {"amount": {"field": "amount", "favourable": "high"}}
REPAID = {"result": {"field": "repaid", "favourable": True}}
ACTUAL = {"amount": "actual"}
PROBABLE = {"probabilities": {"a": "pa", "b": "pb"}}


def applicants(size=3000, *, seed=0, days=1):
    """Fair in every way. `g` is the true group, and `pa` and `pb` are calibrated for it."""
    random = np.random.default_rng(seed)
    pb = random.beta(0.2, 0.4, size).round(4)
    amount, chance = random.lognormal(5, 0.8, size).round(2), random.beta(4, 3, size).round(4)
    return pd.DataFrame(
        {
            "id": np.arange(size),
            "at": START + pd.to_timedelta(np.arange(size) * days * 86400 // size, "s"),
            "g": np.where(random.random(size) < pb, "b", "a"),
            "pa": (1 - pb).round(4),
            "pb": pb,
            "sex": random.choice(["f", "m"], size),
            "product": random.choice(["auto", "card"], size),
            "w": random.choice([0.5, 1, 4], size),
            "ok": random.random(size) < chance,
            "chance": chance,
            "repaid": random.random(size) < chance,
            "amount": amount,
            "actual": (amount * random.gamma(4, 1 / 4, size)).round(2),
        }
    )


def dataset(frame, predictions, **settings):
    model = {"predictions": predictions, "attributes": {"g": "g"}, **settings}
    return Dataset(parse_config({"models": {"m": model}}), "m", frame)


def audited(frame, predictions, **settings):
    return audit_report(dataset(frame, predictions, **settings), None).models[0]


def gap(model, group, metric="disparate_impact", segment=None):
    wanted = (group, metric, segment)
    [row] = (r for r in model.all_disparities if (r.group, r.metric, r.segment) == wanted)
    return row


def rates(model, group):
    return next(row.rates for row in model.groups if row.group == group)
