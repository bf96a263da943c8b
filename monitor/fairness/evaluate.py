"""From counts to an evaluation: every comparison, its paging evidence, and the public rows.

The groups of all attributes and the rates of all metrics lie side by side, so that a small model
pays for one bisection and not for one per attribute and rate.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise, product, repeat
from typing import Any

import numpy as np

from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.counts import NEVER, Counts, Floats, Ints
from monitor.fairness.checks import Compared, Rule, Verdicts, is_past, rules_of
from monitor.fairness.comparison import REASONS, Comparison
from monitor.fairness.eligibility import EvaluationContext
from monitor.fairness.evidence import Proportion, mirror
from monitor.fairness.intervals import fixed_sample_upper, sequential_upper
from monitor.metrics import ALL, FN, FP, KNOWN, METRICS, PUBLISHED_RATES, TN, TP, Cases, Scale
from monitor.report import DisparityRow, GroupRow, ModelReport, Reason, Status

COUNTED = (ALL, Cases("favourable"), Cases(outcome="due"), KNOWN, TP, FP, FN, TN)
"""The counts of a `GroupRow`, in its order."""


def evaluate(
    model: Model, counts: Counts, behind: frozenset[StreamName] = frozenset(), *, name: str = ""
) -> "Evaluation":
    """`behind` is the streams that are catching up, and `name` the model's, for its rows."""
    return Evaluation(name, EvaluationContext(model, counts, behind))


