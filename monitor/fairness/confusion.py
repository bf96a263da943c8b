"""One attribute's counts as a confusion matrix, from which every rate's cases are read."""

from functools import reduce
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from monitor.config.attributes import UNNAMED
from monitor.config.model import Model
from monitor.counts import FAVOURABLE, NO_OUTCOME, UNFAVOURABLE, Floats, GroupCounts, Ints
from monitor.metrics import Cases, sides

Bools = NDArray[np.bool_]
Summed = TypeVar("Summed", Ints, Floats)
SIDES = {"favourable": FAVOURABLE, "unfavourable": UNFAVOURABLE}
BOTH = (FAVOURABLE, UNFAVOURABLE)


class ConfusionMatrix:
    """Arrays are [time, version, window, group] unless they say otherwise."""

    def __init__(self, model: Model, counts: GroupCounts) -> None:
        self.counts, self._model = counts, model
        self.named = named(counts)
        self._matured = assume_missing(model, counts.matured)
        self._positions = {side: SIDES[meant] for side, meant in sides(model.positive).items()}
        self._counted: dict[Cases, Ints] = {}

    def count(self, cases: Cases) -> Ints:
        if cases not in self._counted:
            self._counted[cases] = self._add(cases, self.counts.recent, self._matured)
        return self._counted[cases]

    def total(self, measure: str, cases: Cases) -> Floats:
        sums = self.counts.measures[measure]
        return self._add(cases, sums.recent, assume_missing(self._model, sums.matured))

    def products(self, cases: Cases) -> Floats:
        """With the two axes of probable groups at the end."""
        sums = self.counts.products
        assert sums, "Only an attribute with `probabilities` has them."
        recent, matured = (np.moveaxis(a, (-2, -1), (0, 1)) for a in (sums.recent, sums.matured))
        added = self._add(cases, recent, assume_missing(self._model, matured))
        return np.moveaxis(added, (0, 1), (-2, -1))

    def _add(self, cases: Cases, recent: Summed, matured: Summed) -> Summed:
        # Adding a few slices is several times faster than a sum over short last axes.
        return reduce(np.add, self._cells(cases, recent, matured))

    def _cells(self, cases: Cases, recent: Summed, matured: Summed) -> list[Summed]:
        decisions = (self._positions[cases.decision],) if cases.decision else BOTH
        if cases.outcome is None:
            return [recent[..., decision] for decision in decisions]
        if cases.outcome == "as decided":
            return [matured[..., decision, decision] for decision in decisions]
        several = {"known": BOTH, "due": (*BOTH, NO_OUTCOME)}
        results = several.get(cases.outcome) or (self._positions[cases.outcome],)
        return [matured[..., d, result] for d in decisions for result in results]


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


def assume_missing(model: Model, matured: Summed) -> Summed:
    """Apply `if_missing` to an array that ends in [decision, result]."""
    if assumed := if_missing(model):
        matured = matured.copy()
    for decision, result in assumed.items():
        matured[..., decision, result] += matured[..., decision, NO_OUTCOME]
        matured[..., decision, NO_OUTCOME] = 0
    return matured
