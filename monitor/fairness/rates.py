"""The estimators of a rate: from plain counts, and from counts with sampling weights.

Both give each side as a `Proportion` of independent trials, so that one test serves both.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.counts import Bools, Floats, Ints
from monitor.fairness.context import Context
from monitor.fairness.estimator import (
    Cells,
    EstimatedGap,
    Estimator,
    MakeTest,
    both_estimates,
    divide,
)
from monitor.fairness.evidence import Limit, Proportion
from monitor.fairness.inference import TwoProportions
from monitor.fairness.reference import Reference
from monitor.metrics import RATIO, Cases, Rate, Scale

ROUNDING = 1e-13
"""The share of a sum that taking its parts away may leave."""


class RateEstimator(Estimator):
    """What the estimators of a rate share. `hits` and `trials` are counts of records."""

    def __init__(self, context: Context, attribute: str, rate: Rate, scale: Scale) -> None:
        super().__init__(context, attribute, rate, scale)
        self.hits, self.trials = self.matrix.count(rate.hits), self.matrix.count(rate.trials)

    @property
    @abstractmethod
    def sample(self) -> Proportion:
        """The plain hits and trials that would give each group's rate as precisely."""

    @cached_property
    def tested(self) -> Proportion:
        """Each group's sample as it is tested: in independent trials, with any lost outcomes."""
        return self.in_independent_trials(self.sample, self.design_effect)

    def in_independent_trials(self, sample: Proportion, design_effect: Floats) -> Proportion:
        lost = self.lost_outcomes()
        hits, trials = sample.hits / design_effect, sample.trials / design_effect
        return Proportion(hits, trials, 0.0 if lost is None else lost / design_effect)

    def lost_outcomes(self) -> Ints | None:
        """Return the lost records that could have changed the rate, or None if there are none."""
        at_risk = self.rate.needs_outcomes and self.context.counts.losses
        return self.context.lost_outcomes if at_risk else None

    def candidates(self, cells: Cells, *, below: bool) -> Bools:
        """Leave out a group if another is both larger and better treated, which proves more."""
        (hits, trials, _), can_be_best = self.tested.at(cells[:3]), self.can_be_best[cells[:3]]
        conceded = np.maximum((hits if below else trials - hits) - 0.5, 0)
        merit = np.divide(conceded, trials, out=np.full(trials.shape, -1.0), where=can_be_best)
        order = np.argsort(-trials, axis=-1)
        by_size = np.take_along_axis(merit, order, -1)
        is_best_so_far = np.empty(merit.shape, dtype=bool)
        np.put_along_axis(is_best_so_far, order, by_size == np.maximum.accumulate(by_size, -1), -1)
        return np.asarray(is_best_so_far & can_be_best)

    def can_divide_by(self, reference_rate: Floats | Ints) -> Bools:
        """Return where a gap can be tested. A harm can be, even if neither side has a hit."""
        return np.asarray((reference_rate > 0) | self.lowest_is_best | (self.scale != RATIO))

    def _test_against_groups(self, cells: Cells, references: Ints) -> TwoProportions:
        return TwoProportions(
            self.scale, self.tested.at(cells), self.tested.at((*cells[:3], references))
        )

    def _test_against(self, reference: Reference, reference_sample: Proportion) -> MakeTest:
        if reference.setting != "rest":
            return self._test_against_groups
        # The design effect of `rest` is that of its groups, weighted by their trials.
        squares = reference.total(self.trials * self.design_effect)
        effect = np.maximum(squares / np.maximum(reference.total(self.trials), 1), 1)
        rest = self.in_independent_trials(reference_sample, effect)

        def test(cells: Cells, references: Ints) -> TwoProportions:
            return TwoProportions(self.scale, self.tested.at(cells), rest.at(cells))

        return test


class PlainRates(RateEstimator):
    @cached_property
    def estimate(self) -> Floats:
        return self.hits / np.maximum(self.trials, 1)

    @cached_property
    def sample(self) -> Proportion:
        return Proportion(self.hits.astype(float), self.trials.astype(float))

    def gap(self, reference: Reference) -> EstimatedGap:
        hits, trials = reference.total(self.hits), reference.total(self.trials)
        # The value is one division of whole numbers, so 12/20 over 15/20 is just 0.8.
        group_part = np.multiply(self.hits, trials, dtype=float)
        reference_part = np.multiply(hits, self.trials, dtype=float)
        value = self.compare(group_part, reference_part)
        if self.scale != RATIO:
            value = divide(value, np.multiply(self.trials, trials, dtype=float))
        test = self._test_against(reference, Proportion(hits.astype(float), trials.astype(float)))
        return EstimatedGap(value, self.can_divide_by(hits), hits, trials, test)


