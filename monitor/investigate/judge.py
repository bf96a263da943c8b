"""Holds many imagined sets of decisions to the model's checks, as `audit` would hold one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.config.checks import Metric
from monitor.config.model import MISSING, Model
from monitor.counts import (
    ALL_VERSIONS,
    LOST,
    NO_OUTCOME,
    WHOLE,
    Counts,
    Floats,
    GroupCounts,
    Ints,
)
from monitor.fairness.checks import rules_of
from monitor.fairness.comparison import Comparison
from monitor.fairness.disparities import DISPARITIES
from monitor.fairness.eligibility import Scene
from monitor.investigate.features import Feature
from monitor.investigate.study import Bools

ON_DECISIONS: tuple[Metric, ...] = ("disparate_impact", "demographic_parity")


class Verdicts(NamedTuple):
    """Each array has an entry per set of decisions."""

    worst: Mapping[Metric, Floats]
    """Each disparity of the group that fares worst by it; NaN where none is judged."""
    fails: Mapping[Metric, Bools]
    """For the checks that can be judged."""


@dataclass(frozen=True, slots=True)
class Judge:
    """Cells are [set of decisions, group, decision, result]."""

    model: Model
    groups: Feature
    today: Ints
    """The cells of the recorded decisions."""
    with_outcomes: bool
    """Whether the outcomes can be trusted to judge decisions other than those recorded."""

    @property
    def metrics(self) -> list[Metric]:
        checked = [check.metric for check in self.model.checks if check.covers(self.groups.name)]
        shown = [*ON_DECISIONS, *(checked if self.with_outcomes else ())]
        return list(dict.fromkeys(shown))

    def comparisons(self, cells: Ints) -> Iterator[Comparison]:
        scene = Scene(self.model, self._counts(cells), frozenset())
        for metric in self.metrics:
            for rate in DISPARITIES[metric]:
                yield Comparison(scene, self.groups.name, metric, rate)

    def verdicts(self, cells: Ints) -> Verdicts:
        values: dict[Metric, list[tuple[Floats, Floats]]] = {}
        fails: dict[Metric, Bools] = {}
        for compared in self.comparisons(np.concatenate([self.today, cells])):
            metric, judged = compared.metric, compared.judged[:, 0, 0]
            shown = compared.checked if compared.check else compared.tally.named
            counted = shown & (compared.reason == 0) & ~compared.is_reference
            value = np.where(counted, compared.value, np.nan)[1:, 0, 0]
            values.setdefault(metric, []).append((value, _badness(compared, value)))
            if judged.any():
                # Decisions that leave a rate undefined have dodged its check, not met it.
                failing = judged[0] & ~judged
                for rule in rules_of(compared):
                    failing |= rule.past[:, 0, 0]
                fails[metric] = fails.get(metric, False) | failing[1:].any(axis=-1)
        return Verdicts({m: _worst(*np.concatenate(v, axis=-1)) for m, v in values.items()}, fails)

    def _counts(self, cells: Ints) -> Counts:
        """Each set of decisions is one look at a single window and version."""
        looks = len(cells)
        matured = np.zeros((looks, 1, 1, *cells.shape[1:-1], LOST + 1), np.int64)
        matured[..., :NO_OUTCOME] = cells[:, None, None, ..., :NO_OUTCOME]
        once, never = np.ones(matured.shape[:-2]), np.zeros((looks, 1))
        names = (*self.groups.labels, MISSING)
        recent = cells.sum(axis=-1)[:, None, None]
        groups = GroupCounts(names, recent, matured, matured[:, :, 0], once, once)
        times = np.zeros(looks, np.int64)
        attributes = {self.groups.name: groups}
        return Counts(times, (ALL_VERSIONS,), (WHOLE,), attributes, 0, times[:, None], never, never)


def cells_of(groups: Feature, favourable: Bools, result: Ints) -> Ints:
    """The cells of one set of decisions."""
    cell = (groups.codes * 2 + ~favourable) * 3 + result
    return np.bincount(cell, minlength=groups.levels * 6).reshape(1, -1, 2, 3)


def _badness(compared: Comparison, values: Floats) -> Floats:
    """How far past its check's limits a value is, or without a check, how far from parity."""
    parity = 1.0 if compared.scale == "ratio" else 0.0
    least, most = (compared.least, compared.most) if rules_of(compared) else (parity, parity)
    past: Floats = np.maximum(least - values, values - most)
    return past


def _worst(values: Floats, badness: Floats) -> Floats:
    groups = np.nan_to_num(badness, nan=-np.inf).argmax(axis=-1)
    worst: Floats = values[np.arange(len(values)), groups]
    return worst
