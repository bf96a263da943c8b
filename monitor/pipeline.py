"""The path from events to alerts, in order. Every command takes it.

    Source -> decode -> join -> sum -> count -> evaluate -> advance -> notify

A command chooses the source, the times and the output, and nothing else:

    run, demo         topics or a simulation    now, again and again    `Pipeline.step`
    audit, check      files or topics           once, over everything   `Pipeline.run`
    explain, whatif   an audit, then its rows and imagined counts
    replay            files or topics           each past time          `Timeline.step`
    import            files                     the join alone; `run` does the rest

A source's records become batches in `events.decode`, and `ledger.join` keeps the latest event of
each id in a model's tables: the agent's ledger, or a scratch one. The rest is below.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

import numpy as np

from monitor.alerts.baselines import advance_holding, with_held
from monitor.alerts.incidents import AlertState
from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.counts import ALL_VERSIONS, NEVER, Counts, Ints
from monitor.fairness.dependence import Series, blocks_read, estimate_all, with_estimates
from monitor.fairness.evaluate import Evaluation, evaluate
from monitor.ledger.database import to_minute
from monitor.ledger.groups import MOST_VERSIONS, Columns, Sums
from monitor.ledger.measures import shared_measures
from monitor.ledger.repeats import (
    DesignEffects,
    measure_repeats,
    pairs_over_time,
    with_pairs,
    with_repeats,
)
from monitor.ledger.schema import Tables
from monitor.ledger.sums import sums_now, sums_over_time
from monitor.ledger.windows import ALWAYS, Periods, Span, Windows
from monitor.report import ModelReport


class Pipeline:
    """One model, by what its tables hold now."""

    def __init__(self, name: str, tables: Tables, periods: Periods) -> None:
        self._name, self._tables, self._periods = name, tables, periods
        self._effects: DesignEffects = {}

    def run(self, now: datetime, unobserved: Sequence[Span] = ()) -> ModelReport:
        """The whole path once, without alerts."""
        counts = self.count(now, unobserved)
        if (model := self._tables.model).baselines and not self._periods.baselines:
            self._periods = self._periods.with_baselines(model, counts.earliest)
            counts = self.count(now, unobserved)
        self.measure_repeats(counts)
        return self.evaluate(counts).report

    def count(self, now: datetime, unobserved: Sequence[Span] = ()) -> Counts:
        minute = to_minute(now)
        sums = sums_now(self._tables, self._periods, minute, unobserved)
        windows = Windows(self._tables.model, sums, self._periods, unobserved)
        return windows.count(np.array([minute]))

    def measure_repeats(self, counts: Counts) -> None:
        """This costs a scan, so evaluations use its result until it is called again."""
        if self._tables.model.predictions.subject:
            self._effects = measure_repeats(self._tables, self._periods, counts)
        elif self._tables.model.estimates_repeats and counts.earliest != NEVER:
            self._effects = self._estimate_repeats(counts)

    def _estimate_repeats(self, counts: Counts) -> DesignEffects:
        model, times, latest = self._tables.model, counts.times, counts.latest[:, 0]
        blocks = [Span(*block) for block in blocks_read(model, times, latest)]
        sums = sums_now(self._tables, self._periods, int(times[0]), blocks)
        effects: DesignEffects = {}
        for name, groups in sums.groups.items():
            for scope, each in estimate_all(model, _all_series(model, sums, name), counts).items():
                found = np.hstack(each)[0]
                for version in counts.versions if scope == ALL_VERSIONS else [scope]:
                    effects |= {(name, version, g): found[:, i] for i, g in enumerate(groups)}
        return effects

    def evaluate(self, counts: Counts, behind: frozenset[StreamName] = frozenset()) -> Evaluation:
        if self._effects:
            counts = with_repeats(counts, self._effects)
        return evaluate(self._tables.model, counts, behind, name=self._name)

    def step(
        self,
        state: AlertState,
        counts: Counts,
        behind: frozenset[StreamName],
        now: datetime,
        elapsed: timedelta,
    ) -> tuple[ModelReport, AlertState]:
        model, judge = self._tables.model, partial(self.evaluate, behind=behind)
        evaluation, after = advance_holding(state, model, counts, judge, elapsed, now)
        return evaluation.report, after


class Timeline:
    """One model, by what was known at each past time."""

    def __init__(
        self, name: str, tables: Tables, within: Span = ALWAYS, unobserved: Sequence[Span] = ()
    ) -> None:
        """`tables` holds every event, as `append` stores them, and is used up."""
        self._name, self._model = name, tables.model
        self._periods = Periods.sliding(tables.model, within, MOST_VERSIONS)
        sums = sums_over_time(tables, self._periods)
        self._windows = Windows(tables.model, sums, self._periods, unobserved)
        by_subject = tables.model.predictions.subject
        self._pairs = pairs_over_time(tables, sums, self._periods) if by_subject else {}
        estimated = sums.groups if tables.model.estimates_repeats else {}
        self._series = {name: _all_series(tables.model, sums, name) for name in estimated}
        self.busy: Ints = self._windows.busy[0][1:]
        """The minutes that have predictions."""
        self.first, self.last = self._windows.earliest, int(self._windows.busy[0][-1])
        """The first and the last of them, or `NEVER`."""

    def count(self, times: Ints) -> Counts:
        counts = with_pairs(self._windows.count(times), self._periods, self._pairs)
        for name, series in self._series.items():
            counts = with_estimates(counts, name, estimate_all(self._model, series, counts))
        return counts

    def evaluate(self, counts: Counts, state: AlertState | None = None) -> Evaluation:
        """With the baselines that `state` holds."""
        counts = with_held(self._model, counts, state) if state else counts
        return evaluate(self._model, counts, name=self._name)

    def step(
        self, state: AlertState, times: Ints, elapsed: timedelta
    ) -> tuple[Evaluation, AlertState]:
        """Through many times at once, which lie `elapsed` apart."""
        return advance_holding(state, self._model, self.count(times), self.evaluate, elapsed)


def _series(model: Model, rows: Columns, groups: int) -> Series:
    """What repeats are told from: the decisions, or the amounts that stand in for them."""
    if model.predictions.decides:
        return Series.of(rows, groups)
    sums = {each.name: each.value([rows[n] for n in each.limbs]) for each in shared_measures(model)}
    return Series.of(rows, groups, (sums["predicted"], sums["predicted_squared"]))


def _all_series(model: Model, sums: Sums, attribute: str) -> dict[str, Series]:
    """The pool's, and those of each segment's values."""
    groups = len(sums.groups[attribute])
    series = {ALL_VERSIONS: _series(model, sums.attributes[attribute], groups)}
    for segment in sums.segments.values():
        rows = segment.attributes[attribute]
        for position, value in enumerate(segment.versions[1:], 1):
            own = rows["version"] == position
            series[value] = _series(model, {name: each[own] for name, each in rows.items()}, groups)
    return series
