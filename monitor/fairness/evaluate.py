"""From counts to a model's report: every rate and disparity, with its interval and status.

The table is [version, window, group, disparity], with the groups of all attributes side by side,
so that a small model pays for one bisection and not for one per attribute and rate.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.config.values import minutes
from monitor.counts import NEVER, Counts, Floats
from monitor.fairness.checks import rules_of
from monitor.fairness.comparison import NOBODY, REASONS, ROUNDING, Comparison
from monitor.fairness.confusion import ConfusionMatrix
from monitor.fairness.eligibility import EvaluationContext
from monitor.fairness.evidence import Proportion, mirror
from monitor.fairness.intervals import fixed_sample_upper, sequential_upper
from monitor.metrics import (
    ALL,
    FN,
    FP,
    KNOWN,
    METRICS,
    PUBLISHED_RATES,
    RATES,
    TN,
    TP,
    Cases,
    Scale,
)
from monitor.report import DisparityRow, GroupRow, ModelReport, Reason, Status

STATUSES: tuple[Status | None, ...] = (None, "ok", "unknown", "suspect", "breach")
"""From the best to the worst."""
UNCHECKED, OK, UNKNOWN, SUSPECT, BREACH = range(5)
Table = NDArray[np.void]
COLUMNS = np.dtype(
    [
        *((name, "f8") for name in ("value", "lower", "upper", "least", "most", "z")),
        *((name, "i8") for name in ("hits", "trials", "reference_hits", "reference_trials")),
        # Hits and trials as tested: the group's, and its reference's for each end of the interval.
        *((name, "f8", 2) for name in ("group", "for_lower", "for_upper")),
        ("reference", "i4"),
        *((name, "i1") for name in ("rate", "reason", "status")),
        ("is_reference", "?"),
    ]
)


def findings(context: EvaluationContext, metrics: Sequence[str]) -> Table:
    """`reference` is a position among the attribute's own groups, or `NOBODY`."""
    halves = [(metric, rate) for metric in metrics for rate in METRICS[metric].rates]
    edges = np.cumsum([0, *(len(tally.named) for tally in context.tallies.values())])
    counts = context.counts
    table = np.zeros((len(counts.versions), len(counts.windows), edges[-1], len(halves)), COLUMNS)
    for attribute, start, end in zip(context.tallies, edges, edges[1:], strict=False):
        for column, (metric, rate) in enumerate(halves):
            _fill(table[:, :, start:end, column], Comparison(context, attribute, metric, rate))
    scales = np.array([METRICS[metric].scale for metric, _ in halves])
    for scale in Scale:
        _add_intervals(table, scale, scales == scale, once=context.is_audit)
    _add_statuses(table)

    firsts = [halves.index((metric, METRICS[metric].rates[0])) for metric in metrics]
    for metric, first in zip(metrics, firsts, strict=True):
        if len(METRICS[metric].rates) == 2:
            _keep_worse(table[..., first], table[..., first + 1])
    table["status"][table["is_reference"]] = UNCHECKED
    return table[..., firsts]


def _fill(table: Table, comparison: Comparison) -> None:
    context = comparison.context
    for name in ("value", "reason", "reference", "hits", "trials"):
        table[name] = getattr(comparison, name)[0]
    table["reference_hits"] = comparison.reference_hits[0]
    table["reference_trials"] = comparison.reference_trials[0]
    table["rate"] = list(RATES).index(comparison.rate.name)
    table["least"], table["most"] = comparison.least, comparison.most
    table["status"] = np.where(comparison.checked, OK, UNCHECKED)
    # The only group that there is must show as unknown: without a status it would pass unseen.
    table["is_reference"] = comparison.is_reference[0] & (comparison.tally.named.sum() > 1)
    _put(table["group"], comparison.tested)
    _put(table["for_lower"], comparison.reference_tested)
    table["for_upper"] = table["for_lower"]
    if context.is_audit:
        return
    budget = minutes(context.model.false_page_every)
    table["z"] = comparison.critical_value(budget, len(context.lengths))[0]
    for rule in rules_of(comparison) if comparison.against == "best" else ():
        if rule.past.any():
            cells = np.nonzero(rule.past)
            strongest = rule.reference_at(cells, rule.weighed[1][cells])
            generous = table["for_upper" if rule.side == "below" else "for_lower"]
            generous[cells[1:]] = np.stack(strongest, axis=-1)


