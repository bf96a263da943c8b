"""Turning sums into counts: every window at every time, the pool of versions, and the totals.

A prediction enters a period at one age and leaves it at another, but neither before it is known.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from monitor.config.baselines import DEFAULT_BASELINE_LENGTH
from monitor.config.model import Model
from monitor.config.values import MINUTES_PER_DAY, Window, minutes
from monitor.counts import (
    LOST,
    NEVER,
    NO_OUTCOME,
    WHOLE,
    Counts,
    Floats,
    GroupCounts,
    Ints,
    Measured,
)
from monitor.ledger.breakdowns import (
    BY_VERSION,
    MAX_LIVE_VERSIONS,
    MAX_VERSIONS,
    Breakdown,
    Columns,
    Sums,
)
from monitor.ledger.cells import EARLIER_OF_SEVERAL, LATEST_OF_SEVERAL
from monitor.ledger.measures import Measure, products, shared_measures
from monitor.ledger.running_sums import Changes, Stretches

FIRST_MINUTE, LAST_MINUTE = -(2**31), 2**31 - 1
FOREVER = 2**32
"""More minutes than lie between any two times."""


class Span(NamedTuple):
    """The minutes from `start` up to, but without, `end`."""

    start: int
    end: int


ALWAYS = Span(FIRST_MINUTE, LAST_MINUTE)


class SlidingPeriod(NamedTuple):
    """The predictions whose age in minutes is at least `enters` and under `leaves`."""

    enters: int
    leaves: int


@dataclass(frozen=True, slots=True)
class WholeDays:
    """A sliding period that days leave whole, since the history keeps nothing finer.

    A day leaves when its first minute reaches the age `leaves`. No day before the minute `since`
    is in the period.
    """

    enters: int
    leaves: int
    since: int


Sliding = SlidingPeriod | WholeDays
Minutes = TypeVar("Minutes", int, Ints)


def next_midnight(minute: Minutes) -> Minutes:
    """Return the first midnight in UTC that is not before this minute."""
    return -(-minute // MINUTES_PER_DAY) * MINUTES_PER_DAY


@dataclass(frozen=True, slots=True)
class Periods:
    """The periods that a model's predictions are counted in, and how many names are shown."""

    windows: tuple[Window, ...]
    recent: tuple[Sliding, ...]
    matured: tuple[Sliding, ...]
    """Each window, moved back by the outcomes' `delay`."""
    all_matured: Sliding
    """Every prediction on record whose outcome is due."""
    on_record: SlidingPeriod
    """Every prediction that is kept. This period holds all the others but the long windows."""
    within: Span
    """The minutes outside of which nothing is counted."""
    min_size: int
    """The predictions that a group or version needs to be named."""
    max_versions: int
    baselines: tuple[SlidingPeriod | Span, ...] = ()
    """More periods to count, each sliding or fixed. Only what is `on_record` is in them."""
    long_since: int | None = None
    """If the last windows are the long ones: the first minute that they may hold."""

    @classmethod
    def sliding(
        cls, model: Model, within: Span = ALWAYS, max_versions: int = MAX_LIVE_VERSIONS
    ) -> Self:
        """Return the periods of the agent and of a replay: the model's windows and baselines."""
        delay, retention = minutes(model.delay), minutes(model.retention)
        lengths = [minutes(window.length) for window in model.windows]
        return cls(
            model.windows,
            recent=tuple(SlidingPeriod(0, length) for length in lengths),
            matured=tuple(SlidingPeriod(delay, delay + length) for length in lengths),
            all_matured=SlidingPeriod(delay, retention),
            on_record=SlidingPeriod(0, retention),
            within=within,
            min_size=model.min_group_size,
            max_versions=max_versions,
            baselines=tuple(_baselines(model, lengths)),
        )

    @classmethod
    def whole(cls, model: Model, within: Span = ALWAYS, min_size: int = 1) -> Self:
        """Return an audit's periods: one window, which holds even predictions dated after it."""
        every = SlidingPeriod(-FOREVER, FOREVER)
        matured = SlidingPeriod(minutes(model.delay), FOREVER) if model.delay else every
        return cls((WHOLE,), (every,), (matured,), matured, every, within, min_size, MAX_VERSIONS)

    def with_baselines(self, model: Model, earliest: int) -> Self:
        """Return an audit's periods with the model's baselines added, each as a fixed span.

        A baseline that is not pinned is the start of what is audited, from the minute `earliest`.
        """
        spans = (
            Span(
                *baseline.span
                or (earliest, earliest + minutes(baseline.length or DEFAULT_BASELINE_LENGTH))
            )
            for baseline in model.baselines
        )
        return replace(self, baselines=tuple(spans))

    def with_long_windows(self, model: Model, since: int) -> Self:
        """Return these periods and a slow model's long windows, which begin at a midnight."""
        delay, lengths = minutes(model.delay), [minutes(w.length) for w in model.long_windows]
        matured = [WholeDays(delay, delay + n, since - next_midnight(delay)) for n in lengths]
        return replace(
            self,
            windows=(*self.windows, *model.long_windows),
            recent=(*self.recent, *(WholeDays(0, length, since) for length in lengths)),
            matured=(*self.matured, *matured),
            all_matured=matured[-1],
            long_since=since,
        )

    def span(self, period: Sliding | Span, minute: int) -> Span:
        """Return the minutes that a period holds when the time is `minute`."""
        if isinstance(period, Span):
            start, end = period
        else:
            start, end = minute + 1 - period.leaves, minute + 1 - period.enters
        if isinstance(period, WholeDays):
            start = max(next_midnight(start), period.since)
        return Span(max(start, self.within.start), min(end, self.within.end))


