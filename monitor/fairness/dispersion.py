"""Estimating a design effect from the counts alone, for a model that names no `subject`.

Retries under new ids make both a group's rate and its share of the traffic jump between blocks of
time. A real disparity moves only the rate. So the design effect is the dispersion of the rate,
bounded by the dispersion of the share. A dispersion is how far pairs of blocks differ, over how far
they would differ by chance.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from monitor.config.model import Model
from monitor.config.values import MINUTE, MINUTES_PER_DAY, Window, minutes
from monitor.counts import FAVOURABLE, Floats, Ints

BLOCK_MINUTES = (1, 10, 60, 180)
"""The lengths of the blocks, which are aligned with the clock."""
REFRESH_MINUTES = 5
LAG = 2
"""A block is paired with the last but one, since a burst may straddle two neighbours."""
MAX_PAIRS, MIN_PAIRS = 240, 10
PRIOR_PAIRS = 20
"""A group's dispersion is shrunk towards that of all groups, as if by this many more pairs."""
REAL_CHANGE = 12
"""A pair with this many times the usual dispersion is a real change, and is left out."""
MAX_IN_LONG_BLOCKS = 10
"""Slow changes that are real look like repeats too, so their effect is capped."""
NOISE = 2.5
"""A dispersion within so many standard errors of 1 is taken as 1: it would only delay pages."""
DAYS_AT_ONCE = 14
"""A replay reads this many days of blocks at a time, which bounds its memory."""
ROUNDING = 1e-9
"""A variance of less than this share of the squared mean is none."""


class Series(NamedTuple):
    """One attribute's decisions in one slice, as rows in order of `minute`.

    A row may stand for several minutes, as long as they lie in one block of each length that
    reaches back to them.
    """

    minute: Ints
    group: Ints
    hits: Ints
    trials: Ints
    groups: int
    amounts: tuple[Floats, Floats] | None = None
    """Where amounts stand in for the decision: their sums, and the sums of their squares."""

    @classmethod
    def of(
        cls, sums: Mapping[str, Ints], groups: int, amounts: tuple[Floats, Floats] | None = None
    ) -> "Series":
        hits = sums["n"] * (sums["decision"] == FAVOURABLE)
        return cls(sums["minute"], sums["group"].astype(np.int64), hits, sums["n"], groups, amounts)

    def merged(self) -> "Series":
        """Return the series with one row for each minute and group, to be read many times."""
        places, place = np.unique(self.minute * self.groups + self.group, return_inverse=True)
        hits, trials = (np.bincount(place, n).astype(np.int64) for n in (self.hits, self.trials))
        amounts = None
        if self.amounts:
            totals, squares = (np.bincount(place, sums).astype(float) for sums in self.amounts)
            amounts = totals, squares
        return Series(*np.divmod(places, self.groups), hits, trials, self.groups, amounts)

    def blocks(self, length: int, first: int, end: int) -> list[Floats]:
        """Return the hits and the trials as [group, block], for blocks `first` up to `end`.

        For amounts, return their sums, the trials, and the sums of their squares.
        """
        near = slice(*self.minute.searchsorted((first * length, end * length)))
        place = self.group[near] * (end - first) + self.minute[near] // length - first
        totals, *squares = self.amounts or (self.hits,)
        return [
            np.bincount(place, column[near], self.groups * (end - first))
            .reshape(self.groups, -1)
            .astype(float)
            for column in (totals, self.trials, *squares)
        ]


class Estimated(NamedTuple):
    """Design effects as [time, window, group]."""

    recent: Floats
    matured: Floats
    """The design effects as they were `delay` earlier."""