class Evaluation:
    """A model at one time or many. Nothing is computed until it is asked for."""

    def __init__(self, name: str, context: EvaluationContext) -> None:
        self.name, self.context = name, context
        self.model, self.counts = context.model, context.counts
        self._compared: dict[tuple[str, str], list[Compared]] = {}

    def compare(self, metric: str, attribute: str) -> list[Compared]:
        """For each of the metric's rates, its comparison and the rules that a check sets on it."""
        if found := self._compared.get((metric, attribute)):
            return found
        each = (Comparison(self.context, attribute, metric, rate) for rate in METRICS[metric].rates)
        found = [(comparison, rules_of(comparison)) for comparison in each]
        # Rows are built of a single time only. Those of a long history would just hold memory.
        if len(self.counts.times) == 1:
            self._compared[metric, attribute] = found
        return found

    def verdicts(self) -> Iterator[Verdicts]:
        """Of every rule of the model."""
        for check in self.model.checks:
            for attribute in filter(check.covers, self.counts.attributes):
                for _, rules in self.compare(check.metric, attribute):
                    yield from map(Verdicts, rules)

    def why_unjudged(self, metric: str, attribute: str) -> Counter[Reason]:
        """What kept a check from being judged at all the times; empty if it was at any."""
        reasons: Counter[Reason] = Counter()
        for comparison, _ in self.compare(metric, attribute):
            if not comparison.judged.any():
                # The longest window of the pool has the most data, so its reason is the real one.
                found = comparison.reason[:, 0, -1, comparison.checked].ravel().tolist()
                reasons.update(REASONS[code] or "no_trials" for code in found or [0])
        return reasons

    @cached_property
    def report(self) -> ModelReport:
        """Of a single time. Rows come by version, window, attribute and group."""
        checked = {check.metric for check in self.model.checks}
        known = (m for m in METRICS.values() if self.model.outcomes or not m.needs_outcomes)
        metrics = [metric.name for metric in known if metric.always or metric.name in checked]
        rows = self._disparity_rows(metrics, self.counts.attributes)
        if optional := {name for name in checked if not METRICS[name].always}:
            check = self.model.check
            rows = (r for r in rows if r.metric not in optional or check(r.metric, r.attribute))
        retired = zip(self.counts.versions, self.context.retired[0], strict=True)
        return ModelReport(
            name=self.name,
            settings=self.model,
            counts=self.counts,
            groups=tuple(self._group_rows()),
            disparities=tuple(rows),
            retired=frozenset(version for version, is_retired in retired if is_retired),
            covered=self._covered(),
        )

    def rows(self, time: int, metric: str, attribute: str) -> list[DisparityRow]:
        """One disparity's, at a position in `counts.times`."""
        if len(self.counts.times) > 1:
            then = self.counts.at(time, attribute)
            return evaluate(self.model, then, self.context.behind, name=self.name).rows(
                0, metric, attribute
            )
        if "report" in vars(self):
            built = self.report.disparities
            return [row for row in built if row.metric == metric and row.attribute == attribute]
        return list(self._disparity_rows([metric], [attribute]))

    def _disparity_rows(
        self, metrics: Sequence[str], attributes: Iterable[str]
    ) -> Iterator[DisparityRow]:
        places = self._places(attributes)
        if not len(places):
            return
        found = Findings(
            [[self.compare(m, attribute) for m in metrics] for attribute in attributes]
        )
        explained = (found.status == UNKNOWN) | np.isnan(found.value)
        columns = (
            found.reference,
            *map(_numbers, (found.value, found.lower, found.upper)),
            np.array(STATUSES, dtype=object)[found.status],
            np.array(REASONS, dtype=object)[found.reason * explained],
            found.rate,
            *(found.hits, found.trials, found.reference_hits, found.reference_trials),
        )
        yield from map(
            DisparityRow,
            repeat(self.name),
            *(np.repeat(place, len(metrics)).tolist() for place in places.T),
            list(metrics) * len(places),
            *(column.ravel()[found.shown].tolist() for column in columns),
        )

    def _group_rows(self) -> Iterator[GroupRow]:
        def side_by_side(parts: list[np.ndarray]) -> np.ndarray:
            return np.concatenate(parts, axis=3).reshape(-1, parts[0].shape[-1])

        matrices = self.context.matrices
        counts = side_by_side([np.stack([*map(m.count, COUNTED)], -1) for m in matrices.values()])
        rates = _numbers(side_by_side([*map(self._rates, matrices)]))
        cells = np.hstack([self._places(matrices), counts])
        for own, values in zip(cells.tolist(), rates.tolist(), strict=True):
            fields: list[Any] = [*own, dict(zip(PUBLISHED_RATES, values, strict=True))]
            yield GroupRow(self.name, *fields)

    def _rates(self, attribute: str) -> Floats:
        """[time, version, window, group, rate]; NaN where undefined."""
        count = self.context.matrices[attribute].count
        values = np.full((*count(ALL).shape, len(PUBLISHED_RATES)), np.nan)
        for column, rate in enumerate(PUBLISHED_RATES.values()):
            if self.model.outcomes or not rate.needs_outcomes:
                hits, trials = count(rate.hits), count(rate.trials)
                defined = (trials > 0) & ~self.context.selective(attribute, rate)
                np.divide(hits, trials, out=values[..., column], where=defined)
        return values

    def _places(self, attributes: Iterable[str]) -> np.ndarray:
        """[row, 4]: each row's version, window, attribute and group."""
        counts = self.counts
        groups = [(name, group) for name in attributes for group in counts.attributes[name].groups]
        places = product(counts.versions, counts.windows, groups)
        rows = [(version, window.name, *group) for version, window, group in places]
        return np.array(rows, dtype=object).reshape(-1, 4)

    def _covered(self) -> dict[str, float]:
        counts = self.counts
        if self.context.is_audit:
            return {window.name: 1.0 for window in counts.windows}
        watched = 0 if counts.earliest == NEVER else counts.times[0] - counts.earliest + 1
        shares = np.clip(watched / self.context.lengths, 0, 1).tolist()
        return {window.name: share for window, share in zip(counts.windows, shares, strict=True)}


def _numbers(values: Floats) -> np.ndarray:
    """Python floats, and None where there is no finite number."""
    numbers = (values + 0.0).astype(object)  # adding zero turns -0.0 into 0.0
    numbers[~np.isfinite(values)] = None
    return numbers


STATUSES: tuple[Status | None, ...] = (None, "ok", "unknown", "suspect", "breach")
"""From the best to the worst."""
UNCHECKED, OK, UNKNOWN, SUSPECT, BREACH = range(5)