def _put(column: np.ndarray, sample: Proportion) -> None:
    column[..., 0], column[..., 1] = sample.hits[0], sample.trials[0]


def _add_intervals(table: Table, scale: Scale, columns: np.ndarray, *, once: bool) -> None:
    table["lower"][..., columns] = table["upper"][..., columns] = np.nan
    cells = columns & ~np.isnan(table["value"]) & ~table["is_reference"]
    if not cells.any():
        return
    group, value = table["group"][cells], table["value"][cells]
    low = Proportion(*np.concatenate([group, table["for_lower"][cells]]).T.copy())
    high = Proportion(*np.concatenate([table["for_upper"][cells], group]).T.copy())
    if once:
        ends = fixed_sample_upper(scale, low, high)
    else:
        ends = sequential_upper(scale, low, high, np.tile(table["z"][cells], 2))
    upper, swapped = np.split(ends, 2)
    table["lower"][cells] = np.minimum(mirror(scale, swapped), value)
    table["upper"][cells] = np.maximum(upper, value)


def _add_statuses(table: Table) -> None:
    # Read off the interval, so that the two can never contradict each other.
    least, most = table["least"] - ROUNDING, table["most"] + ROUNDING
    table["status"] = np.select(
        [
            table["status"] == UNCHECKED,
            table["reason"] != 0,
            (table["upper"] < least) | (table["lower"] > most),
            (table["value"] < least) | (table["value"] > most),
        ],
        [UNCHECKED, UNKNOWN, BREACH, SUSPECT],
        OK,
    )


def _keep_worse(first: Table, second: Table) -> None:
    """Leave in `first` the worse of a disparity's two rates."""

    def size(half: Table) -> np.ndarray:
        # An undefined half wins a tie, so that the other is never shown as the whole.
        own = np.where(half["is_reference"], -1, np.abs(half["value"]))
        return np.where(np.isnan(half["value"]), np.inf, own)

    worse = np.where(
        first["status"] == second["status"],
        size(second) > size(first),
        second["status"] > first["status"],
    )
    reference_of_both = first["is_reference"] & second["is_reference"]
    first[worse] = second[worse]
    first["is_reference"] = reference_of_both


def reference_names(table: Table, groups: Sequence[str], against: str) -> np.ndarray:
    """The references of one attribute's part of the table, by name."""
    names = np.array([*groups, None], dtype=object)
    names[NOBODY] = None if against == "best" else against
    chosen: np.ndarray = names[table["reference"]]
    return chosen


COUNTED = (ALL, Cases("favourable"), Cases(outcome="due"), KNOWN, TP, FP, FN, TN)


def measure(
    name: str, model: Model, counts: Counts, behind: frozenset[StreamName] = frozenset()
) -> ModelReport:
    """Rows come by version, window, attribute and group. `behind` is the streams catching up."""
    context = EvaluationContext(model, counts, behind)
    metrics = [
        metric.name
        for metric in METRICS.values()
        if metric.always and (model.outcomes or not metric.needs_outcomes)
    ]
    retired = zip(counts.versions, context.retired[0], strict=True)
    return ModelReport(
        name=name,
        settings=model,
        counts=counts,
        groups=tuple(_group_rows(name, context)),
        disparities=tuple(disparity_rows(name, context, metrics)),
        retired=frozenset(version for version, is_retired in retired if is_retired),
        covered=_covered(context),
    )


