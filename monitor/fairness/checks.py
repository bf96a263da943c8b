"""A check's rules, and what each evaluation says about them.

A verdict knows nothing of earlier times, so those of a whole history are computed at once.
"""

import math
from collections.abc import Sequence
from datetime import timedelta
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from monitor.config.streams import StreamName
from monitor.config.values import minutes
from monitor.counts import Floats, Ints
from monitor.fairness.comparison import Cells, Comparison
from monitor.fairness.confusion import Bools
from monitor.fairness.evidence import Limit
from monitor.metrics import RATIO, Scale

Side = Literal["below", "above"]
MOST_PAIRS = 2**17
"""Pairs of groups weighed at once, which bounds the memory of a `best` reference."""
ROUNDING = 1e-14
"""A value this near a threshold is on it."""
WARN_EVERY = minutes(timedelta(days=7))
WARN_FROM = minutes(timedelta(hours=24))
LULL = timedelta(hours=1)
WORSE_RATIO, WORSE_DIFFERENCE = 0.9, 0.03
"""How far beyond a known gap another must be proven to count as worse."""


def is_past(least: Limit, most: Limit, lower: Floats, upper: Floats) -> Bools:
    """Whether all from `lower` to `upper` is outside the limits. NaN never is."""
    return (upper < least - ROUNDING) | (lower > most + ROUNDING)


def margin(least: float, most: float, lower: Limit, upper: Limit) -> Floats:
    """How far even the generous end is past the limits; negative within them."""
    return np.asarray(np.maximum(least - upper, lower - most))


def worse(scale: Scale, side: Side, known: float) -> float:
    """The limit past which a gap is worse than one that is known."""
    if scale == RATIO:
        return known * WORSE_RATIO if side == "below" else known / WORSE_RATIO
    return known - WORSE_DIFFERENCE if side == "below" else known + WORSE_DIFFERENCE


class Rule:
    """One side of a check on one rate. Arrays are [time, version, window, group]."""

    def __init__(self, comparison: Comparison, side: Side, limits: Floats | None = None) -> None:
        """`limits` stand in for the check's, cell by cell. Nothing is past a NaN."""
        self.comparison, self.side = comparison, side
        self.limit = comparison.limits.least if side == "below" else comparison.limits.most
        self.limits = np.broadcast_to(
            self.limit if limits is None else limits, comparison.value.shape
        )

    @cached_property
    def past(self) -> Bools:
        """Where the estimate is judged, and past the limit."""
        value = self.comparison.value
        least, most = (self.limits, math.inf) if self.side == "below" else (-math.inf, self.limits)
        return self.comparison.judged & is_past(least, most, value, value)

    @cached_property
    def weighed(self) -> tuple[Floats, Ints]:
        """The evidence of being past the limit, and the reference that gives the most of it.

        Where the estimate is within the limit the evidence is negative, and left at minus infinity.
        """
        comparison = self.comparison
        strength = np.full(self.past.shape, -np.inf)
        references = np.broadcast_to(comparison.reference, self.past.shape).copy()
        cells = np.nonzero(self.past)
        step = MOST_PAIRS // max(len(comparison.groups), 1)
        for start in range(0, len(cells[0]), step):
            block = tuple(axis[start : start + step] for axis in cells)
            if comparison.has_rivals:
                strength[block], references[block] = self._against_every_group(block)
            else:
                strength[block] = self._evidence(block, references[block], within=False)
        return strength, references

    def proof(self, cells: Cells, references: Ints) -> Floats:
        """The evidence that groups are within the limit against these references."""
        comparison = self.comparison
        usable = comparison.judged[cells]
        if comparison.has_rivals:
            usable = usable & comparison.eligible[*cells[:3], references]
        proof = np.full(usable.shape, -np.inf)
        kept = tuple(axis[usable] for axis in cells)
        proof[usable] = self._evidence(kept, references[usable], within=True)
        return proof

    def _evidence(self, cells: Cells, references: Ints, *, within: bool) -> Floats:
        below = (self.side == "below") != within
        return self.comparison.evidence(cells, references, self.limits[cells], below=below)

    def _against_every_group(self, cells: Cells) -> tuple[Floats, Ints]:
        # The best-treated group may be a small, lucky one, against which nothing can be proven.
        rivals = self._rivals[cells[:3]]
        cell, rival = np.nonzero(rivals)
        strength = np.full(rivals.shape, -np.inf)
        strength[cell, rival] = self._evidence(tuple(a[cell] for a in cells), rival, within=False)
        strongest = strength.argmax(-1)
        most = strength[np.arange(len(strongest)), strongest]
        best = self.comparison.reference[*cells[:3], 0]
        return most, np.where(most > 0, strongest, best)

    @cached_property
    def _rivals(self) -> Bools:
        """The groups worth weighing against: one both larger and better treated proves more."""
        if not self.comparison.binomial:
            return self.comparison.eligible
        hits, trials, _ = self.comparison.tested
        merit = np.maximum((hits if self.side == "below" else trials - hits) - 0.5, 0)
        eligible = self.comparison.eligible
        merit = np.divide(merit, trials, out=np.full(merit.shape, -1.0), where=eligible)
        order = np.argsort(-trials, axis=-1)
        by_size = np.take_along_axis(merit, order, -1)
        rivals = np.empty(merit.shape, dtype=bool)
        np.put_along_axis(rivals, order, by_size == np.maximum.accumulate(by_size, axis=-1), -1)
        rivals &= eligible
        return rivals


