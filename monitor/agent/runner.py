"""One model's evaluation in the agent, from the ledger to its next alert state."""

from dataclasses import replace
from datetime import datetime, timedelta
from math import ceil
from typing import NamedTuple
from zlib import crc32

from monitor.agent.pacing import Pacer
from monitor.agent.stored_days import StoredDays, StoredDaysReader
from monitor.alerts.incidents import AlertState
from monitor.config.streams import StreamName
from monitor.config.values import MINUTE
from monitor.counts import Counts
from monitor.fairness.dispersion import last_refresh
from monitor.ledger.completeness import counted_losses, unobserved
from monitor.ledger.database import to_minute
from monitor.ledger.ledger import Ledger
from monitor.ledger.windows import Periods
from monitor.offline.history_writer import HistoryWriter
from monitor.pipeline import Pipeline, SlowPipeline, needs_long_windows
from monitor.present.memory import refuse_if_too_large
from monitor.report import ModelReport
from monitor.sources.base import StreamKey

MAX_MODELS_AT_EVERY_TICK = 20
MAX_REUSE = timedelta(minutes=5)
REUSE_SHARE_OF_SILENCE = 0.1
"""Among many models, one without news keeps its report for this share of its silence."""
ESTIMATES_A_MINUTE, MAX_MINUTES_BETWEEN_ESTIMATES = 4, 60
"""Many models take turns to estimate their design effects, which costs a few evaluations."""


class _Settled(NamedTuple):
    """A step that left the alert state as it was, so that the same inputs need no new step."""

    inputs: object
    at: datetime
    report: ModelReport


class ModelRunner:
    """Evaluates one model. It shares nothing, and holds nothing that cannot be read again."""

    def __init__(self, name: str, ledger: Ledger, history: HistoryWriter | None = None) -> None:
        """The model needs a `history` to ever have the long windows."""
        self._name, self._ledger, self._tables = name, ledger, ledger.tables[name]
        self._pipeline = Pipeline(name, self._tables, Periods.sliding(self._tables.model))
        self._stored_days = None
        if history and self._tables.model.long_windows:
            self._stored_days = StoredDaysReader(name, self._tables.model, history)
        self._subject_scans = Pacer(0.005 / len(ledger.tables), max_pause=timedelta(hours=1))
        self._estimated_in_turn: int | None = None
        self._settled: _Settled | None = None

    def step(
        self, state: AlertState, behind: frozenset[StreamName], now: datetime, elapsed: timedelta
    ) -> tuple[ModelReport, AlertState]:
        """Return the model's report and next alert state, reusing the last report where possible.

        A model whose predictions are behind has no verdict, so among many models its news waits.
        """
        model = self._tables.model
        streams = [self._ledger.streams[StreamKey(self._name, name)] for name in model.streams]
        waits = "predictions" in behind and self._is_among_many
        inputs = state if waits else (behind, streams, state)
        scan_due = model.predictions.subject and self._subject_scans.is_due
        last = self._settled if waits or not scan_due else None
        if last and last.inputs == inputs:
            lasts = MAX_REUSE if waits else self._lasts_without_news(last.report)
            if abs(to_minute(now) - to_minute(last.at)) * MINUTE < lasts:
                return last.report, state
        self._settled = None
        days = self._choose_windows(state, now)
        report, after = self._step(state, behind, now, elapsed)
        if days and isinstance(self._pipeline, SlowPipeline):
            report = days.without_passes(report, self._pipeline.in_ledger)
        # A running timer changes the state, if any time passed. Flink's counts come by no stream.
        if elapsed and after == state and not model.flink:
            self._settled = _Settled(inputs, now, report)
        return report, after

    @property
    def _is_among_many(self) -> bool:
        return len(self._ledger.tables) > MAX_MODELS_AT_EVERY_TICK

    def _lasts_without_news(self, report: ModelReport) -> timedelta:
        """Return for how many whole minutes a report stands if no event comes.

        Windows move by the minute. But the longer a model is silent, the less a minute changes.
        """
        silence = int(report.counts.times[0] - report.counts.latest[0, 0])
        whole_minutes = int(REUSE_SHARE_OF_SILENCE * silence) if self._is_among_many else 0
        return min(max(whole_minutes, 1) * MINUTE, MAX_REUSE)

    def _choose_windows(self, state: AlertState, now: datetime) -> StoredDays | None:
        """Give the model its long windows, or take them away. Return their days if it has them."""
        model, was_slow = self._tables.model, isinstance(self._pipeline, SlowPipeline)
        reader = self._stored_days
        days = reader.at(now, keep=needs_long_windows(model, state)) if reader else None
        if days and isinstance(self._pipeline, SlowPipeline):
            self._pipeline.past = days.past
        elif days or was_slow:
            self._pipeline = (
                SlowPipeline(self._name, self._tables, days.past)
                if days
                else Pipeline(self._name, self._tables, Periods.sliding(model))
            )
            self._estimated_in_turn = None
            self._subject_scans.make_due()
        return days

    def _step(
        self, state: AlertState, behind: frozenset[StreamName], now: datetime, elapsed: timedelta
    ) -> tuple[ModelReport, AlertState]:
        model, pipeline = self._tables.model, self._pipeline
        outcomes = self._ledger.streams.get(StreamKey(self._name, "outcomes"))
        unseen = unobserved(model, outcomes, now) if outcomes else ()
        tally = pipeline.tally(now, unseen, counted_losses(model, outcomes) if outcomes else ())
        refuse_if_too_large(model, tally)
        # A single run is started after its batch. If it waited for silence, it would judge none.
        predictions = self._ledger.streams[StreamKey(self._name, "predictions")]
        tally = replace(tally, batch_has_ended=predictions.last_run_at is not None)
        are_fresh = "predictions" not in behind and self._design_effects_are_due(tally)
        if are_fresh:
            self._measure_design_effects(tally)
        report, after = pipeline.step(state, pipeline.complete(tally), behind, now, elapsed)
        if are_fresh or _raised(after) <= _raised(state):
            return report, after
        # The design effects may be old, and a burst of retries since then must not page.
        self._measure_design_effects(tally)
        return pipeline.step(state, pipeline.complete(tally), behind, now, elapsed)

    def _design_effects_are_due(self, tally: Counts) -> bool:
        """Return whether to measure them: by what a scan costs, or once in each turn."""
        if self._tables.model.predictions.subject:
            return self._subject_scans.is_due
        return self._turn(tally) != self._estimated_in_turn

    def _turn(self, tally: Counts) -> int:
        """Return a number that changes whenever the design effects are to be estimated anew."""
        if not self._is_among_many:
            return int(last_refresh(tally.times)[0])
        round_of_all = ceil(len(self._ledger.tables) / ESTIMATES_A_MINUTE)
        length = min(round_of_all, MAX_MINUTES_BETWEEN_ESTIMATES)
        # The name's checksum spreads the models' turns over the minutes.
        return (int(tally.times[0]) + crc32(self._name.encode())) // length

    def _measure_design_effects(self, tally: Counts) -> None:
        with self._subject_scans.timing():
            self._pipeline.measure_design_effects(tally)
        self._estimated_in_turn = self._turn(tally)


def _raised(state: AlertState) -> set[tuple[str, ...]]:
    """Return every slice, cut, group and severity that the state's incidents name."""
    return {
        (incident.metric, incident.attribute, version, segment, cut, group, severity)
        for incident in state.incidents
        for version in incident.versions
        for segment in ("", *incident.segments)
        for cut in ("", *incident.cuts)
        for group, severity in incident.group_severities.items()
    }