class Weights(NamedTuple):
    """The sums over the hits, or over the misses. The last axis is the group."""

    records: Floats
    total: Floats
    squares: Floats

    def map(self, function: Callable[[Floats], Floats]) -> "Weights":
        return Weights(*map(function, self))


class WeightedRates(RateEstimator):
    """Rates under sampling weights.

    Kish's effective size is not used. It fails where sampling depends on the decision, since it
    does not see that a few heavy hits carry the whole rate.
    """

    @cached_property
    def _weights(self) -> tuple[Weights, Weights]:
        """The sums over the hits, and those over the misses."""

        def sums(cases: Cases) -> Floats:
            totals = (self.matrix.total(name, cases) for name in ("weight", "weight_squared"))
            return np.stack([self.matrix.count(cases), *totals])

        hits, trials = sums(self.rate.hits), sums(self.rate.trials)
        misses = np.where(trials - hits > ROUNDING * trials, trials - hits, 0)
        return Weights(*hits), Weights(*misses)

    @cached_property
    def _total(self) -> Floats:
        hits, misses = self._weights
        return hits.total + misses.total

    @property
    def has_estimate(self) -> Bools:
        return self._total > 0

    @cached_property
    def estimate(self) -> Floats:
        return divide(self._weights[0].total, self._total)

    @cached_property
    def _min_divisor(self) -> Floats:
        return pooled_divisor(*self._weights)

    @cached_property
    def sample(self) -> Proportion:
        return _weighted_sample(*self._weights, self._min_divisor)[1]

    def gap(self, reference: Reference) -> EstimatedGap:
        hits, misses = (sums.map(reference.total) for sums in self._weights)
        min_divisor = divide(
            reference.total(self._min_divisor * self._total), hits.total + misses.total
        )
        rate, sample = _weighted_sample(hits, misses, min_divisor)
        has_group, has_reference = self.sample.trials > 0, sample.trials > 0
        return EstimatedGap(
            self.compare(self.estimate, rate),
            is_defined=has_group & has_reference & self.can_divide_by(rate),
            reference_hits=reference.total(self.hits),
            reference_trials=reference.total(self.trials),
            test=self._test_against(reference, sample),
            estimates=both_estimates(self.estimate, rate, has_group, has_reference),
        )


def _weighted_sample(
    hits: Weights, misses: Weights, min_divisor: Limit
) -> tuple[Floats, Proportion]:
    """Return the weighted rate, and the plain sample that would give it as precisely."""
    total = hits.total + misses.total
    rate, trials = (
        divide(hits.total, total),
        divide(total, np.maximum(divisor(hits, misses), min_divisor)),
    )
    return rate, Proportion(rate * trials, trials)


def divisor(hits: Weights, misses: Weights) -> Floats:
    """Return what divides the total weight to give the size of an equally precise plain sample."""
    total = hits.total + misses.total
    rate = divide(hits.total, total)
    by_side = (1 - rate) * divide(hits.squares, hits.total)
    by_side += rate * divide(misses.squares, misses.total)
    has_both = (hits.total > 0) & (misses.total > 0)
    return np.where(has_both, by_side, divide(hits.squares + misses.squares, total))


def pooled_divisor(hits: Weights, misses: Weights) -> Floats:
    """Return the `divisor` of all groups together, since one may lack its heavy records by luck.

    It is scaled to how heavy each group's records are for their kind. Otherwise a minority that
    was sampled in full would count as if it had been sampled like the majority.
    """
    usual_total = sum(
        side.records * divide(_over_groups(side.total), _over_groups(side.records))
        for side in (hits, misses)
    )
    scale = divide(hits.total + misses.total, np.asarray(usual_total))
    rescaled = (
        Weights(side.records, divide(side.total, scale), divide(side.squares, scale**2))
        for side in (hits, misses)
    )
    return scale * divisor(*(side.map(_over_groups) for side in rescaled))


def _over_groups(values: Floats) -> Floats:
    return np.asarray(values.sum(-1, keepdims=True))
