"""When an open incident is news again: its gap grows, or a new group or version is proven.

For each group, paging or not, on-call is taken to know the worst value that the data since the last
notice has not ruled out. That is the harsh end of the group's interval, and it only tightens. A
group is news once it is proven one margin worse than that. So a standing gap never pages again,
whatever its estimate was when it first did.

A version that began after the last notice is news as soon as it is proven past the limit, unless it
took over from a version with the same gap.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from monitor.alerts.state import Alert, AlertKey
from monitor.counts import ALL_VERSIONS, NEVER, Bools, Floats, Ints
from monitor.fairness.checks import Direction, Rule, worse
from monitor.fairness.comparison import Comparison
from monitor.fairness.estimator import Cells
from monitor.fairness.evaluate import Evaluation
from monitor.fairness.evidence import Limit
from monitor.fairness.inference import IntervalEnd, solve
from monitor.fairness.verdicts import Place

MIN_MINUTES_BETWEEN_NOTICES = 60
TIGHTEN_EVERY = 60
"""In minutes. Harsh ends are taken once in each such stretch, from windows at least as long."""
Z_WITHOUT_THE_GAP = 1
"""A version that is within the limit by this much evidence had no gap to hand on."""


class GapKey(NamedTuple):
    """An alert's key without its version, so that a worse version is compared with the last."""

    metric: str
    attribute: str
    rate: str
    direction: Direction
    group: str
    segment: str = ""
    cut: str = ""

    @classmethod
    def of(cls, key: AlertKey) -> "GapKey":
        return cls(*key[:4], key.group, key.segment, key.cut)


class HarshEnd(NamedTuple):
    """The worst value of a gap that the data since the last notice has not ruled out."""

    value: float
    since: int
    """The first minute of the window that showed it. Older decisions prove nothing worse."""


class Known(NamedTuple):
    """What on-call is taken to know of one incident. It is stored."""

    metric: str
    attribute: str
    tightened_at: int
    versions: tuple[str, ...]
    """The versions that are no news."""
    paging_groups: tuple[str, ...]
    """The groups that were paging at the last notice."""
    harsh_ends: tuple[tuple[GapKey, HarshEnd], ...] = ()


class News(NamedTuple):
    """A reason to notify again. Without new groups or versions, a known gap has grown."""

    time: int
    groups: tuple[str, ...]
    versions: tuple[str, ...]


class _Tightening(NamedTuple):
    """One gap's harsh end after each of some times, with the one that it had before them first."""

    values: Floats
    since: Ints


