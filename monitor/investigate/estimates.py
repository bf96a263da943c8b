"""Estimates with 95% intervals, and the stricter bar that makes one a finding.

A table is [(group, reference), (hits, trials)]. A design effect of n counts n rows as one.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from monitor.counts import Floats, Ints
from monitor.fairness.evidence import Proportion
from monitor.fairness.intervals import Z_95, fixed_sample_upper, wilson
from monitor.keys import keys
from monitor.metrics import DIFFERENCE

FALSE_FINDINGS = 0.01
"""The chance that a section reports something in data where there is nothing."""


@keys("value lower upper")
@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    lower: float
    upper: float

    @property
    def clarity(self) -> float:
        """How many standard errors it is from zero."""
        return self._errors_past(0)

    def beyond(self, floor: float, errors: float) -> bool:
        return self._errors_past(floor) > errors

    def shifted(self, by: float) -> "Estimate":
        return Estimate(self.value + by, self.lower + by, self.upper + by)

    def less(self, other: "Estimate") -> "Estimate":
        """The difference from an independent estimate."""
        value = self.value - other.value
        return Estimate(
            value,
            value - math.hypot(self.value - self.lower, other.upper - other.value),
            value + math.hypot(self.upper - self.value, other.value - other.lower),
        )

    def _errors_past(self, floor: float) -> float:
        reach = self.value - self.lower if self.value > 0 else self.upper - self.value
        return Z_95 * (abs(self.value) - floor) / max(reach, 1e-12)


def critical(tests: int) -> float:
    """The standard errors that a finding needs when it is one of so many tries (Bonferroni)."""
    return NormalDist().inv_cdf(1 - FALSE_FINDINGS / (2 * tests))


def around(value: float, error: float, lowest: float = -1, highest: float = 1) -> Estimate:
    ends = (value, value - Z_95 * error, value + Z_95 * error)
    return Estimate(*(min(highest, max(lowest, end)) for end in ends))


def proportion(hits: float, trials: float, design_effect: float = 1) -> Estimate:
    sample = Proportion(np.array(hits / design_effect), np.array(trials / design_effect))
    return Estimate(float(hits / trials), *(float(wilson(sample, z)) for z in (-Z_95, Z_95)))


def difference(table: Ints | Floats, design_effect: float = 1) -> Estimate:
    """The group's rate less the reference's, with Newcombe's interval."""
    rate, their_rate = table[:, 0] / table[:, 1]
    sides = Proportion(*table.T / design_effect)
    upper, mirrored = fixed_sample_upper(DIFFERENCE, sides, sides.at([1, 0])).tolist()
    return Estimate(float(rate - their_rate), -mirrored, upper)


def adjusted_difference(tables: Ints, design_effect: float = 1) -> Estimate | None:
    """The Mantel-Haenszel difference across strata. Sato's variance allows for tiny ones."""
    a, n, b, m = _shared(tables)
    if not len(a):
        return None
    weight = (n * m / (n + m)).sum()
    value = ((a * m - b * n) / (n + m)).sum() / weight
    p = ((n**2 * b - m**2 * a + n * m * (m - n) / 2) / (n + m) ** 2).sum()
    q = ((a * (m - b) + b * (n - a)) / (2 * (n + m))).sum()
    # Where nothing varies within any stratum, the formula would claim certainty.
    variance = max(value * p + q, 0.5) / weight**2
    return around(float(value), math.sqrt(variance * design_effect))


def adjusted_ratio(tables: Ints, design_effect: float = 1) -> Estimate | None:
    """The Mantel-Haenszel ratio across strata, with Greenland and Robins's variance."""
    a, n, b, m = _shared(tables)
    own, theirs = float((a * m / (n + m)).sum()), float((b * n / (n + m)).sum())
    if not (own and theirs):
        return None
    variance = ((n * m * (a + b) - a * b * (n + m)) / (n + m) ** 2).sum() / (own * theirs)
    spread = math.exp(Z_95 * math.sqrt(variance * design_effect))
    return Estimate(own / theirs, own / theirs / spread, own / theirs * spread)


def auc(scores: Floats, hits: Ints, misses: Ints, design_effect: float = 1) -> Estimate | None:
    """The chance that a hit outscores a miss, given how many of each have every score.

    The interval is DeLong's.
    """
    if min(hits.sum(), misses.sum()) < 2:
        return None
    _, rank = np.unique(scores, return_inverse=True)
    good, bad = np.bincount(rank, hits / hits.sum()), np.bincount(rank, misses / misses.sum())
    beats, beaten_by = np.cumsum(bad) - bad / 2, 1 - np.cumsum(good) + good / 2
    value = float(good @ beats)
    variance = good @ (beats - value) ** 2 / (hits.sum() - 1)
    variance += bad @ (beaten_by - value) ** 2 / (misses.sum() - 1)
    # A perfect order has no variance by that formula, yet one more row could spoil it.
    least = 0.5 / min(hits.sum(), misses.sum())
    return around(
        value, max(math.sqrt(variance), float(least)) * math.sqrt(design_effect), lowest=0
    )


def auc_of_rows(
    scores: Floats, hit: NDArray[np.bool_], design_effect: float = 1
) -> Estimate | None:
    return auc(scores, hit.astype(np.int64), (~hit).astype(np.int64), design_effect)


def _shared(tables: Ints) -> Floats:
    """The four counts of each stratum that holds both sides."""
    shared: Floats = tables[tables[..., 1].min(axis=1) > 0].reshape(-1, 4).T.astype(float)
    return shared