def estimate(
    model: Model, series: Series, windows: Sequence[Window], times: Ints, latest: Ints
) -> Estimated:
    """Estimate the design effects at these minutes. `latest` has each one's newest prediction.

    A window takes the largest estimate among the block lengths that are at most four times its own.
    """

    def before(ends: Ints) -> Floats:
        distinct, position = np.unique(ends, return_inverse=True)
        runs = np.split(
            distinct, np.flatnonzero(np.diff(distinct // (DAYS_AT_ONCE * MINUTES_PER_DAY))) + 1
        )
        by_length = [
            np.concatenate([_design_effect(series, length, pairs, run) for run in runs])
            for length, pairs in _lengths(model)
        ]
        largest = np.maximum.accumulate(by_length)
        usable = [sum(block * MINUTE / 4 <= w.length for block in BLOCK_MINUTES) for w in windows]
        effects: Floats = largest[np.minimum(usable, len(largest)) - 1].swapaxes(0, 1)
        return effects[position]

    estimates = [before(ends) for ends in _ends(model, times, latest)]
    return Estimated(recent=estimates[0], matured=estimates[-1])


def _ends(model: Model, times: Ints, latest: Ints) -> Iterator[Ints]:
    """Yield the minutes at which the blocks end: now, and `delay` ago if the model has one.

    Blocks end at the newest prediction, so that a silence leaves the estimate as it was.
    """
    yield last_refresh(latest)
    if model.delay:
        yield last_refresh(np.minimum(times - minutes(model.delay), latest))


def last_refresh(times: Ints) -> Ints:
    """Return the first minute that an estimate at each time leaves out."""
    return (times + 1) // REFRESH_MINUTES * REFRESH_MINUTES


def blocks_read(model: Model, times: Ints, latest: Ints) -> Iterator[tuple[int, int]]:
    """Yield the first minute and the end of each block that `estimate` reads at a single time."""
    for end in {int(ends[0]) for ends in _ends(model, times, latest)}:
        for length, pairs in _lengths(model):
            for block in range(end // length - pairs - _lags(length)[-1], end // length):
                yield block * length, (block + 1) * length


def _lengths(model: Model) -> Iterator[tuple[int, int]]:
    """Yield each block length with its number of pairs.

    No pair reaches back past what the agent keeps, so that a replay agrees with the agent.
    """
    kept = minutes(model.retention - model.delay) - REFRESH_MINUTES
    for length in BLOCK_MINUTES:
        if (pairs := kept // length - 1 - _lags(length)[-1]) > 0:
            yield length, min(pairs, MAX_PAIRS)


def _lags(length: int) -> tuple[int, ...]:
    """Return how many blocks apart shares are paired. A day apart cancels a daily cycle."""
    return (LAG,) if length < 60 else (LAG, MINUTES_PER_DAY // length)


def _design_effect(series: Series, length: int, pairs: int, ends: Ints) -> Floats:
    """Return the estimate as [end, group], from the blocks of one length before each end."""
    if not series.groups:
        return np.ones((len(ends), 0))
    closed, position = np.unique(ends // length, return_inverse=True)
    first = int(closed[0]) - pairs - _lags(length)[-1]
    hits, trials, *squares = series.blocks(length, first, int(closed[-1]))
    with np.errstate(divide="ignore", invalid="ignore"):
        of_rate = _dispersion(*rate_jumps(hits, trials, *squares), closed - first - LAG, pairs)
        excess = 1.25 * (np.nan_to_num(of_rate) - 1)
        for lag in _lags(length) if (excess > 0).any() else ():
            change, variance, scale = _change(lag, trials, trials.sum(axis=0))
            of_share = _dispersion(change**2 / scale, variance / scale, closed - first - lag, pairs)
            excess = np.fmin(excess, 4 * (of_share - 1))
    effect: Floats = np.clip(1 + excess, 1, MAX_IN_LONG_BLOCKS if length > 1 else np.inf)
    return effect.T[position]


def rate_jumps(*sums: Floats) -> tuple[Floats, Floats]:
    """Return the squared change of each group's rate against the rest's, and what chance gives.

    `sums` are as `Series.blocks` gives them, and the results are [group, pair]. A lone group, such
    as `(probable)`, has no rest to compare with.
    """
    change, variance, scale = _change(LAG, *sums)
    if len(change) == 1:
        return change**2 / scale, variance / scale
    rest_change, rest_variance, rest_scale = _change(LAG, *(s.sum(axis=0) - s for s in sums))
    scale = scale + rest_scale
    return (change - rest_change) ** 2 / scale, (variance + rest_variance) / scale


def _change(
    lag: int, hits: Floats, trials: Floats, squares: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Return a rate's change over `lag` blocks, the variance of that by chance, and 1/n + 1/n'.

    All three are NaN where either block is empty.
    """
    old, new = np.s_[..., :-lag], np.s_[..., lag:]
    both, scale = trials[old] + trials[new], 1 / trials[old] + 1 / trials[new]
    pooled, rates = (hits[old] + hits[new]) / both, hits / trials
    spread = pooled * (1 - pooled)
    if squares is not None:
        spread = (squares[old] + squares[new]) / both - pooled**2
        spread *= spread > ROUNDING * pooled**2
    return rates[new] - rates[old], scale * spread * both / (both - 1), scale


def _dispersion(seen: Floats, expected: Floats, ends: Ints, pairs: int) -> Floats:
    """Return the squared changes that were seen over those expected, in the pairs before each end.

    The result is [group, end], and NaN where there are too few pairs to tell.
    """
    is_usable = expected > 0
    seen, expected = np.where(is_usable, seen, 0), np.where(is_usable, expected, 0)
    count = _totals_before(is_usable, ends, pairs)
    dispersion = _without_real_changes(seen, expected, count, ends, pairs)

    all_pairs = count.sum(axis=0)
    of_all_groups = (count * dispersion).sum(axis=0) / all_pairs
    shrunk = (count * dispersion + PRIOR_PAIRS * of_all_groups) / (count + PRIOR_PAIRS)
    # Few pairs get a margin, but a bounded one, or it would blind a quiet model.
    with_margin = np.minimum(shrunk * (1 + PRIOR_PAIRS / all_pairs), MAX_IN_LONG_BLOCKS)
    is_noise = shrunk <= 1 + NOISE * np.sqrt(2 / count.max(axis=0))
    estimated = np.where(is_noise, 1, np.maximum(shrunk, with_margin))
    return np.where(all_pairs >= MIN_PAIRS, estimated, np.nan)


def _totals_before(values: np.ndarray, ends: Ints, pairs: int) -> Floats:
    """[group, end]: return the sum of `values` over the last `pairs` pairs before each end."""
    running = np.zeros((len(values), values.shape[1] + 1))
    np.cumsum(values, axis=1, out=running[:, 1:])
    return running[:, ends] - running[:, ends - pairs]


def _without_real_changes(
    seen: Floats, expected: Floats, count: Floats, ends: Ints, pairs: int
) -> Floats:
    """[group, end]: return seen over expected, leaving out pairs that are far above the rest."""
    all_seen, all_expected = (_totals_before(values, ends, pairs) for values in (seen, expected))
    dispersion = np.where(count > 0, all_seen / all_expected, 0)

    # Few pairs can be real changes, so only those are listed: once for each end that they precede.
    group, pair = np.nonzero(seen > REAL_CHANGE * expected)
    first_end, last_end = (ends.searchsorted(pair + reach, side="right") for reach in (0, pairs))
    listed = np.repeat(np.arange(len(pair)), last_end - first_end)
    end = np.arange(len(listed)) + (last_end - np.cumsum(last_end - first_end))[listed]
    place = group[listed] * len(ends) + end
    listed_seen, listed_expected = seen[group, pair][listed], expected[group, pair][listed]
    for _ in range(2):  # Leaving some out lowers the dispersion, which may expose others.
        usual = np.maximum(dispersion.ravel()[place], 1)
        is_real = listed_seen > REAL_CHANGE * usual * listed_expected
        less_seen, less_expected = (
            np.bincount(place, values * is_real, count.size).reshape(count.shape)
            for values in (listed_seen, listed_expected)
        )
        dispersion = np.where(count > 0, (all_seen - less_seen) / (all_expected - less_expected), 0)
    return dispersion