def _baselines(model: Model, windows: Sequence[int]) -> Iterator[SlidingPeriod | Span]:
    """Yield the period of each of a model's baselines, in the order of `Model.baseline_slots`.

    A sliding baseline has one period before each window, a pinned baseline is its span, and a
    champion's is the recent past. `windows` are the windows' lengths in minutes.
    """
    for baseline in model.baselines:
        if baseline.length:
            yield from (
                SlidingPeriod(length, length + minutes(baseline.length)) for length in windows
            )
        else:
            yield (
                Span(*baseline.span)
                if baseline.span
                else SlidingPeriod(0, minutes(DEFAULT_BASELINE_LENGTH))
            )


def _busy_minutes(breakdown: Breakdown, position: int) -> Ints:
    """Return `NEVER`, and then in order the last minute of each row of sums in one slice.

    The slice is a position in the breakdown. Position 0 is the pool, which has every row.
    """
    in_slice = (breakdown.totals["version"] == position) | (position == 0)
    return np.unique(np.append(breakdown.totals["last"][in_slice], NEVER))


def _as_one_group(totals: Columns) -> Columns:
    return totals | {"group": np.broadcast_to(0, totals["n"].shape)}


def _stretches(times: Ints, periods: Sequence[Sliding | Span]) -> Stretches:
    """Return the minutes that some periods hold at each time. A span fills as time goes on."""
    starts, ends = np.empty((2, len(periods), len(times)), np.int64)
    for row, period in enumerate(periods):
        if isinstance(period, Span):
            starts[row], ends[row] = period.start, np.minimum(period.end, times + 1)
        else:
            starts[row], ends[row] = times + (1 - period.leaves), times + (1 - period.enters)
        if isinstance(period, WholeDays):
            starts[row] = np.maximum(next_midnight(starts[row]), period.since)
    return Stretches(times, starts, ends)


class _Counted(NamedTuple):
    """The stretches that one tally counts."""

    recent: Stretches
    with_results: Stretches
    """The matured windows, then `all_matured`, and then any baselines."""


class _ByGroup(NamedTuple):
    """One attribute's rows of sums in one breakdown, which is a segment's or `BY_VERSION`."""

    segment: str
    by_decision: Changes
    by_result: Changes
    has_undecided: bool


