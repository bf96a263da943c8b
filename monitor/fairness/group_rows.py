"""Each group's own counts, rates and means, as public rows."""

from collections import deque
from collections.abc import Sequence
from dataclasses import fields
from typing import TypeVar

import numpy as np

from monitor.counts import Floats, Ints
from monitor.fairness.eligibility import EvaluationContext
from monitor.fairness.findings import numbers
from monitor.fairness.means import group_means
from monitor.fairness.probable import group_rates
from monitor.metrics import ALL, DUE, FN, FP, KNOWN, MEANS, PUBLISHED_RATES, TN, TP, Cases, Rate
from monitor.report import DisparityRow, GroupRow

Row = TypeVar("Row", GroupRow, DisparityRow)
COUNTED = (ALL, Cases("favourable"), DUE, KNOWN, TP, FP, FN, TN)
"""The counts of a `GroupRow`, in its order."""


def from_columns(kind: type[Row], *columns: Sequence[object]) -> list[Row]:
    """What `map(kind, *columns)` gives. A frozen row's own `__init__` takes four times as long."""
    rows = [object.__new__(kind) for _ in columns[0]]
    for field, column in zip(fields(kind), columns, strict=True):
        deque(map(vars(kind)[field.name].__set__, rows, column), maxlen=0)
    return rows


def group_rows(name: str, context: EvaluationContext, places: np.ndarray) -> list[GroupRow]:
    """`places` is [row, 5]: each one's version, window, attribute, group and segment."""
    rates = [*PUBLISHED_RATES.values(), *filter(context.model.has, MEANS.values())]
    names = [rate.name for rate in rates]
    counts = _side_by_side([[_count(context, a, c) for c in COUNTED] for a in context.matrices])
    values = _side_by_side([[_rate(context, a, rate) for rate in rates] for a in context.matrices])
    *where, segments = places.T.tolist()
    by_name = [dict(zip(names, each, strict=True)) for each in numbers(values).tolist()]
    return from_columns(
        GroupRow, [name] * len(places), *where, *counts.T.tolist(), by_name, segments
    )


def _side_by_side(attributes: list[list[np.ndarray]]) -> np.ndarray:
    """[row, column]"""
    parts = [np.stack(columns, -1) for columns in attributes]
    return np.concatenate(parts, axis=3).reshape(-1, len(attributes[0]))


def _count(context: EvaluationContext, attribute: str, cases: Cases) -> Ints:
    """Zero where an amount stands in for the decision or result that it asks about."""
    model, count = context.model, context.matrices[attribute].count(cases)
    sided = model.predictions.decides and (model.result or not cases.outcome)
    return count if sided or not cases.decision else 0 * count


def _rate(context: EvaluationContext, attribute: str, rate: Rate) -> Floats:
    """NaN where undefined."""
    model, matrix = context.model, context.matrices[attribute]
    values = np.full(matrix.count(ALL).shape, np.nan)
    if not model.has(rate) or (rate.amount and model.is_probable(attribute)):
        return values
    if rate.amount:
        return group_means(model, matrix, rate)
    weighted = "weight" in matrix.counts.measures
    hits, trials = (
        matrix.total("weight", cases) if weighted else matrix.count(cases)
        for cases in (rate.hits, rate.trials)
    )
    np.divide(hits, trials, out=values, where=trials > 0)
    if model.is_probable(attribute):
        values = np.where(matrix.named, group_rates(matrix, rate), values)
    return np.where(context.selective(attribute, rate), np.nan, values)
