"""One attribute's counts as a confusion table, and the rates that are read from it."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.config.model import UNNAMED, Model
from monitor.counts import FAVOURABLE, LOST, NO_OUTCOME, UNFAVOURABLE, GroupCounts, Ints
from monitor.fairness.evidence import Proportion, evidence

Bools = NDArray[np.bool_]
SIDES = {"favourable": FAVOURABLE, "unfavourable": UNFAVOURABLE}
LEAST_COVERAGE_RATIO = 0.8
COVERAGE_EVIDENCE = 4


class ConfusionMatrix:
    """Arrays are [time, version, window, group] unless they say otherwise."""

    def __init__(
        self, model: Model, counts: GroupCounts, everyone: GroupCounts | None = None
    ) -> None:
        self.model, self.counts, self._everyone = model, counts, everyone
        self.named = np.array([group not in UNNAMED for group in counts.groups], dtype=bool)
        self.favourable = counts.recent[..., FAVOURABLE]
        self.predictions = self.favourable + counts.recent[..., UNFAVOURABLE]
        self._matured = _assume_missing(model, counts.matured)
        positive = SIDES[model.positive]
        negative = 1 - positive
        self.tp = self._matured[..., positive, positive]
        self.fp = self._matured[..., positive, negative]
        self.fn = self._matured[..., negative, positive]
        self.tn = self._matured[..., negative, negative]

    @cached_property
    def outcomes(self) -> Ints:
        return self.tp + self.fp + self.fn + self.tn

    @cached_property
    def matured(self) -> Ints:
        return self.outcomes + self.with_result(NO_OUTCOME)

    def with_result(self, result: int) -> Ints:
        return self._matured[..., FAVOURABLE, result] + self._matured[..., UNFAVOURABLE, result]

    @cached_property
    def incomplete(self) -> Bools:
        """Where a known loss leaves a group, or its whole window, without outcomes."""
        lost, empty = self.with_result(LOST) > 0, self.outcomes == 0
        if not lost.any():
            return lost
        emptied = empty.all(-1, keepdims=True) & lost.any(-1, keepdims=True)
        incomplete: Bools = emptied | (empty & lost)
        return incomplete

    @cached_property
    def selective(self) -> Bools:
        """[time, version, 1, 1]: whether having an outcome depends on the decision."""
        history = _assume_missing(self.model, self.counts.history)
        outcomes = history[..., FAVOURABLE] + history[..., UNFAVOURABLE]
        matured = outcomes + history[..., NO_OUTCOME]  # [time, version, group, decision]
        known = outcomes.sum(2) > 0
        found = ((matured.sum(2) > 0) & ~known & known[..., ::-1]).any(-1)

        judged = self.named & (matured[..., 0] + matured[..., 1] >= self.model.min_group_size)
        thinner = outcomes * matured[..., ::-1] < (
            LEAST_COVERAGE_RATIO * outcomes[..., ::-1] * matured
        )
        time, version, group, decision = np.nonzero(thinner & judged[..., None])
        if len(time):
            repeats = self.counts.matured_repeats[:, :, -1, :, None]
            coverage = Proportion(outcomes / repeats, matured / repeats)
            low, high = (coverage.at((time, version, group, d)) for d in (decision, 1 - decision))
            proven = evidence("ratio", low, high, LEAST_COVERAGE_RATIO) >= COVERAGE_EVIDENCE
            found[time[proven], version[proven]] = True
        # A young version cannot show it yet, but its outcomes come the way that the pool's do.
        selective: Bools = (found | found[:, :1])[..., None, None]
        # Nor can an attribute that was added later, but the model's whole history can.
        if self._everyone and self._everyone.history.sum() > self.counts.history.sum():
            selective |= ConfusionMatrix(self.model, self._everyone).selective
        return selective


def _assume_missing(model: Model, matured: Ints) -> Ints:
    """Apply `if_missing` to an array that ends in [decision, result]."""
    if not (model.outcomes and (assumed := model.outcomes.if_missing)):
        return matured
    decisions = slice(None) if assumed.decisions == "all" else FAVOURABLE
    matured = matured.copy()
    matured[..., decisions, SIDES[assumed.result]] += matured[..., decisions, NO_OUTCOME]
    matured[..., decisions, NO_OUTCOME] = 0
    return matured


class Rate(NamedTuple):
    hits_and_trials: Callable[[ConfusionMatrix], tuple[Ints, Ints]]
    mixes_decisions: bool = False
    """Such a rate is wrong where only one decision gets outcomes."""


RATES: Mapping[str, Rate] = {
    "favourable_rate": Rate(lambda t: (t.favourable, t.predictions)),
    "base_rate": Rate(lambda t: (t.with_result(FAVOURABLE), t.outcomes), mixes_decisions=True),
    "coverage": Rate(lambda t: (t.outcomes, t.matured)),
    "true_positive_rate": Rate(lambda t: (t.tp, t.tp + t.fn), mixes_decisions=True),
    "false_negative_rate": Rate(lambda t: (t.fn, t.tp + t.fn), mixes_decisions=True),
    "false_positive_rate": Rate(lambda t: (t.fp, t.fp + t.tn), mixes_decisions=True),
    "true_negative_rate": Rate(lambda t: (t.tn, t.fp + t.tn), mixes_decisions=True),
    "positive_predictive_value": Rate(lambda t: (t.tp, t.tp + t.fp)),
    "negative_predictive_value": Rate(lambda t: (t.tn, t.tn + t.fn)),
    "accuracy": Rate(lambda t: (t.tp + t.tn, t.outcomes), mixes_decisions=True),
}