BySegment = Sequence[_ByGroup]
"""The rows of each breakdown, in the order of the slices."""


class Windows:
    """One model's sums, ready to be counted at any times."""

    def __init__(
        self, model: Model, sums: Sums, periods: Periods, unobserved: Sequence[Span]
    ) -> None:
        """Arrange the sums for counting, with the results in `unobserved` spans marked as lost."""
        self._model, self._periods, self._sums = model, periods, sums
        totals = sums.by_version.totals
        # If no outcome has found its prediction, the ids differ, and a missing one means nothing.
        if model.outcomes and model.outcomes.if_missing and (totals["result"] == NO_OUTCOME).all():
            unobserved = [ALWAYS]

        def by_group(segment: str, breakdown: Breakdown, rows: Columns, groups: int) -> _ByGroup:
            axes = {"version": len(breakdown.names), "group": groups, "decision": 2}
            by_result = Changes(mark_lost(rows, unobserved), **axes, result=4)
            has_undecided = bool(np.any(rows.get("undecided", 0)))
            return _ByGroup(segment, Changes(rows, **axes), by_result, has_undecided)

        by_cut = sums.by_cut(model)
        self._slices = tuple(part._replace(cut=cut) for cut in by_cut for part in sums.slices)
        breakdowns = [item for at_cut in by_cut.values() for item in at_cut.breakdowns.items()]
        self._attributes = {
            attribute: [
                by_group(segment, breakdown, breakdown.attributes[attribute], len(groups))
                for segment, breakdown in breakdowns
            ]
            for attribute, groups in sums.groups.items()
        }
        self._everyone = [
            by_group(segment, breakdown, _as_one_group(breakdown.totals), 1)
            for segment, breakdown in breakdowns
        ]
        self._overlap = Changes(totals, overlap=3)
        self._lateness = Changes(totals, late=2, result=4)
        self.busy = [_busy_minutes(*place) for place in sums.slices.values()] * len(by_cut)
        """Each slice's minutes at which a row of sums ends, in order, after `NEVER`."""
        self.earliest = int(totals["first"].min(initial=self.busy[0][-1]))

    def in_periods(self, periods: Periods) -> Self:
        """Return the same sums, to be counted in other periods."""
        windows = copy(self)
        windows._periods = periods
        return windows

    def tally(self, times: Ints) -> Counts:
        """Count every window at these minutes, which must rise.

        The result has no design effects, and its probable groups are not split. Only
        `pipeline.complete` should take it.
        """
        periods, groups = self._periods, self._sums.groups
        seen = times - periods.on_record.enters
        counted = _Counted(
            _stretches(times, periods.recent),
            _stretches(times, [*periods.matured, periods.all_matured, *periods.baselines]),
        )
        [[by_lateness]] = self._lateness.within(_stretches(times[-1:], [periods.on_record]))
        timely, late = by_lateness[:, :NO_OUTCOME].sum(axis=1).tolist()
        return Counts(
            times=times,
            slices=self._slices,
            windows=periods.windows,
            attributes={
                name: self._with_products(
                    self._group_counts(changes, counted, groups[name], self._sums.pooled[name]),
                    name,
                    counted,
                )
                for name, changes in self._attributes.items()
            },
            earliest=self.earliest,
            latest=np.array(
                [busy[busy.searchsorted(seen, side="right") - 1] for busy in self.busy]
            ).T,
            overlap=self._overlap_share(counted.recent),
            matured_overlap=self._overlap_share(counted.with_results)[:, : len(periods.matured)],
            late_outcomes=late,
            timely_outcomes=timely,
            everyone=self._group_counts(self._everyone, counted, ("everyone",), 0),
            long_since=periods.long_since,
        )

    def _group_counts(
        self, changes: BySegment, counted: _Counted, groups: tuple[str, ...], merged: int
    ) -> GroupCounts:
        """Return one attribute's counts and measures in every period, with design effects of 1.

        `merged` is how many groups are in `(other)` because the attribute has too many.
        """
        recent, matured, all_matured, *baselines = self._in_periods(changes, counted, "n")
        ones = np.broadcast_to(1.0, recent.shape[:-1])
        return GroupCounts(
            groups,
            recent,
            matured,
            all_matured,
            recent_design_effect=ones,
            matured_design_effect=ones,
            pooled=merged,
            baselines=baselines[0] if baselines else None,
            undecided=self._in_periods(changes, counted, "undecided")[0].sum(axis=-1)
            if any(rows.has_undecided for rows in changes)
            else None,
            measures={
                measure.name: Measured(*self._measured(changes, counted, measure))
                for measure in shared_measures(self._model)
            },
        )

    def _in_periods(self, changes: BySegment, counted: _Counted, column: str) -> list[Ints]:
        """Return one column's sums: recent, matured, all matured, and in any baselines."""
        recent = _in_slices(
            (rows.segment, rows.by_decision.within(counted.recent, column)) for rows in changes
        )
        with_results = _in_slices(
            (rows.segment, rows.by_result.within(counted.with_results, column)) for rows in changes
        )
        windows = len(self._periods.matured)
        sums = [recent, with_results[:, :, :windows], with_results[:, :, windows]]
        return [*sums, with_results[:, :, windows + 1 :]] if self._periods.baselines else sums

    def _measured(self, changes: BySegment, counted: _Counted, measure: Measure) -> list[Floats]:
        """Return a measure's sums as floats, for the same periods as `_in_periods`.

        The recent sums of a measure that needs outcomes are zero.
        """
        limbs = (self._in_periods(changes, counted, limb) for limb in measure.limbs)
        recent, *others = (measure.value(list(parts)) for parts in zip(*limbs, strict=True))
        return [np.zeros_like(recent) if measure.needs_outcomes else recent, *others]

    def _with_products(self, counts: GroupCounts, attribute: str, counted: _Counted) -> GroupCounts:
        """Return an attribute's counts with the sums of its probabilities' products added.

        They form a symmetric matrix on two more axes. Without probabilities, the counts are
        returned as they are.
        """
        model = self._model
        for part in model.parts[attribute]:
            if groups := model.attributes[part].probable_groups:
                position = np.zeros((len(groups), len(groups)), np.int64)
                sums = []
                for index, (measure, (g, h)) in enumerate(products(model, part).items()):
                    position[g, h] = position[h, g] = index
                    sums.append(self._measured(self._attributes[attribute], counted, measure))
                square = (np.stack(arrays, -1)[..., position] for arrays in zip(*sums, strict=True))
                return replace(counts, probable_groups=groups, products=Measured(*square))
        return counts

    def _overlap_share(self, stretches: Stretches) -> Floats:
        """Return as [time, period] the share of ids that several versions scored."""
        counts = self._overlap.within(stretches)
        ids = counts[..., :EARLIER_OF_SEVERAL].sum(axis=-1)
        share: Floats = counts[..., LATEST_OF_SEVERAL] / np.maximum(ids, 1)
        return share


def _in_slices(breakdowns: Iterable[tuple[str, Ints]]) -> Ints:
    """Put the breakdowns' sums, each [time, period, version, ...], on one axis of slices."""
    slices = []
    for segment, sums in breakdowns:
        if segment == BY_VERSION:
            slices.append(sums.sum(axis=2, keepdims=True))  # The pool.
        slices.append(sums[:, :, 1:])
    times, periods, _, *others = slices[0].shape
    shape = times, sum(sums.shape[2] for sums in slices), periods, *others
    in_slices = np.empty(shape, np.int64, order="F")
    np.concatenate(slices, axis=2, out=in_slices.swapaxes(1, 2))
    return in_slices


def mark_lost(rows: Columns, unobserved: Sequence[Span]) -> Columns:
    """Return the rows with the result `LOST` wherever their minute is in an unobserved span."""
    result = rows["result"].copy() if unobserved else rows["result"]
    for span in unobserved:
        result[slice(*rows["minute"].searchsorted(span))] = LOST
    return rows | {"result": result}