class NewsWatch:
    """Finds the news in one open incident. Every `time` is a position in the evaluation's times."""

    def __init__(
        self,
        evaluation: Evaluation,
        check: tuple[str, str],
        known: Known | None,
        notified: Mapping[GapKey, float],
    ) -> None:
        self._counts, self._check, self.known = evaluation.counts, check, known
        self._rules = [
            rule
            for context in evaluation.contexts
            if check[1] in context.matrices
            for _, rules in evaluation.compare(*check, context)
            for rule in rules
        ]
        self.notified = {gap: notified[gap] for gap in notified if gap[:2] == check}
        """The estimates that were notified as worse. No harsh end tightens past its own, or a gap
        that comes and goes with the time of day would be news every day."""

    def start_over(self, time: int, paging: Mapping[AlertKey, Alert]) -> None:
        """Take note that on-call is told of the incident as it is at this time."""
        latest = zip(self._counts.versions, self._counts.latest[time], strict=False)
        self.known = Known(
            *self._check,
            tightened_at=int(self._counts.times[time]),
            versions=tuple(version for version, minute in latest if minute != NEVER),
            paging_groups=tuple(sorted({key.group for key in paging})),
            harsh_ends=_no_milder_in_segments(dict(self._harsh_ends_in_a_notice(time, paging))),
        )

    def _harsh_ends_in_a_notice(
        self, time: int, paging: Mapping[AlertKey, Alert]
    ) -> Iterator[tuple[GapKey, HarshEnd]]:
        """Yield the harsh ends that the evidence of a notice gives.

        The shortest window that pages may be partly from before the fault, and so look too mild.
        So the harsher end of that window and of the next shorter one is taken.
        """
        proving = [window for key in paging for window in self._proving_windows(key, time)]
        if not proving:
            return
        windows = slice(max(min(proving) - 1, 0), min(proving) + 1)
        is_wanted = np.zeros((1, len(self._counts.windows)), bool)
        is_wanted[0, windows] = True
        for rule in self._rules:
            mildness = self._mildness(rule, paging, np.array([time]), is_wanted)
            harshest = mildness[0, :, windows].min(1)
            length = rule.comparison.context.window_minutes[windows.start]
            for position, group in np.argwhere(np.isfinite(harshest)).tolist():
                value = float(_sign(rule) * harshest[position, group])
                since = int(self._counts.times[time] + 1 - length)
                yield _gap_at(rule, position, group), HarshEnd(value, since)

    def _proving_windows(self, key: AlertKey, time: int) -> list[int]:
        """Return the positions of the windows that prove an alert past its limit at this time."""
        if not (place := self._place(key)):
            return []
        rule, position, group = place
        proves = _proves(rule, range(time, time + 1), (position, group), rule.limit)
        return np.flatnonzero(proves[0]).tolist()

    def next_news(
        self, paging: Mapping[AlertKey, Alert], times: range, first_allowed: int, noticed_at: int
    ) -> News | None:
        """Follow the incident through `times` up to its first news, and return that if it has any.

        Nothing is news before the time `first_allowed`. `noticed_at` is the last notice's minute.
        """
        if self.known is None:
            self.start_over(times.start, paging)
        assert self.known
        tightening_times = self._tightening_times(times)
        tightenings = self._tightenings(paging, tightening_times, noticed_at)
        allowed = range(max(times.start, first_allowed), times.stop)
        if allowed and (versions := self._new_versions(paging, allowed.start)):
            return self._tell(News(allowed.start, (), versions), paging)
        proven = dict(self._worse_gaps(paging, allowed, tightening_times, tightenings))
        if proven:
            first = min(time for time, _ in proven.values())
            worsened = {key: value for key, (time, value) in proven.items() if time == first}
            for key, value in sorted(worsened.items(), key=_mildest_first):
                self.notified[GapKey.of(key)] = value
            groups = {key.group for key in worsened} - set(self.known.paging_groups)
            return self._tell(News(first, tuple(sorted(groups)), ()), paging)
        if len(tightening_times):
            harsh_ends = {
                gap: HarshEnd(float(values[-1]), int(since[-1]))
                for gap, (values, since) in tightenings.items()
                if math.isfinite(values[-1])
            }
            self.known = self.known._replace(
                tightened_at=int(self._counts.times[tightening_times[-1]]),
                harsh_ends=tuple(sorted(harsh_ends.items())),
            )
        return None

    def _tell(self, news: News, paging: Mapping[AlertKey, Alert]) -> News:
        self.start_over(news.time, paging)
        return news

    def _new_versions(self, paging: Mapping[AlertKey, Alert], time: int) -> tuple[str, ...]:
        """Return the paging versions that are news. Those that are not become known."""
        assert self.known
        unknown = [key for key in paging if key.version not in (*self.known.versions, ALL_VERSIONS)]
        new = {key.version for key in unknown if not self._inherited_its_gap(key, paging, time)}
        versions = {*self.known.versions, *(key.version for key in unknown)}
        self.known = self.known._replace(versions=tuple(sorted(versions)))
        return tuple(sorted(new))

    def _inherited_its_gap(
        self, key: AlertKey, paging: Mapping[AlertKey, Alert], time: int
    ) -> bool:
        """Return whether the other version that served last may have had this alert's gap too."""
        latest = dict(zip(self._counts.versions, self._counts.latest[time], strict=False))
        others = [version for version in latest if version not in (key.version, ALL_VERSIONS)]
        before = key._replace(version=max(others, key=latest.__getitem__, default=ALL_VERSIONS))
        if before in paging or not (place := self._place(before)):
            return True
        rule, position, group = place
        windows = np.arange(len(self._counts.windows))
        cells = np.broadcast_arrays(time, position, windows, group)
        references = rule.comparison.reference.position[time, position, :, 0]
        z = rule.z_of_recovery(tuple(cells), references)
        # The longest window that can be judged speaks for the version.
        return not (np.isfinite(z).any() and z[np.isfinite(z)][-1] >= Z_WITHOUT_THE_GAP)

    def _worse_gaps(
        self,
        paging: Mapping[AlertKey, Alert],
        times: range,
        tightening_times: Ints,
        tightenings: Mapping[GapKey, _Tightening],
    ) -> Iterator[tuple[AlertKey, tuple[int, float]]]:
        """Yield each alert that is proven worse than known, with when and its estimate then."""
        stretch = slice(times.start, times.stop)
        tightened = tightening_times.searchsorted(times, side="right")
        for key, alert in paging.items() if times else ():
            gap, place = GapKey.of(key), self._place(key)
            if gap not in tightenings or not place:
                continue
            rule, position, group = place
            comparison, context = rule.comparison, rule.comparison.context
            known, since = tightenings[gap].values[tightened], tightenings[gap].since[tightened]
            if gap in self.notified:
                known = (np.minimum if rule.is_below else np.maximum)(known, self.notified[gap])
            limits = worse(comparison.scale, gap.direction, known[:, None])
            proves = _proves(rule, times, (position, group), limits)
            reach = self._counts.times[stretch] + 1 - np.maximum(since, alert.cleared_since + 1)
            proves &= context.window_minutes <= reach[:, None]
            proves &= ~context.retired[stretch, position, None]
            if proves.any():
                first = int(proves.any(-1).argmax())
                windows = np.flatnonzero(proves[first])
                cells = np.broadcast_arrays(times[first], position, windows, group)
                estimates = _estimates(comparison, tuple(cells))
                worst = estimates.min() if rule.is_below else estimates.max()
                yield key, (times[first], float(worst))

    def _tightening_times(self, times: range) -> Ints:
        """Return the first of these times in each hour that has not yet had a tightening."""
        assert self.known
        hours = self._counts.times[times.start : times.stop] // TIGHTEN_EVERY
        is_first = np.diff(hours, prepend=self.known.tightened_at // TIGHTEN_EVERY) != 0
        return times.start + np.flatnonzero(is_first)

    def _tightenings(
        self, paging: Mapping[AlertKey, Alert], times: Ints, noticed_at: int
    ) -> dict[GapKey, _Tightening]:
        """Return how the harsh end of every gap that has one tightens at these times."""
        assert self.known
        stored = dict(self.known.harsh_ends)
        tightenings = {
            gap: _Tightening(np.full(len(times) + 1, end.value), np.full(len(times) + 1, end.since))
            for gap, end in stored.items()
        }
        for rule in self._rules if len(times) else ():
            lengths, sign = rule.comparison.context.window_minutes, _sign(rule)
            window_starts = self._counts.times[times, None] + 1 - lengths
            is_wanted = (window_starts > noticed_at) & (lengths >= min(TIGHTEN_EVERY, lengths[-1]))
            mildness = self._mildness(rule, paging, times, is_wanted)
            for position, group in np.argwhere(np.isfinite(mildness).any((0, 2))).tolist():
                gap = _gap_at(rule, position, group)
                before = stored.get(gap, HarshEnd(-sign * math.inf, NEVER))
                by_window = mildness[:, position, :, group]
                values = np.append(sign * before.value, by_window.max(-1))
                starts = window_starts[np.arange(len(times)), by_window.argmax(-1)]
                mildest = np.maximum.accumulate(values)
                reached_at = mildest.searchsorted(mildest)
                tightenings[gap] = _Tightening(
                    sign * mildest, np.append(before.since, starts)[reached_at]
                )
        return tightenings

    def _mildness(
        self, rule: Rule, paging: Mapping[AlertKey, Alert], times: Ints, windows: Bools
    ) -> Floats:
        """[time, slice, window, group]: return the harsh ends, signed so that higher is milder.

        They are minus infinity outside `windows`, which is [time, window], and where a window
        tells nothing. The versions have one slice between them:
        that of the harshest paging version that served in the window, or else the pool's.
        """
        comparison, context = rule.comparison, rule.comparison.context
        counts_here = np.zeros((len(times), *comparison.value.shape[1:]), bool)
        counts_here[:, slice(None) if context.segment else 0] = True
        is_paging_version = np.zeros_like(counts_here)
        for key in paging:
            place = self._place(key)
            if key.version != ALL_VERSIONS and place and place[0] is rule:
                _, position, group = place
                served = context.silence[times, position, None] < context.window_minutes
                is_paging_version[:, position, :, group] = served
        wanted = (counts_here | is_paging_version) & windows[:, None, :, None]
        references, has_reference = _lasting_references(comparison, times)
        at, *others = np.nonzero(wanted & comparison.judged[times] & has_reference)
        cells = (times[at], *others)
        test = comparison.gap.test(cells, references[at, others[0], 0, 0])
        [ends] = solve([IntervalEnd(test, not rule.is_below, comparison.page_z[*cells[:3], 0])])
        # No ratio is ruled out for a harm that the reference never suffers, yet it can grow.
        ends = np.where(np.isinf(comparison.value[cells]), _estimates(comparison, cells), ends)
        mildness = np.full(wanted.shape, -np.inf)
        mildness[at, *others] = np.nan_to_num(
            ends if rule.is_below else -ends, nan=-np.inf, neginf=-np.inf
        )
        if context.segment:
            return mildness
        of_versions = np.where(is_paging_version, mildness, np.inf).min(1, keepdims=True)
        return np.where(is_paging_version.any(1, keepdims=True), of_versions, mildness[:, :1])

    def _place(self, key: AlertKey) -> tuple[Rule, int, int] | None:
        """Return an alert's rule, with the positions of its slice and its group."""
        for rule in self._rules:
            judges = rule.comparison.rate.name, rule.direction, rule.comparison.context.cut or ""
            if judges == (key.rate, key.direction, key.cut) and (
                place := rule.comparison.place_of(key.version, key.segment, key.group)
            ):
                return rule, *place
        return None


def _no_milder_in_segments(ends: Mapping[GapKey, HarshEnd]) -> tuple[tuple[GapKey, HarshEnd], ...]:
    """Return the harsh ends in order, with none in a segment milder than its group's overall.

    A segment mixes the versions, so its windows show a bad release later than the version's do.
    """
    ordered = []
    for gap, end in sorted(ends.items()):
        overall = ends.get(gap._replace(segment=""), end)
        harshest = min if gap.direction == "below" else max
        ordered.append((gap, end._replace(value=harshest(end.value, overall.value))))
    return tuple(ordered)


def _proves(rule: Rule, times: range, place: Place, limits: Limit) -> Bools:
    """[time, window]: return where one slice and group have the evidence to page, at `limits`."""
    comparison, (position, group) = rule.comparison, place
    shape = len(times), len(comparison.context.window_minutes)
    time, window = np.indices(shape).reshape(2, -1)
    cells = tuple(np.broadcast_arrays(times.start + time, position, window, group))
    z = rule.z_past(cells, np.broadcast_to(limits, shape).ravel())
    return np.reshape(z >= comparison.page_z[*cells[:3], 0], shape)


def _lasting_references(comparison: Comparison, times: Ints) -> tuple[Ints, Bools]:
    """Return the longest window's reference, and the windows that can be tested against it.

    A short window's best group may be another by luck, against which a gap looks too mild.
    """
    position = comparison.reference.position[times]
    lasting = position[:, :, -1:]
    if not comparison.reference.has_candidates:
        return lasting, position == lasting
    is_lasting = comparison.reference.is_reference[times][:, :, -1:]
    is_eligible = (is_lasting & comparison.estimator.eligible[times]).any(-1, keepdims=True)
    return lasting, np.asarray(is_eligible)


def _sign(rule: Rule) -> int:
    """Return the factor that makes a higher value the milder one."""
    return 1 if rule.is_below else -1


def _gap_at(rule: Rule, position: int, group: int) -> GapKey:
    comparison = rule.comparison
    return GapKey(
        comparison.metric,
        comparison.attribute,
        comparison.rate.name,
        rule.direction,
        comparison.groups[group],
        comparison.context.slices[position].segment_label or "",
        comparison.context.cut or "",
    )


def _mildest_first(worsened: tuple[AlertKey, float]) -> float:
    key, estimate = worsened
    return -estimate if key.direction == "below" else estimate


def _estimates(comparison: Comparison, cells: Cells) -> Floats:
    """Return the values. A reference without hits gives no ratio, so it is taken to have one."""
    value, hits, trials = comparison.value[cells], comparison.hits[cells], comparison.trials[cells]
    of_reference = np.broadcast_to(comparison.gap.reference_trials, comparison.value.shape)[cells]
    return np.where(np.isinf(value), hits * of_reference / np.maximum(trials, 1), value)
