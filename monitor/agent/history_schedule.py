"""When the agent copies its days' sums into the history."""

import logging
from collections.abc import Collection
from datetime import datetime, timedelta

from monitor.agent.pacing import Pacer
from monitor.errors import StateError
from monitor.fairness import design_effect
from monitor.ledger.ledger import Ledger
from monitor.offline.history_writer import HistoryWriter
from monitor.report import ModelReport, Report
from monitor.sources.base import StreamKey

log = logging.getLogger(__name__)


class HistorySchedule:
    def __init__(self, ledger: Ledger, writer: HistoryWriter) -> None:
        self._ledger, self._writer = ledger, writer
        self._reports: dict[str, ModelReport] = {}
        self._written: dict[str, object] = {}
        """For each model that was caught up when it was last written: its streams' states then."""
        self._pacer = Pacer(0.002, max_pause=timedelta(hours=1))

    def write_soon(self) -> None:
        """Write every model after the next evaluation, since new settings can change its sums."""
        self._written = {}
        self._pacer.make_due()

    def after_evaluation(self, report: Report, caught_up: Collection[str]) -> None:
        """Write the models that are caught up and have news, as often as that stays cheap."""
        self._reports = {model.name: model for model in report.models}
        is_due = self._pacer.is_due
        # A model that has just caught up does not wait, or its history would say that it lags.
        names = [
            name
            for name in caught_up
            if name not in self._written or (is_due and self._written[name] != self._states(name))
        ]
        if names:
            with self._pacer.timing():
                for name in names:
                    self._write(name, report.evaluated_at, is_caught_up=True)

    def write_all(self, now: datetime, caught_up: Collection[str]) -> set[str]:
        """Write every model, and return those that failed: their predictions must not expire."""
        return {
            name
            for name in self._ledger.tables
            if not self._write(name, now, is_caught_up=name in caught_up)
        }

    def _write(self, name: str, now: datetime, *, is_caught_up: bool) -> bool:
        """Write one model's days, and return whether that worked."""
        self._written.pop(name, None)
        if is_caught_up:
            self._written[name] = self._states(name)
        # An evaluation measures design effects only once the predictions are caught up.
        report = self._reports.get(name) if is_caught_up else None
        effects = design_effect.to_store(report.counts) if report else None
        try:
            self._writer.write(name, now, is_caught_up=is_caught_up, design_effects=effects)
        except StateError:
            raise
        except Exception:  # One model's fault must not stop the others.
            log.exception("The history of %s was not brought up to date.", name)
            return False
        return True

    def _states(self, name: str) -> object:
        """Return the states of a model's streams, which differ whenever the model has news."""
        streams = self._ledger.tables[name].model.streams
        return [self._ledger.streams[StreamKey(name, stream)] for stream in streams]
