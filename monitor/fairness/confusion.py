"""One attribute's counts as a confusion table, and the rates that are read from it."""

from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from monitor.config.model import UNNAMED, Model
from monitor.counts import FAVOURABLE, LOST, NO_OUTCOME, UNFAVOURABLE, GroupCounts, Ints
from monitor.fairness.evidence import Proportion, evidence
from monitor.metrics import KNOWN, RATIO, Cases, sides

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
        self._matured = _assume_missing(model, counts.matured)
        self._positions = {side: SIDES[meant] for side, meant in sides(model.positive).items()}
        self._counted: dict[Cases, Ints] = {}

    def count(self, cases: Cases) -> Ints:
        if cases not in self._counted:
            # Adding a few slices is several times faster than a sum over short last axes.
            self._counted[cases] = reduce(np.add, self._cells(cases))
        return self._counted[cases]

    def _cells(self, cases: Cases) -> list[Ints]:
        both = (FAVOURABLE, UNFAVOURABLE)
        decisions = (self._positions[cases.decision],) if cases.decision else both
        if cases.outcome is None:
            return [self.counts.recent[..., decision] for decision in decisions]
        if cases.outcome == "as decided":
            return [self._matured[..., decision, decision] for decision in decisions]
        several = {"known": both, "due": (*both, NO_OUTCOME)}
        results = several.get(cases.outcome) or (self._positions[cases.outcome],)
        return [self._matured[..., d, result] for d in decisions for result in results]

    @cached_property
    def incomplete(self) -> Bools:
        """Where a known loss leaves a group, or its whole window, without outcomes."""
        lost = self._matured[..., FAVOURABLE, LOST] + self._matured[..., UNFAVOURABLE, LOST] > 0
        if not lost.any():
            return lost
        empty = self.count(KNOWN) == 0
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
            proven = evidence(RATIO, low, high, LEAST_COVERAGE_RATIO) >= COVERAGE_EVIDENCE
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
