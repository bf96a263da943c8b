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
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from monitor.alerts.incidents import AlertState, advance
from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.counts import NEVER, Counts, Ints
from monitor.fairness.dependence import Series, blocks_read, estimate
from monitor.fairness.evaluate import Evaluation, evaluate
from monitor.ledger.database import to_minute
from monitor.ledger.groups import MOST_VERSIONS, Columns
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
            series = _series(model, sums.attributes[name], len(groups))
            found = np.hstack(estimate(model, series, counts.windows, times, latest))[0]
            for version in counts.versions:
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
        evaluation = self.evaluate(counts, behind)
        return evaluation.report, advance(state, evaluation, elapsed, now)[0]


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
        self._pairs = pairs_over_time(tables, sums) if tables.model.predictions.subject else {}
        self._series = {
            name: _series(tables.model, sums.attributes[name], len(groups))
            for name, groups in sums.groups.items()
            if tables.model.estimates_repeats
        }
        self.busy: Ints = self._windows.busy[0][1:]
        """The minutes that have predictions."""
        self.first, self.last = self._windows.earliest, int(self._windows.busy[0][-1])
        """The first and the last of them, or `NEVER`."""

    def count(self, times: Ints) -> Counts:
        counts = with_pairs(self._windows.count(times), self._periods, self._pairs)
        attributes = dict(counts.attributes)
        for name, series in self._series.items():
            found = estimate(self._model, series, counts.windows, times, counts.latest[:, 0])
            attributes[name] = found.applied(attributes[name])
        return replace(counts, attributes=attributes)

    def evaluate(self, counts: Counts) -> Evaluation:
        return evaluate(self._model, counts, name=self._name)

    def step(
        self, state: AlertState, times: Ints, elapsed: timedelta
    ) -> tuple[Evaluation, AlertState]:
        """Through many times at once, which lie `elapsed` apart."""
        evaluation = self.evaluate(self.count(times))
        return evaluation, advance(state, evaluation, elapsed)[0]


def _series(model: Model, rows: Columns, groups: int) -> Series:
    """What repeats are told from: the decisions, or the amounts that stand in for them."""
    if model.predictions.decides:
        return Series.of(rows, groups)
    sums = {each.name: each.value([rows[n] for n in each.limbs]) for each in shared_measures(model)}
    return Series.of(rows, groups, (sums["predicted"], sums["predicted_squared"]))
