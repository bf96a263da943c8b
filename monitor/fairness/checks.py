"""A check's limits as rules, and the evidence that a group is past one or within it."""

import math
from functools import cached_property
from types import EllipsisType
from typing import Literal, NamedTuple

import numpy as np

from monitor.counts import Bools, Floats, Ints
from monitor.fairness.comparison import Comparison
from monitor.fairness.estimator import Cells
from monitor.fairness.evidence import Limit
from monitor.fairness.undecided import z_of_strays
from monitor.metrics import RATIO, Scale

Direction = Literal["below", "above"]
"""Which way a value is past a limit."""
MAX_PAIRS = 2**17
"""Pairs of groups tested at once, which bounds the memory of a `best` reference."""
ROUNDING = 1e-14
"""A value this near a limit is on it."""
WORSE_RATIO, WORSE_DIFFERENCE = 0.9, 0.03
"""How far beyond a known gap another must be proven to count as worse."""


def is_past(least: Limit, most: Limit, lower: Floats, upper: Floats) -> Bools:
    """Return where everything from `lower` to `upper` is outside the limits. NaN never is."""
    return (upper < least - ROUNDING) | (lower > most + ROUNDING)


def is_within(least: Limit, most: Limit, lower: Floats, upper: Floats) -> Bools:
    """Return where everything from `lower` to `upper` is inside the limits. NaN never is."""
    return (lower >= least - ROUNDING) & (upper <= most + ROUNDING)


def margin(least: float, most: float, lower: Limit, upper: Limit) -> Floats:
    """Return how far an interval's nearer end is past the limits. It is negative within them."""
    return np.asarray(np.maximum(least - upper, lower - most))


def worse(scale: Scale, direction: Direction, known: Limit) -> Limit:
    """Return the limit past which a gap is worse than one that is known."""
    if scale == RATIO:
        return known * WORSE_RATIO if direction == "below" else known / WORSE_RATIO
    return known - WORSE_DIFFERENCE if direction == "below" else known + WORSE_DIFFERENCE


class Evidence(NamedTuple):
    """The evidence that each group is past a limit, and the reference that gives the most of it."""

    z: Floats
    """Minus infinity where the estimate is not judged, or is within the limit."""
    references: Ints


class Rule:
    """One limit of a check on one rate. Arrays are [time, slice, window, group]."""

    def __init__(
        self, comparison: Comparison, direction: Direction, limits: Floats | None = None
    ) -> None:
        """`limits` stand in for the check's limit, cell by cell. Nothing is past a NaN."""
        self.comparison, self.direction = comparison, direction
        self.is_below = direction == "below"
        self.limit = comparison.limits.least if self.is_below else comparison.limits.most
        self._given: Limit = self.limit if limits is None else limits
        self.limits = np.broadcast_to(self._given, comparison.trials.shape)

    @cached_property
    def past(self) -> Bools:
        """Where the estimate is judged, and past the limit."""
        return self._is_past(..., self._given)

    def _is_past(self, cells: Cells | EllipsisType, limits: Limit) -> Bools:
        comparison, value = self.comparison, self.comparison.value[cells]
        least, most = (limits, math.inf) if self.is_below else (-math.inf, limits)
        past = comparison.judged[cells] & is_past(least, most, value, value)
        return past & ~comparison.is_negligible[cells] if comparison.rate.of_undecided else past

    @cached_property
    def evidence(self) -> Evidence:
        z = np.full(self.past.shape, -np.inf, order="F")
        references = np.broadcast_to(self.comparison.reference.position, z.shape).copy("F")
        # This is `np.nonzero`, which is slow on many axes.
        cells = np.unravel_index(np.flatnonzero(self.past.T), z.shape, order="F")
        z[cells], references[cells] = self._evidence_at(cells, self.limits[cells])
        return Evidence(z, references)

    def z_past(self, cells: Cells, limits: Floats) -> Floats:
        """Return the `z` of `evidence` in some cells, if each had one of these limits instead."""
        past, z = self._is_past(cells, limits), np.full(len(limits), -np.inf)
        z[past] = self._evidence_at(tuple(axis[past] for axis in cells), limits[past]).z
        return z

    def _evidence_at(self, cells: Cells, limits: Floats) -> Evidence:
        """Return the evidence in cells whose estimates are past these limits."""
        comparison = self.comparison
        z, references = np.empty(len(limits)), comparison.reference.position[*cells[:3], 0]
        step = MAX_PAIRS // max(len(comparison.groups), 1)
        for start in range(0, len(limits), step):
            part = slice(start, start + step)
            block = tuple(axis[part] for axis in cells)
            if comparison.reference.has_candidates:
                z[part], references[part] = self._against_every_candidate(block, limits[part])
            else:
                z[part] = comparison.z(block, references[part], limits[part], below=self.is_below)
        return Evidence(z, references)

    def z_within(self, cells: Cells, references: Ints) -> Floats:
        """Return the evidence that groups are within the limit, against these references."""
        return self.comparison.z(cells, references, self.limits[cells], below=not self.is_below)

    def z_of_recovery(self, cells: Cells, references: Ints) -> Floats:
        """Return `z_within`, and minus infinity where the group or that reference is too small."""
        comparison = self.comparison
        usable = comparison.judged[cells]
        if comparison.reference.has_candidates:
            usable = usable & comparison.estimator.eligible[*cells[:3], references]
        z = np.full(usable.shape, -np.inf)
        z[usable] = self.z_within(tuple(axis[usable] for axis in cells), references[usable])
        if comparison.rate.of_undecided:
            z[usable] = np.fmax(z, self._z_of_strays[cells])[usable]
        return z

    @cached_property
    def _z_of_strays(self) -> Floats:
        """The evidence that next to nobody is undecided, on the side that this limit guards."""
        comparison, gap = self.comparison, self.comparison.gap
        undecided = gap.reference_hits if self.is_below else comparison.hits
        trials = gap.reference_trials if self.is_below else comparison.trials
        return z_of_strays(undecided, trials, comparison.estimator.design_effect)

    def _against_every_candidate(self, cells: Cells, limits: Floats) -> Evidence:
        """Test against each candidate reference, since the best group may be small and lucky."""
        candidates = self.comparison.estimator.candidates(cells, below=self.is_below)
        cell, candidate = np.nonzero(candidates)
        z = np.full(candidates.shape, -np.inf)
        tested = tuple(axis[cell] for axis in cells)
        z[cell, candidate] = self.comparison.z(tested, candidate, limits[cell], below=self.is_below)
        best = self.comparison.reference.position[*cells[:3], 0]
        return Evidence(z.max(-1), np.where(z.max(-1) > 0, z.argmax(-1), best))


class Compared(NamedTuple):
    """A comparison, with a rule for each limit that a check sets on it."""

    comparison: Comparison
    rules: list[Rule]


def with_rules(comparison: Comparison) -> Compared:
    rules = (Rule(comparison, "below"), Rule(comparison, "above"))
    return Compared(comparison, [rule for rule in rules if math.isfinite(rule.limit)])