class Findings:
    """Arrays are [version, window, group, column], with a column per rate of each metric."""

    def __init__(self, compared: Sequence[Sequence[Sequence[Compared]]]) -> None:
        """`compared` is by attribute, metric and rate."""
        self._widths = [len(rates) for rates in compared[0]]
        columns = [[each for rates in metrics for each in rates] for metrics in compared]
        first = columns[0][0][0]
        edges = np.cumsum([0, *(len(own[0][0].groups) for own in columns)])
        shape = (*first.trials.shape[1:3], edges[-1], len(columns[0]))

        self.value, self.lower, self.upper = np.full((3, *shape), np.nan)
        self.hits, self.trials = np.zeros((2, *shape), np.int64)
        self.reference_hits, self.reference_trials = np.zeros((2, *shape), np.int64)
        self.reference, self.rate = np.empty((2, *shape), object)
        self.reason = np.zeros(shape, np.int8)
        self._least, self._most, self._z = np.zeros((3, *shape))
        self._checked, self._is_reference = np.zeros((2, *shape), bool)
        # Hits and trials as tested: the group's, and its reference's for each end of the interval.
        self._group, self._for_lower, self._for_upper = np.zeros((3, 2, *shape))

        for own, start, end in zip(columns, edges, edges[1:], strict=False):
            for column, (comparison, rules) in enumerate(own):
                self._fill(np.s_[..., start:end, column], comparison, rules)
        scales = np.array([comparison.scale for comparison, _ in columns[0]])
        for scale in Scale:
            self._add_intervals(scale, scales == scale, once=first.context.is_audit)
        # Read off the interval, so that the two can never contradict each other.
        self.status = np.select(
            [
                ~self._checked,
                self.reason != 0,
                is_past(self._least, self._most, self.lower, self.upper),
                is_past(self._least, self._most, self.value, self.value),
            ],
            [UNCHECKED, UNKNOWN, BREACH, SUSPECT],
            OK,
        )
        self.shown = self._worse_rates()
        """Per version, window, group and metric: its position in the flattened arrays."""

    def _fill(self, at: Any, comparison: Comparison, rules: Sequence[Rule]) -> None:
        self.value[at], self.reason[at] = comparison.value[0], comparison.reason[0]
        self.hits[at], self.trials[at] = comparison.hits[0], comparison.trials[0]
        self.reference_hits[at] = comparison.reference_hits[0]
        self.reference_trials[at] = comparison.reference_trials[0]
        nobody = None if comparison.against == "best" else comparison.against
        self.reference[at] = np.array([*comparison.groups, nobody], object)[comparison.reference[0]]
        self.rate[at] = comparison.rate.name
        self._least[at], self._most[at] = comparison.limits
        self._checked[at] = comparison.checked
        # The only group that there is must show as unknown: without a status it would pass unseen.
        self._is_reference[at] = comparison.is_reference[0] & (comparison.matrix.named.sum() > 1)
        self._group[at] = np.concatenate(comparison.tested)
        self._for_lower[at] = self._for_upper[at] = np.concatenate(comparison.reference_tested)
        if comparison.context.is_audit:
            return
        self._z[at] = comparison.page_z[0]
        for rule in rules if comparison.against == "best" else ():
            if rule.past.any():
                cells = np.nonzero(rule.past)
                generous = (self._for_upper if rule.side == "below" else self._for_lower)[at]
                generous[:, *cells[1:]] = rule.reference_at(cells, rule.weighed[1][cells])

    def _add_intervals(self, scale: Scale, columns: np.ndarray, *, once: bool) -> None:
        cells = columns & ~np.isnan(self.value) & ~self._is_reference
        if not cells.any():
            return
        group, value = self._group[:, cells], self.value[cells]
        low = Proportion(*np.hstack([group, self._for_lower[:, cells]]).copy())
        high = Proportion(*np.hstack([self._for_upper[:, cells], group]).copy())
        if once:
            ends = fixed_sample_upper(scale, low, high)
        else:
            ends = sequential_upper(scale, low, high, np.tile(self._z[cells], 2))
        upper, swapped = np.split(ends, 2)
        self.lower[cells] = np.minimum(mirror(scale, swapped), value)
        self.upper[cells] = np.maximum(upper, value)

    def _worse_rates(self) -> Ints:
        """Choose each metric's worse rate, and take the status off the reference of them all."""
        # An undefined rate wins a tie, so that the other is never shown as the whole.
        size = np.where(self._is_reference, -1, np.abs(self.value))
        size[np.isnan(self.value)] = np.inf
        edges = np.cumsum([0, *self._widths])
        chosen = []
        for start, end in pairwise(edges):
            status = self.status[..., start:end]
            worst = status == status.max(-1, keepdims=True)
            chosen.append(start + np.where(worst, size[..., start:end], -np.inf).argmax(-1))
            status[self._is_reference[..., start:end].all(-1)] = UNCHECKED
        rows = np.stack(chosen, -1).reshape(-1, len(chosen))
        positions: Ints = rows + edges[-1] * np.arange(len(rows))[:, None]
        return positions.ravel()
