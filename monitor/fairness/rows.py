"""The public rows of one time: each group's counts and rates, and each disparity.

Rows come in the order of cut, slice, window, attribute, group and metric. Only the selected cells
become rows, and a few at a time, so that a long document is written in little memory.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from operator import attrgetter, getitem
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from monitor.counts import Bools, Floats, Ints
from monitor.fairness.comparison import REASONS
from monitor.fairness.context import Context
from monitor.fairness.means import group_means
from monitor.fairness.probable import group_rates
from monitor.fairness.reference import MIN_SHARE
from monitor.fairness.results import Results
from monitor.fairness.statuses import OK, STATUSES, TOO_FEW, UNCHECKED, UNKNOWN
from monitor.metrics import (
    ALL,
    DUE,
    FN,
    FP,
    KNOWN,
    MEANS,
    PUBLISHED_RATES,
    TN,
    TP,
    UNDECIDED,
    Cases,
    Rate,
)
from monitor.report import DisparityRow, GroupRow, Selection

Name = TypeVar("Name")
Field = Callable[[Results], NDArray[Any]]
"""Takes one array out of some results."""
Column = Iterable[Any]
"""One field of many rows."""
COUNTED = (ALL, Cases("favourable"), DUE, KNOWN, TP, FP, FN, TN, UNDECIDED)
"""The counts of a `GroupRow`, in its order."""
NO_TRIALS, PREDICTIONS_INCOMPLETE = map(REASONS.index, ("no_trials", "predictions_incomplete"))
MAX_CELLS_AT_ONCE = 5_000


def group_rows(model_name: str, context: Context, selection: Selection) -> Iterator[GroupRow]:
    """Yield the selected rows of one context."""
    batches = [*_batches(context, selection)]
    if not (batches and context.matrices):
        return
    model, attributes = context.model, context.counts.attributes
    rates = [*PUBLISHED_RATES.values(), *filter(model.has, MEANS.values())]
    names = [rate.name for rate in rates]
    # Both are [field, 1, slice, window, group], with the groups of all attributes in a row.
    counts = np.concatenate([[_count(context, a, c) for c in COUNTED] for a in attributes], -1)
    values = np.concatenate([[_rate(context, a, rate) for rate in rates] for a in attributes], -1)
    groups = [(name, group) for name, counted in attributes.items() for group in counted.groups]
    counts_undecided = np.array([model.counts_undecided(name) for name, _ in groups], bool)
    for slices, windows in batches:
        place, group = np.nonzero(np.ones((len(slices), len(groups))))
        *counted, undecided = counts[:, 0, slices[place], windows[place], group]
        rated = numbers(values[:, 0, slices[place], windows[place], group].T).tolist()
        yield from map(
            GroupRow,
            repeat(model_name),
            *_versions_and_windows(context, slices[place], windows[place]),
            _named([name for name, _ in groups], group),
            _named([name for _, name in groups], group),
            *(count.tolist() for count in counted),
            [dict(zip(names, of_group, strict=True)) for of_group in rated],
            _named(context.segment_labels, slices[place]),
            repeat(context.segment),
            np.where(counts_undecided[group], undecided, np.array(None)).tolist(),
            repeat(context.cut),
        )


def disparity_rows(
    model_name: str,
    context: Context,
    judged: Sequence[Results],
    selection: Selection,
    incomplete: Collection[str],
) -> Iterator[DisparityRow]:
    """Yield the selected rows of one context, from each attribute's and metric's results.

    Nothing is `ok` in the windows that are `incomplete`.
    """
    if not judged:
        return
    table = _Table(context, judged)
    is_incomplete = np.array([name in incomplete for name, _ in context.counts.windows])
    for slices, windows in _batches(context, selection):
        status, reason, rate, reference = table.at(slices, windows, attrgetter("positions"))
        lacks_predictions = is_incomplete[windows, None] & (status == OK)
        status[lacks_predictions], reason[lacks_predictions] = UNKNOWN, PREDICTIONS_INCOMPLETE
        is_shown = np.ones(status.shape, bool)
        if selection.statuses is not None:
            is_shown &= np.isin(status, [*map(STATUSES.index, selection.statuses)])
        if selection.without_tiny_groups and context.segment and not context.strata:
            has_too_few = (status == UNKNOWN) & ((reason == TOO_FEW) | (reason == NO_TRIALS))
            says_nothing = has_too_few | (status == UNCHECKED)
            is_shown &= ~(says_nothing & table.at(slices, windows, partial(_is_small, context)))
        place, column = np.nonzero(is_shown)
        shown = partial(table.shown, slices, windows, is_shown)
        value, lower, upper, p_value, cases_to_settle = numbers(
            shown(attrgetter("floats"))
        ).tolist()
        results = [*_named(table.results, column)]
        yield from map(
            DisparityRow,
            repeat(model_name),
            *_versions_and_windows(context, slices[place], windows[place]),
            map(attrgetter("attribute"), results),
            _named(table.groups, column),
            map(attrgetter("metric"), results),
            map(getitem, map(attrgetter("references"), results), reference[is_shown].tolist()),
            value,
            lower,
            upper,
            _named(STATUSES, status[is_shown]),
            _named(REASONS, reason[is_shown]),
            map(getitem, map(attrgetter("rates"), results), rate[is_shown].tolist()),
            *shown(attrgetter("counts")).tolist(),
            p_value,
            _estimates(judged, results, shown),
            cases_to_settle,
            shown(attrgetter("acceptances")).tolist() if context.model.accepted else repeat(None),
            _named(context.segment_labels, slices[place]),
            repeat(context.segment),
            repeat(context.cut),
        )


class _Table:
    """The results of one context, with a column for each attribute, group and metric in turn."""

    def __init__(self, context: Context, judged: Sequence[Results]) -> None:
        self._judged, attributes = judged, context.counts.attributes
        groups = [attributes[results.attribute].groups for results in judged]
        of_results = np.repeat(np.arange(len(judged)), [*map(len, groups)])
        attribute = np.array([[*attributes].index(results.attribute) for results in judged])
        group = np.concatenate([np.arange(len(names)) for names in groups])
        self._order = np.lexsort((group, attribute[of_results]))
        self.results = [*_named(judged, of_results[self._order])]
        """The results that each column is from."""
        self.groups = [*_named([*chain.from_iterable(groups)], self._order)]

    def at(self, slices: Ints, windows: Ints, field: Field) -> NDArray[Any]:
        """Return a field of the results as [..., place, column], in pairs of slice and window."""
        parts = [field(results)[..., 0, slices, windows, :] for results in self._judged]
        return np.concatenate(parts, axis=-1)[..., self._order]

    def shown(self, slices: Ints, windows: Ints, is_shown: Bools, field: Field) -> NDArray[Any]:
        """Return a field of the results as [..., row], of the places and columns shown."""
        return self.at(slices, windows, field)[..., is_shown]


def _estimates(
    judged: Sequence[Results], of_rows: Sequence[Results], shown: Callable[[Field], NDArray[Any]]
) -> Column:
    """Return each row's estimates by name, or None for a row whose counts give its value."""

    def column(name: str) -> list[float | None]:
        # The rows of results without this estimate do not read it, so any numbers will do there.
        values = shown(lambda results: results.estimates.get(name, results.floats[0]))
        return list(numbers(values).tolist())

    columns = {name: column(name) for name in {n for results in judged for n in results.estimates}}
    if not columns:
        return repeat(None)
    return (
        {name: columns[name][row] for name in results.estimates} or None
        for row, results in enumerate(of_rows)
    )