Compared = tuple[Comparison, list[Rule]]


def rules_of(comparison: Comparison) -> list[Rule]:
    rules = (Rule(comparison, "below"), Rule(comparison, "above"))
    return [rule for rule in rules if math.isfinite(rule.limit)]


class Mode(IntEnum):
    SERVING = 0
    CATCHING_UP = 1
    RETIRED = 2
    RETIRED_EARLIER = 3
    """Silent for `LULL` more than it takes to retire. So is a serving version, for a moment,
    when another is the first to predict after a weekend."""


class Verdict(NamedTuple):
    """Each number is a window's minutes, or 0 where no window qualifies."""

    mode: int = Mode.SERVING
    judged: int = 0
    """The longest window that can be judged."""
    pages: int = 0
    """The shortest with enough evidence to page."""
    warns: int = 0
    holds_page: int = 0
    """The shortest with half of that evidence, which keeps an alert open."""
    holds_warning: int = 0
    clears_page: int = 0
    """The longest, among those shorter than all that hold, to prove the group within the limit."""
    clears_warning: int = 0
    silent: int = 0
    """The shortest, from `stale_after` up, in which the group has no trials."""


class Verdicts:
    """Arrays are [time, version, window, group] unless they say otherwise."""

    def __init__(self, rule: Rule) -> None:
        self.comparison = rule.comparison
        self.context = rule.comparison.context
        assert self.comparison.check, "a rule comes from a check"
        self.check = self.comparison.check
        self.on_estimate = self.check.page_on == "estimate"
        self.rule = self.warning_rule = self._with_acceptances(rule)
        """With a stricter limit that only warns, the two differ."""
        comparison = self.comparison
        if ahead := self.context.model.warning_check(comparison.metric, comparison.attribute):
            limit = ahead.bounds.least if rule.side == "below" else ahead.bounds.most
            excepted = [ahead.excepts(comparison.attribute, group) for group in comparison.groups]
            stricter = Rule(comparison, rule.side, np.where(excepted, rule.limit, limit))
            self.warning_rule = self._with_acceptances(stricter)

    def _with_acceptances(self, rule: Rule) -> Rule:
        """While a gap is accepted, its group's limit lies one margin beyond it."""
        comparison, model = self.comparison, self.context.model
        if not model.accepted:
            return rule
        limits, scale = rule.limits.copy(), comparison.scale
        looser = np.minimum if rule.side == "below" else np.maximum
        for index, group in enumerate(comparison.groups):
            if accepted := model.acceptance(comparison.metric, comparison.attribute, group):
                at = accepted.at
                if scale != RATIO:  # A difference is accepted by its size.
                    at = -abs(at) if rule.side == "below" else abs(at)
                cells = (60 * self.context.counts.times < accepted.ends.timestamp(), ..., index)
                limits[cells] = looser(limits[cells], worse(scale, rule.side, at))
        return Rule(comparison, rule.side, limits)

    @cached_property
    def stale_after(self) -> timedelta:
        stream: StreamName = "outcomes" if self.check.needs_outcomes else "predictions"
        return self.context.model.stale_after(stream)

    @cached_property
    def warn_z(self) -> Floats:
        lengths = self.context.lengths
        own = lengths >= min(WARN_FROM, lengths[-1])
        z = self.comparison.critical_value(WARN_EVERY, int(own.sum()))
        return np.where(own[:, None], z, np.inf)

    @cached_property
    def pages(self) -> Bools:
        return self._proven & ~self._only_warns

    @cached_property
    def _proven(self) -> Bools:
        return self._proves(self.rule)

    def _proves(self, rule: Rule) -> Bools:
        return rule.past if self.on_estimate else rule.weighed[0] >= self.comparison.page_z

    @cached_property
    def _only_warns(self) -> Bools:
        comparison, rule = self.comparison, self.rule
        if not comparison.bound:
            return comparison.only_warns
        limits = np.where(self._proven, rule.limits, np.nan)
        return comparison.only_warns | ~self._proves(Rule(comparison.bound, rule.side, limits))

    @cached_property
    def warns(self) -> Bools:
        if self.on_estimate:
            return self.rule.past
        enough = (
            np.minimum(self.warn_z, self.comparison.page_z) if self._warns_ahead else self.warn_z
        )
        warns: Bools = self.warning_rule.weighed[0] >= enough
        return warns | (self._proven & self._only_warns)

    @property
    def _warns_ahead(self) -> bool:
        return self.warning_rule is not self.rule

    def alarming(self) -> list[tuple[int, int]]:
        """The versions and groups for which some time could open an alert."""
        if not self.warning_rule.past.any():
            return []
        alarms = (self.pages | self.warns) & ~self.context.retired[:, :, None, None]
        return [(version, group) for version, group in np.argwhere(alarms.any((0, 2))).tolist()]

    def of(self, places: Sequence[tuple[int, int]]) -> Ints:
        """[place, time, field of `Verdict`] for these versions and groups."""
        versions, groups = np.array(places).T
        lengths = self.context.lengths

        def shortest(flags: Bools) -> Ints:
            return np.where(flags.any(-1), lengths[flags.argmax(-1)], 0)

        def longest(flags: Bools) -> Ints:
            return np.where(flags.any(-1), lengths[::-1][flags[..., ::-1].argmax(-1)], 0)

        # From here on, arrays are [place, time, window].
        pages, warns = self.pages[:, versions, :, groups], self.warns[:, versions, :, groups]
        holds, clears = [shortest(warns)] * 2, [np.zeros(pages.shape[:2], dtype=np.int64)] * 2
        if not self.on_estimate:
            rules = (self.rule, self.warning_rule)
            strength, warning = (rule.weighed[0][:, versions, :, groups] for rule in rules)
            critical = (self.comparison.page_z, self.warn_z)
            page_z, warn_z = (z[:, versions, :, 0 * groups] for z in critical)
            holds = [
                shortest(strength >= np.minimum(page_z / 2, warn_z)),
                shortest(warning >= np.minimum(page_z, warn_z) / 2),
            ]
            shorter = [lengths < held[..., None] for held in holds]
            clears = [
                longest(_proof(rule, versions, groups, windows) >= page_z)
                for rule, windows in zip(rules, shorter, strict=True)
            ]
        judged = longest(self.comparison.judged[:, versions, :, groups])
        fields = [self._modes[:, versions].T, judged, shortest(pages), shortest(warns)]
        empty = self.comparison.trials[:, versions, :, groups] == 0
        silent = shortest(empty & (lengths >= minutes(self.stale_after)))
        return np.stack([*fields, *holds, *clears, silent], axis=-1)

    @cached_property
    def _modes(self) -> Ints:
        """[time, version]"""
        context = self.context
        if context.catching_up(needs_outcomes=self.check.needs_outcomes):
            return np.full(context.retired.shape, Mode.CATCHING_UP)
        earlier = context.silence >= minutes(context.model.retire_after + LULL)
        retired = np.where(earlier, Mode.RETIRED_EARLIER, Mode.RETIRED)
        return np.where(context.retired, retired, Mode.SERVING)


def _proof(rule: Rule, versions: Ints, groups: Ints, wanted: Bools) -> Floats:
    """The evidence of being within the limit, against the reference breached most strongly."""
    place, time, window = np.nonzero(wanted)
    version, group = versions[place], groups[place]
    strength, references = (each[time, version, :, group] for each in rule.weighed)
    strongest = references[np.arange(len(place)), strength.argmax(-1)]
    proof = np.full(wanted.shape, -np.inf)
    proof[wanted] = rule.proof((time, version, window, group), strongest)
    return proof
