"""The gauges of each group: which rows are exported, their samples, and how many there can be.

The pool, the versions and the adjusted pools are exported in full. So are the values of a segment
with `export`. Other values export only their gaps, since 50 of them can make a million series.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from monitor.config.model import Model
from monitor.counts import Counts, Slice
from monitor.metrics import MEANS, METRICS, PUBLISHED_RATES, RATES
from monitor.present.gauges.families import CODES, Sample, compared_means
from monitor.report import DisparityRow, GroupRow, Incident, ModelReport, Selection


def samples_by_group(model: ModelReport, incidents: Sequence[Incident]) -> Iterator[Sample]:
    """Yield the samples of the families by group, for a model and its incidents."""

    def is_exported(part: Slice) -> bool:
        return _is_in_full(model.settings, part) and part.version not in model.retired

    windows = model.settings.export_windows
    other_windows = [name for name, _ in model.counts.windows if name not in windows]
    yield from _groups(model, model.rows.groups(Selection(is_exported, windows)))
    for selection in (
        Selection(is_exported, windows, unchecked_intervals=False),
        Selection(is_exported, other_windows, model.checked),
    ):
        yield from _checks(model, model.rows.disparities(selection))
    if gaps := _gaps_in_values(model, incidents):
        yield from _groups(model, _sides_of(model, gaps))
        yield from _checks(model, gaps)


def _is_in_full(model: Model, part: Slice) -> bool:
    return part.value is None or model.segments[part.segment].export


def _gaps_in_values(model: ModelReport, incidents: Sequence[Incident]) -> list[DisparityRow]:
    """Return, of the values that are not exported in full, the rows that are past a limit.

    A group in an open incident has its rows in the incident's segments whatever their status, so
    that a dashboard shows the recovery too.
    """
    is_left_out = partial(_is_left_out, model.settings)
    past_limit = Selection(is_left_out, checks=model.checked, statuses=("suspect", "breach"))
    gaps = [*model.rows.disparities(past_limit)]
    for incident in incidents:
        if incident.segments:
            gaps += (row for row in _rows_of(incident, model) if not row.is_past_limit)
    return gaps


def _is_left_out(model: Model, part: Slice) -> bool:
    return not _is_in_full(model, part)


def _rows_of(incident: Incident, model: ModelReport) -> Iterator[DisparityRow]:
    """Yield the rows of an incident's open groups, in those of its values that are left out."""

    def is_concerned(part: Slice) -> bool:
        return _is_left_out(model.settings, part) and part.segment_label in incident.segments

    selection = Selection(is_concerned, checks=[(incident.metric, incident.attribute)])
    rows = model.rows.disparities(selection)
    return (row for row in rows if row.group in incident.group_severities)


def _sides_of(model: ModelReport, gaps: Sequence[DisparityRow]) -> Iterator[GroupRow]:
    """Yield the rows of each breach's group and its reference, in the windows that export them."""
    sides = {
        (row.segment, row.window, row.attribute, group)
        for row in gaps
        if row.status == "breach" and row.window in model.settings.export_windows
        for group in (row.group, row.reference)
    }
    labels, windows = ({side[position] or "" for side in sides} for position in (0, 1))
    rows = model.rows.groups(Selection(lambda part: part.segment_label in labels, windows))
    return (row for row in rows if (row.segment, row.window, row.attribute, row.group) in sides)


def _groups(model: ModelReport, rows: Iterable[GroupRow]) -> Iterator[Sample]:
    settings = model.settings
    cells = _cells(settings)
    gauges = {rate: f"fairness_{rate}" for rate in _rates(settings)}
    by_cut = {rate: gauges.pop(rate) for rate in [*gauges] if RATES[rate].needs_decisions}
    first_cut = model.counts.cuts[0]
    with_undecided = {
        attribute
        for attribute, counts in model.counts.attributes.items()
        if counts.undecided is not None and counts.undecided.any()
    }
    for row in rows:
        labels = _labels(row, row.cut)
        for cell in cells:
            yield "fairness_window_confusion", (*labels, cell), getattr(row, cell)
        for rate, gauge in by_cut.items():
            yield gauge, labels, row.rates.get(rate)
        if row.cut != first_cut:
            continue
        # What no cut changes is one series, so that a sum over groups counts everyone once.
        labels = _labels(row, None)
        yield "fairness_window_predictions", labels, row.predictions
        if row.attribute in with_undecided:
            yield "fairness_window_undecided", labels, row.undecided
        for rate, gauge in gauges.items():
            yield gauge, labels, row.rates.get(rate)


def _labels(row: GroupRow | DisparityRow, cut: str | None) -> tuple[str, ...]:
    place = row.segment or "", cut or "", row.group
    return row.model, row.version, row.window, row.attribute, *place


def _cells(model: Model) -> tuple[str, ...]:
    return ("tp", "fp", "fn", "tn") if model.result and model.predictions.decides else ()


def _rates(model: Model) -> list[str]:
    return [*PUBLISHED_RATES, *compared_means(check.metric for check in model.checks)]


def _disparity_gauges(model: Model, attribute: str) -> dict[str, str]:
    return {
        metric.name: metric.gauge
        for metric in METRICS.values()
        if metric.always or model.check(metric.name, attribute)
    }


def most_series(model: Model, counts: Counts) -> int:
    """Return the most series by group that a model can have, once every window has data.

    A model has that many only if no check is `ok`. The gaps within a segment's values come on top.
    """
    series, windows = 0, max(len(model.windows), len(counts.windows))
    rates = sum(model.has({**PUBLISHED_RATES, **MEANS}[name]) for name in _rates(model))
    for attribute, group_counts in counts.attributes.items():
        has_undecided = group_counts.undecided is not None
        disparities = [METRICS[name] for name in _disparity_gauges(model, attribute)]
        exported = [metric for metric in disparities if has_undecided or not metric.of_undecided]
        gauges = has_undecided + sum(all(map(model.has, metric.rates)) for metric in exported)
        checks = sum(model.check(metric.name, attribute) is not None for metric in exported)
        per_group = len(model.export_windows) * (1 + len(_cells(model)) + rates + gauges)
        series += len(group_counts.groups) * (per_group + 4 * checks * windows)
    in_full = sum(_is_in_full(model, part) for part in counts.slices if not part.cut)
    return series * len(counts.cuts) * (in_full + len(model.segments))


def _checks(model: ModelReport, rows: Iterable[DisparityRow]) -> Iterator[Sample]:
    unknown: Counter[tuple[str, ...]] = Counter()
    windows = model.settings.export_windows
    gauges = {name: _disparity_gauges(model.settings, name) for name in model.counts.attributes}
    for row in rows:
        exported = row.window in windows
        labels = _labels(row, row.cut)
        if exported and (gauge := gauges[row.attribute].get(row.metric)):
            yield gauge, labels, row.value
        if row.status:
            check = (*labels, row.metric)
            if exported or row.status != "ok":
                yield "fairness_check_value", check, row.value
                yield "fairness_check_lower", check, row.lower
                yield "fairness_check_upper", check, row.upper
            yield "fairness_check_status", check, CODES[row.status]
        # A count of only the groups that are exported would pass for that of all.
        is_whole = not row.factor or row.is_adjusted or model.settings.segments[row.factor].export
        if row.status == "unknown" and row.reason and is_whole:
            unknown[*labels[:-1], row.metric, row.reason] += 1
    for cause, groups in unknown.items():
        yield "fairness_check_unknown_groups", cause, groups
