"""The path from events to alerts, in order. Every command takes it.

    Source -> decode -> join -> sum -> count -> evaluate -> advance -> notify

A command chooses the source, the times and the output, and nothing else:

    run, demo         topics or paths           now, again and again    `Pipeline.step`
    audit, check      files or streams          once, over everything   `Pipeline.run`
    explain, whatif   an audit, then its rows and imagined counts
    replay            files or streams          each past time          `Timeline.step`
    import            files                     the join alone; `run` does the rest

A source's records become batches in `events.decode`, and `ledger.join` keeps the latest event of
each id in a model's tables: the agent's ledger, or a scratch one. The rest is below.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import product

import numpy as np

from monitor.alerts.baselines import advance_holding, with_held
from monitor.alerts.incidents import AlertState
from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.config.values import MINUTES_PER_DAY, minutes
from monitor.counts import NEVER, Counts, Ints, Loss, Slice
from monitor.fairness import design_effect
from monitor.fairness.design_effect import DayEffects, DesignEffects, Remembered
from monitor.fairness.dispersion import Series, blocks_read
from monitor.fairness.evaluate import Evaluation, evaluate
from monitor.fairness.probable import split_mixtures
from monitor.ledger import slow
from monitor.ledger.breakdowns import MAX_VERSIONS, Columns, Sums
from monitor.ledger.database import from_minute, to_minute
from monitor.ledger.days import UnpackedDay, concatenate, unpacked, within
from monitor.ledger.measures import shared_measures
from monitor.ledger.pairs import PairsOverTime, count_pairs
from monitor.ledger.schema import Tables
from monitor.ledger.sums import sums_in_blocks, sums_now
from monitor.ledger.timeline import sums_over_time
from monitor.ledger.windows import ALWAYS, LAST_MINUTE, Periods, Span, Windows
from monitor.report import ModelReport


def complete(model: Model, tally: Counts, effects: DesignEffects) -> Counts:
    """Make the ledger's tally ready to be judged: apply design effects, and split probable groups.

    Every command's counts pass through here, so none can judge by other rules.
    """
    return split_mixtures(model, design_effect.applied(model, tally, effects))


class Pipeline:
    """One model, by what its tables hold now."""

    def __init__(self, name: str, tables: Tables, periods: Periods) -> None:
        self._name, self._tables, self._periods = name, tables, periods
        self._model = tables.model
        self._effects = Remembered()

    def run(self, now: datetime, unobserved: Sequence[Span] = ()) -> ModelReport:
        """Take the whole path once, without alerts."""
        tally = self.tally(now, unobserved)
        if self._model.baselines and not self._periods.baselines:
            # An audit's sliding baseline starts with its first prediction, which is known only now.
            self._periods = self._periods.with_baselines(self._model, tally.earliest)
            tally = self.tally(now, unobserved)
        self.measure_design_effects(tally)
        return evaluate(self._model, self.complete(tally), name=self._name).report

    def tally(
        self, now: datetime, unobserved: Sequence[Span] = (), losses: tuple[Loss, ...] = ()
    ) -> Counts:
        """Count every window in the ledger."""
        minute = to_minute(now)
        sums = sums_now(self._tables, self._periods, minute, unobserved)
        windows = Windows(self._model, sums, self._periods, unobserved)
        return replace(windows.tally(np.array([minute])), losses=losses)

    def complete(self, tally: Counts) -> Counts:
        """Return the counts to judge, with the design effects that were last measured."""
        return complete(self._model, tally, self._effects.for_counts(tally))

    def count(self, now: datetime, unobserved: Sequence[Span] = ()) -> Counts:
        return self.complete(self.tally(now, unobserved))

    def measure_design_effects(self, tally: Counts) -> None:
        """Measure or estimate them. This costs a scan, so they are used until the next call."""
        model, effects = self._model, dict[str, np.ndarray]()
        if model.predictions.subject:
            pairs = count_pairs(self._tables, self._periods, tally)
            effects |= design_effect.by_subject(tally, pairs)
        elif model.estimates_repeats and tally.earliest != NEVER:
            blocks = [Span(*block) for block in blocks_read(model, tally.times, tally.latest[:, 0])]
            portions = sums_in_blocks(self._tables, self._periods, int(tally.times[0]), blocks)
            effects |= design_effect.estimated(model, tally, _series_by_slice(model, portions))
        self._effects = Remembered.of(tally, effects)

    def step(
        self,
        state: AlertState,
        counts: Counts,
        behind: frozenset[StreamName],
        now: datetime,
        elapsed: timedelta,
    ) -> tuple[ModelReport, AlertState]:
        """Evaluate complete counts, and advance the alerts. `behind` has the lagging streams."""
        judge = partial(evaluate, self._model, behind=behind, name=self._name)
        evaluation, after = advance_holding(state, self._model, counts, judge, elapsed, now)
        return evaluation.report, after


@dataclass(frozen=True)
class Past:
    """What a slow model's long windows take from the history."""

    since: int
    """The first minute that the long windows may hold."""
    end: int
    """The midnight at which the stored days end, and the ledger takes over."""
    sums: UnpackedDay
    unobserved: Sequence[Span]
    losses: frozenset[Loss]
    effects: Sequence[DayEffects]


