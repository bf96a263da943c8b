"""How many predictions make one independent trial, told from the counts alone.

Retries under new ids make both a group's rate and its share of the traffic jump between blocks of
time. A real disparity moves only the rate. So the design effect is the dispersion of the rate,
bounded by that of the share.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.config.model import Model
from monitor.config.values import MINUTE, Window, minutes
from monitor.counts import ALL_VERSIONS, FAVOURABLE, Counts, Floats, GroupCounts, Ints

BLOCKS = (1, 10, 60, 180)
"""Lengths in minutes, aligned with the clock."""
REFRESH, DAY = 5, 1440
LAG = 2
"""A block is paired with the last but one, since a burst may straddle two neighbours."""
MOST_PAIRS, FEWEST_PAIRS, PRIOR_PAIRS = 240, 10, 20
STEP = 12
"""A pair with this many times the usual dispersion is a real change, and is left out."""
MOST_IN_LONG_BLOCKS = 10
"""Slow changes that are real look like repeats too, so their effect is capped."""
NOISE = 2.5
"""A dispersion within so many standard errors of 1 is taken as 1: it would only delay pages."""
DAYS_AT_ONCE = 14
ROUNDING = 1e-9
"""A variance of less than this share of the squared mean is none."""


class Series(NamedTuple):
    """One attribute's decisions in all versions, in order of `minute`.

    A row may stand for several minutes, as long as they lie in one block of each length that
    reaches back to them.
    """

    minute: Ints
    group: Ints
    hits: Ints
    trials: Ints
    groups: int
    amounts: tuple[Floats, Floats] | None = None
    """Where they stand in for the decision: their sums, and those of their squares."""

    @classmethod
    def of(
        cls, sums: Mapping[str, Ints], groups: int, amounts: tuple[Floats, Floats] | None = None
    ) -> "Series":
        hits = sums["n"] * (sums["decision"] == FAVOURABLE)
        return cls(sums["minute"], sums["group"], hits, sums["n"], groups, amounts)

    def blocks(self, length: int, first: int, end: int) -> list[Floats]:
        """[group, block]: the hits and trials of the blocks numbered from `first` up to `end`.

        Of amounts: their sums, the trials, and the sums of their squares.
        """
        near = slice(*self.minute.searchsorted((first * length, end * length)))
        place = self.group[near] * (end - first) + self.minute[near] // length - first
        totals, *squares = self.amounts or (self.hits,)
        return [
            np.bincount(place, each[near], self.groups * (end - first))
            .reshape(self.groups, -1)
            .astype(float)
            for each in (totals, self.trials, *squares)
        ]


class Dependence(NamedTuple):
    """Design effects as [time, window, group]."""

    recent: Floats
    matured: Floats
    """As they were `delay` earlier."""

    def applied(self, of: GroupCounts) -> GroupCounts:
        recent, matured = of.recent_repeats, of.matured_repeats
        return replace(
            of,
            recent_repeats=recent * self.recent[:, None],
            matured_repeats=matured * self.matured[:, None],
        )


def estimate(
    model: Model, series: Series, windows: Sequence[Window], times: Ints, latest: Ints
) -> Dependence:
    """At these minutes, each with that of the newest prediction so far."""

    def before(each: Ints) -> Floats:
        ends, position = np.unique(each, return_inverse=True)
        runs = np.split(ends, np.flatnonzero(np.diff(ends // (DAYS_AT_ONCE * DAY))) + 1)
        by_length = [
            np.concatenate([_design_effect(series, length, pairs, run) for run in runs])
            for length, pairs in _lengths(model)
        ]
        largest = np.maximum.accumulate(by_length)
        usable = [sum(block * MINUTE / 4 <= w.length for block in BLOCKS) for w in windows]
        effects: Floats = largest[np.minimum(usable, len(largest)) - 1].swapaxes(0, 1)
        return effects[position]

    found = [before(ends) for ends in _ends(model, times, latest)]
    return Dependence(found[0], found[-1])


def estimate_all(
    model: Model, series: Mapping[str, Series], counts: Counts
) -> dict[str, Dependence]:
    """For the pool and for segments. A segment may have retries of its own, which the pool
    dilutes, or too little traffic to show those of all. So it takes the larger estimate.
    """
    at = counts.windows, counts.times, counts.latest[:, 0]
    found = {scope: estimate(model, each, *at) for scope, each in series.items()}
    pool = found[ALL_VERSIONS]
    return {scope: Dependence(*map(np.maximum, own, pool)) for scope, own in found.items()}


def with_estimates(counts: Counts, attribute: str, found: Mapping[str, Dependence]) -> Counts:
    def within(segment: Counts) -> Counts:
        of, each = segment.attributes[attribute], [found[value] for value in segment.versions]
        recent, matured = (np.stack(effects, axis=1) for effects in zip(*each, strict=True))
        of = replace(of, recent_repeats=recent, matured_repeats=matured)
        return replace(segment, attributes={**segment.attributes, attribute: of})

    pool = found[ALL_VERSIONS].applied(counts.attributes[attribute])
    segments = {name: within(segment) for name, segment in counts.segments.items()}
    return replace(counts, attributes={**counts.attributes, attribute: pool}, segments=segments)


def _ends(model: Model, times: Ints, latest: Ints) -> Iterator[Ints]:
    """Where the blocks end, now and `delay` ago. A silence leaves the estimate as it was."""
    yield last_refresh(latest)
    if model.delay:
        yield last_refresh(np.minimum(times - minutes(model.delay), latest))


def last_refresh(times: Ints) -> Ints:
    """The first minute that an estimate at each time leaves out."""
    return (times + 1) // REFRESH * REFRESH


def blocks_read(model: Model, times: Ints, latest: Ints) -> Iterator[tuple[int, int]]:
    """The blocks that `estimate` reads at one time, from their first minute up to their end."""
    for end in {int(ends[0]) for ends in _ends(model, times, latest)}:
        for length, pairs in _lengths(model):
            for block in range(end // length - pairs - _lags(length)[-1], end // length):
                yield block * length, (block + 1) * length


def _lengths(model: Model) -> Iterator[tuple[int, int]]:
    """Each with its number of pairs. None reaches past what the agent keeps, so replays agree."""
    kept = minutes(model.retention - model.delay) - REFRESH
    for length in BLOCKS:
        if (pairs := kept // length - 1 - _lags(length)[-1]) > 0:
            yield length, min(pairs, MOST_PAIRS)


def _lags(length: int) -> tuple[int, ...]:
    """The share's long blocks are also paired a day apart, which cancels a daily cycle."""
    return (LAG,) if length < 60 else (LAG, DAY // length)


def _design_effect(series: Series, length: int, pairs: int, ends: Ints) -> Floats:
    """[end, group], from blocks of one length."""
    if not series.groups:
        return np.ones((len(ends), 0))
    closed, position = np.unique(ends // length, return_inverse=True)
    first = int(closed[0]) - pairs - _lags(length)[-1]
    hits, trials, *squares = series.blocks(length, first, int(closed[-1]))
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = _dispersion(*rate_jumps(hits, trials, *squares), closed - first - LAG, pairs)
        excess = 1.25 * (np.nan_to_num(rate) - 1)
        for lag in _lags(length) if (excess > 0).any() else ():
            change, variance, scale = _change(lag, trials, trials.sum(axis=0))
            share = _dispersion(change**2 / scale, variance / scale, closed - first - lag, pairs)
            excess = np.fmin(excess, 4 * (share - 1))
    effect: Floats = np.clip(1 + excess, 1, MOST_IN_LONG_BLOCKS if length > 1 else np.inf)
    return effect.T[position]


def rate_jumps(*sums: Floats) -> tuple[Floats, Floats]:
    """[group, pair]: the squared change of its rate against the rest's, and what chance gives.

    `sums` are as `Series.blocks` gives them. A lone group, such as `(probable)`, has no rest.
    """
    ours, our_variance, our_scale = _change(LAG, *sums)
    if len(ours) == 1:
        return ours**2 / our_scale, our_variance / our_scale
    theirs, variance, scale = _change(LAG, *(each.sum(axis=0) - each for each in sums))
    scale += our_scale
    return (ours - theirs) ** 2 / scale, (our_variance + variance) / scale


def _change(
    lag: int, hits: Floats, trials: Floats, squares: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """A rate's change over `lag` blocks, its variance, and 1/n + 1/n'. NaN for an empty block."""
    old, new = np.s_[..., :-lag], np.s_[..., lag:]
    both, scale = trials[old] + trials[new], 1 / trials[old] + 1 / trials[new]
    pooled, rates = (hits[old] + hits[new]) / both, hits / trials
    spread = pooled * (1 - pooled)
    if squares is not None:
        spread = (squares[old] + squares[new]) / both - pooled**2
        spread *= spread > ROUNDING * pooled**2
    return rates[new] - rates[old], scale * spread * both / (both - 1), scale


def _dispersion(seen: Floats, expected: Floats, ends: Ints, pairs: int) -> Floats:
    """[group, end]: what is seen over what is expected, in the pairs just before each end."""
    usable = expected > 0
    seen, expected = np.where(usable, seen, 0), np.where(usable, expected, 0)

    def total(values: np.ndarray) -> Floats:
        running = np.zeros((len(values), values.shape[1] + 1))
        np.cumsum(values, axis=1, out=running[:, 1:])
        return running[:, ends] - running[:, ends - pairs]

    count, all_seen, all_expected = total(usable), total(seen), total(expected)
    dispersion = np.where(count > 0, all_seen / all_expected, 0)

    # Few pairs can be steps, so only those are listed: once for each end that they lie before.
    group, pair = np.nonzero(seen > STEP * expected)
    start, stop = (ends.searchsorted(pair + reach, side="right") for reach in (0, pairs))
    step = np.repeat(np.arange(len(pair)), stop - start)
    end = np.arange(len(step)) + (stop - np.cumsum(stop - start))[step]
    place = group[step] * len(ends) + end
    step_seen, step_expected = seen[group, pair][step], expected[group, pair][step]
    for _ in range(2):
        out = step_seen > STEP * np.maximum(dispersion.ravel()[place], 1) * step_expected
        less_seen, less_expected = (
            np.bincount(place, each * out, count.size).reshape(count.shape)
            for each in (step_seen, step_expected)
        )
        dispersion = np.where(count > 0, (all_seen - less_seen) / (all_expected - less_expected), 0)

    everyones = count.sum(axis=0)
    mean = (count * dispersion).sum(axis=0) / everyones
    shrunk = (count * dispersion + PRIOR_PAIRS * mean) / (count + PRIOR_PAIRS)
    # Few pairs get a margin, but a bounded one, or it would blind a quiet model.
    cautious = np.minimum(shrunk * (1 + PRIOR_PAIRS / everyones), MOST_IN_LONG_BLOCKS)
    is_noise = shrunk <= 1 + NOISE * np.sqrt(2 / count.max(axis=0))
    found = np.where(is_noise, 1, np.maximum(shrunk, cautious))
    return np.where(everyones >= FEWEST_PAIRS, found, np.nan)
