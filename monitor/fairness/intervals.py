"""Intervals for a ratio or a difference of two rates, given as their upper ends.

The lower end is the mirror of the upper end with the two sides swapped.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from monitor.counts import Bools, Floats
from monitor.fairness.evidence import Limit, Proportion, evidence, fit_ratio
from monitor.metrics import RATIO, Scale

Z_95 = 1.959963984540054
BLOCK = 4096
"""Cells solved at once: few enough to stay in the processor's cache."""
Rejects = Callable[[Floats], Bools]
"""Returns, given a limit for each cell, where a test rejects it."""


def sequential_upper(scale: Scale, low: Proportion, high: Proportion, z: Floats) -> Floats:
    """Return the highest value that the evidence does not reject at `z`.

    With a `critical_value` as `z`, this end is safe to look at all the time.
    """

    def rejects_in(block: slice) -> Rejects:
        a, b, enough = low.at(block), high.at(block), z[block]
        return lambda limit: evidence(scale, a, b, limit) >= enough

    return _least(scale, rejects_in, len(z), 24)


def fixed_sample_upper(scale: Scale, low: Proportion, high: Proportion) -> Floats:
    """Return the end of a 95% interval for one look: Miettinen-Nurminen's, or else Newcombe's.

    A hit is conceded on each side for each lost record.
    """
    low = Proportion(np.minimum(low.hits + low.lost, low.trials), low.trials)
    high = Proportion(np.maximum(high.hits - high.lost, 0), high.trials)
    if scale == RATIO:

        def rejects_in(block: slice) -> Rejects:
            return partial(score_rejects, low.at(block), high.at(block))

        return _least(scale, rejects_in, len(low.hits), 48)
    rate, other = low.hits / low.trials, high.hits / high.trials
    reach = np.hypot(wilson(low, Z_95) - rate, other - wilson(high, -Z_95))
    upper: Floats = np.minimum(rate - other + reach, 1)
    return upper


def p_value(one: Proportion, other: Proportion) -> Floats:
    """Return the two-sided p-value of Pearson's test of equal rates, without a correction."""
    pooled = (one.hits + other.hits) / (one.trials + other.trials)
    variance = pooled * (1 - pooled) * (1 / one.trials + 1 / other.trials)
    gap = np.abs(one.hits / one.trials - other.hits / other.trials)
    z = np.divide(gap, np.sqrt(variance), out=np.zeros_like(gap), where=variance > 0)
    return two_sided(z)


def two_sided(z: Floats) -> Floats:
    """Return the chance that a standard normal value lies further from 0 than `z`."""
    return np.array([math.erfc(value / math.sqrt(2)) for value in z.tolist()])


def _least(scale: Scale, rejects_in: Callable[[slice], Rejects], size: int, steps: int) -> Floats:
    """Bisect for the least limit that is rejected, and return the scale's end where none is.

    `rejects_in` gives the test of one block of the `size` cells.
    """

    def limit(position: Floats) -> Floats:
        return position / (1 - position) if scale == RATIO else 2 * position - 1

    position = np.ones(size)
    for start in range(0, size, BLOCK):
        block = slice(start, start + BLOCK)
        rejects, upper = rejects_in(block), position[block]
        for step in range(1, steps + 1):
            lower = upper - 0.5**step
            upper = np.where(rejects(limit(lower)), lower, upper)
        position[block] = upper
    with np.errstate(divide="ignore"):
        return limit(position)


def score_rejects(low: Proportion, high: Proportion, ratio: Limit) -> np.ndarray:
    """Return where the 95% score interval lies under `ratio`."""
    fitted = fit_ratio(low, high, ratio)
    trials = low.trials + high.trials
    variance = (
        ratio * fitted * ((1 - ratio * fitted) / low.trials + ratio * (1 - fitted) / high.trials)
    )
    shortfall = ratio * high.hits / high.trials - low.hits / low.trials
    rejects: np.ndarray = (shortfall > 0) & (
        shortfall**2 * (trials - 1) > Z_95**2 * variance * trials
    )
    return rejects


def wilson(sample: Proportion, z: float) -> Floats:
    """Return the upper end of one rate's Wilson interval, or the lower end for a negative `z`."""
    hits, trials, _ = sample
    spread = z * np.sqrt(hits * (trials - hits) / trials + z * z / 4)
    end: Floats = (hits + z * z / 2 + spread) / (trials + z * z)
    return end
