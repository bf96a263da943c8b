"""One attribute's counts as a confusion matrix, from which every rate's cases are read."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from monitor.config.model import UNNAMED, Model
from monitor.counts import FAVOURABLE, NO_OUTCOME, UNFAVOURABLE, GroupCounts, Ints
from monitor.metrics import Cases, sides

Bools = NDArray[np.bool_]
SIDES = {"favourable": FAVOURABLE, "unfavourable": UNFAVOURABLE}
BOTH = (FAVOURABLE, UNFAVOURABLE)


class ConfusionMatrix:
    """Arrays are [time, version, window, group] unless they say otherwise."""

    def __init__(self, model: Model, counts: GroupCounts) -> None:
        self.counts = counts
        self.named = named(counts)
        self._matured = assume_missing(model, counts.matured)
        self._positions = {side: SIDES[meant] for side, meant in sides(model.positive).items()}
        self._counted: dict[Cases, Ints] = {}

    def count(self, cases: Cases) -> Ints:
        if cases not in self._counted:
            # Adding a few slices is several times faster than a sum over short last axes.
            self._counted[cases] = reduce(np.add, self._cells(cases))
        return self._counted[cases]

    def _cells(self, cases: Cases) -> list[Ints]:
        decisions = (self._positions[cases.decision],) if cases.decision else BOTH
        if cases.outcome is None:
            return [self.counts.recent[..., decision] for decision in decisions]
        if cases.outcome == "as decided":
            return [self._matured[..., decision, decision] for decision in decisions]
        several = {"known": BOTH, "due": (*BOTH, NO_OUTCOME)}
        results = several.get(cases.outcome) or (self._positions[cases.outcome],)
        return [self._matured[..., d, result] for d in decisions for result in results]


def named(counts: GroupCounts) -> Bools:
    """[group]: all but `(other)` and `(missing)`, which are never judged."""
    return np.array([group not in UNNAMED for group in counts.groups], dtype=bool)


def if_missing(model: Model) -> dict[int, int]:
    """Per decision that `if_missing` covers, the result of a matured prediction without one."""
    if not (model.outcomes and (assumed := model.outcomes.if_missing)):
        return {}
    return dict.fromkeys(
        BOTH if assumed.decisions == "all" else [FAVOURABLE], SIDES[assumed.result]
    )


def assume_missing(model: Model, matured: Ints) -> Ints:
    """Apply `if_missing` to an array that ends in [decision, result]."""
    if assumed := if_missing(model):
        matured = matured.copy()
    for decision, result in assumed.items():
        matured[..., decision, result] += matured[..., decision, NO_OUTCOME]
        matured[..., decision, NO_OUTCOME] = 0
    return matured
