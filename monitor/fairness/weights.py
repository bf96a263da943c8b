"""Sampling weights: what divides weighted hits and trials, so that they can be tested as counts.

Kish's effective size is not used. It fails where sampling depends on the decision, since it does
not see that a few heavy hits carry the whole rate.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.counts import Floats
from monitor.fairness.comparison import Comparison
from monitor.fairness.confusion import Bools
from monitor.fairness.evidence import Limit, Proportion
from monitor.metrics import RATIO, Cases

NOISE = 1e-13
"""The share of a sum that taking its parts away may leave."""


class Weights(NamedTuple):
    """Of the hits, or of the misses. The last axis is the group."""

    records: Floats
    total: Floats
    squares: Floats

    def each(self, function: Callable[[Floats], Floats]) -> "Weights":
        return Weights(*map(function, self))


def divisor(hits: Weights, misses: Weights) -> Floats:
    """The weighted rate varies as a plain one would, of the weighted trials over this."""
    total = hits.total + misses.total
    rate = over(hits.total, total)
    by_side = (1 - rate) * over(hits.squares, hits.total)
    by_side += rate * over(misses.squares, misses.total)
    mixed = (hits.total > 0) & (misses.total > 0)
    return np.where(mixed, by_side, over(hits.squares + misses.squares, total))


def least_divisor(hits: Weights, misses: Weights) -> Floats:
    """That of all groups together, since a group may lack its heavy records by luck.

    It is scaled to how heavy each group's records are for their kind. Otherwise a minority that
    was sampled in full would count as if it had been sampled like the majority.
    """
    usual = sum(
        side.records * over(_all(side.total), _all(side.records)) for side in (hits, misses)
    )
    scale = over(hits.total + misses.total, np.asarray(usual))
    alike = (
        Weights(side.records, over(side.total, scale), over(side.squares, scale**2)).each(_all)
        for side in (hits, misses)
    )
    return scale * divisor(*alike)


class Weighted(Comparison):
    """Rates are weighted. `hits` and `trials` stay the counts of records."""

    @cached_property
    def _weights(self) -> tuple[Weights, Weights]:
        """Of the hits and of the misses."""

        def of(cases: Cases) -> Floats:
            sums = (self.matrix.total(name, cases) for name in ("weight", "weight_squared"))
            return np.stack([self.matrix.count(cases), *sums])

        hits, trials = of(self.rate.hits), of(self.rate.trials)
        return Weights(*hits), Weights(*np.where(trials - hits > NOISE * trials, trials - hits, 0))

    @cached_property
    def _sides(self) -> tuple[tuple[Floats, Floats], tuple[Floats, Floats]]:
        """The group's rate and its effective trials, then its reference's."""
        hits, misses = self._weights
        total, least = hits.total + misses.total, least_divisor(hits, misses)
        others = hits.each(self._of_reference), misses.each(self._of_reference)
        theirs = others[0].total + others[1].total
        their_least = over(self._of_reference(least * total), theirs)
        return (
            (self.level, over(total, np.maximum(divisor(hits, misses), least))),
            (
                over(others[0].total, theirs),
                over(theirs, np.maximum(divisor(*others), their_least)),
            ),
        )

    @cached_property
    def level(self) -> Floats:
        hits, misses = self._weights
        return over(hits.total, hits.total + misses.total)

    def _is_eligible(self) -> Bools:
        return super()._is_eligible() & (sum(side.total for side in self._weights) > 0)

    def _proportion(self, side: int, repeats: Limit) -> Proportion:
        rate, trials = self._sides[side]
        return self._effective(rate * trials, trials, repeats * np.ones_like(trials))

    @cached_property
    def tested(self) -> Proportion:
        return self._proportion(0, self.design_effect)

    @cached_property
    def reference_tested(self) -> Proportion:
        return self._proportion(1, self.reference_effect)

    @property
    def unrepeated(self) -> tuple[Proportion, Proportion]:
        return self._proportion(0, 1.0), self._proportion(1, 1.0)

    @cached_property
    def value(self) -> Floats:
        (ours, _), (theirs, _) = self._sides
        return self._compared(ours, theirs)

    @cached_property
    def comparable(self) -> Bools:
        (_, trials), (theirs, their_trials) = self._sides
        divides = (theirs > 0) | self.lowest_is_best | (self.scale != RATIO)
        comparable: Bools = super().comparable & (trials > 0) & (their_trials > 0) & divides
        return comparable

    @property
    def estimates(self) -> dict[str, Floats]:
        ours, theirs = (np.where(trials > 0, rate, np.nan) for rate, trials in self._sides)
        return {"estimate": ours, "reference_estimate": theirs}


def over(above: np.ndarray, below: np.ndarray) -> Floats:
    """The quotient, and 0 where there is nothing to divide by."""
    above, below = np.broadcast_arrays(above, below)
    return np.asarray(np.divide(above, below, out=np.zeros(above.shape), where=below > 0))


def _all(values: Floats) -> Floats:
    return np.asarray(values.sum(-1, keepdims=True))
