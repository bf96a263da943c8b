"""Two estimates that are not plain rates, such as means, and how surely they differ."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.counts import Floats, Ints
from monitor.fairness.comparison import Cells, Comparison
from monitor.fairness.confusion import Bools
from monitor.fairness.evidence import Limit
from monitor.fairness.intervals import Z_95, two_sided
from monitor.metrics import RATIO, Scale

NORMAL = 1e12
"""Degrees of freedom at which Student's t is the normal distribution."""
TINY = 1e-100


class Contrast(NamedTuple):
    """A group's estimate and its reference's.

    The variances have one more axis at the front, of several ways to estimate them. The largest
    result counts, since any one of them can be small by luck.
    """

    ours: Floats
    theirs: Floats
    our_variance: Floats
    their_variance: Floats
    covariance: Limit = 0.0
    freedom: Limit = NORMAL

    def evidence(self, scale: Scale, limit: Limit) -> Floats:
        """Standard deviations of evidence that ours over, or minus, theirs is under `limit`.

        Its negative is the evidence of being over it.
        """
        if scale != RATIO:
            t = (limit + self.theirs - self.ours) / self._error(1.0, 1.0)
        else:
            t = (limit * self.theirs - self.ours) / self._error(1.0, limit)
            # No ratio is surer than its sides are of not being 0, or it could be proven past a
            # limit that its interval holds.
            t = np.minimum(t, np.maximum(self.theirs, 0) / self._error(0.0, 1.0))
            t = np.maximum(t, -np.maximum(self.ours, 0) / self._error(1.0, 0.0))
        freedom = np.maximum(self.freedom, 1)
        return np.asarray(np.copysign(np.sqrt((freedom - 0.5) * np.log1p(t * t / freedom)), t))

    def interval(self, scale: Scale, z: Limit) -> tuple[Floats, Floats]:
        """The limits at which the evidence is `z`. For a ratio this is Fieller's interval."""
        freedom = np.maximum(self.freedom, 1)
        squared = freedom * np.expm1(z * z / (freedom - 0.5))
        if scale != RATIO:
            gap, reach = self.ours - self.theirs, np.sqrt(squared) * self._error(1.0, 1.0)
            return gap - reach, gap + reach
        a = self.theirs**2 - squared * self.their_variance
        b = self.ours * self.theirs - squared * self.covariance
        c = self.ours**2 - squared * self.our_variance
        root = b + np.sqrt(np.maximum(b * b - a * c, 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            lower = np.where((c > 0) & (self.ours > 0) & (root > 0), c / root, 0)
            upper = np.where((a > 0) & (self.theirs > 0), np.maximum(root / a, 0), np.inf)
        return lower.min(0), upper.max(0)

    def _error(self, ours: Limit, theirs: Limit) -> Floats:
        """The standard error of so many times ours, less so many times theirs."""
        variance = ours * ours * self.our_variance + theirs * theirs * self.their_variance
        variance = variance - 2 * ours * theirs * self.covariance
        return np.asarray(np.sqrt(np.maximum(variance.max(0), TINY)))


class Contrasted(Comparison):
    """A comparison whose evidence is a `Contrast` of each group's `level` with its reference's."""

    binomial = False

    def contrast(self, cells: Cells, references: Ints, *, repeated: bool = True) -> Contrast:
        """Unless `repeated`, as if no decision were."""
        raise NotImplementedError

    @cached_property
    def reference_level(self) -> Floats:
        total = self._of_reference(self.level * self.trials)
        return np.asarray(total / np.maximum(self.reference_trials, 1))

    @cached_property
    def unit(self) -> Floats:
        """What a value, and the sides of a contrast, are divided by."""
        return np.ones(self.trials.shape)

    @cached_property
    def value(self) -> Floats:
        return self._compared(self.level, self.reference_level) / self.unit

    @cached_property
    def comparable(self) -> Bools:
        return self._can_compare(self.level, self.reference_level)

    def _can_compare(self, ours: Floats, theirs: Floats) -> Bools:
        alone = self.is_reference & (self.groups_with_trials < 2)
        divides = (theirs > 0) | (self.lowest_is_best & (ours > 0)) | (self.scale != RATIO)
        present = (self.trials > 0) & (self.reference_trials > 0)
        comparable: Bools = present & divides & ~alone & ~self._selective
        return comparable

    def evidence(self, cells: Cells, references: Ints, limits: Floats, *, below: bool) -> Floats:
        under = self.contrast(cells, references).evidence(self.scale, limits)
        # Unlike a rate's, this evidence does not hold for a handful of cases, one of them wild.
        return np.where(self.reason[cells] == 0, under if below else -under, -np.inf)

    def interval(self, cells: Cells, references: Ints) -> tuple[Floats, Floats]:
        z = Z_95 if self.context.is_audit else self.page_z[*cells[:3], 0]
        return self._shown(cells, references).interval(self.scale, z)

    def p_values(self, cells: Cells, references: Ints) -> Floats:
        under = self._shown(cells, references).evidence(self.scale, self.scale.parity)
        return two_sided(np.abs(under))

    def _shown(self, cells: Cells, references: Ints) -> Contrast:
        plain = self.context.is_audit and self.context.model.estimates_repeats
        return self.contrast(cells, references, repeated=not plain)

    @property
    def only_warns(self) -> Bools:
        """Also where outcomes were lost: nothing bounds what they would have added."""
        if not (self.needs_outcomes and self.context.counts.losses):
            return super().only_warns
        return super().only_warns | (self.context.lost_outcomes > 0)

    @property
    def estimates(self) -> dict[str, Floats]:
        return {
            "estimate": np.where(self.trials > 0, self.level, np.nan),
            "reference_estimate": np.where(self.reference_trials > 0, self.reference_level, np.nan),
        }