def disparity_rows(
    name: str, context: EvaluationContext, metrics: Sequence[str]
) -> Iterator[DisparityRow]:
    table = findings(context, metrics)
    if not table.size:
        return
    references, start = [], 0
    for attribute, counts in context.counts.attributes.items():
        part = table[:, :, start : (start := start + len(counts.groups))]
        references.append(reference_names(part, counts.groups, context.model.reference(attribute)))
    explained = (table["status"] == UNKNOWN) | np.isnan(table["value"])
    columns = (
        np.concatenate(references, axis=2),
        *(_numbers(table[end]) for end in ("value", "lower", "upper")),
        _named(STATUSES, table["status"]),
        _named(REASONS, table["reason"] * explained),
        _named(list(RATES), table["rate"]),
        *(table[count] for count in ("hits", "trials", "reference_hits", "reference_trials")),
    )
    places = (np.repeat(place, len(metrics)) for place in _places(context).T)
    yield from map(
        DisparityRow,
        repeat(name),
        *(place.tolist() for place in places),
        list(metrics) * (table.size // len(metrics)),
        *(column.ravel().tolist() for column in columns),
    )


def why_unjudged(context: EvaluationContext, metric: str, attribute: str) -> Counter[Reason]:
    """What kept a check from being judged at all the context's looks; empty if it was at any."""
    reasons: Counter[Reason] = Counter()
    for rate in METRICS[metric].rates:
        comparison = Comparison(context, attribute, metric, rate)
        if not comparison.judged.any():
            # The longest window of the pool has the most data, so its reason is the real one.
            found = comparison.reason[:, 0, -1, comparison.checked].ravel().tolist()
            reasons.update(REASONS[code] or "no_trials" for code in found or [0])
    return reasons


def _group_rows(name: str, context: EvaluationContext) -> Iterator[GroupRow]:
    def side_by_side(parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts, axis=3).reshape(-1, parts[0].shape[-1])

    tallies = context.tallies.values()
    counts = side_by_side([np.stack([t.count(c) for c in COUNTED], -1) for t in tallies])
    rates = _numbers(side_by_side([_rates(tally) for tally in tallies]))
    for cells, values in zip(
        np.hstack([_places(context), counts]).tolist(), rates.tolist(), strict=True
    ):
        fields: list[Any] = [*cells, dict(zip(PUBLISHED_RATES, values, strict=True))]
        yield GroupRow(name, *fields)


def _rates(tally: ConfusionMatrix) -> Floats:
    """[time, version, window, group, rate]; NaN where undefined."""
    values = np.full((*tally.count(ALL).shape, len(PUBLISHED_RATES)), np.nan)
    for column, rate in enumerate(PUBLISHED_RATES.values()):
        hits, trials = tally.count(rate.hits), tally.count(rate.trials)
        defined = (trials > 0) & ~(rate.mixes_decisions & tally.selective)
        if tally.model.outcomes or not rate.needs_outcomes:
            np.divide(hits, trials, out=values[..., column], where=defined)
    return values


def _places(context: EvaluationContext) -> np.ndarray:
    """[row, 4]: each row's version, window, attribute and group."""
    counts = context.counts
    groups = [(name, group) for name, of in counts.attributes.items() for group in of.groups]
    places = product(counts.versions, counts.windows, groups)
    rows = [(version, window.name, *group) for version, window, group in places]
    return np.array(rows, dtype=object).reshape(-1, 4)


def _covered(context: EvaluationContext) -> dict[str, float]:
    counts = context.counts
    if context.is_audit:
        return {window.name: 1.0 for window in counts.windows}
    watched = 0 if counts.earliest == NEVER else counts.times[0] - counts.earliest + 1
    shares = np.clip(watched / context.lengths, 0, 1).tolist()
    return {window.name: share for window, share in zip(counts.windows, shares, strict=True)}


def _numbers(values: Floats) -> np.ndarray:
    """Python floats, and None where there is no finite number."""
    numbers = (values + 0.0).astype(object)  # adding zero turns -0.0 into 0.0
    numbers[~np.isfinite(values)] = None
    return numbers


def _named(names: Sequence[str | None], positions: np.ndarray) -> np.ndarray:
    named: np.ndarray = np.array(names, dtype=object)[positions]
    return named
