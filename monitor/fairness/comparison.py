"""One rate of every group against its reference: the value, and whether it can be judged."""

from functools import cached_property
from statistics import NormalDist
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from monitor.config.values import minutes
from monitor.counts import Floats, Ints
from monitor.fairness.confusion import Bools, Summed
from monitor.fairness.eligibility import LEAST_COVERAGE_RATIO, EvaluationContext
from monitor.fairness.evidence import Proportion, critical_value, evidence, mirror
from monitor.fairness.intervals import Z_95, inverted, two_sided
from monitor.metrics import ALL, METRICS, RATIO, Cases, Rate
from monitor.report import Reason

REASONS: tuple[Reason | None, ...] = (None, *get_args(Reason))
Cells = tuple[Ints, ...]
"""Positions on the axes [time, version, window, group]."""
NOBODY = -1
LEAST_SHARE = 0.02
"""A group with less of its attribute's predictions does not keep others from being `ok`."""
AUDIT_ERROR = 0.05
"""The chance that an audit finds any breach in a model that is on all its limits."""


class Comparison:
    """Arrays are [time, version, window, group] unless they say otherwise.

    Another method is a subclass that brings its own `reference`, `value` and `evidence`.
    """

    binomial = True
    """Whether `tested` and `reference_tested` are all of the evidence. If not, rows take their
    intervals from `interval` and their p-values from `p_values`."""

    def __init__(self, context: EvaluationContext, attribute: str, metric: str, rate: Rate) -> None:
        self.context, self.attribute, self.metric, self.rate = context, attribute, metric, rate
        model, self.matrix = context.model, context.matrices[attribute]
        counts = self.matrix.counts
        self.groups = counts.groups
        self.scale = METRICS[metric].scale
        self.check = model.check(metric, attribute)
        self.limits = model.limits(metric, attribute, rate)
        self.lowest_is_best = model.lowest_is_best(rate)
        self.against = "rest" if rate.alone else model.reference(attribute)
        self.has_rivals = self.against == "best"
        """Whether a breach may be proven against any group, and not just `reference`."""
        self.needs_outcomes = rate.needs_outcomes
        self.hits, self.trials = self._count()
        self.design_effect = (
            counts.matured_repeats if self.needs_outcomes else counts.recent_repeats
        )
        self._selective = context.selective(attribute, rate)
        self.eligible = self._is_eligible()
        self.reference = self._choose_reference()
        """[time, version, window, 1]: a group's position, or `NOBODY` (as for `rest`)."""
        self.is_reference = self.reference == np.arange(len(self.groups))
        self.reference_hits = self._of_reference(self.hits)
        self.reference_trials = self._of_reference(self.trials)

    def _count(self) -> tuple[Ints, Ints]:
        return self.matrix.count(self.rate.hits), self.matrix.count(self.rate.trials)

    def _is_eligible(self) -> Bools:
        return self.matrix.named & (self.trials >= self.context.model.min_group_size)

    @cached_property
    def level(self) -> Floats:
        """Each group's own rate, or mean."""
        return self.hits / np.maximum(self.trials, 1)

    @property
    def estimates(self) -> dict[str, Floats]:
        """What a row holds beside the counts, where those do not give its value."""
        return {}

    @cached_property
    def bound(self) -> "Comparison | None":
        """A more cautious estimate of the same gap, which must be proven too before it pages."""
        return None

    @property
    def nobody(self) -> str | None:
        """The reference of a row, where that is no group."""
        return None if self.against == "best" else self.against

    def evidence(self, cells: Cells, references: Ints, limits: Floats, *, below: bool) -> Floats:
        """Standard deviations of evidence that the values are below, or above, the limits."""
        group, reference = self.tested.at(cells), self.reference_at(cells, references)
        if below:
            return evidence(self.scale, group, reference, limits)
        return evidence(self.scale, reference, group, mirror(self.scale, limits))

    def reference_at(self, cells: Cells, references: Ints) -> Proportion:
        if self.has_rivals:
            return self.tested.at((*cells[:3], references))
        spread = (np.broadcast_to(each, self.trials.shape) for each in self.reference_tested)
        return Proportion(*spread).at(cells)

    def interval(self, cells: Cells, references: Ints) -> tuple[Floats, Floats]:
        """The values that the evidence does not reject: at 95% in an audit, else at `page_z`."""
        z = Z_95 if self.context.is_audit else self.page_z[*cells[:3], 0]
        return inverted(
            self.scale,
            lambda limits, below: self.evidence(cells, references, limits, below=below) >= z,
            len(references),
        )

    def p_values(self, cells: Cells, references: Ints) -> Floats:
        """Two-sided, for no difference."""
        parity = np.full(len(references), self.scale.parity)
        sides = [self.evidence(cells, references, parity, below=each) for each in (True, False)]
        return two_sided(np.max([*sides, np.zeros(len(parity))], axis=0))

    @cached_property
    def tested(self) -> Proportion:
        return self._effective(self.hits, self.trials, self.design_effect)

    @cached_property
    def reference_tested(self) -> Proportion:
        return self._effective(self.reference_hits, self.reference_trials, self.reference_effect)

    @cached_property
    def reference_effect(self) -> Floats:
        """For `rest` this is the groups' design effects, weighted by their trials."""
        squares = self._of_reference(self.trials * self.design_effect)
        effect: Floats = np.maximum(squares / np.maximum(self.reference_trials, 1), 1)
        return effect

    @cached_property
    def standard(self) -> Ints:
        """What `ok` is shown against: the reference, or for a tiny `best` the best larger group.

        Among several tiny groups one is usually ahead by luck, and nothing can be shown against it.
        """
        if not self.has_rivals or not self.groups:
            return self.reference
        sizes = self.matrix.count(ALL)
        large = self.eligible & (sizes >= LEAST_SHARE * sizes.sum(-1, keepdims=True))
        if (large == self.eligible).all():
            return self.reference
        return np.where(large.sum(-1, keepdims=True) > 1, self._best_of(large), self.reference)

    @cached_property
    def standard_tested(self) -> Proportion:
        if not self.has_rivals or not self.groups:
            return self.reference_tested
        chosen = (*np.indices(self.standard.shape, sparse=True)[:-1], self.standard)
        return self.tested.at(chosen)

    @property
    def unrepeated(self) -> tuple[Proportion, Proportion]:
        """The group and its reference, were no decision repeated."""
        ours, theirs = (self.hits, self.trials), (self.reference_hits, self.reference_trials)
        return Proportion(ours[0] / 1, ours[1] / 1), Proportion(theirs[0] / 1, theirs[1] / 1)

    def _effective(self, hits: Summed, trials: Summed, effect: Floats) -> Proportion:
        at_risk = self.needs_outcomes and self.context.counts.losses
        lost = self.context.lost_outcomes / effect if at_risk else 0.0
        return Proportion(hits / effect, trials / effect, lost)

    @cached_property
    def value(self) -> Floats:
        """NaN where undefined, and infinite for a harm that the reference never suffers.

        One division of whole numbers, so 12/20 over 15/20 is just 0.8.
        """
        ours = np.multiply(self.hits, self.reference_trials, dtype=float)
        theirs = np.multiply(self.reference_hits, self.trials, dtype=float)
        if self.scale == RATIO:
            above, below = ours, theirs
        else:
            above, below = (
                ours - theirs,
                np.multiply(self.trials, self.reference_trials, dtype=float),
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.comparable, above / below, np.nan)

    def _compared(self, ours: Floats, theirs: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            value = ours / theirs if self.scale == RATIO else ours - theirs
        return np.where(self.comparable, value, np.nan)

    @cached_property
    def comparable(self) -> Bools:
        """Where the two rates can be weighed. Those of a harm can even if neither has a hit."""
        divisor = self.reference_trials
        if self.scale == RATIO and not self.lowest_is_best:
            divisor = self.reference_hits
        alone = self.is_reference & (self.groups_with_trials < 2)
        comparable: Bools = (self.trials > 0) & (divisor > 0) & ~alone & ~self._selective
        return comparable

    @cached_property
    def uneven(self) -> Bools:
        """Where one side has far fewer of its outcomes than the other."""
        if not self.needs_outcomes:
            return np.zeros(self.trials.shape, dtype=bool)
        known, due = self._coverage()
        ours = np.multiply(known, self._of_reference(due), dtype=float)
        theirs = np.multiply(self._of_reference(known), due, dtype=float)
        uneven: Bools = np.minimum(ours, theirs) < LEAST_COVERAGE_RATIO * np.maximum(ours, theirs)
        return uneven

    def _coverage(self) -> tuple[Ints, Ints]:
        decision = self.rate.trials.decision
        known, due = (self.matrix.count(Cases(decision, each)) for each in ("known", "due"))
        return known, due

    @cached_property
    def doubt(self) -> NDArray[np.int8]:
        """A position in `REASONS`: why a value that is judged can still not be `ok`, or 0."""
        return self.uneven * np.int8(REASONS.index("uneven_outcomes"))

    @property
    def only_warns(self) -> Bools:
        """Where another row pages in this one's place."""
        adjustable = METRICS[self.metric].by_segment and not self.rate.alone
        return adjustable & self.context.only_warns(needs_outcomes=self.needs_outcomes)

    @cached_property
    def reason(self) -> NDArray[np.int8]:
        """A position in `REASONS`: 0 where the value can be judged."""
        context, smallest = self.context, self.context.model.min_group_size
        unmatched = self.is_reference & (self.eligible.sum(-1, keepdims=True) < 2)
        all_too_small = (self.against == "best") & (self.reference == NOBODY) & (self.trials > 0)
        causes: dict[Reason, Bools | bool] = {  # a later one overrides an earlier one
            "too_few": (self.trials < smallest) | (self.reference_trials < smallest) | unmatched,
            "no_trials": ~self.comparable & ~all_too_small,
            "overlapping_versions": context.overlapping(needs_outcomes=self.needs_outcomes),
            "batch_running": context.batch_running,
            "outcomes_incomplete": self.needs_outcomes and context.incomplete[self.attribute],
            "selective_outcomes": self._selective,
            "catching_up": context.catching_up(needs_outcomes=self.needs_outcomes),
        }
        reason = np.zeros(self.trials.shape, dtype=np.int8)
        for name, applies in causes.items():
            np.copyto(reason, REASONS.index(name), where=applies)
        return reason

    @cached_property
    def checked(self) -> Bools:
        """[group]: whether a limit applies to it."""
        if not self.limits.sides:
            return np.zeros(len(self.groups), dtype=bool)
        excepted = np.array([self.excepts(group) for group in self.groups], dtype=bool)
        checked: Bools = self.matrix.named & ~excepted
        return checked

    def excepts(self, group: str) -> bool:
        return self.check is not None and self.check.excepts(self.attribute, group)

    @cached_property
    def judged(self) -> Bools:
        judged: Bools = self.checked & (self.reason == 0)
        return judged

    @cached_property
    def groups_with_trials(self) -> Ints:
        """[time, version, window, 1]"""
        count: Ints = (self.matrix.named & (self.trials > 0)).sum(-1, keepdims=True)
        return count

    @cached_property
    def page_z(self) -> Floats:
        """[time, version, window, 1]: the evidence that pages, and the intervals' width."""
        budget = minutes(self.context.model.false_page_every)
        return self.critical_value(budget, len(self.context.lengths))

    def critical_value(self, budget: float, windows: int) -> Floats:
        """[time, version, window, 1], for one chance alarm per `budget` minutes in `windows`."""
        tests = self.context.tests_per_window * windows * self.pairs
        return critical_value(self.context.lengths.astype(float), budget, tests)[..., None]

    @cached_property
    def audit_z(self) -> Floats:
        """[time, version, window, 1]: the evidence for a breach at one look, after Bonferroni."""
        chance = AUDIT_ERROR / (self.context.tests_per_window * self.pairs)
        z: Floats = -np.vectorize(NormalDist().inv_cdf)(chance)[..., None]
        return z

    @cached_property
    def pairs(self) -> Ints:
        """[time, version, window]: the comparisons that can sit on the limit at once."""
        groups: Ints = np.maximum(self.groups_with_trials[..., 0], 2)
        if self.against == "best":
            return groups * groups // 4
        return (self.limits.sides or 2) * (groups if self.against == "rest" else groups - 1)

    def _choose_reference(self) -> Ints:
        if self.against != "best" or not self.groups:
            named = self.against != "rest" and self.against in self.groups
            position = self.groups.index(self.against) if named else NOBODY
            return np.full((*self.trials.shape[:-1], 1), position)
        return self._best_of(self.eligible)

    def _best_of(self, eligible: Bools) -> Ints:
        return _highest(-self.level if self.lowest_is_best else self.level, self.trials, eligible)

    def _of_reference(self, values: np.ndarray) -> np.ndarray:
        """Each group's reference's share of `values`; 0 where there is none."""
        if self.against == "rest":
            named = values * self.matrix.named
            rest: np.ndarray = named.sum(-1, keepdims=True) - named
            return rest
        chosen: np.ndarray = (values * self.is_reference).sum(-1, keepdims=True)
        return chosen


def best_treated(hits: Ints, trials: Ints, eligible: Bools, *, lowest: bool = False) -> Ints:
    """[..., 1]: the eligible group with the best rate, the largest of several, or `NOBODY`."""
    rate = hits / np.maximum(trials, 1)
    return _highest(-rate if lowest else rate, trials, eligible)


def _highest(merit: Floats, trials: Ints, eligible: Bools) -> Ints:
    merit = np.where(eligible, merit, -np.inf)
    best = eligible & (merit == merit.max(-1, keepdims=True))
    largest = (best * trials).argmax(-1, keepdims=True)
    return np.where(best.any(-1, keepdims=True), largest, NOBODY)