class SlowPipeline(Pipeline):
    """One slow model, by what its tables hold now and by the stored days before them."""

    def __init__(self, name: str, tables: Tables, past: Past) -> None:
        # Whether a group is large enough to be named is known only with the stored days.
        super().__init__(name, tables, replace(Periods.sliding(tables.model), min_size=1))
        self.past = past
        self.in_ledger = 0
        """How many predictions the last tally took from the ledger."""

    def tally(
        self, now: datetime, unobserved: Sequence[Span] = (), losses: tuple[Loss, ...] = ()
    ) -> Counts:
        """Count the model's own windows and the long ones."""
        model, past, minute = self._model, self.past, to_minute(now)
        periods = self._periods.with_long_windows(model, past.since)
        in_ledger = replace(periods, within=Span(past.end, LAST_MINUTE))
        latest = sums_now(self._tables, in_ledger, minute, unobserved)
        self.in_ledger = int(latest.by_version.totals["n"].sum())
        joined = concatenate(model, [past.sums, unpacked(latest)])
        sums = within(joined, ALWAYS, model.min_group_size, periods.max_versions)
        # The stored days have their own record of which outcomes went unobserved.
        unseen = [*past.unobserved, *(Span(max(start, past.end), end) for start, end in unobserved)]
        tally = Windows(model, sums, periods, unseen).tally(np.array([minute]))
        return replace(tally, losses=tuple(sorted(past.losses.union(losses))))

    def complete(self, tally: Counts) -> Counts:
        model, measured = self._model, self._effects.for_counts(tally)
        effects = design_effect.with_long_windows(model, tally, measured, self.past.effects)
        return complete(model, tally, effects)

    def measure_design_effects(self, tally: Counts) -> None:
        """Measure those of the model's own windows, which lie in the ledger."""
        super().measure_design_effects(super().tally(from_minute(int(tally.times[0]))))


def needs_long_windows(model: Model, state: AlertState) -> bool:
    """Return whether only a long window proves an open alert, which would end without it."""
    longest = minutes(model.windows[-1].length)
    return any(alert.open and alert.open.breach.shortest > longest for _, alert in state.alerts)


