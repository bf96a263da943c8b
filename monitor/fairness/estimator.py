"""What every estimator provides: each group's estimate, and its gap to a reference.

Arrays are [time, slice, window, group] unless they say otherwise.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.counts import Bools, Floats, Ints
from monitor.fairness.context import Context
from monitor.fairness.inference import Test
from monitor.fairness.reference import Ranking, Reference
from monitor.metrics import RATIO, Cases, Rate, Scale, SideName

Cells = tuple[Ints, ...]
"""Positions on the axes [time, slice, window, group], as `np.nonzero` gives them."""
MakeTest = Callable[[Cells, Ints], Test]
"""Returns the test of each cell's group against the group at its place in the second argument."""


@dataclass(frozen=True)
class EstimatedGap:
    """Each group's estimate against its reference's, and how to test that."""

    value: Floats
    """The ratio or the difference. It means nothing where it is not defined."""
    is_defined: Bools
    reference_hits: Ints
    reference_trials: Ints
    test: MakeTest
    estimates: Mapping[str, Floats] = field(default_factory=dict)
    """What a row shows beside the counts, where the counts do not give its value."""
    only_warns: Bools | bool = False
    """Where the test is too uncertain to page on."""
    not_above_zero: Bools | bool = False
    """Where a ratio of means is undefined, because a side is not clearly above zero."""
    lacks_baseline: Bools | bool = False
    lacks_overlap: Bools | bool = False
    """Where much of one side lies in strata that the other side is not in."""
    unit: Floats | float = 1.0
    """What the ratio or difference of the two estimates was divided by, to give `value`."""


class Estimator(ABC):
    """Turns one attribute's counts into each group's estimate of one rate or mean."""

    hits: Ints
    trials: Ints
    """The cases behind each estimate, as rows show them. A mean has no hits."""

    def __init__(self, context: Context, attribute: str, rate: Rate, scale: Scale) -> None:
        self.context, self.attribute, self.rate, self.scale = context, attribute, rate, scale
        self.matrix = context.matrices[attribute]
        self.lowest_is_best = context.model.lowest_is_best(rate)
        counts = self.matrix.counts
        self.design_effect = (
            counts.matured_design_effect if rate.needs_outcomes else counts.recent_design_effect
        )

    @property
    @abstractmethod
    def estimate(self) -> Floats:
        """Each group's own rate or mean, and 0 for a group without trials."""

    @abstractmethod
    def gap(self, reference: Reference) -> EstimatedGap:
        """Compare each group with this reference."""

    @cached_property
    def eligible(self) -> Bools:
        """The named groups that have enough trials to be compared with."""
        enough = self.trials >= self.context.model.min_group_size
        return self.matrix.is_named & enough & self.has_estimate

    @cached_property
    def can_be_best(self) -> Bools:
        """The groups among which `reference: best` chooses, and against which it proves a gap."""
        return self.eligible & self.matrix.can_stand_for_all(self.rate)

    @property
    def has_estimate(self) -> Bools:
        return self.trials > 0

    def ranking(self) -> Ranking:
        """Order the groups from the best treated down."""
        merit = -self.estimate if self.lowest_is_best else self.estimate
        return Ranking(merit, self.trials, self.can_be_best, any_can_prove=True)

    def candidates(self, cells: Cells, *, below: bool) -> Bools:
        """[cell, group]: return the groups worth testing against, below or above a limit."""
        return self.can_be_best[cells[:3]]

    def coverage(self, decision: SideName | None) -> tuple[Ints, Ints]:
        """Return how many such decisions have the outcome for this rate, and how many are due."""
        return self.matrix.count(Cases(decision, "known")), self.matrix.count(
            Cases(decision, "due")
        )

    def extremes(self) -> tuple[Floats, Floats]:
        """Return the lowest and the highest value that one unknown case may have: 0 and 1."""
        return np.zeros(self.trials.shape), np.ones(self.trials.shape)

    def cautious(self) -> "Estimator | None":
        """Return an estimator that understates the gap, if that must be proven too for a page."""
        return None

    def mean_over(self, reference: Reference, values: Floats) -> Floats:
        """Return the reference's value, which for `rest` is the mean over its trials."""
        return divide(reference.total(values * self.trials), reference.total(self.trials))

    def compare(self, group: Floats, reference: Floats) -> Floats:
        """Return the ratio or the difference of two estimates."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return group / reference if self.scale == RATIO else group - reference


def divide(numerator: NDArray[Any], denominator: NDArray[Any]) -> Floats:
    """Return the quotient, and 0 where there is nothing to divide by."""
    zeros = np.zeros(np.broadcast(numerator, denominator).shape, order="F")
    return np.asarray(np.divide(numerator, denominator, out=zeros, where=denominator > 0))


def both_estimates(group: Floats, reference: Floats, *known: Bools) -> dict[str, Floats]:
    """Return the two sides' estimates under a row's keys. `known` says where each side has one."""
    return {
        "estimate": np.where(known[0], group, np.nan),
        "reference_estimate": np.where(known[-1], reference, np.nan),
    }
