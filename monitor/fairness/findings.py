"""Each comparison's interval and status, at a single time.

The groups of all attributes and the rates of all metrics lie side by side, so that a small model
pays for one bisection and not for one per attribute and rate.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from monitor.counts import Ints
from monitor.fairness.checks import Compared, Rule, is_past
from monitor.fairness.comparison import Comparison
from monitor.fairness.evidence import Proportion, mirror
from monitor.fairness.intervals import fixed_sample_upper, sequential_upper
from monitor.metrics import Scale
from monitor.report import Status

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