def _batches(context: Context, selection: Selection) -> Iterator[tuple[Ints, Ints]]:
    """Yield the positions of each selected pair of slice and window, a few pairs at a time."""
    wanted = selection.windows
    in_window = [wanted is None or name in wanted for name, _ in context.counts.windows]
    in_slice = [not selection.slices or selection.slices(part) for part in context.slices]
    slices, windows = np.nonzero(np.outer(in_slice, in_window))
    step = MAX_CELLS_AT_ONCE // max(context.counts.group_count, 1) + 1
    for start in range(0, len(slices), step):
        yield slices[start : start + step], windows[start : start + step]


def _named(names: Sequence[Name], positions: NDArray[Any]) -> Iterator[Name]:
    return map(names.__getitem__, positions.tolist())


def _versions_and_windows(context: Context, slices: Ints, windows: Ints) -> list[Column]:
    return [
        _named([part.version for part in context.slices], slices),
        _named([window.name for window in context.counts.windows], windows),
    ]


def _is_small(context: Context, results: Results) -> Bools:
    """Return where a group has under `MIN_SHARE` of all the model's predictions in its window."""
    everyone = context.all_counts.totals.recent[0, 0].sum((1, 2))[:, None]
    return np.asarray(context.matrices[results.attribute].count(ALL) < MIN_SHARE * everyone)


def numbers(values: Floats) -> NDArray[Any]:
    """Return Python floats, and None where there is no finite number."""
    floats = (values + 0.0).astype(object)  # Adding zero turns -0.0 into 0.0.
    floats[~np.isfinite(values)] = None
    return floats


def _count(context: Context, attribute: str, cases: Cases) -> Ints:
    """Count such cases. There are none where an amount stands in for their decision or result."""
    model, count = context.model, context.matrices[attribute].count(cases)
    has_sides = model.predictions.decides and (model.result or not cases.outcome)
    return count if has_sides or not cases.decision else 0 * count


def _rate(context: Context, attribute: str, rate: Rate) -> Floats:
    """Return each group's rate or mean, and NaN where it is undefined."""
    model, matrix = context.model, context.matrices[attribute]
    values = np.full(matrix.count(ALL).shape, np.nan)
    if not model.has(rate) or (rate.amount and model.is_probable(attribute)):
        return values
    if rate.amount:
        return group_means(model, matrix, rate)
    is_weighted = "weight" in matrix.counts.measures
    hits, trials = (
        matrix.total("weight", cases) if is_weighted else matrix.count(cases)
        for cases in (rate.hits, rate.trials)
    )
    np.divide(hits, trials, out=values, where=trials > 0)
    if model.is_probable(attribute):
        values = np.where(matrix.is_named, group_rates(matrix, rate), values)
    return np.where(context.selective(attribute, rate), np.nan, values)
