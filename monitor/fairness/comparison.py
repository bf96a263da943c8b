"""One rate of every group against its reference: the value, and whether it can be judged."""

from functools import cached_property
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from monitor.config.values import minutes
from monitor.counts import Floats, Ints
from monitor.fairness.confusion import Bools
from monitor.fairness.eligibility import EvaluationContext
from monitor.fairness.evidence import Proportion, critical_value
from monitor.metrics import METRICS, RATIO, Rate
from monitor.report import Reason

REASONS: tuple[Reason | None, ...] = (None, *get_args(Reason))
NOBODY = -1


class Comparison:
    """Arrays are [time, version, window, group] unless they say otherwise."""

    def __init__(self, context: EvaluationContext, attribute: str, metric: str, rate: Rate) -> None:
        self.context, self.attribute, self.metric, self.rate = context, attribute, metric, rate
        model, self.matrix = context.model, context.matrices[attribute]
        counts = self.matrix.counts
        self.groups = counts.groups
        self.scale = METRICS[metric].scale
        self.check = model.check(metric, attribute)
        self.limits = model.limits(metric, attribute, rate)
        self.against = model.reference(attribute)
        self.needs_outcomes = rate.needs_outcomes
        self.hits, self.trials = self.matrix.count(rate.hits), self.matrix.count(rate.trials)
        self.design_effect = (
            counts.matured_repeats if self.needs_outcomes else counts.recent_repeats
        )
        self._selective = context.selective(attribute, rate)
        self.eligible = self.matrix.named & (self.trials >= model.min_group_size)
        self.reference = self._choose_reference()
        """[time, version, window, 1]: a group's position, or `NOBODY` (as for `rest`)."""
        self.is_reference = self.reference == np.arange(len(self.groups))
        self.reference_hits = self._of_reference(self.hits)
        self.reference_trials = self._of_reference(self.trials)

    @cached_property
    def tested(self) -> Proportion:
        return Proportion(self.hits / self.design_effect, self.trials / self.design_effect)

    @cached_property
    def reference_tested(self) -> Proportion:
        # For `rest` this is the groups' design effects, weighted by their trials.
        squares = self._of_reference(self.trials * self.design_effect)
        effect = np.maximum(squares / np.maximum(self.reference_trials, 1), 1)
        return Proportion(self.reference_hits / effect, self.reference_trials / effect)

    @cached_property
    def value(self) -> Floats:
        """NaN where undefined. One division of whole numbers, so 12/20 over 15/20 is just 0.8."""
        ours = np.multiply(self.hits, self.reference_trials, dtype=float)
        theirs = np.multiply(self.reference_hits, self.trials, dtype=float)
        if self.scale == RATIO:
            above, below = ours, theirs
        else:
            above, below = (
                ours - theirs,
                np.multiply(self.trials, self.reference_trials, dtype=float),
            )
        alone = self.is_reference & (self.groups_with_trials < 2)
        defined = (below > 0) & ~alone & ~self._selective
        value: Floats = np.divide(above, below, out=np.full(above.shape, np.nan), where=defined)
        return value

    @cached_property
    def reason(self) -> NDArray[np.int8]:
        """A position in `REASONS`: 0 where the value can be judged."""
        context, smallest = self.context, self.context.model.min_group_size
        unmatched = self.is_reference & (self.eligible.sum(-1, keepdims=True) < 2)
        all_too_small = (self.against == "best") & (self.reference == NOBODY) & (self.trials > 0)
        causes: dict[Reason, Bools | bool] = {  # a later one overrides an earlier one
            "too_few": (self.trials < smallest) | (self.reference_trials < smallest) | unmatched,
            "no_trials": np.isnan(self.value) & ~all_too_small,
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
        groups = np.maximum(self.groups_with_trials[..., 0], 2)
        if self.against == "best":
            pairs = groups * groups // 4
        else:
            pairs = (self.limits.sides or 2) * (groups if self.against == "rest" else groups - 1)
        tests = self.context.tests_per_window * windows * pairs
        return critical_value(self.context.lengths.astype(float), budget, tests)[..., None]

    def _choose_reference(self) -> Ints:
        if self.against != "best" or not self.groups:
            named = self.against != "rest" and self.against in self.groups
            position = self.groups.index(self.against) if named else NOBODY
            return np.full((*self.trials.shape[:-1], 1), position)
        lowest = self.rate.lowest_is_best(self.context.model.positive)
        return best_treated(self.hits, self.trials, self.eligible, lowest=lowest)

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
    merit = np.where(eligible, -rate if lowest else rate, -np.inf)
    best = eligible & (merit == merit.max(-1, keepdims=True))
    largest = (best * trials).argmax(-1, keepdims=True)
    return np.where(best.any(-1, keepdims=True), largest, NOBODY)