class Timeline:
    """One model, by what was known at each past time."""

    def __init__(
        self, name: str, tables: Tables, within: Span = ALWAYS, unobserved: Sequence[Span] = ()
    ) -> None:
        """`tables` holds every event, as `append` stores them, and is used up."""
        self._name, self._model = name, (model := tables.model)
        self._periods = periods = Periods.sliding(model, within, MAX_VERSIONS)
        sums = sums_over_time(tables, periods)
        self._pairs = PairsOverTime(tables, sums, periods) if model.predictions.subject else None
        self._windows = Windows(model, sums, periods, unobserved)
        by_slice = _series_by_slice(model, [sums]) if model.estimates_repeats else ()
        self._series = [(attribute, part, series.merged()) for attribute, part, series in by_slice]
        self.busy: Ints = self._windows.busy[0][1:]
        """The minutes that have predictions."""
        self.first, self.last = self._windows.earliest, int(self._windows.busy[0][-1])
        """The first and the last of them, or `NEVER`."""
        self._sizes = _predictions_by_day(sums) if model.long_windows else {}
        # The end of a file is not a silence, so no turn comes after it.
        self._turns = slow.turns(self._sizes, self.last // MINUTES_PER_DAY)

    def count(self, times: Ints) -> Counts:
        """Count the model's own windows."""
        tally = self._windows.tally(times)
        return complete(self._model, tally, self._design_effects(tally))

    def count_for(self, state: AlertState, times: Ints) -> Counts:
        """Count the windows that the model has at the first of these times, in this state."""
        model, turn = self._model, self._turn_at(int(times[0]))
        if not turn or not (turn.is_slow or needs_long_windows(model, state)):
            return self.count(times)
        periods = self._periods.with_long_windows(model, turn.since * MINUTES_PER_DAY)
        tally = self._windows.in_periods(periods).tally(times)
        measured = self._design_effects(self._windows.tally(times))
        effects = design_effect.with_long_windows(model, tally, measured, self._daily_effects)
        return complete(model, tally, effects)

    def same_windows_until(self, state: AlertState, minute: int) -> int:
        """Return the minute from which the model may have other windows than at this one."""
        turn, today = self._turn_at(minute), minute // MINUTES_PER_DAY
        if turn and not turn.is_slow and needs_long_windows(self._model, state):
            return (today + 1) * MINUTES_PER_DAY
        later = (turn.day * MINUTES_PER_DAY for turn in self._turns if turn.day > today)
        return next(later, LAST_MINUTE)

    def _turn_at(self, minute: int) -> slow.Turn | None:
        today = minute // MINUTES_PER_DAY
        return next((turn for turn in reversed(self._turns) if turn.day <= today), None)

    def _design_effects(self, tally: Counts) -> DesignEffects:
        if self._pairs:
            return design_effect.by_subject(tally, self._pairs.at(tally.times))
        return design_effect.estimated(self._model, tally, self._series)

    @cached_property
    def _daily_effects(self) -> list[DayEffects]:
        """The design effects at the end of each day, as the agent's history would have them."""
        days = []
        for month in np.array_split([*self._sizes], len(self._sizes) // slow.DAYS + 1):
            counts = self.count((month + 1) * MINUTES_PER_DAY - 1)
            days += [
                DayEffects(day, self._sizes[day], design_effect.to_store(counts.at(position)))
                for position, day in enumerate(month.tolist())
            ]
        return days

    def evaluate(self, counts: Counts, state: AlertState | None = None) -> Evaluation:
        """Evaluate counts, with any baselines that `state` holds."""
        counts = with_held(self._model, counts, state) if state else counts
        return evaluate(self._model, counts, name=self._name)

    def step(
        self, state: AlertState, times: Ints, elapsed: timedelta
    ) -> tuple[Evaluation, AlertState]:
        """Advance the alerts through many times at once, which lie `elapsed` apart."""
        counts = self.count_for(state, times)
        return advance_holding(state, self._model, counts, self.evaluate, elapsed)


def _predictions_by_day(sums: Sums) -> dict[int, int]:
    """Return the predictions of each day that has any, in order."""
    totals = sums.by_version.totals
    days, position = np.unique(totals["minute"] // MINUTES_PER_DAY, return_inverse=True)
    sizes = np.bincount(position, totals["n"]).astype(int)
    return {day: size for day, size in zip(days.tolist(), sizes.tolist(), strict=True) if size}


def _series_by_slice(model: Model, portions: Iterable[Sums]) -> Iterator[tuple[str, Slice, Series]]:
    """Yield each attribute's decisions over time, at each cut: in the pool and in each segment."""
    for portion, sums in enumerate(portions):
        by_cut = sums.by_cut(model)
        for cut, (attribute, groups) in product(model.cuts or [None], sums.groups.items()):
            if not portion:
                pool = by_cut[cut].by_version.attributes[attribute]
                yield attribute, Slice(cut=cut), _series(model, pool, len(groups))
            for part, (breakdown, position) in by_cut[cut].slices.items():
                rows = breakdown.attributes[attribute]
                if part.segment and len(kept := np.flatnonzero(rows["version"] == position)):
                    in_slice = {name: values[kept] for name, values in rows.items()}
                    yield attribute, part._replace(cut=cut), _series(model, in_slice, len(groups))


def _series(model: Model, rows: Columns, groups: int) -> Series:
    """Return the decisions of some rows of sums, or the amounts that stand in for decisions."""
    if model.predictions.decides:
        return Series.of(rows, groups)
    sums = {
        measure.name: measure.value([rows[limb] for limb in measure.limbs])
        for measure in shared_measures(model)
    }
    return Series.of(rows, groups, (sums["predicted"], sums["predicted_squared"]))
