"""Which group the others are compared with. Arrays are [time, slice, window, group]."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from monitor.config.attributes import UNNAMED
from monitor.config.checks import parts_of
from monitor.config.values import words
from monitor.counts import Bools, Floats, Ints

NOBODY = -1
"""The position of a reference that is no one group, or for which no group qualifies."""
MIN_SHARE = 0.02
"""A group with less of its attribute's predictions is no `best` reference, and does not keep its
model from being `ok`. The EEOC's guidance and Local Law 144 use the same share."""
CATCH_ALL = re.compile(
    r"^((some|any|all) )?others?\b|\bothers?$|^(misc|miscellaneous|several|multi|multiple)$"
    r"|\b(mixed|biracial|multi ?(racial|race|ethnic)|multiple (rac|ethnic)\w+)\b"
    r"|\b((two|2) or more|more than one) ?($|rac|ethnic|minorit)|^(not listed|none of)\b"
)
"""Found in the lower-case words of a group's name."""


class Ranking(NamedTuple):
    """How an estimator orders the groups, so that the best one can be chosen."""

    merit: Floats
    """Higher is better for the group."""
    sizes: Ints
    """Of groups with the same merit, the largest wins."""
    eligible: Bools
    any_can_prove: bool = False
    """Whether a breach may be proven against any eligible group, and not just the best."""

    def best(self) -> Ints:
        """[..., 1]: return the position of the best eligible group, or `NOBODY`."""
        if not self.eligible.shape[-1]:
            return np.full((*self.eligible.shape[:-1], 1), NOBODY)
        merit = np.where(self.eligible, self.merit, -np.inf)
        is_best = self.eligible & (merit == merit.max(-1, keepdims=True))
        largest = np.asfortranarray((is_best * self.sizes).argmax(-1, keepdims=True))
        return np.where(is_best.any(-1, keepdims=True), largest, NOBODY)


@dataclass(frozen=True)
class Reference:
    setting: str
    """`best`, `rest` or a group's name."""
    position: Ints
    """[..., 1]: the reference's place among the groups, or `NOBODY`."""
    is_named: Bools
    """[group]: the groups that make up `rest`."""
    has_candidates: bool = False
    """Whether a breach may be proven against other groups than the one at `position`."""

    @classmethod
    def choose(
        cls, setting: str, groups: tuple[str, ...], is_named: Bools, ranking: Ranking
    ) -> Self:
        if setting == "best":
            return cls(setting, ranking.best(), is_named, ranking.any_can_prove)
        is_group = setting in groups and setting != "rest"
        shape = (*ranking.eligible.shape[:-1], 1)
        position = np.full(shape, groups.index(setting) if is_group else NOBODY, order="F")
        return cls(setting, position, is_named)

    @cached_property
    def is_reference(self) -> Bools:
        """Where a group is its own reference."""
        is_reference: Bools = np.equal(self.position, np.arange(len(self.is_named)), order="F")
        return is_reference

    def total(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return, for each group, the sum of `values` over its reference, or 0 without one."""
        if self.setting == "rest":
            named = values * self.is_named
            return np.asarray(named.sum(-1, keepdims=True) - named)
        return np.asarray((values * self.is_reference).sum(-1, keepdims=True))


def can_stand_for_all(attribute: str, groups: Sequence[str], sizes: Ints) -> Bools:
    """Return which groups may be the `best` reference, given their predictions on the last axis.

    Among several tiny groups one is usually ahead by luck, so a reference needs `MIN_SHARE`. Where
    no group has that much, it needs half of what the largest has. A catch-all such as "other" is
    no population that anyone would compare with, unless it is the largest.
    """
    is_named = np.array([group not in UNNAMED for group in groups], bool)
    is_catch_all = np.array([_is_catch_all(attribute, group) for group in groups], bool)
    largest = (sizes * is_named).max(-1, keepdims=True, initial=0)
    enough = MIN_SHARE * sizes.sum(-1, keepdims=True)
    is_large = sizes >= np.where(largest >= enough, enough, largest / 2)
    return np.asarray(is_named & is_large & (~is_catch_all | (sizes == largest)))


@lru_cache(maxsize=4096)
def _is_catch_all(attribute: str, group: str) -> bool:
    """Return whether a group, or any part of it in an intersection, gathers those who are left."""
    return any(CATCH_ALL.search(" ".join(words(name))) for _, name in parts_of(attribute, group))


def best_treated(hits: Ints, trials: Ints, eligible: Bools) -> Ints:
    """[..., 1]: return the eligible group with the highest rate, or `NOBODY`."""
    return Ranking(hits / np.maximum(trials, 1), trials, eligible).best()
