"""A group's ratio to its reference now, over the same ratio in a baseline."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.config.baselines import Baseline
from monitor.config.model import Model
from monitor.config.values import minutes
from monitor.counts import Counts, Floats, Ints
from monitor.fairness.checks import LULL
from monitor.fairness.comparison import NOBODY, REASONS, Cells, Comparison
from monitor.fairness.confusion import SIDES, Bools
from monitor.fairness.eligibility import EvaluationContext
from monitor.fairness.evidence import Proportion, deviance
from monitor.fairness.intervals import Z_95
from monitor.metrics import Rate

SIGNS = np.array([1, -1, -1, 1])[:, None]
"""Of the group and its reference now, and of both in the baseline: who is above the line."""
SWAPPED = [1, 0, 3, 2]
STEPS = 30


class FourRates:
    """The likelihood of (p1 / p2) / (p3 / p4), from [4, cell] hits and trials.

    The likeliest rates for a higher ratio lie on one path: add some hits to the first and the last,
    and take as many from the others. As in `evidence`, half a hit is conceded on every side.
    """

    def __init__(self, hits: Floats, trials: Floats) -> None:
        self._sample = Proportion(np.clip(hits + SIGNS / 2, 0, trials), trials)
        self._reach = self._sample.hits[1:3].min(axis=0)

    def evidence_below(self, limits: Floats) -> Floats:
        """Zero where the ratio is not below."""
        return self._evidence(self._until(self._ratio, limits))

    def upper(self, z: Floats | float) -> Floats:
        """The highest ratio that the evidence does not reject at `z`."""
        return np.where(self._reach > 0, self._ratio(self._until(self._evidence, z)), np.inf)

    def _until(self, rising: Callable[[Floats], Floats], target: Floats | float) -> Floats:
        moved = np.zeros(len(self._reach))
        for step in range(1, STEPS + 1):
            further = moved + self._reach * 0.5**step
            moved = np.where(rising(further) <= target, further, moved)
        return moved

    def _rates(self, moved: Floats) -> Floats:
        rates: Floats = (self._sample.hits + SIGNS * moved) / (self._sample.trials + SIGNS * moved)
        return rates

    def _ratio(self, moved: Floats) -> Floats:
        first, second, third, fourth = self._rates(moved)
        with np.errstate(divide="ignore"):
            ratio: Floats = first * fourth / (second * third)
        return ratio

    def _evidence(self, moved: Floats) -> Floats:
        total: Floats = deviance(self._sample, self._rates(moved)).sum(axis=0)
        return np.sqrt(np.maximum(total, 0))


def has_stopped(counts: Counts, champion: str) -> Bools:
    """[time]: whether other versions have gone on without it."""
    if champion not in counts.versions:
        return np.ones(len(counts.times), dtype=bool)
    behind: Ints = counts.latest[:, 0] - counts.latest[:, counts.versions.index(champion)]
    return behind >= minutes(LULL)


def counted_baseline(model: Model, counts: Counts, attribute: str, baseline: Baseline) -> Ints:
    """[time, window or 1, group, decision]: what the ledger has of it, in a champion or in all."""
    of, slots = counts.attributes[attribute], model.baseline_slots(len(counts.windows))[baseline]
    version = baseline.version or counts.versions[0]
    if of.baselines is None or version not in counts.versions:
        return np.zeros((len(counts.times), slots.stop - slots.start, len(of.groups), 2), np.int64)
    counted: Ints = of.baselines[:, counts.versions.index(version), slots].sum(-1)
    return counted


class Change(Comparison):
    """Its hits and trials are those of now. With `best`, the reference is the baseline's largest
    group: one that is chosen for its rate would make a change of every swap of places.
    """

    binomial = False

    def __init__(self, context: EvaluationContext, attribute: str, metric: str, rate: Rate) -> None:
        check = context.model.check(metric, attribute)
        self.baseline = check.baseline if check else None
        super().__init__(context, attribute, metric, rate)
        self.has_rivals, self._side = False, SIDES[rate.hits.decision or ""]
        baseline, of = self.baseline, self.matrix.counts
        if context.is_audit and baseline and not baseline.version and of.baselines is not None:
            # An audit's one window holds the baseline too.
            own = of.baselines[:, :, context.model.baseline_slots(1)[baseline]].sum(-1)
            self.hits, self.trials = self.hits - own[..., self._side], self.trials - own.sum(-1)
            self.reference_hits = self._of_reference(self.hits)
            self.reference_trials = self._of_reference(self.trials)

    @cached_property
    def _before(self) -> Ints:
        """[time, 1, window, group, decision]"""
        counts, of, baseline = self.context.counts, self.matrix.counts, self.baseline
        if baseline is None:
            return np.zeros_like(of.recent[:, :1])
        before = of.held.get(baseline)
        if before is None:
            before = counted_baseline(self.context.model, counts, self.attribute, baseline)
        if baseline.version in counts.versions:
            stopped = has_stopped(counts, baseline.version) & (not self.context.is_audit)
            beside = of.recent[:, counts.versions.index(baseline.version)]
            before = np.where(stopped[:, None, None, None], before, beside)
        return np.broadcast_to(before[:, None], of.recent[:, :1].shape)

    def _choose_reference(self) -> Ints:
        if self.against != "best" or not self.groups:
            return super()._choose_reference()
        sizes = self._before.sum(-1) * self.matrix.named
        largest = np.where(sizes.any(-1, keepdims=True), sizes.argmax(-1, keepdims=True), NOBODY)
        return np.broadcast_to(largest, (*self.trials.shape[:-1], 1))

    @cached_property
    def _counts(self) -> tuple[Floats, Floats]:
        """[4, time, version, window, group]: hits, and trials."""

        def four(now: Ints, before: Ints) -> Floats:
            each = (now, self._of_reference(now), before, self._of_reference(before))
            return np.stack(np.broadcast_arrays(*each), dtype=float)

        before = self._before
        return four(self.hits, before[..., self._side]), four(self.trials, before.sum(-1))

    @cached_property
    def _effects(self) -> Floats:
        """The baseline's repeats are taken to be those of the pool's longest window."""

        def pair(effect: Floats) -> tuple[Floats, Floats]:
            trials = np.maximum(self.trials, 1)
            theirs = self._of_reference(trials * effect) / np.maximum(self._of_reference(trials), 1)
            return effect, np.maximum(theirs, 1)

        now = self.design_effect
        return np.stack(np.broadcast_arrays(*pair(now), *pair(now[:, :1, -1:])))

    def _rates(self, cells: Cells, *, swapped: bool) -> FourRates:
        at: Any = (slice(None), *cells)
        hits, trials = (each[at] / self._effects[at] for each in self._counts)
        return FourRates(hits[SWAPPED], trials[SWAPPED]) if swapped else FourRates(hits, trials)

    def evidence(self, cells: Cells, references: Ints, limits: Floats, *, below: bool) -> Floats:
        return self._rates(cells, swapped=not below).evidence_below(limits if below else 1 / limits)

    def interval(self, cells: Cells, references: Ints) -> tuple[Floats, Floats]:
        z = Z_95 if self.context.is_audit else self.page_z[*cells[:3], 0]
        swapped, upper = (self._rates(cells, swapped=each).upper(z) for each in (True, False))
        return 1 / swapped, upper

    @cached_property
    def value(self) -> Floats:
        (x1, x2, x3, x4), (n1, n2, n3, n4) = self._counts
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.comparable, (x1 * n2 * n3 * x4) / (n1 * x2 * x3 * n4), np.nan)

    @cached_property
    def comparable(self) -> Bools:
        hits, trials = self._counts
        comparable: Bools = super().comparable & (trials > 0).all(0) & (hits[2:] > 0).all(0)
        return comparable

    @cached_property
    def reason(self) -> NDArray[np.int8]:
        hits, trials = self._counts
        thin = ((trials[2:] < self.context.model.min_group_size) | (hits[2:] == 0)).any(0)
        if self.context.is_audit:  # All of it may be the baseline.
            thin |= ~self.trials.any(-1, keepdims=True)
        reason = super().reason
        replaced = np.isin(reason, [0, *map(REASONS.index, ("too_few", "no_trials"))])
        return np.where(thin & replaced, np.int8(REASONS.index("no_baseline")), reason)

    @cached_property
    def checked(self) -> Bools:
        """[version, 1, group]: a champion is not its own challenger, and nor is the pool."""
        versions, champion = self.context.counts.versions, self.baseline and self.baseline.version
        judged = [not champion or each not in (versions[0], champion) for each in versions]
        checked: Bools = super().checked & np.array(judged)[:, None, None]
        return checked

    @cached_property
    def pairs(self) -> Ints:
        groups: Ints = np.maximum(self.groups_with_trials[..., 0], 2)
        return (self.limits.sides or 2) * (groups if self.against == "rest" else groups - 1)
